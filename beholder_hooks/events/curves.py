"""Smoothing and thinning."""

from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np


class Outline(NamedTuple):
    """The points of a line that a chart draws, and what it has to say of the others."""

    steps: np.ndarray
    values: np.ndarray
    total: int
    non_finite: int


def outline(steps: np.ndarray, values: np.ndarray, chosen: np.ndarray | None = None) -> Outline:
    """The `chosen` points, by default all, and with them the extremes, the finite ends and the first gap."""
    finite = np.isfinite(values)
    good, bad = np.flatnonzero(finite), np.flatnonzero(~finite)
    if chosen is not None:
        marks = good[np.array([0, -1, values[good].argmin(), values[good].argmax()])] if good.size else good
        kept = np.unique(np.concatenate([chosen, marks, bad[:1]]))
        steps, values = steps[kept], values[kept]
    return Outline(steps, values, finite.size, bad.size)


def check(smoothing: Any, max_points: Any) -> None:
    if not isinstance(smoothing, Real) or not 0 <= float(smoothing) < 1:
        raise ValueError(f"smoothing={smoothing!r} is not a number from 0 up to, but not including, 1")
    if max_points is not None and (not isinstance(max_points, Integral) or int(max_points) < 2):
        raise ValueError(f"max_points={max_points!r} is not None or a whole number of at least 2")


def smooth(values: np.ndarray, weight: float) -> np.ndarray:
    """TensorBoard's debiased exponential moving average. A NaN stays a gap and is left out of the average."""
    finite = ~np.isnan(values)
    average = values[finite] * (1 - weight)
    # Each pass doubles how far back the sum reaches, until the weight of what lies further has underflowed.
    reach, factor = 1, weight
    while reach < len(average) and factor > 1e-120:
        average[reach:] += factor * average[:-reach]
        reach, factor = 2 * reach, factor * factor
    early = min(len(average), 2 * reach)
    average[:early] /= -np.expm1(np.log(weight) * np.arange(1, early + 1))
    smoothed = np.full(len(values), np.nan)
    smoothed[finite] = average
    return smoothed


def thin(steps: np.ndarray, most: int | None) -> np.ndarray:
    """The positions of `most` points spread evenly over the steps, the first and last among them."""
    count = len(steps)
    if most is None or count <= most:
        return np.arange(count)
    if (steps[1:] <= steps[:-1]).any():  # steps repeat, so go by position
        return np.linspace(0, count - 1, most).round().astype(np.intp)
    wanted = np.interp(np.linspace(float(steps[0]), float(steps[-1]), most), steps, np.arange(count))
    # Where the steps are sparse, several marks fall on one point: move them on to the next ones.
    ranks = np.arange(most)
    chosen = np.minimum(np.maximum.accumulate(wanted.round().astype(np.intp) - ranks), count - most) + ranks
    chosen[0], chosen[-1] = 0, count - 1
    return chosen
