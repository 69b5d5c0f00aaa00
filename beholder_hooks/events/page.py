"""A chart as HTML that stands alone."""

import json
from collections.abc import Callable, Mapping, Sequence
from html import escape
from importlib.resources import files
from math import ceil, floor, log10
from typing import NamedTuple

import numpy as np

from beholder_hooks.core.data.wording import counted

_WIDTH, _HEIGHT, _LEFT, _RIGHT, _TOP, _BOTTOM = 760, 340, 72, 24, 14, 44
_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#b08400", "#56b4e9", "#777777")  # after Okabe and Ito
_DASHES = ("none", "7 3", "2 3")


class Curve(NamedTuple):
    name: str
    steps: np.ndarray
    values: np.ndarray
    total: int  # these two count the points that are not drawn too
    non_finite: int
    colour: int
    faint: bool


def document(title: str, body: str) -> str:
    head = '<meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">'
    head += f"<title>{escape(title)}</title>"
    return f'<!DOCTYPE html>\n<html lang="en"><head>{head}</head><body><main>{body}</main></body></html>\n'


def figure(tag: str, curves: Sequence[Curve], tables: Mapping[str, Mapping[str, np.ndarray]]) -> str:
    x = _Scale(np.concatenate([curve.steps for curve in curves]).astype(float), _LEFT, _WIDTH - _RIGHT, finest=1)
    y = _Scale(np.concatenate([curve.values for curve in curves]), _HEIGHT - _BOTTOM, _TOP)
    points = [
        {"name": c.name, "steps": c.steps.tolist(), "values": list(map(_spell, c.values)), "x": x(c.steps).tolist(),
         "y": np.nan_to_num(y(c.values), nan=-99).tolist()}
        for c in curves
    ]  # fmt: skip
    swatch = '<svg width="26" height="8" aria-hidden="true"><path d="M0 4H26" {}/></svg>'
    summary = "".join(f"<li>{swatch.format(_stroke(c))} {escape(_summary(c))}</li>" for c in curves)
    style, script = (
        files("beholder_hooks.events").joinpath(name).read_text("utf-8") for name in ("chart.css", "chart.js")
    )
    return (
        f'<figure class="beholder-chart" data-lines="{escape(json.dumps(points))}"><style>{style}</style>'
        f"<h1>{escape(tag)}</h1>"
        f'<div tabindex="0" role="application" aria-label="Line chart of {escape(tag)}. Left and right arrows '
        'move along a line, up and down change the line, Home and End jump to its ends.">'
        f'<svg viewBox="0 0 {_WIDTH} {_HEIGHT}" role="img" aria-label="{escape(tag)} against step">{_axes(x, y)}'
        f'{"".join(_path(curve, x, y) for curve in curves)}<circle r="5" cx="-99" cy="-99"/></svg></div>'
        '<p aria-live="polite">Focus the chart and use the arrow keys to read its values.</p>'
        f"<figcaption><ul>{summary}</ul></figcaption>{''.join(_table(*item) for item in tables.items())}"
        f"<script>{script}</script></figure>"
    )


class _Scale:
    def __init__(self, values: np.ndarray, start: int, end: int, finest: float = 0) -> None:
        finite = values[np.isfinite(values)]
        low, high = (float(finite.min()), float(finite.max())) if finite.size else (0.0, 1.0)
        margin = 0 if high / 2 - low / 2 > abs(low) * 1e-12 + 1e-300 else abs(low) / 10 + finest or 1
        self.low, self.high, self._start, self._end = low - margin, high + margin, start, end
        rough = self.high / 6 - self.low / 6
        unit = 10.0 ** floor(log10(rough))
        gap = max(next(unit * factor for factor in (1, 2, 5, 10) if unit * factor >= rough), finest)
        self.ticks = [gap * at for at in range(ceil(self.low / gap), floor(self.high / gap) + 1)]

    def __call__(self, values: np.ndarray | float) -> np.ndarray:
        share = (np.asarray(values) / 2 - self.low / 2) / (self.high / 2 - self.low / 2)
        return np.round(self._start + share * (self._end - self._start), 1)


def _axes(x: _Scale, y: _Scale) -> str:
    across = (f'<text x="{x(tick)}" y="{_HEIGHT - 26}" text-anchor="middle">{tick:,.0f}</text>' for tick in x.ticks)
    up = (
        f'<path class="grid" d="M{_LEFT} {y(tick)}H{_WIDTH - _RIGHT}"/>'
        f'<text x="{_LEFT - 8}" y="{y(tick) + 4}" text-anchor="end">{tick:.6g}</text>'
        for tick in y.ticks
    )
    label = f'<text x="{(_LEFT + _WIDTH - _RIGHT) / 2}" y="{_HEIGHT - 6}" text-anchor="middle">step</text>'
    return "".join([*across, *up, label])


def _stroke(curve: Curve) -> str:
    turn, colour = divmod(curve.colour, len(_COLOURS))
    width = 'stroke-width="1" opacity="0.45"' if curve.faint else 'stroke-width="2"'
    return f'stroke="{_COLOURS[colour]}" stroke-dasharray="{_DASHES[turn % len(_DASHES)]}" {width}'


def _path(curve: Curve, x: _Scale, y: _Scale) -> str:
    """The pen lifts at a gap, and where a restart goes back. A lone point is a dot."""
    finite = np.isfinite(curve.values)
    joined = np.concatenate([[False], finite[:-1] & (np.diff(curve.steps) >= 0)])
    points = zip(x(curve.steps)[finite], y(curve.values)[finite], joined[finite], strict=True)
    return f'<path d="{"".join(f"L{a} {b}" if on else f"M{a} {b}h0" for a, b, on in points)}" {_stroke(curve)}/>'


def _spell(value: float) -> str:
    return f"{value:.7g}" if np.isfinite(value) else "not finite"


def _summary(curve: Curve) -> str:
    finite = np.isfinite(curve.values)
    steps, values = curve.steps[finite], curve.values[finite]
    if not values.size:
        return f"{curve.name}: no finite value among {counted(curve.total, 'point')}."

    def at(pick: Callable[[np.ndarray], int | np.intp]) -> str:
        return f"{values[pick(values)]:.4g} at step {steps[pick(values)]:,}"

    if curve.total == 1:
        return f"{curve.name}: one point, {at(lambda _: 0)}."
    count = f"{curve.total:,} points" + (" shown" if curve.total == finite.size else "")
    if curve.non_finite:
        count += f", {curve.non_finite:,} of them not finite"
        count += f" ({'first ' * (curve.non_finite > 1)}at step {curve.steps[finite.argmin()]:,})"
    count += f"; {finite.size:,} are shown" * (finite.size < curve.total)
    ends = f"from {at(lambda _: 0)} to {at(lambda _: -1)}"
    return f"{curve.name}: {ends}; lowest {at(np.argmin)}, highest {at(np.argmax)}; {count}."


def _table(name: str, columns: Mapping[str, np.ndarray]) -> str:
    head = "".join(f'<th scope="col">{column}</th>' for column in columns)
    rows = "".join(
        f'<tr><th scope="row">{step}</th>{"".join(f"<td>{_spell(value)}</td>" for value in values)}</tr>'
        for step, *values in zip(*columns.values(), strict=True)
    )
    table = f"<table><caption>{escape(name)}</caption><thead><tr>{head}</tr></thead><tbody>{rows}</tbody></table>"
    return f"<details><summary>Data of {escape(name)}</summary>{table}</details>"
