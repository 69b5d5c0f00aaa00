"""Where each value of a tensor sits in its picture.

A picture is the tensor with its axes split into two groups: those that run down and those that run across. Within a
group the first axis counts chunks and the others make up one chunk.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod
from typing import Literal

import numpy as np

Shape = tuple[int, ...]
Kind = Literal["grid", "kernel", "batch", "image"]


@dataclass(frozen=True)
class Axes:
    rows: tuple[int, ...]
    columns: tuple[int, ...]
    kind: Kind = "grid"

    def grid_shape(self, shape: Sequence[int]) -> tuple[int, int]:
        return prod(shape[axis] for axis in self.rows), prod(shape[axis] for axis in self.columns)

    def chunk_shape(self, shape: Sequence[int]) -> tuple[int, int]:
        """The values between two gutters, down and across; 1 where there are no gutters."""
        return prod(shape[axis] for axis in self.rows[1:]), prod(shape[axis] for axis in self.columns[1:])

    def arrange(self, values: np.ndarray) -> np.ndarray:
        return values.transpose(self.rows + self.columns).reshape(self.grid_shape(values.shape))


def chunked(down: int, across: int, spatial: Sequence[int], kind: Kind) -> Axes:
    """A row of chunks for each index of `down` and a column for each of `across`. Depth slices lie side by side."""
    spatial = tuple(spatial)
    return Axes((down, *spatial[-2:-1]), (across, *spatial[:-2], *spatial[-1:]), kind)


def plain(shape: Shape) -> Axes:
    """The last axis runs across and all the others down."""
    axes = tuple(range(len(shape)))
    return Axes(axes[:-1], axes[-1:])


def kernel_last(shape: Shape) -> Axes:
    """`[..., in, out]`, as TensorFlow and Keras store kernels."""
    n = len(shape)
    return plain(shape) if n < 3 else chunked(n - 2, n - 1, range(n - 2), "kernel")


def kernel_last_transposed(shape: Shape) -> Axes:
    """`[..., out, in]`."""
    n = len(shape)
    return plain(shape) if n < 3 else chunked(n - 1, n - 2, range(n - 2), "kernel")


def kernel_first(shape: Shape) -> Axes:
    """`[out, in, ...]`, as torch stores kernels and linear weights."""
    return plain(shape) if len(shape) < 2 else chunked(1, 0, range(2, len(shape)), "kernel")


def kernel_first_transposed(shape: Shape) -> Axes:
    """`[in, out, ...]`."""
    return plain(shape) if len(shape) < 2 else chunked(0, 1, range(2, len(shape)), "kernel")


def channels_first(shape: Shape) -> Axes:
    """`[batch, channels, ...]`."""
    return plain(shape) if len(shape) < 2 else chunked(0, 1, range(2, len(shape)), "batch")


def channels_last(shape: Shape) -> Axes:
    """`[batch, ..., channels]`. A sequence, `[batch, time, channels]`, has time running down."""
    n = len(shape)
    if n < 2:
        return plain(shape)
    return Axes((0, 1), (2,), "batch") if n == 3 else chunked(0, n - 1, range(1, n - 1), "batch")


def guess(shape: Shape) -> Axes:
    """For an array of which only the shape is known."""
    if len(shape) == 3:
        has_channels = shape[2] <= 4 < min(shape[:2])
        return Axes((0,), (2, 1)) if has_channels else Axes((1,), (0, 2))
    if len(shape) > 3 and shape[0] != shape[1] and len(set(shape[1:-1])) == 1:
        return channels_last(shape)
    return kernel_last(shape)


def image(shape: Shape) -> Axes:
    """A user's `frame`. Three or four channels are colours; any other number lie side by side."""
    if len(shape) not in (2, 3):
        raise ValueError(f"frame has shape {list(shape)}; give [height, width] or [height, width, channels]")
    if len(shape) == 2:
        return plain(shape)
    return Axes((0,), (1, 2), "image") if shape[2] in (3, 4) else Axes((0,), (2, 1))
