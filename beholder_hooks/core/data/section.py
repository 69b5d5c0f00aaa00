"""A section: one tensor's picture."""

from dataclasses import dataclass, replace
from functools import cached_property
from math import prod

import numpy as np

from beholder_hooks.core.data import sampling
from beholder_hooks.core.data.layout import Axes, Shape
from beholder_hooks.core.data.sampling import Limit, Ranges, Region


@dataclass(frozen=True, eq=False, repr=False)
class Section:
    """One tensor's picture.

    >>> section = read_run("logs").frame(0)["weights/fc.weight"]
    >>> section.values[2, 5], section.index(2, 5)  # a value, and where it is in the tensor
    """

    name: str
    shape: Shape
    dtype: str
    step: int
    axes: Axes
    ranges: Ranges
    sample: np.ndarray  # tensor[ranges], in a type that holds its values exactly
    notes: tuple[str, ...] = ()
    region: Region | None = None  # the close-up that was asked for
    mode: str = "current"

    @cached_property
    def grid(self) -> np.ndarray:
        return self.axes.arrange(self.sample)

    @cached_property
    def values(self) -> np.ndarray:
        """The 2D float32 grid. A finite value too large for float32 stays finite."""
        if self.grid.dtype != np.float64:
            return self.grid.astype(np.float32)
        most = np.finfo(np.float32).max
        return np.where(np.isinf(self.grid), self.grid, self.grid.clip(-most, most)).astype(np.float32)

    @cached_property
    def extent(self) -> tuple[float, float] | None:
        """The lowest and highest finite value shown."""
        if not self.sample.size:
            return None
        low, high = float(self.sample.min()), float(self.sample.max())
        if np.isfinite(low) and np.isfinite(high):
            return low, high
        finite = self.sample[np.isfinite(self.sample)]
        return (float(finite.min()), float(finite.max())) if finite.size else None

    @property
    def sampled(self) -> str:
        """What was left out; empty if the whole tensor is shown."""
        return sampling.describe(self.shape, self.axes, self.ranges)

    def index(self, row: int, column: int) -> tuple[int, ...]:
        """The index in the tensor of the value at this place in the grid."""
        index = [0] * len(self.shape)
        for group, place in ((self.axes.rows, row), (self.axes.columns, column)):
            for axis in reversed(group):
                place, offset = divmod(place, len(self.ranges[axis]))
                index[axis] = self.ranges[axis][offset]
        return tuple(index)

    def __repr__(self) -> str:
        return f"<Section {self.name} {list(self.shape)} {self.dtype}, {self.sampled or 'whole'}>"


def narrow(section: Section, limit: Limit, region: Region | None = None) -> Section:
    """What a section holds of `region`, sampled further if that is more than `limit`."""
    if region is not None:
        everything = Limit(*[max(prod(section.shape), 1)] * 3)
        wanted = sampling.choose(section.shape, section.axes, everything, region)
        section = _part(section, tuple(map(sampling.within, section.ranges, wanted)))
    return replace(_part(section, sampling.choose(section.sample.shape, section.axes, limit)), region=region)


def _part(section: Section, positions: Ranges) -> Section:
    slices = sampling.slices(positions)
    ranges = tuple(indices[part] for indices, part in zip(section.ranges, slices, strict=True))
    return replace(section, ranges=ranges, sample=np.array(section.sample[slices]))
