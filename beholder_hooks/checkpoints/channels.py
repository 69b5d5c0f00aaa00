"""The norms of a tensor's rows and columns, gathered a piece at a time, and the little of them that is kept."""

from dataclasses import dataclass
from math import prod

import numpy as np

from beholder_hooks.core.data.health import Health
from beholder_hooks.core.data.layout import Shape

_MOST_WIDTH, _MOST_ROWS = 1 << 20, 1 << 22
_FEWEST_CHANNELS, _FEWEST_VALUES = 4, 4  # a smaller tensor's channels are zero or large by chance
_MOST_LARGEST = 32
_FADED = 1e-4
_SAFE_IN_FLOAT32 = 1e15


@dataclass(frozen=True, eq=False)
class Channels:
    noun: str  # "row", "column", "output channel", or for a vector "value"
    count: int
    width: int  # the values in each
    dead_bits: np.ndarray
    faded: int  # how many are not zero, yet tiny beside `usual`
    usual: float  # the norm that nine in ten of the live ones do not exceed
    largest: dict[int, float]  # norms by index, largest first

    @property
    def dead(self) -> np.ndarray:
        """For each, whether all its values are exactly zero."""
        return np.unpackbits(self.dead_bits, count=self.count).astype(bool)

    def norm_at_most(self, index: int) -> float:
        return self.largest.get(index, min(self.largest.values()))


class Gatherer:
    """Sees a tensor as a matrix. Each piece must hold whole rows of `width` values."""

    def __init__(self, shape: Shape, outputs_last: bool) -> None:
        self._shape = shape = shape[next((at for at, size in enumerate(shape) if size > 1), len(shape)) :]
        size = prod(shape)
        self._has_rows = len(shape) < 3 or not outputs_last
        self._has_columns = len(shape) == 2 or not self._has_rows
        self.width = prod(shape[1:])
        if not self._has_rows or self.width > _MOST_WIDTH:
            self.width = shape[-1]
        if not size or not shape or self.width > _MOST_WIDTH or (self._has_rows and size // self.width > _MOST_ROWS):
            self.width, self._has_rows, self._has_columns = 1, False, False
        self._rows = np.zeros(size // self.width * self._has_rows)
        self._columns = np.zeros(self.width * self._has_columns)
        self._filled = 0

    def add(self, values: np.ndarray, health: Health) -> None:
        if health.non_finite:  # the norms would mean nothing
            self._has_rows = self._has_columns = False
        matrix = values.reshape(-1, self.width)
        if max(-health.min, health.max) > _SAFE_IN_FLOAT32:
            matrix = matrix.astype(np.float64)
        with np.errstate(all="ignore"):
            if self._has_rows:
                self._rows[self._filled : self._filled + len(matrix)] = _squares(matrix, "i")
                self._filled += len(matrix)
            if self._has_columns:
                self._columns += _squares(matrix, "j")

    def result(self) -> tuple[Channels, ...]:
        shape, found = self._shape, []
        if self._has_rows:
            noun = "value" if len(shape) == 1 else "row" if len(shape) == 2 else "output channel"
            found.append((noun, self._rows.reshape(shape[0], -1).sum(axis=1)))
        if self._has_columns:
            found.append(("column" if len(shape) == 2 else "output channel", self._columns))
        return tuple(
            _summed_up(noun, np.sqrt(squares), prod(shape) // len(squares))
            for noun, squares in found
            if len(squares) >= _FEWEST_CHANNELS and (noun == "value" or prod(shape) >= _FEWEST_VALUES * len(squares))
        )

    @property
    def has_even_rows(self) -> bool:
        """As a table of sines and cosines has, in which each pair's squares add up to 1."""
        is_matrix = self._has_rows and len(self._shape) > 1
        return is_matrix and bool(np.abs(self._rows * 2 / self.width - 1).max() < 0.01)


def _squares(matrix: np.ndarray, kept: str) -> np.ndarray:
    squares = np.einsum(f"ij,ij->{kept}", matrix, matrix)
    if matrix.dtype == np.float32 and not squares.all():  # tiny values underflow, and must not pass for zeros
        return np.einsum(f"ij,ij->{kept}", matrix, matrix, dtype=np.float64)
    return squares


def _summed_up(noun: str, norms: np.ndarray, width: int) -> Channels:
    live = norms[norms > 0]
    usual = float(np.quantile(live, 0.9, method="lower")) if live.size else 0.0
    top = np.argpartition(-norms, min(_MOST_LARGEST, len(norms)) - 1)[:_MOST_LARGEST]
    largest = dict(sorted(zip(top.tolist(), norms[top].tolist(), strict=True), key=lambda pair: (-pair[1], pair[0])))
    faded = int(np.count_nonzero(live < _FADED * usual))
    return Channels(noun, len(norms), width, np.packbits(norms == 0), faded, usual, largest)
