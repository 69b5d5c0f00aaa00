"""Histograms from event files, in both encodings: the `histo` message, and a tensor of buckets."""

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator
from math import nan
from typing import Any

import numpy as np

from beholder_hooks.core.files.folder import Folder
from beholder_hooks.events import curves, logs, summaries
from beholder_hooks.events.charts import HistogramChart, HistogramLine, thinned

_WANTED = summaries.unless_only(summaries.IMAGE, summaries.AUDIO)
_Point = tuple[int, int, float, np.ndarray, tuple[float, float] | None]  # position, step, time, buckets, exact moments


def read_tensorboard_histograms(
    logdir: str | os.PathLike[str],
    *,
    tags: Iterable[str] | str | None = None,
    runs: Iterable[str] | str | None = None,
    max_points: int | None = 1000,
) -> list[HistogramChart]:
    """A chart for each histogram tag in a TensorBoard log directory. The arguments are those of the scalar reader.

    >>> (chart,) = read_tensorboard_histograms("logs", tags=["dense/kernel"])
    >>> chart.lines["train"].buckets[-1], chart.lines["train"].stddev
    """
    curves.check(0, max_points)
    wanted = logs.listed(tags)
    lines: dict[str, dict[str, HistogramLine]] = {}
    for run, folder in logs.find_runs(logdir, runs).items():
        for tag, points in _read(folder, wanted):
            lines.setdefault(tag, {}).update({run: _line(points, max_points)} if points else {})
    return [HistogramChart(tag, lines[tag]) for tag in logs.select("tag", wanted, lines) if lines[tag]]


def _read(folder: Folder, wanted: list[str] | None) -> Iterator[tuple[str, list[_Point]]]:
    restarts, plugins = logs.Restarts(), dict[str, str]()
    points: defaultdict[str, list[_Point]] = defaultdict(list)
    for _, start, batch in logs.Tail(folder, _WANTED).advance(logs.event_files(folder)):
        for offset, data in batch.each():
            if (event := summaries.parse(data)) is None:
                continue
            restarts.note(start + offset, event)
            for value in event.summary.value:
                tag, is_old = str(value.tag), value.HasField("histo")
                if plugin := "histograms" if is_old else value.metadata.plugin_data.plugin_name:
                    plugins.setdefault(tag, plugin)
                if plugins.get(tag) == "histograms" and (wanted is None or tag in wanted):
                    buckets = _old_buckets(value.histo) if is_old else _new_buckets(value.tensor)
                    if buckets is not None:
                        exact = _exact(value.histo) if is_old else None
                        points[tag].append((start + offset, event.step, event.wall_time, buckets, exact))
    for tag in (tag for tag, plugin in plugins.items() if plugin == "histograms"):
        positions, steps = (np.array([point[at] for point in points[tag]], np.int64) for at in (0, 1))
        yield tag, [points[tag][at] for at in np.arange(len(steps))[restarts.kept(positions, steps)]]


def _old_buckets(histogram: Any) -> np.ndarray | None:
    """Its outer limits may be the largest doubles, so empty ends go, and the true min and max take their place."""
    limits, counts = np.array(histogram.bucket_limit), np.array(histogram.bucket)
    filled = np.flatnonzero(counts > 0)
    if len(limits) != len(counts) or not len(filled):
        return None if len(filled) else np.zeros((0, 3))
    edges = np.concatenate([[histogram.min], limits[filled[0] : filled[-1]], [histogram.max]])
    return np.column_stack([edges[:-1], edges[1:], counts[filled[0] : filled[-1] + 1]])


def _new_buckets(tensor: Any) -> np.ndarray | None:
    numbers = summaries.numbers(tensor)
    return None if numbers is None or numbers.size % 3 else numbers.astype(np.float64).reshape(-1, 3)


def _exact(histogram: Any) -> tuple[float, float] | None:
    if not histogram.num > 0 or (not histogram.sum_squares and (histogram.min or histogram.max)):
        return None
    mean = histogram.sum / histogram.num
    return mean, max(histogram.sum_squares / histogram.num - mean * mean, 0.0) ** 0.5


def _line(points: list[_Point], max_points: int | None) -> HistogramLine:
    _, steps, wall_times, buckets, exact = zip(*points, strict=True)
    moments = np.array(list(map(_moments, buckets, exact))).T
    line = HistogramLine(np.array(steps, np.int64), np.array(wall_times), list(buckets), *moments)
    return thinned(line, curves.thin(line.steps, max_points))


def _moments(buckets: np.ndarray, exact: tuple[float, float] | None) -> tuple[float, ...]:
    """Count, min, max, mean, standard deviation, skewness and excess kurtosis, with each bucket at its middle."""
    left, right, counts = buckets[buckets[:, 2] > 0].T
    if not len(counts):
        return 0.0, *[nan] * 6
    with np.errstate(all="ignore"):
        weights, middles = counts / counts.sum(), left / 2 + right / 2
        mean = weights @ middles
        spread = np.sqrt(weights @ (middles - mean) ** 2)
        scores = (middles - mean) / spread
        return (
            counts.sum(),
            left[0],
            right[-1],
            *(exact or (mean, spread)),
            weights @ scores**3,
            weights @ scores**4 - 3,
        )
