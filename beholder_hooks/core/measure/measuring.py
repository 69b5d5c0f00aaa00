"""Measures one tensor for a census."""

from math import gcd, prod

import numpy as np

from beholder_hooks.core.data import health, sampling
from beholder_hooks.core.data.census import Measure, Units
from beholder_hooks.core.data.health import Health
from beholder_hooks.core.data.sources import ACTIVATIONS, GRADIENTS, source_of
from beholder_hooks.core.measure import backends, conventions
from beholder_hooks.core.measure.tensor_reader import TensorReader

SAMPLE_VALUES = 4096
_EXACT_VALUES = 262_144
_ALWAYS_SHOWN = 512  # values; a picture holds that many, so their extremes need no address
_MOSTLY = 0.75
_MOST_UNITS, _MOST_UNIT_VALUES, _FEW_UNIT_VALUES = 256, 500_000, 65_536
_SILENT = 1e-7
_MOST_ERROR, _MOST_PEAK_ERROR = 0.1, 2  # of an estimate: a share of the norm, and a factor


def measure_for_histogram(reader: TensorReader) -> Measure:
    """A gradient is measured whole: its norm is charted too, and a sample would miss a few large rows."""
    size, tensor = prod(reader.shape), reader.tensor
    if size <= _EXACT_VALUES or source_of(tensor.name) == GRADIENTS:
        return measure(reader)
    sample, dtype = spread(reader), reader.backend.dtype(reader.array)
    if not sample.any():
        return measure(reader)
    pill = health.extrapolated(health.of_piece(sample), size)
    return Measure(tensor.name, reader.shape, dtype, pill, sample, -1, tensor.trainable, "", None)


def measure(reader: TensorReader, most: int | None = None) -> Measure:
    """A tensor that has well over `most` values is estimated from that many."""
    backend, array, tensor = reader.backend, reader.array, reader.tensor
    pill, extremes = _health(reader, most)
    sample = spread(reader)
    role = conventions.role_by_values(pill, sample) if tensor.role == conventions.BY_VALUES else tensor.role
    is_mostly_off = bool(role) and pill.zero + pill.negative >= _MOSTLY * pill.count
    return Measure(
        name=tensor.name,
        shape=reader.shape,
        dtype=backend.dtype(array),
        health=pill if reader.scale == 1 else health.divided(pill, reader.scale),
        sample=sample,
        first_bad=backend.first_bad(array) if pill.non_finite else -1,
        trainable=tensor.trainable,
        role=role,
        units=_units(reader, role, is_mostly_off) if pill.count and (is_mostly_off or role == "rectifier") else None,
        extremes=extremes,
    )


def _health(reader: TensorReader, most: int | None) -> tuple[Health, tuple[int, int] | None]:
    backend, array, size = reader.backend, reader.array, prod(reader.shape)
    # On a device a few pieces cost no more than a few blocks do.
    if most is not None and size > max(2 * most, 8 * backends.DEVICE_PIECE * reader.is_queued):
        part = backend.sampled_health(array, most)
        if part.count == size:
            return part, None
        # A finding needs the exact number and place of non-finite values.
        if not part.non_finite and _stands_for(estimate := health.extrapolated(part, size), reader):
            return estimate, None
    return backend.located_health(array) if size > _ALWAYS_SHOWN else (backend.health(array), None)


def _stands_for(estimate: Health, reader: TensorReader) -> bool:
    """A sample misses an embedding's few live rows, or a few huge activations. One cheap pass shows that."""
    norm = reader.norm()
    if not abs(estimate.norm - norm) < _MOST_ERROR * norm:  # so a zero is never an estimate
        return False
    is_output = source_of(reader.tensor.name) == ACTIVATIONS  # whose peak the layer table shows
    return not is_output or reader.backend.peak(reader.array) <= _MOST_PEAK_ERROR * max(estimate.max, -estimate.min)


def spread(reader: TensorReader) -> np.ndarray:
    size = prod(reader.shape)
    stride = max(-(-size // SAMPLE_VALUES), 1)
    while gcd(stride, size) > 1 and stride > 1:  # or it would keep to a few columns
        stride += 1
    return reader.unscaled(backends.real(reader.backend.spread(reader.array, stride)))


def _units(reader: TensorReader, role: str, thorough: bool) -> Units | None:
    shape = reader.shape
    if len(shape) < 2:
        return None
    axis = reader.tensor.axes(shape).columns[0]
    ranges = [range(size) for size in shape]
    ranges[axis] = ranges[axis][:: -(-shape[axis] // _MOST_UNITS) | 1]
    for other in (each for each in range(len(shape)) if each != axis):
        rest = prod(map(len, ranges)) // len(ranges[other])
        ranges[other] = ranges[other][: max((_MOST_UNIT_VALUES if thorough else _FEW_UNIT_VALUES) // rest, 1)]
    values = backends.real(reader.backend.copy(reader.array, sampling.slices(tuple(ranges))))
    by_unit = np.moveaxis(values, axis, 0).reshape(values.shape[axis], -1)
    silent = np.abs(by_unit).max(axis=1) <= _SILENT if role == "rectifier" else by_unit.max(axis=1) < 0
    # Neighbouring positions of one example are much alike.
    return Units(silent, len(values) * min(by_unit.shape[1] // len(values), 8))
