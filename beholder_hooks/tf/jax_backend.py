"""JAX arrays, as Keras holds them on that back end.

JAX queues its work on the CPU too. It compiles each operation for each shape, so the reductions are compiled whole.
"""

import time
from collections.abc import Callable, Iterator
from concurrent.futures import TimeoutError as FutureTimeoutError
from dataclasses import dataclass
from math import prod
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np

from beholder_hooks.core.data import health
from beholder_hooks.core.data.health import Health
from beholder_hooks.core.data.layout import Shape
from beholder_hooks.core.measure.backends import GAUGE_VALUES, HOST_PIECE, NUMPY, Backend, Pending, Slices
from beholder_hooks.tf.blocks import blocks, ranges_of
from beholder_hooks.tf.device import DeviceBackend, as_real
from beholder_hooks.tf.routing import RoutingBackend

_health = jax.jit(lambda array: health.on_device(jnp, as_real(jnp, array)))
_sum_of_magnitudes = jax.jit(lambda array: jnp.sum(jnp.abs(as_real(jnp, array))))
_mean = jax.jit(lambda array: jnp.mean(as_real(jnp, array)))
_take = jax.jit(lambda array, indices: array[indices])
_window = jax.jit(jax.lax.dynamic_slice, static_argnums=2)  # compiled for each size, and not for each place
_start = jax.jit(lambda array: jnp.copy(array[next(blocks(array.shape, GAUGE_VALUES))]))


class JaxBackend(RoutingBackend):
    def prepare(self, array: Any) -> Any:
        if len(array.devices()) > 1:
            array = array.addressable_data(0)  # any operation on the whole may be a collective
        if next(iter(array.devices())).platform != "cpu":
            return array
        # A view, of which a slice needs no compilation.
        return np.asarray(array) if array.is_ready() else _QueuedOnCpu(array)

    def shard_note(self, array: Any) -> str:
        return "" if array.is_fully_replicated else f"the first device's shard of {list(array.shape)}"


@dataclass(frozen=True)
class _Figure:
    """The array is our own: the user's may be donated to the next step, which deletes it."""

    array: Any
    finish: Callable[[np.ndarray], Any] = float

    def done(self) -> bool:
        return self.array.is_ready()

    def result(self, timeout: float | None = None) -> float:
        started = time.monotonic()
        while timeout is not None and not self.done():
            if time.monotonic() - started > timeout:
                raise FutureTimeoutError("the device is still busy")
            time.sleep(0.0005)
        return self.finish(np.asarray(jax.device_get(self.array)))


class _Accelerator(DeviceBackend):
    block_bytes = 1_500_000

    def wait(self, array: Any) -> None:
        array.block_until_ready()

    def copy(self, array: Any, slices: Slices) -> np.ndarray:
        if array.size <= HOST_PIECE:  # sooner copied whole than a slice is compiled
            return NUMPY.copy(np.asarray(jax.device_get(array)), slices)
        return super().copy(array, slices)

    def _block(self, array: Any, slices: Slices) -> Any:
        if not slices or any(each.step not in (None, 1) for each in slices):
            return array[slices] if slices else array
        ranges = ranges_of(array.shape, slices)
        return _window(array, [each.start for each in ranges], tuple(map(len, ranges)))

    def _every_nth(self, array: Any, stride: int) -> Any:
        if array.size <= HOST_PIECE:
            return self.copy(array, ()).reshape(-1)[::stride]
        return _take(array, np.unravel_index(np.arange(0, array.size, stride), array.shape))  # reshape would copy

    def _block_health(self, block: Any) -> Health:
        return Health.from_numbers([prod(block.shape), *jax.device_get(_health(block))])

    def _sum_of_magnitudes(self, array: Any) -> Pending:
        return _Figure(_sum_of_magnitudes(array))

    def _mean(self, array: Any) -> Pending:
        return _Figure(_mean(array))

    def _is_out_of_memory(self, error: Exception) -> bool:
        return "RESOURCE_EXHAUSTED" in str(error)


class _QueuedOnCpuBackend(Backend):
    def is_queued(self, array: "_QueuedOnCpu") -> bool:
        return not array.queued.is_ready()

    def wait(self, array: "_QueuedOnCpu") -> None:
        array.queued.block_until_ready()

    def spread(self, array: "_QueuedOnCpu", stride: int) -> np.ndarray:
        return NUMPY.spread(array[...], stride)

    def host_pieces(self, array: "_QueuedOnCpu") -> Iterator[np.ndarray]:
        return NUMPY.host_pieces(array[...])

    def sampled_health(self, array: "_QueuedOnCpu", most: int) -> Health:
        return NUMPY.sampled_health(array[...], most)

    def gauge(self, array: "_QueuedOnCpu") -> float | Pending:
        # NumPy finishes it, so that the figure does not depend on whether the array was ready.
        return _Figure(_start(array.queued), NUMPY.gauge)

    def mean(self, array: "_QueuedOnCpu") -> float | Pending:
        return _Figure(_mean(array.queued))


@dataclass(frozen=True)
class _QueuedOnCpu:
    """An array that the user's step has yet to compute. Indexing waits for it, and gives a NumPy view."""

    _backend: ClassVar[Backend] = _QueuedOnCpuBackend()
    queued: Any

    @property
    def shape(self) -> Shape:
        return self.queued.shape

    @property
    def dtype(self) -> np.dtype:
        return self.queued.dtype

    def __getitem__(self, key: Any) -> np.ndarray:
        return np.asarray(np.asarray(self.queued)[key])


BACKEND = JaxBackend(_Accelerator())
