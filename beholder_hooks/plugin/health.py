"""Health for the page, and for clients of the `health_pills` route of TensorBoard's old debugger plugin."""

from collections.abc import Collection, Sequence
from typing import Any, TypeVar

from beholder_hooks.core.data.sources import source_of
from beholder_hooks.core.store import health_files
from beholder_hooks.core.store.health_files import Pill, Span
from beholder_hooks.core.store.take import Take
from beholder_hooks.core.store.timeline import Timeline
from beholder_hooks.plugin.fields import Fields, parse_json

Item = TypeVar("Item")
_SAMPLE_STEPS, _SAMPLE_CHUNKS = 100, 32
# TensorFlow's DataType numbers.
_DTYPES = {
    "float32": 1, "float64": 2, "int32": 3, "uint8": 4, "int16": 5, "int8": 6, "complex64": 8, "int64": 9, "bool": 10,
    "bfloat16": 14, "uint16": 17, "complex128": 18, "float16": 19, "uint32": 22, "uint64": 23,
}  # fmt: skip


def evenly(items: Sequence[Item], most: int) -> list[Item]:
    """With the first and the last."""
    if len(items) <= most:
        return list(items)
    return [items[round(at * (len(items) - 1) / (most - 1))] for at in range(most)]


def sample(take: Take, names: Collection[str] | None = None, also: Collection[int] = ()) -> dict[int, dict[str, Pill]]:
    """Pills by step, at steps spread over the whole run and at those of `also`."""

    def choose(spans: list[Span]) -> list[Span]:
        return sorted({*evenly(spans, _SAMPLE_CHUNKS), *(s for s in spans if any(s[0] <= at <= s[1] for at in also))})

    chunk_of = {step: chunk for chunk in take.chunks(choose) for step in chunk.steps}
    steps = {*evenly(sorted(chunk_of), _SAMPLE_STEPS), *(step for step in also if step in chunk_of)}
    return {step: chunk_of[step].pills(step, names) for step in sorted(steps)}


def latest(take: Take, step: int | None) -> dict[str, Pill]:
    """Each tensor's last pill up to `step`, or of all. The very last census, at close(), has no activations."""
    found: dict[str, Pill] = {}
    for chunk in take.chunks(lambda spans: [span for span in spans if step is None or span[0] <= step][-2:]):
        for at in [each for each in chunk.steps if step is None or each <= step][-2:]:
            found |= chunk.pills(at)
    return found


def describe(pill: Pill) -> dict[str, Any]:
    return {"step": pill.step, "firstBad": pill.first_bad, **vars(pill.health)}


def health_map(take: Take, source: str) -> dict[str, Any]:
    """For each tensor and sampled step: its root mean square, its share of zeros, and what is not finite."""
    by_step = sample(take, also=[finding.last_step for finding in take.findings()])
    names = dict.fromkeys(name for pills in by_step.values() for name in pills if source_of(name) == source)
    return {
        "steps": list(by_step),
        "rows": [{"name": name, "cells": [_cell(pills.get(name)) for pills in by_step.values()]} for name in names],
    }


def _cell(pill: Pill | None) -> tuple[float, int, int, int] | None:
    if pill is None or not pill.health.count:
        return None
    h = pill.health
    return float(f"{abs(h.variance + h.mean * h.mean) ** 0.5:.3g}"), h.nan, h.pos_inf, h.neg_inf


def node_names(form: Fields) -> list[str]:
    names = parse_json(form.text("node_names"), "node_names")
    if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
        raise form.refusal("node_names", 'a JSON list of names, such as ["weights/fc.weight"]')
    return names


def health_pills(take: Timeline, names: list[str], step: int | None) -> dict[str, list[dict[str, Any]]] | None:
    """None if the run has no health data."""
    if not health_files.spans(take.folder) and not take.past.spans:
        return None
    wanted = set(names)
    reply: dict[str, list[dict[str, Any]]] = {}
    for pills in sample(take, wanted).values() if step is None else [take.pills(step, wanted)]:
        for name, pill in pills.items():
            # DebugNumericSummary: initialized, the fields of Health, the dtype, the rank and the shape.
            value = [1, *pill.health.numbers, _DTYPES.get(pill.dtype, 0), len(pill.shape), *pill.shape]
            event = {"wall_time": pill.wall_time, "step": pill.step, "node_name": name, "output_slot": 0}
            event |= {"estimated": True} if pill.health.estimated else {}
            reply.setdefault(name, []).append({**event, "value": [float(number) for number in value]})
    return reply
