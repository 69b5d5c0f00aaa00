"""The norm of the gradients that are handed to update(). It is their canary too.

A device may deliver it several steps late, when those gradients are gone. It then still tells which of them were bad.
"""

from collections.abc import Callable
from math import prod
from typing import Any

from beholder_hooks.core.data.sources import GRADIENTS
from beholder_hooks.core.measure import backends, trees
from beholder_hooks.core.measure.norms import ArrayNorms
from beholder_hooks.core.measure.vitals import Vitals
from beholder_hooks.core.training.canaries import Canaries
from beholder_hooks.core.training.catalog import Catalog
from beholder_hooks.core.training.guard import Guard
from beholder_hooks.core.training.norm_meter import NormMeter


class HandedMeter(Vitals):
    def __init__(self, catalog: Catalog, overhead: float, now: Callable[[], float], guard: Guard) -> None:
        self._catalog, self._guard = catalog, guard
        self._meter = NormMeter(self, overhead, now, guard)
        self._arrays: dict[str, Any] = {}
        self._norms: ArrayNorms | None = None

    def trace(
        self, step: int, seconds: float | None, canaries: Canaries, is_stored: Callable[[int], bool]
    ) -> ArrayNorms | float | None:
        """A float is an estimate. A function is called only for a step that `is_stored`."""
        is_function = self._catalog.handed.is_function(GRADIENTS)
        if is_function and not is_stored(step):
            return None
        try:
            self._arrays = self._catalog.handed_gradients()
            if self._arrays and self._meter.wants(step, None if is_function else _size(self._arrays)):
                self._meter.measure()
        except Exception as error:
            self._guard.fail("measure the", "gradient norm", error)
        finally:
            norms, self._norms, self._arrays = self._norms, None, {}
        estimate = self._meter.end_step(norms, seconds)
        if (figure := norms or estimate) is not None:
            canaries.note_norm(step, figure)
        return figure

    def measure(self, seconds: float) -> None:
        self._norms = ArrayNorms(self._arrays)


def _size(arrays: dict[str, Any]) -> float | None:
    """Of a small gradient near each end of the model. None if they are on a device, where all cost little more."""
    size = 1.0
    for end in (arrays.values(), reversed(arrays.values())):
        small = (each for each in end if prod(trees.shape_of(each) or ()) <= backends.GAUGE_VALUES)
        if (array := next(small, None)) is None:
            return None
        backend, prepared = backends.resolve(array)
        if backend.is_queued(prepared) or not isinstance(figure := backend.gauge(prepared), float):
            return None
        size *= figure**0.5
    return size
