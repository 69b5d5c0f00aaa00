"""Just enough of the protobuf wire format to find where things lie in a record."""

from collections.abc import Iterator
from typing import NamedTuple

VARINT, FIXED64, BYTES, FIXED32 = 0, 1, 2, 5


class Field(NamedTuple):
    number: int
    kind: int
    start: int  # of its value
    end: int


def varint(data: bytes, at: int) -> tuple[int, int]:
    """The number, and where it ends."""
    number = 0
    for shift in range(0, 70, 7):
        number |= (data[at] & 0x7F) << shift
        at += 1
        if data[at - 1] < 0x80:
            return number, at
    raise ValueError("a number of more than ten bytes")


def fields(data: bytes, start: int, end: int) -> Iterator[Field]:
    """Raises ValueError or IndexError if malformed. `data` may stop short of `end` if the caller stops in time."""
    while start < end:
        key, start = varint(data, start)
        kind = key & 7
        if kind == BYTES:
            length, start = varint(data, start)
        elif kind == VARINT:
            length = varint(data, start)[1] - start
        elif kind in (FIXED64, FIXED32):
            length = 8 if kind == FIXED64 else 4
        else:
            raise ValueError(f"wire type {kind}")
        if start + length > end:
            raise ValueError("a field runs past its message")
        yield Field(key >> 3, kind, start, start + length)
        start += length
