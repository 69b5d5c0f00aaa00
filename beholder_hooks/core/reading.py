"""A tensor's array at one moment, and the sections cut from it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from beholder_hooks.core import backends, sampling
from beholder_hooks.core.backends import Backend, Slices
from beholder_hooks.core.layout import Axes, Shape
from beholder_hooks.core.sampling import Limit, Ranges, Region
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
        axes, ranges, slices = _cut(self.shape, self.tensor.axes, limit, region)
        sample, dtype = (
            self.unscaled(backends.real(self.backend.copy(self.array, slices))),
            self.backend.dtype(self.array),
        )
        notes = tuple(filter(None, (self.note, "magnitude of complex values" * dtype.startswith("complex"))))
        return Section(self.tensor.name, self.shape, dtype, step, axes, ranges, sample, notes, region)

    def unscaled(self, values: np.ndarray) -> np.ndarray:
        if self.scale == 1:
            return values
        with np.errstate(all="ignore"):
            return np.asarray(values / self.scale)


@lru_cache(maxsize=4096)
def _cut(
    shape: Shape, axes_of: Callable[[Shape], Axes], limit: Limit, region: Region | None
) -> tuple[Axes, Ranges, Slices]:
    axes = axes_of(shape)
    ranges = sampling.choose(shape, axes, limit, region)
    return axes, ranges, sampling.slices(ranges)
