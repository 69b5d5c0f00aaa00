"""What single events hold, read with protobuf; and which large records are worth reading at all."""

from collections.abc import Callable
from functools import cache
from importlib import import_module
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError

from beholder_hooks.events import wire

IMAGE, HISTOGRAM, AUDIO, TENSOR = 4, 5, 6, 8  # fields of Summary.Value
_GRAPHS_AND_TRACES = (4, 8, 9)  # fields of Event
_STRING = 7
# By TensorFlow's DataType number: the NumPy type, and the field that lists values.
_NUMBERS = {
    1: ("<f4", "float_val"), 2: ("<f8", "double_val"), 3: ("<i4", "int_val"), 4: ("u1", "int_val"),
    5: ("<i2", "int_val"), 6: ("i1", "int_val"), 9: ("<i8", "int64_val"), 10: ("?", "bool_val"),
    17: ("<u2", "int_val"), 19: ("<f2", "half_val"), 22: ("<u4", "uint32_val"), 23: ("<u8", "uint64_val"),
}  # fmt: skip


@cache
def _event_class() -> Any:
    # On first use, so that a training script need not load TensorBoard.
    return import_module("tensorboard.compat.proto.event_pb2").Event


def parse(data: bytes) -> Any:
    """None if the record is intact but is no event."""
    try:
        return _event_class().FromString(data)
    except (DecodeError, UnicodeDecodeError):
        return None


def numbers(tensor: Any) -> np.ndarray | None:
    """Flat, and only those that are stored: a declared shape is never trusted with an allocation."""
    if tensor.dtype not in _NUMBERS:
        return None
    dtype, listed = _NUMBERS[tensor.dtype]
    if content := tensor.tensor_content:
        return None if len(content) % np.dtype(dtype).itemsize else np.frombuffer(content, dtype)
    values = np.array(getattr(tensor, listed))
    return values.astype("<u2").view(dtype) if listed == "half_val" else values


def unless_only(*kinds: int) -> Callable[[bytes, int], bool]:
    """Wants a large record unless its start shows it to be a graph, or a single value of one of these kinds.

    TensorFlow 1 merges scalars and images into one record, and such a record has to be read. A tensor of strings is
    never wanted. The start is not verified yet, so anything doubtful is wanted too.
    """

    def wanted(head: bytes, length: int) -> bool:
        try:
            content = next(each for each in wire.fields(head, 0, length) if each.number > 2)
            if content.number != 5:
                return not (content.number in _GRAPHS_AND_TRACES and content.end == length)
            value = next(wire.fields(head, content.start, content.end))
            bulk = next(
                each for each in wire.fields(head, value.start, value.end) if each.end - each.start > length / 2
            )
            is_text = bulk.number == TENSOR and head[bulk.start : bulk.start + 2] == bytes([8, _STRING])
            return value.end != length or not (bulk.number in kinds or is_text)
        except (ValueError, IndexError, StopIteration):
            return True

    return wanted
