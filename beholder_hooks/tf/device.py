"""What TensorFlow and JAX arrays on an accelerator have in common."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from math import prod
from typing import Any

import numpy as np

from beholder_hooks.core.data import health
from beholder_hooks.core.data.health import Health
from beholder_hooks.core.measure.backends import DEVICE_PIECE, GAUGE_VALUES, Backend, Pending, Slices, pieces, real


@cache
def _reader() -> ThreadPoolExecutor:
    # Reading a scalar waits for all the work queued before it, so another thread does the waiting.
    return ThreadPoolExecutor(1, "beholder-device")


class DeviceBackend(Backend):
    """`xp` is the framework's version of NumPy."""

    xp: Any

    def copy(self, array: Any, slices: Slices) -> np.ndarray:
        return np.array(array[slices] if slices else array)

    def spread(self, array: Any, stride: int) -> np.ndarray:
        return np.array(self.xp.reshape(array, [-1])[::stride])

    def host_pieces(self, array: Any) -> Iterator[np.ndarray]:
        return (real(np.asarray(piece).reshape(-1)) for piece in pieces(array, DEVICE_PIECE))

    def health(self, array: Any) -> Health:
        if not prod(array.shape):
            return Health()
        queued = [(prod(p.shape), health.on_device(self.xp, self._real(p))) for p in pieces(array, DEVICE_PIECE)]
        return health.combine(Health.from_numbers([size, *map(np.asarray, numbers)]) for size, numbers in queued)

    def gauge(self, array: Any) -> float | Pending:
        return _reader().submit(float, self.xp.sum(self.xp.abs(self._real(next(pieces(array, GAUGE_VALUES))))))

    def mean(self, array: Any) -> float | Pending:
        return _reader().submit(float, self.xp.mean(self._real(array)))

    def _real(self, array: Any) -> Any:
        dtype = self.dtype(array)
        array = self.xp.abs(array) if dtype.startswith("complex") else array
        return self.xp.asarray(array, dtype="float64" if dtype in ("float64", "complex128") else "float32")
