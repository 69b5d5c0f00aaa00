"""The check that runs at every step: the loss, and one small tensor each of weights, gradients and arrays.

Watching the loss alone is too late: a NaN born in the backward pass reaches it a step later, when it is everywhere.
The earliest layer is the last that the backward pass visits, so its gradient catches a NaN from any later one.
"""

import sys
from collections import deque
from collections.abc import Callable, Mapping
from functools import partial
from math import inf, isfinite
from typing import Any

from beholder_hooks.core.data.census import Census, Trip
from beholder_hooks.core.data.sources import ARRAYS, GRADIENTS, WEIGHTS
from beholder_hooks.core.measure import backends
from beholder_hooks.core.measure.backends import GAUGE_VALUES, Pending
from beholder_hooks.core.measure.tensor_reader import TensorReader
from beholder_hooks.core.measure.tensors import Tensor
from beholder_hooks.core.training.catalog import Catalog
from beholder_hooks.core.training.guard import Guard

SURGE = 30  # a loss or gradient this many times its earlier level asks for a census
_MOST_PENDING = 256
_LARGEST = sys.float_info.max


class _Canary:
    __slots__ = ("bound", "cheap", "gauge", "history", "name", "read", "step", "tensor", "type", "value")

    def __init__(self, name: str, surges: bool) -> None:
        self.name = name
        self.tensor: Tensor | None = None
        self.read: Callable[[], Any] | None = None
        self.step: int | None = None
        self.value = 0.0
        self.bound = 0.0 if surges else _LARGEST  # up to this size, a figure is no news
        self.history: deque[float] = deque(maxlen=1000 if name == "loss" else 0)
        self.type: type | None = None  # of the array for which `gauge` was chosen
        self.cheap = False  # checking it costs no more than accounting for it would
        self.gauge: Callable[[Any], float | Pending]

    def watch(self, tensor: Tensor) -> None:
        self.tensor, self.read, self.type = tensor, tensor.read, None

    def route(self, array: Any) -> None:
        signed = self.name == "loss"
        shortcut = backends.shortcut_for(array, signed)
        self.gauge = shortcut or partial(backends.figure_of, signed=signed)
        self.type, self.cheap = type(array), shortcut is not None


class Canaries:
    def __init__(self, guard: Guard) -> None:
        self.trips: list[Trip] = []
        self.surged = False
        self.settled = False  # keep the first choice, so that all ranks watch the same tensor
        self.pending: deque[tuple[_Canary, int, Pending]] = deque(maxlen=_MOST_PENDING)
        self._guard = guard
        self._canaries = {kind: _Canary(kind, kind in ("loss", GRADIENTS)) for kind in _KINDS}
        self.losses = self._canaries["loss"].history

    @property
    def weights_are_cheap(self) -> bool:
        return self._canaries[WEIGHTS].cheap

    @property
    def loss(self) -> float | None:
        canary = self._canaries["loss"]
        return None if canary.step is None else canary.value

    @property
    def all_ranks_have_bad_weights(self) -> bool:
        """A whole weight is the same on every rank, so all of them can act on it at the same step without a word."""
        canary = self._canaries[WEIGHTS]
        reader = None if isfinite(canary.value) or canary.tensor is None else TensorReader.open(canary.tensor)
        return reader is not None and "shard" not in reader.note

    def choose(self, census: Census, catalog: Catalog) -> None:
        """The smallest tensor of the earliest layer that learns and has a small one."""
        if self.settled and self._canaries[WEIGHTS].tensor is not None:
            return
        learning = [m for m in census.of(WEIGHTS) if m.trainable and m.health.count and not m.health.non_finite]
        reached = [m for m in learning if m.name.replace(WEIGHTS, GRADIENTS, 1) in census.measures] or learning
        if not reached:
            return
        first = next((m for m in reached if m.health.count <= GAUGE_VALUES), reached[0])
        smallest = min((m for m in reached if m.layer == first.layer), key=lambda m: m.health.count)
        for source in (WEIGHTS,) if census.probed else (WEIGHTS, GRADIENTS):
            name = smallest.name.replace(WEIGHTS, source, 1)
            tensor = catalog.tensors(source).get(name)
            if tensor is not None:
                if name != self._canaries[source].name:
                    self._canaries[source] = _Canary(name, source == GRADIENTS)
                self._canaries[source].watch(tensor)
                # Gradients that were taken during the step have been clipped since.
                if (
                    self._canaries[source].step is None
                    and source not in catalog.adapter.in_step_sources
                    and not census.scaled
                ):
                    self.check(source, census.step)

    def watches(self, kind: str, belongs: Callable[[Tensor], bool]) -> bool:
        tensor = self._canaries[kind].tensor
        return tensor is not None and belongs(tensor)

    def check(self, kind: str, step: int, array: Any = None) -> None:
        """Never waits for a device: a figure that is not ready is read at a later step.

        After a training step the caches are cold and each call costs two microseconds, so a quiet check makes few.
        """
        canary = self._canaries[kind]
        try:
            if canary.read is not None:
                array = canary.read()
            elif kind == ARRAYS:
                array = _first(array)
            if array is None:
                return
            if type(array) is not canary.type:
                canary.route(array)
            figure = canary.gauge(array)
        except Exception as error:
            self._guard.fail("show" if kind == ARRAYS else "check the", kind, error)
            return
        if type(figure) is not float:
            self.pending.append((canary, step, figure))  # type: ignore[arg-type]
        elif -canary.bound <= figure <= canary.bound:
            canary.step, canary.value = step, figure
            canary.history.append(figure)
        else:
            self._note(canary, step, figure)

    def collect(self, wait: bool = False) -> None:
        pending = self.pending
        while pending and (wait or pending[0][2].done()):
            canary, step, figure = pending.popleft()
            self._note(canary, step, figure.result(1.0))

    def unchanged(self, kind: str, step: int, arrays: Any) -> bool:
        """Whether a source is, as far as we can tell, still as it was at that step's update."""
        canary = self._canaries[kind]
        if canary.step != step:
            return kind != GRADIENTS
        array = _first(arrays) if canary.read is None else canary.read()
        if array is None:
            return False
        canary.route(array)
        figure = canary.gauge(array)
        return repr(figure if isinstance(figure, float) else figure.result(1.0)) == repr(canary.value)

    def _last_clean(self, canary: _Canary) -> int | None:
        """A finite loss or gradient vouches for the step before. Only the weights can vouch for the optimizer."""
        weights, gradients = self._canaries[WEIGHTS].step, self._canaries[GRADIENTS].step
        if canary.name != "loss" or canary.step is None or weights is None:
            return canary.step
        return min(canary.step, weights if gradients is None else max(weights, min(gradients, canary.step) - 1))

    def _note(self, canary: _Canary, step: int, value: float) -> None:
        if not -inf < value < inf:
            if isfinite(canary.value):
                self.trips.append(Trip(canary.name, self._last_clean(canary), step))
        elif abs(value) > canary.bound:
            self.surged |= canary.bound > 0
            canary.bound = min(SURGE * abs(value), _LARGEST)
        canary.step, canary.value = step, value
        canary.history.append(value)


_KINDS = ("loss", WEIGHTS, GRADIENTS, ARRAYS)


def _first(arrays: Any) -> Any:
    if isinstance(arrays, list | tuple):
        return arrays[0] if arrays else None
    if isinstance(arrays, Mapping):
        return next(iter(arrays.values()), None)
    return arrays if hasattr(arrays, "shape") else None  # a function is not called just for this
