"""A census: one step's measurements of every tensor, from which health, histograms and findings all come."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from math import gcd, prod

import numpy as np

from beholder_hooks.core import backends, health, sampling
from beholder_hooks.core.health import Health
from beholder_hooks.core.layout import Shape
from beholder_hooks.core.reading import Reading
from beholder_hooks.core.section import source_of

SAMPLE_VALUES = 4096
_EXACT_VALUES = 262_144
_MOSTLY = 0.75
_MOST_UNITS, _MOST_UNIT_VALUES = 256, 500_000
_SILENT = 1e-7


@dataclass(frozen=True)
class Units:
    """Which of a layer's units never fired in this batch."""

    silent: np.ndarray
    chances: int  # how many fairly independent inputs each unit saw


@dataclass(frozen=True)
class Measure:
    name: str
    shape: Shape
    dtype: str
    health: Health
    sample: np.ndarray  # spread evenly over the tensor; all of a small one
    first_bad: int  # the flat index of the first non-finite value, or -1
    trainable: bool
    role: str
    units: Units | None
    estimated: bool = False  # `health` is of the sample, which will do for a histogram and for nothing else

    @property
    def layer(self) -> str:
        return layer_of(self.name)


@dataclass
class Census:
    step: int
    update: int  # counted from the start of the take
    measures: dict[str, Measure] = field(default_factory=dict)
    loss: float | None = None
    probed: bool = False  # gradients and activations are of a probe batch, not of the training step
    scaled: bool = False  # a loss scaler is at work, so an overflow of the gradients is routine

    def of(self, source: str) -> Iterator[Measure]:
        return (measure for name, measure in self.measures.items() if source_of(name) == source)


def layer_of(name: str) -> str:
    """`gradients/block.fc.weight` and `activations/block.fc` both belong to `block.fc`."""
    source, _, own = name.partition("/")
    return own if source == "activations" else parent_of(own) or own


def parent_of(name: str) -> str:
    return name[: max(name.rfind("."), name.rfind("/"), 0)]


def estimate(reading: Reading) -> Measure:
    """For a histogram alone. A gradient's norm is charted too, and a sample would miss a few large rows."""
    size, tensor = prod(reading.shape), reading.tensor
    if size <= _EXACT_VALUES or source_of(tensor.name) == "gradients":
        return measure(reading)
    sample, dtype = spread(reading), reading.backend.dtype(reading.array)
    pill = health.extrapolated(health.of_piece(sample), size)
    return Measure(tensor.name, reading.shape, dtype, pill, sample, -1, tensor.trainable, "", None, estimated=True)


def measure(reading: Reading) -> Measure:
    backend, array, tensor = reading.backend, reading.array, reading.tensor
    pill = backend.health(array)
    return Measure(
        name=tensor.name,
        shape=reading.shape,
        dtype=backend.dtype(array),
        health=pill if reading.scale == 1 else health.divided(pill, reading.scale),
        sample=spread(reading),
        first_bad=backend.first_bad(array) if pill.non_finite else -1,
        trainable=tensor.trainable,
        role=tensor.role,
        units=_units(reading) if tensor.role and pill.zero + pill.negative >= _MOSTLY * pill.count > 0 else None,
    )


def spread(reading: Reading) -> np.ndarray:
    size = prod(reading.shape)
    stride = max(-(-size // SAMPLE_VALUES), 1)
    while gcd(stride, size) > 1 and stride > 1:  # or it would keep to a few columns
        stride += 1
    return reading.unscaled(backends.real(reading.backend.spread(reading.array, stride)))


def _units(reading: Reading) -> Units | None:
    shape = reading.shape
    if len(shape) < 2:
        return None
    axis = reading.tensor.axes(shape).columns[0]
    ranges = [range(size) for size in shape]
    ranges[axis] = ranges[axis][:: -(-shape[axis] // _MOST_UNITS) | 1]
    for other in (each for each in range(len(shape)) if each != axis):
        rest = prod(map(len, ranges)) // len(ranges[other])
        ranges[other] = ranges[other][: max(_MOST_UNIT_VALUES // rest, 1)]
    values = backends.real(reading.backend.copy(reading.array, sampling.slices(tuple(ranges))))
    by_unit = np.moveaxis(values, axis, 0).reshape(values.shape[axis], -1)
    is_rectified = reading.tensor.role == "rectifier"
    silent = np.abs(by_unit).max(axis=1) <= _SILENT if is_rectified else by_unit.max(axis=1) < 0
    # Neighbouring positions of one example are much alike.
    return Units(silent, len(values) * min(by_unit.shape[1] // len(values), 8))
