"""Reads scalars in bulk. Most records differ only in their time, step, tag and value, which lie at the same places."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from beholder_hooks.events import wire
from beholder_hooks.events.wire import BYTES, FIXED32, FIXED64, VARINT, Field

_FLOAT, _DOUBLE, _STRING = 1, 2, 7  # TensorFlow's DataType numbers
_NOT_SCALARS = (3, 4, 5, 6)  # fields of Summary.Value: two kinds of histogram, image and audio


@dataclass(frozen=True)
class Slot:
    """One value of a record."""

    tag: slice
    plugin: str | None  # "scalars" for a simple value; None if the record does not say
    at: int = 0
    dtype: str | None = None  # None: it is not a number


@dataclass
class Template:
    mask: np.ndarray  # the bits that every record of this form shares
    pattern: np.ndarray
    wall_time: int | None = None
    step: range = range(0)
    slots: list[Slot] = field(default_factory=list)

    def matches(self, rows: np.ndarray) -> np.ndarray:
        differs = np.zeros(len(rows), np.uint64)
        for at in _word_starts(len(self.mask)):
            mask, pattern = (each[at : at + 8].view("<u8")[0] for each in (self.mask, self.pattern))
            if mask:
                differs |= (column(rows, at, "<u8") & mask) ^ pattern
        return differs == 0

    def steps(self, rows: np.ndarray) -> np.ndarray:
        steps = np.zeros(len(rows), np.uint64)
        for shift, at in enumerate(self.step):
            steps |= (rows[:, at] & 0x7F).astype(np.uint64) << np.uint64(7 * shift)
        return steps.view(np.int64)

    def wall_times(self, rows: np.ndarray) -> np.ndarray:
        return np.zeros(len(rows)) if self.wall_time is None else column(rows, self.wall_time, "<f8")


def column(rows: np.ndarray, at: int, dtype: str) -> np.ndarray:
    return rows[:, at : at + np.dtype(dtype).itemsize].view(dtype)[:, 0]


def by_tag(rows: np.ndarray, tag: slice) -> Iterator[tuple[bytes, np.ndarray]]:
    """Each distinct tag, with the positions of its rows in order."""
    tags = np.zeros((len(rows), max(-(-(tag.stop - tag.start) // 8), 1) * 8), np.uint8)
    tags[:, : tag.stop - tag.start] = rows[:, tag]
    varying = [word for word in tags.view("<u8").T if (word != word[0]).any()]
    if not varying:
        yield bytes(rows[0, tag]), np.arange(len(rows))
        return
    order = np.lexsort(varying)
    changes = np.logical_or.reduce([np.diff(word[order]) != 0 for word in varying])
    for same in np.split(order, np.flatnonzero(changes) + 1):
        yield bytes(rows[same[0], tag]), same


def _word_starts(length: int) -> list[int]:
    return [*range(0, length - 8, 8), length - 8]


def template_of(row: np.ndarray) -> Template | None:
    """None unless the record is a summary in a plain form. Protobuf itself then reads it."""
    if len(row) < 8:
        return None
    data, template = bytes(row), Template(np.full(len(row), 0xFF, np.uint8), row)
    try:
        found = _once(data, Field(0, BYTES, 0, len(data)), {1: FIXED64, 2: VARINT, 5: BYTES})
        if 1 in found:
            template.wall_time = _free(template, found[1]).start
        if 2 in found:
            template.step = range(found[2].start, found[2].end)
            template.mask[found[2].start : found[2].end] = 0x80
        for value in wire.fields(data, found[5].start, found[5].end):
            if value[:2] != (1, BYTES):
                return None
            template.slots.append(_slot(template, data, value))
    except (ValueError, IndexError, KeyError):
        return None
    template.pattern = row & template.mask
    return template


def _slot(template: Template, data: bytes, value: Field) -> Slot:
    found = _once(data, value, {1: BYTES, 2: FIXED32, 8: BYTES, 9: BYTES, **dict.fromkeys(_NOT_SCALARS, BYTES)})
    tag = _free(template, found[1])
    (kind,) = found.keys() - {1, 9}
    if kind == 2:
        return Slot(tag, "scalars", _free(template, found[2]).start, "<f4")
    if kind != 8:
        _free(template, found[kind])
        return Slot(tag, None)
    plugin = _plugin(data, found[9]) if 9 in found else None
    tensor = _once(data, found[8], {1: VARINT, 2: BYTES, 4: BYTES, 5: BYTES, 6: BYTES, 8: BYTES})
    dtype, (content,) = wire.varint(data, tensor[1].start)[0], (tensor[key] for key in tensor.keys() - {1, 2})
    place = _free(template, content)
    if dtype == _STRING or plugin not in (None, "scalars"):
        return Slot(tag, plugin)
    forms = {(_FLOAT, 4, 4): "<f4", (_FLOAT, 5, 4): "<f4", (_DOUBLE, 4, 8): "<f8", (_DOUBLE, 6, 8): "<f8"}
    return Slot(tag, plugin, place.start, forms[dtype, content.number, content.end - content.start])


def _plugin(data: bytes, metadata: Field) -> str | None:
    for plugin_data in wire.fields(data, metadata.start, metadata.end):
        if plugin_data[:2] == (1, BYTES):
            name = _once(data, plugin_data, {1: BYTES, 2: BYTES})[1]
            return data[name.start : name.end].decode()
    return None


def _once(data: bytes, message: Field, kinds: dict[int, int]) -> dict[int, Field]:
    found = {}
    for each in wire.fields(data, message.start, message.end):
        if kinds.get(each.number) != each.kind or each.number in found:
            raise ValueError("an unusual field")
        found[each.number] = each
    return found


def _free(template: Template, part: Field) -> slice:
    template.mask[part.start : part.end] = 0
    return slice(part.start, part.end)
