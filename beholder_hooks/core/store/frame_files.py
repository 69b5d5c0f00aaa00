"""Frames as `.npz` files: one flat array for each dtype, and a description that says where each section lies."""

import threading
from collections import defaultdict
from collections.abc import Sequence
from math import prod
from typing import Any, get_args

import numpy as np

from beholder_hooks.core.data.layout import Axes, Kind
from beholder_hooks.core.data.sampling import Region
from beholder_hooks.core.data.section import Section
from beholder_hooks.core.files import npz
from beholder_hooks.core.files.formats import Pieces, parsing


def dump(step: int, sections: Sequence[Section]) -> Pieces:
    # One member for each section would cost more in zip bookkeeping than the values do.
    parts: defaultdict[str, list[np.ndarray]] = defaultdict(list)
    filled: defaultdict[str, int] = defaultdict(int)
    described = []
    for section in sections:
        member = f"{section.sample.dtype.kind}{section.sample.dtype.itemsize}"
        described.append(
            {
                "name": section.name,
                "shape": section.shape,
                "dtype": section.dtype,
                "axes": [section.axes.rows, section.axes.columns, section.axes.kind],
                "ranges": [(r.start, r.stop, r.step) for r in section.ranges],
                "notes": section.notes,
                "region": section.region,
                "mode": section.mode,
                "at": (member, filled[member]),
            }
        )
        parts[member].append(section.sample)
        filled[member] += section.sample.size
    return npz.dump({"step": step, "sections": described}, parts)


def parse(data: bytes, path: str) -> tuple[int, list[Section]]:
    frame = StoredFrame(data, path)
    return frame.step, [frame.section(place) for place in range(len(frame.names))]


class StoredFrame:
    """A frame's file. Of thousands of sections a screen shows a few, so each is unpacked when it is asked for."""

    def __init__(self, data: bytes, path: str) -> None:
        meta, self._arrays = npz.parse(data, path)
        self._path, self._room, self._lock = path, len(data), threading.Lock()
        self._unpacked: dict[int, Section] = {}
        with parsing(path):
            self.step, self._entries = int(meta["step"]), list(meta["sections"])
            self.names = [str(entry["name"]) for entry in self._entries]

    def section(self, place: int) -> Section:
        with self._lock, parsing(self._path):
            if place not in self._unpacked:
                section = _section(self.step, self._entries[place], self._arrays)
                if section.sample.nbytes > self._room:
                    raise ValueError("its sections overlap")
                self._room -= section.sample.nbytes
                self._unpacked[place] = section
            return self._unpacked[place]

    def form(self, place: int) -> str:
        """The same for sections of one shape, dtype and layout."""
        entry = self._entries[place]
        return f"{entry.get('shape')} {entry.get('dtype')} {entry.get('axes')}"


def _section(step: int, entry: dict[str, Any], arrays: dict[str, np.ndarray]) -> Section:
    shape = tuple(map(int, entry["shape"]))
    rows, columns, kind = entry["axes"]
    axes = Axes(tuple(map(int, rows)), tuple(map(int, columns)), kind)
    ranges = tuple(range(*bounds) for bounds in entry["ranges"])
    if sorted(axes.rows + axes.columns) != list(range(len(shape))) or kind not in get_args(Kind):
        raise ValueError("a section's axes do not match its shape")
    if kind == "image" and ((axes.rows, axes.columns) != ((0,), (1, 2)) or len(ranges[2]) not in (3, 4)):
        raise ValueError("an image has no colour axis")
    for chosen, size in zip(ranges, shape, strict=True):
        if not 0 <= size < 2**48 or chosen.step < 1 or (not 0 <= chosen[0] <= chosen[-1] < size if chosen else size):
            raise ValueError("a section's indices do not match its shape")
    member, start = entry["at"]
    lengths = [len(chosen) for chosen in ranges]
    return Section(
        name=str(entry["name"]),
        shape=shape,
        dtype=str(entry["dtype"]),
        step=step,
        axes=axes,
        ranges=ranges,
        sample=arrays[member][start : start + prod(lengths)].reshape(lengths).copy(),  # or it pins the whole file
        notes=tuple(map(str, entry["notes"])),
        region=entry["region"] and Region(*map(int, entry["region"])),
        mode=str(entry["mode"]),
    )
