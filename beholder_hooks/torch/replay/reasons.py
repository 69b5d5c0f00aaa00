"""Operations by the names that users know, and why one made a non-finite value out of finite ones."""

import re
from typing import Any

import torch

from beholder_hooks.core.data.incident import Reason

_NAMES = {
    "addmm": "linear",
    "mm": "matmul",
    "bmm": "matmul",
    "baddbmm": "matmul",
    "to_copy": "to",
    "linalg_vector_norm": "norm",
    "euclidean_dist": "cdist",
    "nll_loss2d": "nll_loss",
    "true_divide": "div",
}
_LOGS, _ROOTS = {"log", "log2", "log10", "log1p", "xlogy", "logit"}, {"sqrt", "rsqrt", "pow"}
_DIVISIONS = {"div", "reciprocal", "rsqrt", "remainder", "fmod", "addcdiv"}
_BOUNDED, _EXPONENTIALS = {"acos", "asin", "atanh", "acosh", "erfinv"}, {"exp", "exp2", "expm1", "cosh", "sinh"}
_STEEP_AT_ZERO = _LOGS | _ROOTS | {"norm", "cdist", "std", "atan2", "angle", "hypot"}


def of_operator(operator: Any) -> str:
    """`aten._softmax.default` is softmax."""
    name = re.sub(r"^(native|safe)_|_(forward|legit.*|for_cpu)$", "", operator.overloadpacket.__name__.strip("_"))
    return "scaled_dot_product_attention" if name.startswith("scaled_dot_product") else _NAMES.get(name, name)


def of_node(node: Any) -> str:
    """`LinalgVectorNormBackward0` is norm."""
    name = re.sub(r"Backward\d*$", "", node.name().rpartition("::")[2])
    name = re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", name).lower().removeprefix("native_")
    return "scaled_dot_product_attention" if name.startswith("scaled_dot_product") else _NAMES.get(name, name)


def forward(name: str, arguments: Any, output: Any, is_nan: bool, masked: bool) -> Reason | None:
    """`masked`: one of its inputs held a mask's infinity."""
    if masked and is_nan:
        return Reason.MASKED_ROW if "softmax" in name or "attention" in name else Reason.MASK_TIMES_ZERO
    if masked and output.numel() == 1:
        return Reason.MASKED_LABEL
    if name in _LOGS:
        return Reason.LOG_OF_NEGATIVE if is_nan else Reason.LOG_OF_ZERO
    if name in _ROOTS and is_nan:
        return Reason.ROOT_OF_NEGATIVE
    if name in _DIVISIONS and (is_nan or _has_zero(arguments[min(len(arguments) - 1, 1 + (name == "addcdiv"))])):
        return Reason.ZERO_BY_ZERO if is_nan else Reason.DIVISION_BY_ZERO
    if name == "pow" and isinstance(arguments[1], int | float) and arguments[1] < 0 and _has_zero(arguments[0]):
        return Reason.DIVISION_BY_ZERO
    if name in _BOUNDED:
        return Reason.OUTSIDE_DOMAIN
    if name == "nll_loss" and is_nan and bool((arguments[1] == arguments[4]).all()):
        return Reason.LABELS_IGNORED
    if is_nan and name in ("mean", "var", "std", "nll_loss", "mse_loss") and arguments[0].numel() <= output.numel():
        return Reason.TOO_FEW_VALUES
    if name in _EXPONENTIALS:
        return Reason.EXP_OVERFLOW
    return None if is_nan else _overflow(output)


def backward(name: str, output: Any, is_nan: bool, divides_by_zero: bool) -> Reason | None:
    if name in _BOUNDED:
        return Reason.STEEP_AT_ONE
    if name in _STEEP_AT_ZERO and divides_by_zero:
        return Reason.STEEP_AT_ZERO
    if name in _DIVISIONS and divides_by_zero:
        return Reason.DIVISION_BY_ZERO
    return None if is_nan else _overflow(output)


def has_a_zero(tensors: list[Any]) -> bool:
    return any(map(_has_zero, tensors))


def _overflow(output: Any) -> Reason:
    return Reason.HALF_OVERFLOW if output.dtype == torch.float16 else Reason.OVERFLOW


def _has_zero(value: Any) -> bool:
    return bool((value == 0).any()) if isinstance(value, torch.Tensor) else value == 0
