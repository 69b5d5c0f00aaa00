"""Sees in a loss's autograd graph whether probabilities go where logits are wanted."""

from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from beholder_hooks.core.data.signs import NLL, Probabilities
from beholder_hooks.core.data.sources import ACTIVATIONS, LOSS

SQUASHING = {"SoftmaxBackward0": "softmax", "SigmoidBackward0": "sigmoid"}
_CROSS_ENTROPY = "cross-entropy"
_WANTS_LOGITS = {
    "LogSoftmaxBackward0": _CROSS_ENTROPY,
    "BinaryCrossEntropyWithLogitsBackward0": "binary cross-entropy with logits",
    "LogSigmoidBackward0": "log-sigmoid",
}
_WANTS_PROBABILITIES = {"BinaryCrossEntropyBackward0": "binary cross-entropy", "LogBackward0": "logarithm"}
# These leave the values as they are. A factor, as in a soft cap of the logits, does not.
_REARRANGING = (
    "View", "UnsafeView", "Reshape", "Permute", "Transpose", "TBackward", "Squeeze", "Unsqueeze", "Slice", "Select",
    "IndexBackward", "IndexSelect", "Clone", "ToCopy", "Alias", "Expand", "Cat", "Stack", "Unbind", "Split",
)  # fmt: skip
_MOST_NODES = 200  # the loss is at the graph's root


def probabilities_in(loss: Any, outputs: Mapping[int, str]) -> Probabilities | None:
    """`outputs` names the modules that returned a softmax or sigmoid, by the number of its node."""
    for node in _nodes(loss.grad_fn):
        wanting, what = _wanting_logits(node)
        if wanting is not None and (source := _source(wanting)) is not None and source.name() in SQUASHING:
            name = outputs.get(source._sequence_nr())
            return Probabilities(
                tensor=LOSS if name is None else f"{ACTIVATIONS}/{name or 'output'}",
                function=SQUASHING[source.name()],
                loss=what,
                classes=_classes(node) if what == _CROSS_ENTROPY else None,
            )
    return None


def is_opaque(loss: Any) -> bool:
    return any(node.name().startswith("Compiled") for node in _nodes(loss.grad_fn, 8))


def _wanting_logits(node: Any) -> tuple[Any, str]:
    name = node.name()
    if name in _WANTS_LOGITS:
        return node, _WANTS_LOGITS[name]
    if name in ("NllLossBackward0", "NllLoss2DBackward0"):
        return node, NLL
    source = _source(node) if name in _WANTS_PROBABILITIES else None
    if source is not None and source.name() in SQUASHING:
        return source, f"{SQUASHING[source.name()]} and {_WANTS_PROBABILITIES[name]}"
    if name == "SubBackward0":  # `Categorical(logits=...)` takes their logsumexp from them
        (left, _), (right, _) = node.next_functions
        if right is not None and right.name() == "LogsumexpBackward0" and right.next_functions[0][0] is left:
            return right, "log-softmax"
    return None, ""


def _source(node: Any) -> Any:
    """What made its first argument."""
    source = node.next_functions[0][0]
    while source is not None and source.name().startswith(_REARRANGING):
        source = source.next_functions[0][0]
    return source


def _classes(node: Any) -> int | None:
    with suppress(AttributeError, IndexError):
        axis = node._saved_dim
        return int(node._input_metadata[0].shape[axis - 2**64 if axis >= 2**63 else axis])
    return None


def _nodes(root: Any, most: int = _MOST_NODES) -> Iterator[Any]:
    waiting, seen = deque([root]), {None}
    while waiting and len(seen) <= most:
        if (node := waiting.popleft()) not in seen:
            seen.add(node)
            waiting += (each for each, _ in node.next_functions)
            yield node
