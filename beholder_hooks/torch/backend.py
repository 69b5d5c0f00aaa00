"""torch tensors. They are cut down and reduced on their device, and only the result is copied."""

from collections.abc import Callable, Iterator
from math import hypot, prod
from typing import Any

import numpy as np
import torch

from beholder_hooks.core.data import health
from beholder_hooks.core.data.health import Health
from beholder_hooks.core.measure.backends import (
    DEVICE_PIECE,
    FEW_VALUES,
    GAUGE_VALUES,
    HOST_PIECE,
    NUMPY,
    Backend,
    Pending,
    Slices,
    pieces,
    real,
)

# NumPy has no bfloat16 or float8, so those become float32.
_KEPT = {torch.float32, torch.float64, torch.complex64, torch.complex128, torch.bool}
_WIDE = (torch.float32, torch.float64)


class TorchBackend(Backend):
    """Never call `.numpy()` on a user's tensor: it aliases the live values, and freezes the size of their storage."""

    def prepare(self, array: Any) -> Any:
        array = getattr(array, "_local_tensor", array).detach()  # an operation on a DTensor may be a collective
        return array.dequantize() if array.is_quantized else array

    def dtype(self, array: Any) -> str:
        return str(array.dtype).removeprefix("torch.")

    def copy(self, array: Any, slices: Slices) -> np.ndarray:
        return _to_host(array[slices] if array.layout == torch.strided else _dense_sample(array, slices))

    def spread(self, array: Any, stride: int) -> np.ndarray:
        if array.layout != torch.strided:
            places, values = _stored(array)
            sample = values.new_zeros(-(-array.numel() // stride))
            sample[places[places % stride == 0] // stride] = values[places % stride == 0]
            return _to_host(sample)
        if array.is_contiguous():
            return _to_host(array.view(-1)[::stride])
        return _to_host(
            array[torch.unravel_index(torch.arange(0, array.numel(), stride, device=array.device), array.shape)]
        )

    def host_pieces(self, array: Any) -> Iterator[np.ndarray]:
        if array.is_cpu and array.dtype in _WIDE and type(array) is torch.Tensor and not array.is_neg():
            return NUMPY.host_pieces(np.from_dlpack(array))
        return (
            real(_to_host(piece).reshape(-1)) for piece in pieces(array, HOST_PIECE if array.is_cpu else DEVICE_PIECE)
        )

    def health(self, array: Any) -> Health:
        if array.layout != torch.strided:
            values = _stored(array)[1]
            return health.combine([self.health(values), health.zeros(array.numel() - values.numel())])
        return super().health(array) if array.is_cpu else health_on_device(array)

    def first_bad(self, array: Any) -> int:
        if array.layout == torch.strided:
            return super().first_bad(array)
        places, values = _stored(array)
        return int(places[super().first_bad(values)])

    def gauge(self, array: Any) -> float | Pending:
        if array.layout != torch.strided:
            array = array._values() if array.is_sparse else array.values()
        if array.numel() > GAUGE_VALUES:
            array = next(pieces(array, GAUGE_VALUES))
        return _figure(torch.linalg.vector_norm(_widened(array)))

    def mean(self, array: Any) -> float | Pending:
        return _figure(array if array.ndim == 0 else _widened(array).mean())

    def shortcut(self, array: Any, signed: bool) -> Callable[[Any], float] | None:
        plain = type(array) in (torch.Tensor, torch.nn.Parameter) and array.layout == torch.strided
        if not (plain and array.is_cpu and array.is_floating_point() and array.numel() <= FEW_VALUES):
            return None
        return _few_mean if signed else _few_norm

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


class _OnItsWay:
    """A scalar that is being copied to the host behind the work that is already queued."""

    def __init__(self, scalar: Any) -> None:
        device = torch.get_device_module(scalar.device)
        self._host = scalar.to("cpu", non_blocking=True)
        self._event = device.Event()
        self._event.record(*([device.current_stream(scalar.device)] if hasattr(device, "current_stream") else []))

    def done(self) -> bool:
        return self._event.query()

    def result(self, timeout: float | None = None) -> float:
        self._event.synchronize()
        return float(self._host.item())


def _few_mean(array: Any) -> float:
    values = array.tolist()
    return values if type(values) is float else float(np.mean(values))


def _few_norm(array: Any) -> float:
    return hypot(*(array if array.ndim == 1 else array.detach().reshape(-1)).tolist())


def _figure(scalar: Any) -> float | Pending:
    return float(scalar.item()) if scalar.is_cpu else _OnItsWay(scalar)


def _widened(array: Any) -> Any:
    return array if array.dtype in _WIDE else array.abs() if array.is_complex() else array.float()


def _to_host(sample: Any) -> np.ndarray:
    dtype = sample.dtype
    if dtype not in _KEPT and (dtype.is_floating_point or dtype.is_complex):
        dtype = torch.complex64 if dtype.is_complex else torch.float32
    return sample.to("cpu", dtype, copy=True, memory_format=torch.contiguous_format).numpy(force=True)


def _stored(array: Any) -> tuple[Any, Any]:
    """A sparse tensor's stored values, and their flat indices. The user's tensor is not coalesced in place."""
    array = array.to_sparse_coo().coalesce()
    dense = prod(array.shape[array.sparse_dim() :])
    rows = sum(index * prod(array.shape[axis + 1 :]) for axis, index in enumerate(array.indices()))
    return (rows[:, None] + torch.arange(dense, device=array.device)).reshape(-1), array.values().reshape(-1)  # type: ignore[index]


def _dense_sample(array: Any, slices: Slices) -> Any:
    array = array.to_sparse_coo()
    for axis, part in enumerate(slices):
        array = array.index_select(axis, torch.arange(*part.indices(array.shape[axis]), device=array.device))
    return array.to_dense()


BACKEND = TorchBackend()
