"""Histograms and scalars for TensorBoard's own tabs, as event files.

They go into a run of their own, `beholder`, below the log directory: TensorBoard's Python loader follows only the
newest event file of a run, so a file of ours beside the user's would hide theirs.
"""

import struct
from collections import defaultdict
from collections.abc import Iterator, Mapping
from math import hypot, inf, isfinite, log, sqrt
from typing import Any

import numpy as np

from beholder_hooks.core.data import health
from beholder_hooks.core.data.census import Census, layer_of
from beholder_hooks.core.data.health import Health
from beholder_hooks.core.data.options import Options
from beholder_hooks.core.data.sources import GRADIENTS, LOSS
from beholder_hooks.core.files.checksums import checksum
from beholder_hooks.core.files.folder import Folder

RUN = "beholder"
BUCKETS = 30
SHARE = 0.2  # of `history_mb`
_BYTES_FOR_A_TENSOR = 900
_ESTIMATED = "At the first steps of a run, estimated from a sample of each large tensor."
_LONGEST_RUN = 1e7  # updates


class Pace:
    """Event files cannot be thinned afterwards, so the gaps grow with the run, just fast enough to fit their share."""

    def __init__(self, options: Options, seconds: float) -> None:
        self._seconds = seconds
        self._room = self._allowance = SHARE * options.history_bytes
        self._next_update = self._next_time = 0.0

    def restart(self) -> None:
        """For a new take, which has only the room that is left."""
        self._next_update = 0.0

    def allows(self, census: Census, now: float, early: bool) -> bool:
        size = sum(_BYTES_FOR_A_TENSOR + 4 * len(name) for name in census.measures)
        if size > self._room or (not early and (census.update < self._next_update or now < self._next_time)):
            return False
        self._room -= size
        self._next_update = census.update * (1 + log(_LONGEST_RUN) * size / self._allowance)
        self._next_time = now + self._seconds
        return True


class EventFile:
    """With TensorBoard's own messages. Importing tensorboardX imports torch, even into a job that does not use it."""

    def __init__(self, logdir: Folder) -> None:
        # Imported here, so that readers of a store need not load it.
        from tensorboard.compat.proto.event_pb2 import Event

        self.bytes = 0
        self._event = Event
        self._log = (logdir / RUN).log("events.out.tfevents", self._record(Event(file_version="brain.Event:2")))

    def add_census(self, census: Census, losses: np.ndarray, wall_time: float) -> None:
        event = self._event(step=census.step, wall_time=wall_time)
        for name, measure in census.measures.items():
            _add_distribution(event.summary, name, measure.health, measure.sample)
        if losses.size:
            _add_distribution(event.summary, LOSS, health.of_piece(losses), losses)
        estimated = any(measure.health.estimated for measure in census.of(GRADIENTS))
        for tag, value in _gradient_norms(census):
            _add_scalar(event.summary, tag, value)
            if estimated:
                event.summary.value[-1].metadata.summary_description = _ESTIMATED
        self._append(event)

    def add_update(self, step: int, ratios: Mapping[str, float], wall_time: float) -> None:
        event = self._event(step=step, wall_time=wall_time)
        for layer, ratio in _of_layers(ratios).items():
            _add_scalar(event.summary, f"update_ratio/{layer}", ratio)
        self._append(event)

    def _append(self, event: Any) -> None:
        record = self._record(event)
        self._log.append(record)
        self.bytes += len(record)

    def _record(self, event: Any) -> bytes:
        data = event.SerializeToString()
        return b"".join(part + checksum(part) for part in (struct.pack("<Q", len(data)), data))


def _add_scalar(summary: Any, tag: str, value: float) -> None:
    summary.value.add(tag=_text(tag), simple_value=value if not abs(value) > 3.4e38 else value * inf)


def _text(tag: str) -> str:
    return tag.encode(errors="replace").decode()


def _add_distribution(summary: Any, name: str, pill: Health, sample: np.ndarray) -> None:
    """Range and moments are the pill's; the buckets are of the sample, scaled up."""
    if not pill.finite:
        return
    _add_scalar(summary, f"histograms/{name}/mean", pill.mean)
    _add_scalar(summary, f"histograms/{name}/stddev", sqrt(pill.variance))
    sampled = f"From a sample of {sample.size:,} values." if sample.size < pill.count else ""
    for value in summary.value[-2:] if pill.estimated else ():
        value.metadata.summary_description = sampled
    finite = sample[np.isfinite(sample)] if pill.non_finite else sample
    if not finite.size or not isfinite(pill.max - pill.min):
        return
    limits, counts = buckets(finite, pill.min, pill.max, BUCKETS)
    histogram = summary.value.add(tag=_text(f"histograms/{name}/values")).histo
    if sampled:
        summary.value[-1].metadata.summary_description = sampled
    histogram.min, histogram.max, histogram.num = pill.min, pill.max, pill.finite
    histogram.sum, histogram.sum_squares = (
        pill.mean * pill.finite,
        (pill.variance + pill.mean * pill.mean) * pill.finite,
    )
    histogram.bucket_limit.extend(limits)
    histogram.bucket.extend((counts * (pill.finite / finite.size)).tolist())


def buckets(values: np.ndarray, low: float, high: float, count: int) -> tuple[list[float], np.ndarray]:
    """The upper limits and the counts of equal buckets. A constant has one."""
    width = high / count - low / count
    if not width > 0:
        return [high], np.array([values.size])
    places = np.divide(values, width, dtype=np.float64)
    places -= low / width
    counts = np.bincount(np.minimum(np.maximum(places, 0), count - 1).astype(np.intp), minlength=count)
    return [low + width * at for at in range(1, count)] + [high], counts


def _gradient_norms(census: Census) -> Iterator[tuple[str, float]]:
    layers: defaultdict[str, float] = defaultdict(float)
    for measure in census.of(GRADIENTS):
        layers[measure.layer] = hypot(layers[measure.layer], measure.health.norm)
    yield from ((f"gradient_norm/{layer}", norm) for layer, norm in layers.items())
    if layers:
        yield "global_gradient_norm", hypot(*layers.values())


def _of_layers(ratios: Mapping[str, float]) -> dict[str, float]:
    """Of each layer's weight or kernel, which comes first."""
    layers: dict[str, float] = {}
    for name, ratio in ratios.items():
        if not name.endswith("bias"):
            layers.setdefault(layer_of(name), ratio)
    return layers
