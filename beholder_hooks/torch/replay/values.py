"""Where a tensor's non-finite values are."""

from math import inf, isfinite, isnan
from typing import Any

import numpy as np
import torch

from beholder_hooks.core.data.incident import INFINITY, MOST_EXAMPLES, NAN
from beholder_hooks.core.measure.backends import DEVICE_PIECE
from beholder_hooks.torch.backend import BACKEND

_CHECKED = (torch.float16, torch.bfloat16, torch.float32, torch.float64)


def is_plain(tensor: Any) -> bool:
    """Dense, and this rank's own: an operation on a distributed tensor may wait for the other ranks."""
    is_dense = isinstance(tensor, torch.Tensor) and not is_distributed(tensor) and tensor.layout == torch.strided
    return is_dense and not tensor.is_nested


def is_distributed(tensor: Any) -> bool:
    return type(tensor).__module__.startswith("torch.distributed")


def bad_value(tensor: Any) -> str:
    """NAN if it has one, or else INFINITY if it has one, or else ""."""
    low, high = extremes(tensor)
    return NAN if isnan(low) or isnan(high) else "" if isfinite(low) and isfinite(high) else INFINITY


def extremes(tensor: Any) -> tuple[float, float]:
    if isinstance(tensor, torch.Tensor) and not is_distributed(tensor) and tensor.is_sparse:
        tensor = tensor._values()
    if not is_plain(tensor) or tensor.dtype not in _CHECKED or not tensor.numel() or tensor.is_meta:
        return 0.0, 0.0
    low, high = torch.stack(torch.aminmax(tensor.detach())).tolist()
    return low, high


def is_mask(tensor: Any) -> bool:
    """An additive one: nothing but 0 and -inf."""
    return bool(((tensor == 0) | (tensor == -inf)).all())


def is_masked(tensor: Any) -> bool:
    """Its only non-finite value is -inf, which a mask may have put there."""
    low, high = extremes(tensor)
    return low == -inf and high < inf


def is_harmful(tensor: Any) -> bool:
    return bool(bad_value(tensor)) and not is_masked(tensor)


def first_bad(tensor: Any) -> tuple[int, ...]:
    return tuple(map(int, np.unravel_index(BACKEND.first_bad(tensor.detach()), tuple(tensor.shape))))


def bad_rows(tensor: Any, batch_size: int | None, even_all: bool = False) -> tuple[int, ...] | None:
    """The rows that have any, worst first. None if they are not the batch's rows, or are all of them."""
    if not is_plain(tensor) or not tensor.ndim or len(tensor) != batch_size:
        return None
    # An infinity beside a NaN is likely to be a mask's.
    test = torch.isnan if bad_value(tensor) == NAN else torch.isinf
    blocks = tensor.detach().split(max(DEVICE_PIECE // tensor[0].numel(), 1))
    counts = torch.cat([test(block).reshape(len(block), -1).sum(1) for block in blocks])
    rows = [row for row, count in sorted(enumerate(counts.tolist()), key=lambda pair: -pair[1]) if count]
    return tuple(rows) if 0 < len(rows) < max(len(tensor), 2) + even_all else None


def worst(rows: tuple[int, ...] | None) -> tuple[int, ...]:
    return (rows or ())[:MOST_EXAMPLES]
