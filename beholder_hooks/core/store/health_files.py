"""Health as `health/<first>-<last>.npz` chunks: one row of numbers for each tensor and step."""

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from math import prod

import numpy as np

from beholder_hooks.core.data.census import Census
from beholder_hooks.core.data.health import Health
from beholder_hooks.core.data.layout import Shape
from beholder_hooks.core.files import npz
from beholder_hooks.core.files.folder import Folder
from beholder_hooks.core.files.formats import Pieces, parsing

COLUMNS = 15  # step, wall time, place in the table of tensors, first non-finite index, and the fields of Health
_NAME = re.compile(r"(-?\d{1,19})-(-?\d{1,19})\.npz")

Span = tuple[int, int]
Described = tuple[str, str, Shape]  # name, dtype and shape


@dataclass(frozen=True)
class Pill:
    step: int
    wall_time: float
    name: str
    dtype: str
    shape: Shape
    first_bad: tuple[int, ...] | None
    health: Health


@dataclass
class Chunk:
    tensors: dict[Described, int] = field(default_factory=dict)
    parts: list[np.ndarray] = field(default_factory=list)  # of rows, in the order of their steps
    size: int = 0  # in rows

    @property
    def rows(self) -> np.ndarray:
        if len(self.parts) != 1:
            self.parts = [np.concatenate(self.parts)]
        return self.parts[0]

    @property
    def span(self) -> Span:
        return int(self.parts[0][0, 0]), int(self.parts[-1][-1, 0])

    @property
    def steps(self) -> list[int]:
        return np.unique(self.rows[:, 0]).astype(np.int64).tolist()

    def add(self, census: Census, wall_time: float) -> None:
        rows = [
            (census.step, wall_time, self._place((m.name, m.dtype, m.shape)), m.first_bad, *m.health.numbers)
            for m in census.measures.values()
        ]
        self.parts.append(np.array(rows, np.float64))
        self.size += len(rows)

    def absorb(self, other: "Chunk", steps: Collection[int]) -> None:
        """Appends those steps of another chunk."""
        rows = other.rows[np.isin(other.rows[:, 0], list(steps))]
        if len(rows):
            described = list(other.tensors)
            rows[:, 2] = [self._place(described[int(place)]) for place in rows[:, 2]]
            self.parts.append(rows)
            self.size += len(rows)

    def pills(self, step: int, names: Collection[str] | None = None) -> dict[str, Pill]:
        described, steps = list(self.tensors), self.rows[:, 0]
        found = {}
        for _, wall_time, place, bad, *numbers in self.rows[
            steps.searchsorted(step) : steps.searchsorted(step, "right")
        ].tolist():
            name, dtype, shape = described[int(place)]
            if names is None or name in names:
                index = tuple(map(int, np.unravel_index(int(bad), shape))) if 0 <= bad < prod(shape) else None
                found[name] = Pill(step, wall_time, name, dtype, shape, index, Health.from_numbers(numbers))
        return found

    def dump(self) -> Pieces:
        return npz.dump({"tensors": list(self.tensors)}, {"rows": [self.rows]})

    def _place(self, described: Described) -> int:
        return self.tensors.setdefault(described, len(self.tensors))


def path_of(span: Span) -> str:
    return f"health/{span[0]}-{span[1]}.npz"


def spans(take: Folder) -> list[Span]:
    return sorted((int(found[1]), int(found[2])) for name in take.names("health") if (found := _NAME.fullmatch(name)))


def read(take: Folder, span: Span) -> Chunk:
    path = f"{take}/{path_of(span)}"
    meta, arrays = npz.parse(take.read(path_of(span), npz.MOST_BYTES), path)
    with parsing(path):
        described: Iterator[Described] = ((str(n), str(d), tuple(map(int, shape))) for n, d, shape in meta["tensors"])
        tensors = {each: place for place, each in enumerate(described)}
        rows = arrays["rows"].astype(np.float64, copy=False).reshape(-1, COLUMNS)
        if not np.isfinite(rows[:, :11]).all() or not 0 <= rows[:, 2].min() <= rows[:, 2].max() < len(tensors):
            raise ValueError("its rows do not match its table of tensors")
        return Chunk(tensors, [rows], len(rows))
