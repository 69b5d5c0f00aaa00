"""What can be told about a loss function that cannot be run again: its autograd graph still names its operations."""

import sys
import traceback
from collections.abc import Iterator, Sequence
from dataclasses import replace
from types import FrameType
from typing import Any

import torch
from torch.autograd.graph import _engine_run_backward
from torch.utils._pytree import tree_leaves

from beholder_hooks.core.data.incident import INFINITY, NAN, Incident, Reason, Stage
from beholder_hooks.core.data.sources import LOSS
from beholder_hooks.torch.replay import reasons, values
from beholder_hooks.torch.replay.calls import Call

_SINGULAR = {"sqrt", "rsqrt", "log", "log2", "log10", "log1p", "xlogy", "logit", "exp", "reciprocal", "std", "var"}
_SINGULAR |= {"acos", "asin", "atanh", "acosh", "atan2"}
_MOST_NODES = 2000


def loss_in_progress() -> Any:
    """The tensor whose `backward()` is running. For an accelerator, it was called on another thread than ours."""
    if torch._C._current_graph_task_id() == -1:
        return None
    if (loss := _loss_above(sys._getframe(1))) is not None:
        return loss
    # Only a thread that is waiting for the pass: to walk the stack of one that runs can crash the interpreter.
    waiting = [frame for frame in sys._current_frames().values() if frame.f_code is _engine_run_backward.__code__]
    return _loss_above(waiting[0]) if len(waiting) == 1 else None


def _loss_above(innermost: FrameType) -> Any:
    for frame, _ in traceback.walk_stack(innermost):
        if frame.f_code is torch.autograd.backward.__code__:
            return next(iter(tree_leaves(frame.f_locals.get("tensors"))), None)
    return None


def blame(calls: Sequence[Call], arrived: list[Any], batch_size: int | None, loss: Any) -> Incident:
    """The model's output was finite, and the loss, or a gradient that `arrived` from it, was not."""
    nodes = [(reasons.of_node(node), node) for node in _outside(getattr(loss, "grad_fn", None), calls)]
    names = [name for name, _ in nodes]
    bad = next((each for each in arrived if values.bad_value(each)), None)
    rows = None if bad is None else values.bad_rows(bad, batch_size)
    value = values.bad_value(loss) or ("" if bad is None else values.bad_value(bad)) or NAN
    incident = Incident(Stage.LOSS, tensor=LOSS, value=value, examples=values.worst(rows))
    if arrived and not any(each.any() for each in arrived):  # the loss took no notice of the output
        if not nodes:  # it was given as a float
            return replace(incident, reason=Reason.LABELS_IGNORED)
        if "nll_loss" in names:
            return replace(incident, operation="nll_loss", suspects=("nll_loss",), reason=Reason.LABELS_IGNORED)
        if empty := next((name for name in names if name == "mean" or name.endswith("_loss")), None):
            return replace(incident, operation=empty, suspects=(empty,), reason=Reason.TOO_FEW_VALUES)
    suspects = tuple(dict.fromkeys(name for name, node in reversed(nodes) if _is_singular(name, node)))
    if not suspects and bad is None and value == INFINITY and "nll_loss" in names:
        return replace(incident, operation="nll_loss", suspects=("nll_loss",), reason=Reason.MASKED_LABEL)
    if not suspects and bad is not None and rows is None and "div" in names:  # by a count that is 0
        suspects = ("div",)
    if not suspects and nodes and (loss is None or values.bad_value(loss)):
        return replace(incident, stage=Stage.TARGET, certain=False)
    return replace(incident, operation=suspects[0] if len(suspects) == 1 else "", suspects=suspects)


def _outside(root: Any, calls: Sequence[Call]) -> Iterator[Any]:
    """From the loss back to the model's outputs."""
    inside = [range(call.first_node, call.last_node or call.first_node) for call in calls if not call.is_loss]
    waiting = [root] if root is not None else []
    seen: set[Any] = set()
    while waiting and len(seen) < _MOST_NODES:
        node = waiting.pop(0)
        if node not in seen and not any(node._sequence_nr() in numbers for numbers in inside):
            seen.add(node)
            waiting += [each for each, _ in node.next_functions if each is not None]
            yield node


def _is_singular(name: str, node: Any) -> bool:
    if name == "div":  # by something that was computed
        return len(node.next_functions) > 1 and node.next_functions[1][0] is not None
    if name == "pow":
        exponent = node._saved_exponent if node.name() == "PowBackward0" else 0.5
        return exponent < 1 or exponent % 1 != 0
    return name in _SINGULAR
