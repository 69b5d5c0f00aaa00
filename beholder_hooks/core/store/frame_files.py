"""Frames as `.npz` files: one flat array for each dtype, and a description that says where each section lies."""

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
    meta, arrays = npz.parse(data, path)
    with parsing(path):
        step = int(meta["step"])
        sections, room = [], len(data)
        for entry in meta["sections"]:
            sections.append(_section(step, entry, arrays))
            room -= sections[-1].sample.nbytes
            if room < 0:
                raise ValueError("its sections overlap")
        return step, sections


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
