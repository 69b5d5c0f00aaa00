"""What the readers return."""

import os
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any, Generic, TypeVar

import numpy as np

from beholder_hooks.events import page

_MOMENTS = ("count", "min", "max", "mean", "stddev", "skewness", "kurtosis")


@dataclass(frozen=True, eq=False)
class Line:
    """A value that is not finite is NaN here: a gap."""

    steps: np.ndarray
    values: np.ndarray
    wall_times: np.ndarray

    def _columns(self) -> dict[str, np.ndarray]:
        return {"value": self.values}


@dataclass(frozen=True, eq=False)
class HistogramLine:
    """`buckets` has, for each step, rows of left edge, right edge and count.

    `mean` and `stddev` are exact where the file has the sums. Otherwise they come from the buckets' middles, as
    `skewness` and the excess `kurtosis` always do.
    """

    steps: np.ndarray
    wall_times: np.ndarray
    buckets: list[np.ndarray]
    count: np.ndarray
    min: np.ndarray
    max: np.ndarray
    mean: np.ndarray
    stddev: np.ndarray
    skewness: np.ndarray
    kurtosis: np.ndarray

    def _columns(self) -> dict[str, np.ndarray]:
        return {name: getattr(self, name) for name in _MOMENTS}


AnyLine = TypeVar("AnyLine", Line, HistogramLine)


@dataclass(frozen=True, eq=False, repr=False)
class _Chart(Generic[AnyLine]):
    tag: str
    lines: dict[str, AnyLine]

    def to_pandas(self) -> Any:
        """A row for each point of each line."""
        try:
            pandas = import_module("pandas")
        except ImportError as error:
            raise ImportError("to_pandas() needs pandas: pip install pandas") from error
        tables = (
            pandas.DataFrame({"run": name, "step": line.steps, **line._columns(), "wall_time": line.wall_times})
            for name, line in self.lines.items()
        )
        return pandas.concat(tables, ignore_index=True)

    def save_html(self, path: str | os.PathLike[str]) -> None:
        """One file that needs no other, with a summary in words, keyboard control and a table of the data."""
        Path(path).write_text(page.document(self.tag, self._repr_html_()), encoding="utf-8", errors="replace")

    def _repr_html_(self) -> str:
        tables = {name: {"step": line.steps, **line._columns()} for name, line in self.lines.items()}
        return page.figure(self.tag, self._curves(), tables)

    def _curves(self) -> list[page.Curve]:
        raise NotImplementedError

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.tag!r} with lines {list(self.lines)}>"


class Chart(_Chart[Line]):
    """One tag's scalars. A notebook shows it as a picture."""

    def _curves(self) -> list[page.Curve]:
        runs = [name for name in self.lines if name.removesuffix(" (smoothed)") == name or name[:-11] not in self.lines]
        return [
            page.Curve(
                name,
                line.steps,
                line.values,
                runs.index(name if name in runs else name[:-11]),
                f"{name} (smoothed)" in self.lines,
            )
            for name, line in self.lines.items()
        ]


class HistogramChart(_Chart[HistogramLine]):
    """One tag's histograms. A notebook shows their mean, and a standard deviation either side."""

    def _curves(self) -> list[page.Curve]:
        bands = (("mean", 0), ("mean + stddev", 1), ("mean - stddev", -1))
        return [
            page.Curve(f"{name} {label}", line.steps, line.mean + side * line.stddev, colour, bool(side))
            for colour, (name, line) in enumerate(self.lines.items())
            for label, side in bands
        ]
