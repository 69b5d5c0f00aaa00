"""torch tensors. They are cut down and reduced on their device, and only the result is copied."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from math import hypot, inf
from typing import Any

import numpy as np
import torch
from torch.linalg import vector_norm

from beholder_hooks.core.data import health
from beholder_hooks.core.data.health import Health
from beholder_hooks.core.measure.backends import (
    DEVICE_PIECE,
    GAUGE_VALUES,
    HOST_PIECE,
    NUMPY,
    Backend,
    Pending,
    Slices,
    Transfer,
    figure_of,
    pieces,
    real,
)
from beholder_hooks.torch import sparse

# NumPy has no bfloat16 or float8, so those become float32.
_KEPT = {torch.float32, torch.float64, torch.complex64, torch.complex128, torch.bool}
_FEW_VALUES = 1024  # plain Python gets through these before torch has warmed up
_LEAST_NORM = 1e-12
_WIDE = (torch.float32, torch.float64)
_SEARCHABLE = (*_WIDE, torch.float16, torch.bfloat16)


class TorchBackend(Backend):
    """Never call `.numpy()` on a user's tensor: it aliases the live values, and freezes the size of their storage."""

    def prepare(self, array: Any) -> Any:
        array = getattr(array, "_local_tensor", array)  # an operation on a DTensor may be a collective
        if array.is_xla:
            raise TypeError("torch-XLA is not supported, because reading a tensor would make it compile again")
        array = array.detach().dequantize() if array.is_quantized else array.detach()
        if _is_freed(array):
            raise ValueError("its memory has been freed")
        return np.from_dlpack(array) if _suits_numpy(array) else array  # which slices in a fraction of torch's time

    def dtype(self, array: Any) -> str:
        return str(array.dtype).removeprefix("torch.")

    def copy(self, array: Any, slices: Slices) -> np.ndarray:
        return _to_host(array[slices] if array.layout == torch.strided else sparse.sample(array, slices))

    def start_copy(self, array: Any, slices: Slices, scale: float) -> tuple[np.ndarray, Transfer] | None:
        if array.layout != torch.strided or not array.is_floating_point():
            return None
        sample = _widened(array[slices]).contiguous()
        transfer = HostCopy(sample if scale == 1 else sample / scale)
        return transfer.host.numpy(), transfer

    def is_queued(self, array: Any) -> bool:
        return not array.is_cpu

    def wait(self, array: Any) -> None:
        if not array.is_cpu:
            _event_behind(array).synchronize()

    def spread(self, array: Any, stride: int) -> np.ndarray:
        if array.layout != torch.strided:
            return _to_host(sparse.spread(array, stride))
        if array.is_contiguous():
            return _to_host(array.view(-1)[::stride])
        return _to_host(
            array[torch.unravel_index(torch.arange(0, array.numel(), stride, device=array.device), array.shape)]
        )

    def host_pieces(self, array: Any) -> Iterator[np.ndarray]:
        if _suits_numpy(array):
            return NUMPY.host_pieces(np.from_dlpack(array))
        return (
            real(_to_host(piece).reshape(-1)) for piece in pieces(array, HOST_PIECE if array.is_cpu else DEVICE_PIECE)
        )

    def health(self, array: Any) -> Health:
        if array.layout != torch.strided:
            stored = health.combine(self.health(values) for _, values in sparse.rows(array))
            return health.combine([stored, health.zeros(array.numel() - stored.count)])
        if not array.is_cpu:
            with suppress(torch.OutOfMemoryError):  # copying it to the host, piece by piece, needs less
                return health_on_device(array)
        return super().health(array)

    def located_health(self, array: Any) -> tuple[Health, tuple[int, int] | None]:
        if array.layout == torch.strided and array.is_cpu:
            return health.located(self.host_pieces(array))
        pill = self.health(array)
        # One more wait, so only for a large tensor; and only where the search needs no copy of it.
        searchable = array.layout == torch.strided and array.is_contiguous() and array.dtype in _SEARCHABLE
        if pill.non_finite or pill.count <= HOST_PIECE or not searchable:
            return pill, None
        lowest, highest = torch.stack([array.argmin(), array.argmax()]).tolist()
        return pill, (lowest, highest)

    def sampled_health(self, array: Any, most: int) -> Health:
        return super().sampled_health(array, most) if array.layout == torch.strided else self.health(array)

    def first_bad(self, array: Any) -> int:
        if array.layout == torch.strided:
            return super().first_bad(array)
        for places, values in sparse.rows(array):
            if (at := super().first_bad(values)) >= 0:
                return int(places[at // values.shape[1]]) + at % values.shape[1]
        return -1

    def gauge(self, array: Any) -> float | Pending:
        if array.layout != torch.strided:
            array = array._values() if array.is_sparse else array.values()
        if array.numel() > GAUGE_VALUES:
            array = next(pieces(array, GAUGE_VALUES))
        return _figure(vector_norm(_widened(array)))

    def mean(self, array: Any) -> float | Pending:
        return _figure(array if array.ndim == 0 else _widened(array).mean())

    def peak(self, array: Any) -> float:
        return float(vector_norm(array, inf).item()) if array.dtype in _SEARCHABLE else super().peak(array)

    def norm(self, array: Any) -> tuple[float | Pending, bool]:
        if array.layout != torch.strided:
            array = array.coalesce()._values() if array.is_sparse else array.values()
        if array.is_cpu or not array.is_floating_point():  # torch would convert all of it at once
            return super().norm(array)
        return _figure(vector_norm(array, dtype=None if array.itemsize > 2 else torch.float32)), False

    def shortcut(self, array: Any, signed: bool) -> Callable[[Any], float] | None:
        plain = type(array) in (torch.Tensor, torch.nn.Parameter) and array.layout == torch.strided
        if not (plain and array.is_cpu and array.is_floating_point()):
            return None
        if array.numel() <= _FEW_VALUES:
            return _few_mean if signed else _few_norm
        return _rough_norm if array.numel() <= GAUGE_VALUES and array.itemsize > 1 and not signed else None

    def shard_note(self, array: Any) -> str:
        placements = getattr(array, "placements", ())
        if all(placement.is_replicate() for placement in placements):
            return ""
        return f"this rank's shard of {list(array.shape)}"


def health_on_device(array: Any) -> Health:
    """One wait for the whole tensor. float64 keeps the squares of huge values finite; Apple's GPUs lack it."""
    if not array.numel():
        return Health()
    wide = torch.float32 if array.device.type == "mps" else torch.float64
    sizes, rows = [], []
    for piece in pieces(array, DEVICE_PIECE):
        sizes.append(piece.numel())
        rows.append(torch.stack([each.to(wide) for each in health.on_device(torch, _widened(piece).to(wide))]))
    return health.combine(
        Health.from_numbers([n, *row]) for n, row in zip(sizes, torch.stack(rows).tolist(), strict=True)
    )


class HostCopy:
    """Values that are being copied to pinned host memory, behind the work that is already queued."""

    def __init__(self, values: Any) -> None:
        self.host = values.to("cpu", non_blocking=True, copy=True)
        self._event = _event_behind(values)

    def done(self) -> bool:
        return self._event.query()

    def wait(self) -> None:
        self._event.synchronize()

    def result(self, timeout: float | None = None) -> float:
        """Of a scalar."""
        self.wait()
        return float(self.host.item())


def _event_behind(array: Any) -> Any:
    """An event that completes when the work queued so far for the array's device has."""
    device = torch.get_device_module(array.device)
    event = device.Event()
    event.record(*([device.current_stream(array.device)] if hasattr(device, "current_stream") else []))
    return event


def _suits_numpy(array: Any) -> bool:
    is_plain = type(array) is torch.Tensor and array.layout == torch.strided and array.dtype in _WIDE
    return is_plain and array.is_cpu and not (array.is_neg() or array.is_nested) and array.numel() > 0


def _is_freed(array: Any) -> bool:
    """FSDP frees the memory of a tensor that keeps its shape. Reading that would kill the process."""
    is_plain = type(array) is torch.Tensor and array.layout == torch.strided and not array.is_nested
    return is_plain and array.numel() > 0 and not array.untyped_storage().nbytes()


def _few_mean(array: Any) -> float:
    try:
        return array.item()
    except RuntimeError:  # it has several values
        return float(np.mean(array.tolist()))


def _few_norm(array: Any) -> float:
    try:
        return hypot(*array.tolist())
    except TypeError:  # it is no vector
        return hypot(*array.detach().reshape(-1).tolist())


def _rough_norm(array: Any) -> Any:
    """In the array's own type, unless its squares are out of that type's range."""
    if array.untyped_storage().nbytes() and _LEAST_NORM < (norm := vector_norm(array.data).item()) < inf:
        return norm
    return figure_of(array, signed=False)


def _figure(scalar: Any) -> float | Pending:
    return float(scalar.item()) if scalar.is_cpu else HostCopy(scalar)


def _widened(array: Any) -> Any:
    return array if array.dtype in _WIDE else array.abs() if array.is_complex() else array.float()


def _to_host(sample: Any) -> np.ndarray:
    dtype = sample.dtype
    if dtype not in _KEPT and (dtype.is_floating_point or dtype.is_complex):
        dtype = torch.complex64 if dtype.is_complex else torch.float32
    return sample.to("cpu", dtype, copy=True, memory_format=torch.contiguous_format).numpy(force=True)


BACKEND = TorchBackend()
