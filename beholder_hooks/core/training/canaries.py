"""The check that runs at every step: the loss, and one small tensor each of weights, gradients and arrays.

Watching the loss alone is too late: a NaN born in the backward pass reaches it a step later, when it is everywhere.
The earliest layer is the last that the backward pass visits, so its gradient catches a NaN from any later one.
"""

import sys
from collections import deque
from collections.abc import Callable
from concurrent.futures import CancelledError
from concurrent.futures import TimeoutError as FutureTimeoutError
from dataclasses import replace
from functools import partial
from math import inf, isfinite
from typing import Any

import numpy as np

from beholder_hooks.core.data.census import Census, Measure, Trip
from beholder_hooks.core.data.sources import ARRAYS, GRADIENTS, LOSS, WEIGHTS, in_source
from beholder_hooks.core.measure import backends
from beholder_hooks.core.measure.backends import GAUGE_VALUES, Pending
from beholder_hooks.core.measure.losses import Sum
from beholder_hooks.core.measure.norms import ArrayNorms, size_of
from beholder_hooks.core.measure.tensors import Tensor, first_array
from beholder_hooks.core.training.catalog import Catalog
from beholder_hooks.core.training.guard import Guard

# The last layer's, which shows a NaN that a mask keeps from the earliest. In a GAN, the critic's first.
SECOND_GRADIENT = "second gradient"
SURGE = 30  # a loss or gradient this many times its earlier level asks for a census
_MOST_PENDING, _MOST_TRIPS, _MOST_LOSSES = 256, 64, 1000
_FEW_WEIGHTS = 1024
_LOSS_WAIT = 1.0  # seconds: a framework's thread reports the loss, and it may never do so
_LARGEST = sys.float_info.max


class Canary:
    __slots__ = (
        "_learners", "bound", "cheap", "gauge", "history", "pending", "read", "source", "step", "tensor", "type",
        "value",
    )  # fmt: skip

    def __init__(self, source: str) -> None:
        self.source = source
        self.tensor: Tensor | None = None
        self.read: Callable[[], Any] | None = None
        self.step: int | None = None
        self.value = 0.0
        self.bound = 0.0 if source in (LOSS, GRADIENTS) else _LARGEST  # up to this size, a figure is no news
        self.history: deque[float] = deque(maxlen=_MOST_LOSSES * (source == LOSS))
        self.pending: deque[tuple[int, Pending]] = deque(maxlen=_MOST_PENDING)
        self.type: type | None = None  # of the array for which `gauge` was chosen
        self.cheap = False  # checking it costs no more than accounting for it would
        self.gauge: Callable[[Any], float | Pending]
        self._learners: dict[type, Callable[[Any], float | Pending] | None] = {}  # kept when `type` is reset

    def figure(self, given: Any) -> float | Pending | None:
        array = self.read() if self.read else first_array(given) if self.source == ARRAYS else given
        if array is None:
            return None
        if type(array) is not self.type:
            signed = self.source == LOSS
            # A larger weight's would be dear at every step, and too rough to tell that the weight has changed.
            is_quick = self.source != WEIGHTS or size_of(array) <= _FEW_WEIGHTS
            shortcut = backends.shortcut_for(array, signed) if is_quick else None
            if self.source == WEIGHTS and type(array) not in self._learners:
                self._learners[type(array)] = backends.weight_gauge_for(array)
            self.gauge = shortcut or self._learners.get(type(array)) or partial(backends.figure_of, signed=signed)
            self.type, self.cheap = type(array), shortcut is not None
        return self.gauge(array)


class Canaries:
    def __init__(self, guard: Guard) -> None:
        self.fixed = False  # the first choice of tensor stays, so that all ranks watch the same one
        self.own_pass: frozenset[str] = frozenset()  # gradients of a backward pass that misses the first layer
        self.has_branches = False  # the second gradient also stands for those, which a pass may reach last
        self.trips: list[Trip] = []
        self.surged = False
        self.recovered: int | None = None  # see `Census.recovered`
        self.pending = False  # a device has yet to deliver a figure
        self.were_late = False  # and it has, at some step
        self._guard = guard
        self._canaries = {
            source: Canary(source) for source in (WEIGHTS, GRADIENTS, SECOND_GRADIENT, ARRAYS, LOSS)
        }  # as collected

    def __getitem__(self, source: str) -> Canary:
        return self._canaries[source]

    @property
    def are_finite(self) -> bool:
        return all(isfinite(canary.value) for canary in self._canaries.values())

    def tensor(self, source: str) -> Tensor | None:
        return self._canaries[source].tensor

    def gradient_size(self, step: int) -> float | None:
        """A figure that rises and falls with the global norm, if this step's gradient canaries have been read."""
        first, second = self._canaries[GRADIENTS], self._canaries[SECOND_GRADIENT]
        if first.step != step:
            return None
        return (first.value * second.value) ** 0.5 if second.step == step and second.value else first.value

    def marker(self) -> Pending | None:
        """Of the device's queue as it is now."""
        figure = self._canaries[WEIGHTS].figure(None)
        return None if isinstance(figure, float) else figure

    def loss_at(self, step: int) -> float | None:
        canary = self._canaries[LOSS]
        return canary.value if canary.step == step else None

    def pop_losses(self) -> np.ndarray:
        history = self._canaries[LOSS].history
        losses = np.array(history, np.float64)
        history.clear()
        return losses

    def pop_news(self, census: Census) -> Census:
        """The census, with what the canaries have seen since the last one."""
        gradient = self._canaries[GRADIENTS]
        census = replace(
            census,
            trips=tuple(self.trips),
            recovered=self.recovered,
            gradients_checked=gradient.step == census.step and isfinite(gradient.value),
            last_loss_is_bad=not isfinite(self._canaries[LOSS].value),
        )
        self.trips, self.recovered = [], None
        return census

    def choose(self, census: Census, catalog: Catalog) -> None:
        if self.fixed and self.tensor(WEIGHTS) is not None:
            return
        learning = [m for m in census.of(WEIGHTS) if m.trainable and m.health.count and not m.health.non_finite]
        reached = [m for m in learning if in_source(GRADIENTS, m.name) in census.measures] or learning
        if not reached:
            return
        first = _smallest_of_first_layer(reached)
        chosen = [(WEIGHTS, WEIGHTS, first)]
        if not census.probed and (GRADIENTS in catalog.adapter.in_step_sources or not catalog.handed.trees):
            own_pass = [m for m in reached if in_source(GRADIENTS, m.name) in self.own_pass]
            chosen += [
                (GRADIENTS, GRADIENTS, first),
                (SECOND_GRADIENT, GRADIENTS, _smallest_of_first_layer(own_pass or reached[::-1])),
            ]
        for key, source, measure in chosen:
            if tensor := catalog.tensors(source).get(in_source(source, measure.name)):
                canary = self._canaries[key]
                if canary.tensor is not None and canary.tensor.name != tensor.name:
                    canary = self._canaries[key] = Canary(key)
                canary.tensor, canary.read, canary.type = (
                    tensor,
                    tensor.pin(tensor) if tensor.pin else tensor.read,
                    None,
                )
                # Gradients that were taken during the step have been clipped since.
                if canary.step is None and source not in catalog.adapter.in_step_sources and not census.scaled:
                    self.check(source, census.step)
        one, other, vitals = self.tensor(GRADIENTS), self.tensor(SECOND_GRADIENT), catalog.adapter.vitals
        read = vitals.with_branches(one, other) if vitals and one and other else None
        self._canaries[SECOND_GRADIENT].read = read or self._canaries[SECOND_GRADIENT].read
        self.has_branches = read is not None

    def check(self, source: str, step: int, given: Any = None) -> float | Pending | None:
        """Never waits for a device: a figure that is not ready is read at a later step."""
        canary = self._canaries[source]
        try:
            figure = canary.figure(given)
        except Exception as error:
            self._guard.fail("show" if source == ARRAYS else "check the", source, error)
            return None
        self.note(source, step, figure)
        return figure

    def note(self, source: str, step: int, figure: float | Pending | None) -> None:
        """Gradients that are handed to update() have their global norm as their canary."""
        canary = self._canaries[source]
        if isinstance(figure, float) and not canary.pending:
            self._note(canary, step, figure)
        elif figure is not None:  # it must not overtake those that are pending
            canary.pending.append((step, Sum([figure]) if isinstance(figure, float) else figure))
            self.pending = True
            self.were_late |= not (isinstance(figure, float) or figure.done())

    def correct(self, forecast: int, step: int) -> None:
        """The gradients were checked while the step ran, before its number was known."""
        self.trips = [replace(t, step=step) if (t.source, t.step) == (GRADIENTS, forecast) else t for t in self.trips]
        for canary in (self._canaries[GRADIENTS], self._canaries[SECOND_GRADIENT]):
            if canary.step == forecast:
                canary.step = step
            for at, (checked, figure) in enumerate(list(canary.pending)):
                canary.pending[at] = step if checked == forecast else checked, figure

    def collect(self, wait: bool = False) -> None:
        """Notes the figures that have arrived, or with `wait` all of them. One that is late stays in line."""
        for canary in self._canaries.values():
            while canary.pending and (wait or canary.pending[0][1].done()):
                step, figure = canary.pending.popleft()
                try:
                    value = figure.result(_LOSS_WAIT if canary.source == LOSS else None)
                    if not isinstance(figure, ArrayNorms):
                        self._note(canary, step, value)
                    else:  # an infinite norm is of finite values
                        self._note(canary, step, min(value, _LARGEST), figure)
                except FutureTimeoutError:
                    canary.pending.appendleft((step, figure))
                    break
                except CancelledError:
                    continue
        self.pending = any(canary.pending for canary in self._canaries.values())

    def unchanged(self, source: str, step: int, arrays: Any) -> bool:
        """Whether a source is, as far as we can tell, still as it was at that step's update."""
        canary = self._canaries[source]
        if canary.step != step:
            return source != GRADIENTS
        canary.type, canary.read = None, canary.tensor.read if canary.tensor else None
        figure = canary.figure(arrays)
        return repr(figure if figure is None or isinstance(figure, float) else figure.result()) == repr(canary.value)

    def norm_is(self, step: int, norms: ArrayNorms) -> bool:
        """Whether that step's handed gradients had about this norm. Its canary may have been an estimate."""
        canary, norm = self._canaries[GRADIENTS], min(norms.result(), _LARGEST)
        return canary.step == step and (
            canary.value / 4 <= norm <= canary.value * 4 or not isfinite(canary.value + norm)
        )

    def _last_clean(self, canary: Canary) -> int | None:
        """A finite loss or gradient vouches for the step before. Only the weights can vouch for the optimizer."""
        weights, gradients = self._canaries[WEIGHTS].step, self._canaries[GRADIENTS].step
        if canary.source != LOSS or canary.step is None or weights is None:
            return canary.step
        return min(canary.step, weights if gradients is None else max(weights, min(gradients, canary.step) - 1))

    def _note(self, canary: Canary, step: int, value: float, norms: ArrayNorms | None = None) -> None:
        if not -inf < value < inf:
            if isfinite(canary.value) and len(self.trips) < _MOST_TRIPS:
                source = GRADIENTS if canary.source == SECOND_GRADIENT else canary.source
                self.trips.append(Trip(source, self._last_clean(canary), step, norms.non_finite() if norms else ()))
        elif not isfinite(canary.value):
            self.surged = True  # a census will tell whether training has recovered
            self.recovered = canary.step if self.recovered is None else max(self.recovered, canary.step or 0)
        elif abs(value) > canary.bound:
            self.surged |= canary.bound > 0
            canary.bound = min(SURGE * abs(value), _LARGEST)
        canary.step, canary.value = step, value
        canary.history.append(value)


def _smallest_of_first_layer(weights: list[Measure]) -> Measure:
    """Of the first layer that has a small tensor."""
    first = next((m for m in weights if m.health.count <= GAUGE_VALUES), weights[0])
    return min((m for m in weights if m.layer == first.layer), key=lambda m: m.health.count)
