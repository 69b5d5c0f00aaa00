"""The norms of arrays of any library, with no wait for a device."""

from collections import defaultdict
from collections.abc import Mapping
from math import inf, isnan, prod, sqrt
from typing import Any

import numpy as np

from beholder_hooks.core.measure import backends, trees
from beholder_hooks.core.measure.losses import is_done
from beholder_hooks.core.measure.vitals import Figure

_SMALL_MODEL = 1_000_000  # values of all the arrays


class ArrayNorms(backends.Deferred):
    """Implements `vitals.Norms`. A norm is NaN if a value is not finite, and infinite if it has only overflowed."""

    def __init__(self, arrays: Mapping[str, Any], values: int | None = None) -> None:
        """`values` is how many they have, if that is known."""
        self.estimated = False
        self._norms = _of_small(arrays) if values is not None and values <= _SMALL_MODEL else None
        if self._norms is None:
            self._measure(arrays)

    def _measure(self, arrays: Mapping[str, Any]) -> None:
        by_type: defaultdict[type, list[str]] = defaultdict(list)
        for name, array in arrays.items():
            by_type[type(array)].append(name)
        self._figures: dict[str, Figure] = dict.fromkeys(arrays, 0.0)
        for names in by_type.values():
            figures, estimated = backends.norms_of([arrays[name] for name in names])
            self._figures.update(zip(names, figures, strict=True))
            self.estimated |= estimated

    def done(self) -> bool:
        return self._norms is not None or all(map(is_done, self._figures.values()))

    def result(self, timeout: float | None = None) -> float:
        return sqrt(sum(norm * norm for norm in self.by_tensor(timeout).values()))

    def by_tensor(self, timeout: float | None = None) -> Mapping[str, float]:
        if self._norms is None:
            self._norms = {name: f if isinstance(f, float) else f.result(timeout) for name, f in self._figures.items()}
            self._figures = {}
        return self._norms

    def non_finite(self) -> tuple[str, ...]:
        return tuple(name for name, norm in self.by_tensor().items() if isnan(norm))


@np.errstate(all="ignore")
def _of_small(arrays: Mapping[str, Any]) -> Mapping[str, float] | None:
    """With few calls, since it may run at every step. None unless they are NumPy's float32, with sums that are safe."""
    norms = {}
    for name, array in arrays.items():
        if type(array) is not np.ndarray or array.dtype != np.float32:
            return None
        if not (1e-24 < (total := float(np.vdot(array, array))) < inf or not array.any()):
            return None
        norms[name] = sqrt(total)
    return norms


def size_of(array: Any) -> int:
    """0 for a sparse one: asking for its shape may wait for a device."""
    return 0 if hasattr(type(array), "dense_shape") else prod(trees.shape_of(array) or ())
