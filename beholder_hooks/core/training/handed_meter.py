"""The norm of the gradients that are handed to update(). It is their canary too.

It may arrive several steps late, when those gradients are gone. It then still tells which of them were bad.
"""

from collections import deque
from collections.abc import Callable, Mapping
from concurrent.futures import CancelledError
from contextlib import suppress
from math import hypot, sqrt
from operator import itemgetter
from struct import Struct
from typing import Any

import numpy as np

from beholder_hooks.core.data.sources import GRADIENTS
from beholder_hooks.core.measure import backends, routes, trees
from beholder_hooks.core.measure.norms import ArrayNorms, size_of
from beholder_hooks.core.measure.trees import Path
from beholder_hooks.core.measure.vitals import Unusual, Vitals
from beholder_hooks.core.training.catalog import Catalog
from beholder_hooks.core.training.guard import Guard
from beholder_hooks.core.training.norm_meter import NormMeter

_TRIAL_STEPS = 3  # a take's first updates have a census, and so wait anyway
MOST_HELD_STEPS, _MOST_HELD_VALUES = 32, 3_000_000  # of gradients that have yet to be computed
_MOST_VALUES = 16_000_000  # larger ones are waited for, so that they never outlive their step


class HandedMeter(Vitals):
    def __init__(self, catalog: Catalog, overhead: float, now: Callable[[], float], guard: Guard) -> None:
        self.meter = NormMeter(self, overhead, now, guard)
        self.latest: Mapping[str, float] = {}  # the norms that were last measured for a held step
        self._handed, self._now, self._guard = catalog.handed, now, guard
        self._arrays: Mapping[str, Any] = {}  # while they are measured
        self._norms: ArrayNorms | None = None
        self._trials, self._on_trial = _TRIAL_STEPS, dict[str, Any]()
        self._paths: dict[str, Path] = {}  # by name, in the tree for which the rest was worked out
        self._values = 0
        self._ends: list[str] = []  # a small gradient near each end
        self.sentinels: list[tuple[Callable[[Any], Any], Callable[[Any], Any]]] = []  # finds each of those; gauges it
        self.is_computed: backends.Poller | None = None  # if such arrays may be held
        self._view: Callable[[Any], np.ndarray] | None = None
        # A tree's arrays, for `trace_late`. Not the tree itself: the loop may change that, and its nodes would keep the
        # garbage collector busy.
        self.hold: Callable[[Any], list[Any]] = lambda _: []
        self.most_held = MOST_HELD_STEPS
        self._in_flight: deque[Any] = deque()  # one array of each such step
        self._held_ends: Callable[[list[Any]], Any] = itemgetter(0, -1)

    @property
    def holds(self) -> bool:
        """Whether all the arrays may be held until they have been computed."""
        return self.is_computed is not None and not self._trials and self._values <= _MOST_VALUES

    def trace(self, step: int, seconds: float | None, is_stored: Callable[[int], bool]) -> ArrayNorms | float | None:
        """A float is an estimate. A function is called only for a step that `is_stored`."""
        is_function = self._handed.is_function(GRADIENTS)
        if is_function and not is_stored(step):
            return None
        try:
            if not (arrays := self._handed.gradient_arrays()):
                return None
            if is_function:
                return ArrayNorms(arrays)
            if list(arrays) != list(self._paths):
                self._size_up(arrays)
            return self._figure(arrays, step, seconds)
        except Exception as error:
            self._guard.fail("measure the", "gradient norm", error)
        return None

    def trace_late(self, step: int, seconds: float, held: list[Any]) -> ArrayNorms | float | None:
        if self.is_computed is None:
            return None
        try:
            if self._now() < self.meter.due_at and (size := self.size_of_held(held)) and size < self.meter.jump:
                self.meter.note(size)
                return self.meter.end_step(None, seconds)
        except CancelledError:
            self.stop_holding()
            return None
        except (AttributeError, TypeError):  # a sentinel is no such array now
            return None
        arrays = {name: array for name, array in zip(self._paths, held, strict=True) if array is not None}
        return _Held(self, self.is_computed, arrays, step, seconds)

    def size_of_held(self, held: list[Any]) -> float | None:
        """From the sentinels, if they have been computed."""
        one, other = ends = self._held_ends(held)
        if self.is_computed and self.is_computed(ends):
            return sqrt(self.sentinels[0][1](one) * self.sentinels[-1][1](other))
        return None

    def measure(self) -> None:
        self._norms = self._measured(self._arrays)

    def norms_of(self, tree: Any) -> ArrayNorms:
        """Raises unless the tree is built like the last, and its norms are at hand."""
        leaves = trees.flatten(tree, {})
        if sum(each is not None for each in leaves.values()) == len(self._paths):
            norms = self._measured({name: leaves[path] for name, path in self._paths.items()})
            if norms.done():
                return norms
        raise Unusual

    def size(self) -> tuple[int, int]:
        return len(self._paths), self._values

    def read(self, arrays: Mapping[str, Any], step: int, seconds: float | None) -> ArrayNorms | float | None:
        """Measures them all if the budget allows, or if the sentinels have jumped."""
        self._arrays = arrays
        try:
            ends = zip(self._ends, self.sentinels, strict=True)
            sizes: list[Any] = [gauge(arrays[name]) if name in arrays else None for name, (_, gauge) in ends]
            is_known = sizes and type(sizes[0]) is float and type(sizes[-1]) is float
            if self.meter.wants(step, (sizes[0] * sizes[-1]) ** 0.5 if is_known else None):
                self.meter.measure()
        finally:
            norms, self._norms, self._arrays = self._norms, None, {}
        estimate = self.meter.end_step(norms, seconds)
        return norms or estimate

    def stop_holding(self) -> None:
        self._paths, self.is_computed, self._trials, self._on_trial = {}, None, -1, {}
        self._in_flight.clear()

    def make_room(self) -> None:
        """We keep alive what the loop would have freed, so it may run only so far ahead.

        The newest step is never waited for, so the CPU stays busy.
        """
        while len(self._in_flight) >= self.most_held:
            with suppress(Exception):  # it has been donated
                np.asarray(self._in_flight.popleft())

    def _noted(self, held: list[Any]) -> list[Any]:
        self._in_flight.append(held[0])
        return held

    def _measured(self, arrays: Mapping[str, Any]) -> ArrayNorms:
        if (view := self._view) is not None:
            with suppress(AttributeError):  # one is of another kind now
                arrays = {name: view(each) for name, each in arrays.items()}
        return ArrayNorms(arrays, self._values)

    def _size_up(self, arrays: Mapping[str, Any]) -> None:
        sizes, paths = {name: size_of(array) for name, array in arrays.items()}, self._handed.gradient_paths()
        small = [name for name, size in sizes.items() if 0 < size <= backends.GAUGE_VALUES]
        self._ends = [min(end, key=sizes.__getitem__) for end in (small[:2], small[-2:]) if end]
        self._paths, self._values = {name: paths[name] for name in arrays}, sum(sizes.values())
        self.is_computed = backends.poller_for(list(arrays.values())) if self._trials >= 0 else None
        self._view = backends.viewer_for(list(arrays.values()))
        tree, is_held = self._handed.trees[GRADIENTS], self.is_computed is not None
        self.sentinels = [(routes.finder(tree, paths[name]), _gauge_for(arrays[name], is_held)) for name in self._ends]
        self.most_held = (
            min(_MOST_HELD_VALUES // (self._values or 1) or 1, MOST_HELD_STEPS) if is_held else MOST_HELD_STEPS
        )
        if is_held and self._ends:
            gather = routes.gatherer(tree, self._paths.values())
            self.hold = gather if self.most_held == MOST_HELD_STEPS else lambda each: self._noted(gather(each))
            self._held_ends = itemgetter(*map(list(arrays).index, (self._ends[0], self._ends[-1])))

    def _figure(self, arrays: dict[str, Any], step: int, seconds: float | None) -> ArrayNorms | float | None:
        if (is_computed := self.is_computed) is None:
            return self.read(arrays, step, seconds)
        held = _Held(self, is_computed, arrays, step, seconds)
        if self._values > _MOST_VALUES:
            held.result()
            return held
        if self.most_held < MOST_HELD_STEPS:
            self.make_room()
            self._noted(list(arrays.values()))
        if self._trials > 0:  # to see whether the loop donates them
            try:
                is_computed(self._on_trial.values())
                self._trials, self._on_trial = self._trials - 1, arrays if self._trials > 1 else {}
            except CancelledError:
                self.stop_holding()
            held.result()
        return held


class _Held(ArrayNorms):
    """A step's gradients, until the CPU has computed them. NumPy reads them for less than a program costs."""

    def __init__(
        self,
        meter: HandedMeter,
        is_computed: backends.Poller,
        arrays: Mapping[str, Any],
        step: int,
        seconds: float | None,
    ) -> None:
        self._meter, self._is_computed, self._arrays, self._when = meter, is_computed, arrays, (step, seconds)
        self._norm: float | None = None
        self.estimated, self._norms = False, {}

    def done(self) -> bool:
        try:
            return not self._arrays or self._is_computed(self._arrays.values())
        except CancelledError:
            self._arrays = {}
            self._meter.stop_holding()
            return True

    def result(self, timeout: float | None = None) -> float:
        self.done()  # lets go of what has been donated
        if self._arrays:
            views, self._arrays = {name: np.asarray(each) for name, each in self._arrays.items()}, {}  # this waits
            figure = self._meter.read(views, *self._when)
            if isinstance(figure, ArrayNorms):
                self._norm, self._meter.latest = figure.result(), figure.by_tensor()
            else:
                self._norm, self.estimated = figure, True
            self._norms = self._meter.latest  # beside an estimate, they stand for what is usual
        if self._norm is None:
            raise CancelledError
        return self._norm


def _gauge_for(array: Any, is_held: bool) -> Callable[[Any], Any]:
    if not is_held:
        return backends.shortcut_for(array, signed=False) or _size_on_host
    if array.dtype != np.float32 or array.size > backends.FEW_VALUES:
        return _gauge_computed
    unpack = Struct(f"{array.size}f").unpack  # takes a third less time than NumPy

    def gauge(each: Any) -> Any:
        try:
            return hypot(*unpack(each))
        except Exception:  # it has changed its shape or type
            return _gauge_computed(each)

    return gauge


def _gauge_computed(array: Any) -> Any:
    return backends.NUMPY.gauge(np.asarray(array))


def _size_on_host(array: Any) -> Any:
    """On a device, all norms cost little more than a sentinel's."""
    backend, prepared = backends.resolve(array)
    return None if backend.is_queued(prepared) else backend.gauge(prepared)
