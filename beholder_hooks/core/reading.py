"""A tensor's array at one moment, and the sections cut from it."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from beholder_hooks.core import backends, sampling
from beholder_hooks.core.backends import Backend
from beholder_hooks.core.layout import Shape
from beholder_hooks.core.sampling import Limit, Region
from beholder_hooks.core.section import Section
from beholder_hooks.core.subjects import Tensor


@dataclass
class Reading:
    tensor: Tensor
    backend: Backend
    array: Any
    shape: Shape
    scale: float
    note: str

    @classmethod
    def of(cls, tensor: Tensor) -> "Reading | None":
        given = tensor.read()
        if given is None:
            return None
        backend, array = backends.resolve(given)
        note = "; ".join(filter(None, (tensor.note, backends.shard_note(given))))
        return cls(tensor, backend, array, backend.shape(array), tensor.scale() if tensor.scale else 1.0, note)

    def section(self, step: int, limit: Limit, region: Region | None = None) -> Section:
        axes, dtype = self.tensor.axes(self.shape), self.backend.dtype(self.array)
        ranges = sampling.choose(self.shape, axes, limit, region)
        sample = self.unscaled(backends.real(self.backend.copy(self.array, sampling.slices(ranges))))
        notes = tuple(filter(None, (self.note, "magnitude of complex values" * dtype.startswith("complex"))))
        return Section(self.tensor.name, self.shape, dtype, step, axes, ranges, sample, notes, region)

    def unscaled(self, values: np.ndarray) -> np.ndarray:
        if self.scale == 1:
            return values
        with np.errstate(all="ignore"):
            return np.asarray(values / self.scale)
