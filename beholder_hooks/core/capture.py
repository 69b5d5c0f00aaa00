"""Copies what one step's plan asks for. This is the only work that we do on the training thread."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, replace
from itertools import islice
from math import prod
from typing import Any

from beholder_hooks.core import backends, sampling, variance
from beholder_hooks.core.backends import Backend
from beholder_hooks.core.guard import Guard
from beholder_hooks.core.layout import Shape
from beholder_hooks.core.options import Options
from beholder_hooks.core.sampling import Limit, Region
from beholder_hooks.core.schedule import Plan
from beholder_hooks.core.section import Section, source_of
from beholder_hooks.core.sheet import MOST_TILES, tile_limit
from beholder_hooks.core.subjects import Tensor

RECORDED = "recorded"  # in the place of a region, in the keys of `Capture.live`
_KEYFRAME_VALUES = 500_000  # for each source
_SHOW_ALL_VALUES = 4_000_000
_FEWEST_KEYFRAMES = 8  # that must fit into the history


@dataclass(frozen=True)
class Reading:
    """A tensor's array at this moment."""

    tensor: Tensor
    backend: Backend
    array: Any
    shape: Shape

    @classmethod
    def of(cls, tensor: Tensor) -> "Reading | None":
        array = tensor.read()
        if array is None:
            return None
        backend, array = backends.resolve(array)
        return cls(tensor, backend, array, backend.shape(array))

    def section(self, step: int, limit: Limit, region: Region | None = None) -> Section:
        axes, dtype = self.tensor.axes(self.shape), self.backend.dtype(self.array)
        ranges = sampling.choose(self.shape, axes, limit, region)
        sample = self.backend.copy(self.array, sampling.slices(ranges))
        notes = (self.tensor.note, "magnitude of complex values" * dtype.startswith("complex"))
        return Section(
            self.tensor.name, self.shape, dtype, step, axes, ranges, backends.real(sample), tuple(filter(None, notes)),
            region,
        )  # fmt: skip


class Capture:
    def __init__(self, plan: Plan, options: Options, guard: Guard) -> None:
        self.plan = plan
        self.keyframe: dict[str, Section] = {}
        self.live: dict[Hashable, Section] = {}
        self.recordable = 0  # how many tensors the recorded source has
        self._options = options
        self._guard = guard
        self._regions: defaultdict[str, list[Region | None]] = defaultdict(list)
        self._recorded = plan.demand.recorded if plan.live else None
        for name, region in plan.demand.views if plan.live else ():
            self._regions[name].append(region)

    def wants(self, source: str) -> bool:
        return self.plan.keyframe or source == self._recorded or any(source_of(n) == source for n in self._regions)

    def add(self, source: str, tensors: Mapping[str, Tensor], step: int) -> None:
        recorded = set(islice(tensors, MOST_TILES)) if source == self._recorded else set()
        if recorded:
            self.recordable = len(tensors)
        if self.plan.keyframe or recorded:
            readings = self._read(tensors.values())
        else:
            readings = self._read(tensors[name] for name in self._regions if name in tensors)
        overview = self._keyframe_limit(source, [prod(reading.shape) for reading in readings])
        for reading in readings:
            name = reading.tensor.name
            with self._guard("show", name):
                if self.plan.keyframe:
                    self.keyframe[name] = reading.section(step, overview)
                for region in self._regions.get(name, ()):
                    limit = sampling.limit_for(name, region)
                    self.live[name, region] = reading.section(step, self._in_window(limit, 0), region)
                if name in recorded:
                    limit = sampling.IMAGE if source == "frame" else tile_limit(len(recorded))
                    self.live[name, RECORDED] = reading.section(step, self._in_window(limit, len(recorded)))

    def _read(self, tensors: Iterable[Tensor]) -> list[Reading]:
        readings = []
        for tensor in tensors:
            with self._guard("show", tensor.name):
                if reading := Reading.of(tensor):
                    readings.append(reading)
        return readings

    def _keyframe_limit(self, source: str, sizes: list[int]) -> Limit:
        room = self._options.history_bytes // (_FEWEST_KEYFRAMES * 3 * 4)  # three sources of float32
        if self.plan.demand.controls.show_all:
            return Limit(sampling.share(sizes, min(_SHOW_ALL_VALUES, room)), _SHOW_ALL_VALUES, _SHOW_ALL_VALUES)
        if source == "frame":
            return replace(sampling.IMAGE, values=max(min(sampling.IMAGE.values, room), 1))
        each = sampling.share([min(size, sampling.OVERVIEW.values) for size in sizes], min(_KEYFRAME_VALUES, room))
        return replace(sampling.OVERVIEW, values=each)

    def _in_window(self, limit: Limit, recorded: int) -> Limit:
        """A long variance window leaves room for fewer values of each step."""
        demand = self.plan.demand
        length = variance.window_length(demand.controls)
        if length == 1 or limit is sampling.IMAGE:
            return limit
        room = variance.MOST_VALUES // (2 if demand.recorded else 1) // length // (recorded or len(demand.views))
        return limit if limit.values <= room else replace(limit, values=room)
