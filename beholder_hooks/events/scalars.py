"""Scalars from event files."""

import os
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from typing import Any

import numpy as np

from beholder_hooks.core.files.folder import Folder
from beholder_hooks.events import curves, logs, summaries, templates
from beholder_hooks.events.charts import Chart, Line, thinned
from beholder_hooks.events.records import Group
from beholder_hooks.events.templates import Template

_WANTED = summaries.unless_only(summaries.IMAGE, summaries.HISTOGRAM, summaries.AUDIO, summaries.TENSOR)
_FEWEST_IN_BULK = 16  # records; for fewer, protobuf is quicker than setting NumPy up
_MOST_MISSES = 8
_POINT = np.dtype([("position", "i8"), ("step", "i8"), ("wall_time", "f8"), ("value", "f8")])


class ScalarLog:
    """One run's scalars so far. `update()` reads what has been written since the last call."""

    def __init__(
        self, folder: Folder, tags: Collection[str] | None = None, report: Callable[[str], None] = logs.warn
    ) -> None:
        self.tail = logs.Tail(folder, _WANTED, report)
        self._wanted = None if tags is None else set(tags)
        self._restarts = logs.Restarts()
        self._plugins: dict[str, str] = {}  # a writer may name a tag's plugin in its first record only
        self._points: defaultdict[str, list[np.ndarray]] = defaultdict(list)
        self._singles: defaultdict[str, list[tuple[int, int, float, float]]] = defaultdict(list)

    @property
    def tags(self) -> list[str]:
        return [tag for tag, plugin in self._plugins.items() if plugin == "scalars"]

    def update(self) -> "ScalarLog":
        for _, start, batch in self.tail.advance(logs.event_files(self.tail.folder)):
            for group in batch.groups:
                self._add_group(start, group)
            for offset, data in batch.large:
                self._add_event(start + offset, data)
            for tag, singles in self._singles.items():
                self._points[tag].append(np.array(singles, _POINT))
            self._singles.clear()
        return self

    def line(self, tag: str) -> Line | None:
        parts = self._points.get(tag)
        if not parts or self._plugins.get(tag) != "scalars":
            return None
        points = parts[0] if len(parts) == 1 else np.concatenate(parts, dtype=_POINT, casting="no")
        if (np.diff(points["position"]) < 0).any():
            points = points.take(points["position"].argsort(kind="stable"))
        self._points[tag] = [points]
        points = points[self._restarts.kept(points["position"], points["step"])]
        values = np.where(np.isfinite(points["value"]), points["value"], np.nan)
        return Line(points["step"], values, points["wall_time"]) if len(points) else None

    def _add_group(self, start: int, group: Group) -> None:
        positions, rows, misses = group.offsets + start, group.rows, 0
        while len(rows) >= _FEWEST_IN_BULK and misses < _MOST_MISSES:
            template = templates.template_of(rows[0])
            if template is None:
                self._add_event(int(positions[0]), bytes(rows[0]))
                positions, rows, misses = positions[1:], rows[1:], misses + 1
                continue
            same = template.matches(rows)
            if same.all():
                return self._add_rows(template, positions, rows)
            self._add_rows(template, positions[same], rows[same])
            misses += 50 * int(same.sum()) < len(rows)  # a form this rare does not repay its pass over the rows
            positions, rows = positions[~same], rows[~same]
        for position, row in zip(positions.tolist(), rows, strict=True):
            self._add_event(position, bytes(row))

    def _add_rows(self, template: Template, positions: np.ndarray, rows: np.ndarray) -> None:
        points = np.empty(len(rows), _POINT)
        points["position"], points["step"], points["wall_time"] = (
            positions,
            template.steps(rows),
            template.wall_times(rows),
        )
        for slot in template.slots:
            if slot.dtype is None and slot.plugin is None:
                continue
            if slot.dtype is not None:
                with np.errstate(invalid="ignore"):  # a signalling NaN
                    points["value"] = templates.column(rows, slot.at, slot.dtype)
            for spelled, same in templates.by_tag(rows, slot.tag):
                tag = spelled.decode(errors="replace")
                if self._note(tag, slot.plugin) and slot.dtype is not None:
                    self._points[tag].append(points.take(same))

    def _add_event(self, position: int, data: bytes) -> None:
        event = summaries.parse(data)
        if event is None:
            return
        self._restarts.note(position, event)
        for value in event.summary.value:
            tag, kind = str(value.tag or value.node_name), value.WhichOneof("value")
            plugin = "scalars" if kind == "simple_value" else value.metadata.plugin_data.plugin_name or None
            if (
                kind in ("simple_value", "tensor")
                and self._note(tag, plugin)
                and (number := _number(value)) is not None
            ):
                self._singles[tag].append((position, event.step, event.wall_time, number))

    def _note(self, tag: str, plugin: str | None) -> bool:
        """Whether to keep a value of this tag."""
        if plugin is not None:
            self._plugins.setdefault(tag, plugin)
        return plugin in (None, "scalars") and (self._wanted is None or tag in self._wanted)


def _number(value: Any) -> float | None:
    if value.HasField("simple_value"):
        return value.simple_value
    numbers = summaries.numbers(value.tensor)
    return float(numbers[0]) if numbers is not None and numbers.size == 1 else None


def drawn(line: Line, smoothing: float, max_points: int | None) -> list[Line]:
    """The line thinned, and after it its smoothed twin if there is one."""
    chosen = curves.thin(line.steps, max_points)
    variants = [line.values, curves.smooth(line.values, smoothing)] if smoothing else [line.values]
    return [thinned(Line(line.steps, values, line.wall_times), chosen) for values in variants]


def read_tensorboard_scalars(
    logdir: str | os.PathLike[str],
    *,
    tags: Iterable[str] | str | None = None,
    runs: Iterable[str] | str | None = None,
    smoothing: float = 0.6,
    max_points: int | None = 1000,
) -> list[Chart]:
    """A chart for each scalar tag in a TensorBoard log directory, with a line for each run.

    >>> (chart,) = read_tensorboard_scalars("logs", tags=["loss"])
    >>> chart.lines["train"].values, chart.lines["train (smoothed)"].values

    Args:
        logdir: As given to `tensorboard --logdir`.
        tags: The charts to make, in this order. By default all, sorted.
        runs: The runs to read, named as TensorBoard names them. By default all.
        smoothing: Above 0, each run gets a second line, smoothed as in TensorBoard before it is thinned.
        max_points: Thins each line evenly over the steps, keeping the first and last. None keeps all.
    """
    curves.check(smoothing, max_points)
    wanted, folders = logs.listed(tags), logs.find_runs(logdir, runs)
    lines: dict[str, dict[str, Line]] = {}
    for run, folder in folders.items():  # one at a time, so that only one run's values are held in full
        log = ScalarLog(folder, wanted).update()
        twin = f"{run} (smoothed)"
        while twin in folders:
            twin += "'"
        for tag in log.tags:
            line = log.line(tag)
            found = drawn(line, float(smoothing), max_points) if line else []
            lines.setdefault(tag, {}).update(zip((run, twin), found, strict=False))
    return [Chart(tag, lines[tag]) for tag in logs.select("tag", wanted, lines) if lines[tag]]
