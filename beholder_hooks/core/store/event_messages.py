"""The few of TensorBoard's protocol buffers that we write, as bytes.

Importing TensorBoard's own classes takes up to a tenth of a second, of the 1.2 s that we may cost a one-minute run.
The field numbers are those of `event.proto`, `summary.proto` and `histogram.proto`.
"""

import struct
from collections.abc import Iterable, Sequence
from functools import lru_cache
from math import inf
from typing import NamedTuple

_DOUBLE, _BYTES, _FLOAT = 1, 2, 5  # wire types
_MOMENT_KEYS = [field << 3 | _DOUBLE for field in range(1, 6)]
_LARGEST_FLOAT32 = 3.4e38


class Histogram(NamedTuple):
    min: float
    max: float
    count_of_values: float
    sum: float
    sum_squares: float
    limits: Sequence[float]  # the upper one of each bucket
    counts: Sequence[float]


def first_event() -> bytes:
    return _nested(3, b"brain.Event:2")


def event(step: int, wall_time: float, values: Iterable[bytes]) -> bytes:
    """`values` come from `scalar` and `histogram`."""
    start = struct.pack("<BdB", 1 << 3 | _DOUBLE, wall_time, 2 << 3) + _varint(step % 2**64)
    return start + _nested(5, b"".join(values))


def scalar(tag: str, number: float, description: str = "") -> bytes:
    number = number * inf if abs(number) > _LARGEST_FLOAT32 else number
    return _nested(1, _label(tag, description) + struct.pack("<Bf", 2 << 3 | _FLOAT, number))


def histogram(tag: str, figures: Histogram, description: str = "") -> bytes:
    low, high, count, total, squares, limits, counts = figures
    first, second, third, fourth, fifth = _MOMENT_KEYS
    moments = struct.pack("<BdBdBdBdBd", first, low, second, high, third, count, fourth, total, fifth, squares)
    buckets = _nested(6, _doubles(limits)) + _nested(7, _doubles(counts))
    return _nested(1, _label(tag, description) + _nested(5, moments + buckets))


def _doubles(numbers: Sequence[float]) -> bytes:
    return struct.pack(f"<{len(numbers)}d", *numbers)


def _label(tag: str, description: str) -> bytes:
    metadata = _nested(9, _nested(3, description.encode())) if description else b""
    return _nested(1, tag.encode(errors="replace")) + metadata


def _nested(field: int, content: bytes) -> bytes:
    return _head(field, len(content)) + content


@lru_cache(maxsize=4096)
def _head(field: int, length: int) -> bytes:
    return _varint(field << 3 | _BYTES) + _varint(length)


def _varint(number: int) -> bytes:
    digits = bytearray()
    while number > 0x7F:
        digits.append(number & 0x7F | 0x80)
        number >>= 7
    digits.append(number)
    return bytes(digits)
