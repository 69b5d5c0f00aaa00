"""The norm of the gradients that are handed to update(). It is their canary too.

It may arrive several steps late, when those gradients are gone. It then still tells which of them were bad.
"""

from collections.abc import Callable, Mapping
from concurrent.futures import CancelledError
from typing import Any

import numpy as np

from beholder_hooks.core.data.sources import GRADIENTS
from beholder_hooks.core.measure import backends
from beholder_hooks.core.measure.norms import ArrayNorms, are_few, size_of
from beholder_hooks.core.measure.vitals import Vitals
from beholder_hooks.core.training.canaries import Canaries
from beholder_hooks.core.training.catalog import Catalog
from beholder_hooks.core.training.guard import Guard
from beholder_hooks.core.training.norm_meter import NormMeter

_TRIAL_STEPS = 3  # a take's first updates have a census, and so wait anyway
# After a step the caches are cold, so held steps are read several at a time: up to so many, or so many seconds' worth.
_BATCH_STEPS, _BATCH_SECONDS = 8, 0.15


class HandedMeter(Vitals):
    def __init__(self, catalog: Catalog, overhead: float, now: Callable[[], float], guard: Guard) -> None:
        self._catalog, self._now, self._guard = catalog, now, guard
        self._meter = NormMeter(self, overhead, now, guard)
        self._arrays: Mapping[str, Any] = {}  # while they are measured
        self._norms: ArrayNorms | None = None
        self._names: list[str] = []  # of the tree for which the next two were worked out
        self._sentinels: list[tuple[str, Callable[[Any], Any]]] = []  # a small gradient near each end, and its gauge
        self._is_computed: backends.Poller | None = None  # if such arrays may be held
        self._trials, self._on_trial = _TRIAL_STEPS, dict[str, Any]()
        self._batch: list[_Held] = []
        self._batch_ends, self._values = 0.0, 0
        self.latest: Mapping[str, float] = {}  # the norms that were last measured for a held step

    def trace(
        self, step: int, seconds: float | None, canaries: Canaries, is_stored: Callable[[int], bool]
    ) -> ArrayNorms | float | None:
        """A float is an estimate. A function is called only for a step that `is_stored`."""
        is_function, figure = self._catalog.handed.is_function(GRADIENTS), None
        if is_function and not is_stored(step):
            return None
        try:
            if arrays := self._catalog.handed.gradient_arrays():
                figure = ArrayNorms(arrays) if is_function else self._figure(arrays, step, seconds)
        except Exception as error:
            self._guard.fail("measure the", "gradient norm", error)
        if figure is not None:
            canaries.note_norm(step, figure)
        return figure

    def measure(self, seconds: float) -> None:
        self._norms = ArrayNorms(self._arrays)

    def size(self) -> int:
        return self._values

    def read(self, arrays: Mapping[str, Any], step: int, seconds: float | None) -> ArrayNorms | float | None:
        """Measures them all if the budget allows, or if the sentinels have jumped."""
        self._arrays = arrays
        try:
            sizes: list[Any] = [gauge(arrays[name]) if name in arrays else None for name, gauge in self._sentinels]
            is_known = sizes and type(sizes[0]) is float and type(sizes[-1]) is float
            if self._meter.wants(step, (sizes[0] * sizes[-1]) ** 0.5 if is_known else None):
                self._meter.measure()
        finally:
            norms, self._norms, self._arrays = self._norms, None, {}
        estimate = self._meter.end_step(norms, seconds)
        return norms or estimate

    def stop_holding(self) -> None:
        self._names, self._is_computed, self._trials, self._on_trial = [], None, -1, {}

    def _figure(self, arrays: dict[str, Any], step: int, seconds: float | None) -> ArrayNorms | float | None:
        if list(arrays) != self._names:
            sizes = {name: size_of(array) for name, array in arrays.items()}
            small = [name for name, size in sizes.items() if 0 < size <= backends.GAUGE_VALUES]
            ends = [min(end, key=sizes.__getitem__) for end in (small[:2], small[-2:]) if end]
            self._names, self._values = list(arrays), sum(sizes.values())
            self._is_computed = (
                backends.poller_for(list(arrays.values())) if self._trials >= 0 and are_few(arrays) else None
            )
            self._sentinels = [(name, _gauge_for(arrays[name], self._is_computed is not None)) for name in ends]
        if (is_computed := self._is_computed) is None:
            return self.read(arrays, step, seconds)
        held = _Held(self, is_computed, arrays, step, seconds)
        if self._trials > 0:  # to see whether the loop donates them
            try:
                is_computed(self._on_trial.values())
                self._trials, self._on_trial = self._trials - 1, arrays if self._trials > 1 else {}
            except CancelledError:
                self.stop_holding()
            held.result()
        now, batch = self._now(), self._batch
        self._batch_ends = self._batch_ends if batch else now + _BATCH_SECONDS
        batch.append(held)
        # A loop that has waited for its step hears of a NaN at once.
        if len(batch) >= _BATCH_STEPS or now >= self._batch_ends or held.is_computed():
            held.is_due = True
            for earlier in batch[:-1]:
                earlier.last = held
            batch.clear()
        return held


class _Held(ArrayNorms):
    """A small model's gradients, until the CPU has computed them. NumPy reads them for less than a program costs."""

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
        self.last: _Held | None = None  # of its batch, once that is full
        self.estimated, self.is_due, self._norms = False, False, {}

    def done(self) -> bool:
        is_due = self.is_due = self.is_due or (self.last is not None and self.last.is_computed())
        return not self._arrays or (is_due and self.is_computed())

    def is_computed(self) -> bool:
        try:
            return not self._arrays or self._is_computed(self._arrays.values())
        except CancelledError:
            self._arrays = {}
            self._meter.stop_holding()
            return True

    def result(self, timeout: float | None = None) -> float:
        if not self.is_computed():
            self._arrays = {name: np.asarray(each) for name, each in self._arrays.items()}  # this waits
        if arrays := self._arrays:
            self._arrays, self.last = {}, None
            figure = self._meter.read(arrays, *self._when)
            if isinstance(figure, ArrayNorms):
                self._norm, self._meter.latest = figure.result(), figure.by_tensor()
            else:
                self._norm, self.estimated = figure, True
            self._norms = self._meter.latest  # beside an estimate, they stand for what is usual
        if self._norm is None:
            raise CancelledError
        return self._norm


def _gauge_for(array: Any, is_held: bool) -> Callable[[Any], Any]:
    if is_held:
        return lambda computed: backends.NUMPY.gauge(np.asarray(computed))
    return backends.shortcut_for(array, signed=False) or _size_on_host


def _size_on_host(array: Any) -> Any:
    """On a device, all norms cost little more than a sentinel's."""
    backend, prepared = backends.resolve(array)
    return None if backend.is_queued(prepared) else backend.gauge(prepared)
