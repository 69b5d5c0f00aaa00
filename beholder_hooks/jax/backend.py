"""JAX arrays: on the CPU or an accelerator, computed or queued, whole or sharded."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import CancelledError
from math import inf, prod
from typing import Any

import jax
import numpy as np

from beholder_hooks.core.measure import backends
from beholder_hooks.core.measure.backends import GAUGE_VALUES, NUMPY, Backend, Pending, Poller
from beholder_hooks.jax import figures, local
from beholder_hooks.jax.sharded import Sharded, holding

_TRIAL_STEPS = 8


class JaxBackend(Backend):
    def prepare(self, array: Any) -> Any:
        _check(array)
        if len(array.sharding.device_set) == 1:
            return local.prepared(array)
        held = holding(array.sharding, array.shape)
        return Sharded.of(array, held) if len(held.shards) > 1 else local.prepared(array.addressable_data(0))

    def delegate(self, array: Any) -> Backend:
        return array._backend

    def norms(self, arrays: Sequence[Any]) -> tuple[list[float | Pending], bool]:
        """One program for each device, on the shards that it holds."""
        for array in arrays:
            _check(array)
        if all(each.is_ready() and _is_whole_on_cpu(each) for each in arrays):
            return super().norms(arrays)
        estimated = False
        norms = [figures.Norm() for _ in arrays]
        by_device: defaultdict[Any, list[tuple[Any, figures.Norm, float]]] = defaultdict(list)
        for array, norm in zip(arrays, norms, strict=True):
            shards = [array]
            if len(array.sharding.device_set) > 1:
                shards = [array.addressable_data(at) for at, _ in holding(array.sharding, array.shape).shards]
            read = len(shards) * shards[0].size
            estimated |= read < array.size
            for shard in shards:
                by_device[shard.device].append((shard, norm, array.size / (read or 1)))
        for entries in by_device.values():
            squares = figures.squares([shard for shard, _, _ in entries])
            for at, (_, norm, factor) in enumerate(entries):
                norm.terms.append((squares, at, factor))
        return list(norms), estimated

    def poller(self, arrays: Sequence[Any]) -> Poller | None:
        for array in arrays:
            _check(array)
        return _are_computed if all(map(_is_whole_on_cpu, arrays)) else None

    def shortcut(self, array: Any, signed: bool) -> Callable[[Any], float | Pending] | None:
        return _Series(signed) if signed else None

    def weight_gauge(self) -> Callable[[Any], float | Pending] | None:
        return _Series(signed=False)

    def shard_note(self, array: Any) -> str:
        if array.is_fully_addressable or array.is_fully_replicated:
            return ""
        held = holding(array.sharding, array.shape)
        place = ", ".join(f"{each.start}:{each.stop}" for each in held.box)
        return f"this process's shard [{place}] of {list(array.shape)}" * (prod(held.shape) < array.size)


class _Series:
    """Reads a loss or a small weight at step after step. Once the loop is seen to donate none, they need no copy."""

    def __init__(self, signed: bool) -> None:
        self._signed = signed
        self._finish: Callable[[np.ndarray], Any] = float if signed else NUMPY.gauge
        self._last: Any = None
        self._aval: Any = None  # of those that need no more questions
        self._survivors, self._is_plain = 0.0, False

    @property
    def may_be_late(self) -> bool:
        """Whether an array may be given to it some steps after its own."""
        return self._aval is not None

    def __call__(self, array: Any) -> float | Pending:
        if array.aval is self._aval and not (array.is_deleted() or self._last.is_deleted()):
            self._last = array
            return self._finish(np.asarray(array)) if array.is_ready() else figures.Late(array, self._finish, True)
        self._aval = None
        if self._last is None or array.is_deleted():
            _check(array)
            self._is_plain = _is_whole_on_cpu(array)
        self._survivors = -inf if self._last is not None and self._last.is_deleted() else self._survivors + 1
        self._last = array
        is_simple = not array.shape if self._signed else self._is_plain and array.size <= GAUGE_VALUES
        if not is_simple or array.dtype.kind == "c":
            self._last = None
            return backends.figure_of(array, self._signed)
        if self._is_plain and self._survivors > _TRIAL_STEPS:
            self._aval = array.aval
        if not self._is_plain:
            array = array.addressable_data(0)
        elif array.is_ready():
            return self._finish(np.asarray(array))
        if self._survivors > _TRIAL_STEPS:
            return figures.Late(array, self._finish, self._is_plain)
        if self._is_plain and self._survivors > 0:  # for a few steps, that costs less than compiling a program
            return figures.Late(jax.device_put(array, may_alias=False), self._finish, True)
        return figures.mean(array) if self._signed else figures.gauge(array)


def _is_whole_on_cpu(array: Any) -> bool:
    return len(array.sharding.device_set) == 1 and local.is_on_cpu(array)


def _are_computed(arrays: Iterable[Any]) -> bool:
    for array in arrays:
        if array.is_deleted():
            raise CancelledError
        if not array.is_ready():
            return False
    return True


def _check(array: Any) -> None:
    if isinstance(array, jax.core.Tracer):
        raise TypeError("it is being traced, and has no value; call update() outside jit, with what the step returned")
    if array.is_deleted():
        raise ValueError("it has been donated to a step, which deleted it; pass what the step returned")


BACKEND = JaxBackend()
