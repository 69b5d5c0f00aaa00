"""Copies and measures what one step's plan asks for. This is the only real work that we do on the training thread."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import replace
from itertools import islice
from math import prod
from time import perf_counter

import numpy as np

from beholder_hooks.core.data import sampling, variance
from beholder_hooks.core.data.census import Measure
from beholder_hooks.core.data.demand import Demand
from beholder_hooks.core.data.options import Options
from beholder_hooks.core.data.sampling import Limit, Region
from beholder_hooks.core.data.section import Section
from beholder_hooks.core.data.sources import FRAME, WEIGHTS
from beholder_hooks.core.measure import measuring
from beholder_hooks.core.measure.tensor_reader import TensorReader
from beholder_hooks.core.measure.tensors import Tensor
from beholder_hooks.core.render.sheet import MOST_TILES, tile_limit
from beholder_hooks.core.training.guard import Guard
from beholder_hooks.core.training.schedule import Plan

RECORDED = "recorded"  # in the place of a region, in the keys of `Capture.live`
_KEYFRAME_VALUES = 400_000  # for each source
_SHOW_ALL_VALUES = 3_000_000
_FEWEST_KEYFRAMES = 8  # that must fit into the history


class Capture:
    """It may be opened before its step, for what exists only during the step, and its plan may grow until the end."""

    def __init__(self, plan: Plan, step: int, options: Options, guard: Guard) -> None:
        self.plan = plan
        self.step = step  # a forecast, until the step is over
        self.keyframe: dict[str, Section] = {}
        self.live: dict[Hashable, Section] = {}
        self.measures: dict[str, Measure] = {}
        self.samples: dict[str, np.ndarray] = {}  # of the weights, for the update ratio
        self.recordable = 0  # how many tensors the recorded source has
        self.seconds: defaultdict[str, float] = defaultdict(float)  # by purpose, and "all"
        self._options = options
        self._guard = guard
        self._regions: defaultdict[str, list[Region | None]] = defaultdict(list)
        self._live: Demand | None = None
        self._tiles = 0

    def go_live(self, demand: Demand) -> None:
        self._live = demand
        for name, region in demand.views:
            self._regions[name].append(region)

    @property
    def demand(self) -> Demand | None:
        return self._live

    def wants(self, source: str) -> bool:
        plan = self.plan
        if plan.keyframe or (plan.census and source != FRAME) or (plan.ratios and source == WEIGHTS):
            return True
        return self._live is not None and source in self._live.sources

    def add(self, source: str, tensors: Mapping[str, Tensor], among: int | None = None) -> None:
        """A source whose tensors come one by one says how many it has in `among`."""
        plan, recorded = self.plan, set()
        if self._live is not None and source == self._live.recorded:
            recorded = set(islice((name for name, each in tensors.items() if each.shown), MOST_TILES - self._tiles))
            self._tiles += len(recorded)
            self.recordable += sum(each.shown for each in tensors.values())
        if plan.keyframe or plan.census or plan.ratios or recorded:
            readers = self._read(tensors.values())
        else:
            readers = self._read(tensors[name] for name in self._regions if name in tensors)
        overview = self._keyframe_limit(source, readers, among) if plan.keyframe else None
        for reader in readers:
            try:
                self._take(source, reader, overview, (among or len(recorded)) * (reader.tensor.name in recorded))
            except Exception as error:
                self._guard.fail("show", reader.tensor.name, error)

    def amend(self, name: str, *, note: str = "", role: str = "") -> None:
        """For what is learned about an activation only after it was taken."""
        if note:
            for sections in (self.keyframe, self.live):
                for key in [key for key in (name, (name, None)) if key in sections]:
                    sections[key] = replace(sections[key], notes=(*sections[key].notes, note))  # type: ignore[index]
        if role and name in self.measures:
            self.measures[name] = replace(self.measures[name], role=role)

    def settle(self, step: int) -> None:
        """Corrects the forecast of the step."""
        if step != self.step:
            self.step = step
            self.keyframe = {key: replace(section, step=step) for key, section in self.keyframe.items()}
            self.live = {key: replace(section, step=step) for key, section in self.live.items()}

    def _take(self, source: str, reader: TensorReader, overview: Limit | None, tiles: int) -> None:
        name, started = reader.tensor.name, perf_counter()
        for region in self._regions.get(name, ()):
            self.live[name, region] = reader.section(
                self.step, self._in_window(sampling.limit_for(name, region)), region
            )
        if tiles:
            limit = sampling.IMAGE if source == FRAME else tile_limit(tiles)
            self.live[name, RECORDED] = reader.section(self.step, self._in_window(limit, tiles))
        shown = perf_counter()
        if overview is not None and reader.tensor.shown:
            self.keyframe[name] = reader.section(self.step, overview)
        kept = perf_counter()
        if self.plan.census and source != FRAME:
            self.measures[name] = (measuring.estimate if self.plan.light else measuring.measure)(reader)
        if self.plan.ratios and source == WEIGHTS and reader.tensor.trainable:
            self.samples[name] = self.measures[name].sample if self.plan.census else measuring.spread(reader)
        self.seconds["live"] += shown - started
        self.seconds["keyframe"] += kept - shown

    def _read(self, tensors: Iterable[Tensor]) -> list[TensorReader]:
        readers = []
        for tensor in tensors:
            try:
                if reader := TensorReader.open(tensor):
                    readers.append(reader)
            except Exception as error:
                self._guard.fail("show", tensor.name, error)
        return readers

    def _keyframe_limit(self, source: str, readers: list[TensorReader], among: int | None) -> Limit:
        room = self._options.history_bytes // (_FEWEST_KEYFRAMES * 3 * 4)  # three sources of float32
        show_all = self.plan.show_all
        if source == FRAME and not show_all:
            return replace(sampling.IMAGE, values=max(min(sampling.IMAGE.values, room), 1))
        most = Limit(*[_SHOW_ALL_VALUES] * 3) if show_all else sampling.OVERVIEW
        total = min(_SHOW_ALL_VALUES if show_all else _KEYFRAME_VALUES, room)
        sizes = [most.values] * among if among else [min(prod(reader.shape), most.values) for reader in readers]
        return replace(most, values=min(most.values, total // among + 1) if among else sampling.share(sizes, total))

    def _in_window(self, limit: Limit, tiles: int = 0) -> Limit:
        """A long variance window leaves room for fewer values of each step."""
        demand = self._live
        assert demand is not None
        length = variance.window_length(demand.controls)
        if length == 1 or limit is sampling.IMAGE:
            return limit
        room = variance.MOST_VALUES // (2 if demand.recorded else 1) // length // (tiles or len(demand.views))
        return limit if limit.values <= room else replace(limit, values=room)
