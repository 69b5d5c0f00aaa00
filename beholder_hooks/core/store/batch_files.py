"""The examples behind a finding, as `batches/<step>.npz`. They are the user's data: no route or export serves them."""

from collections.abc import Mapping
from math import prod
from typing import Any

import numpy as np

from beholder_hooks.core.files import npz
from beholder_hooks.core.files.formats import Pieces, parsing

MOST_BYTES, MOST_ROWS, _MOST_ARRAYS = 4_000_000, 256, 32


def path_of(step: int, rank: int = 0) -> str:
    return f"batches/{step}{f'-rank{rank}' * bool(rank)}.npz"


def capped(batch: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """The worst examples that fit. If not even one does, its smaller arrays."""
    arrays = {
        name: array for name, array in list(batch.items())[:_MOST_ARRAYS] if array.dtype.kind in "fiub" and len(array)
    }
    arrays, rows = fitting(arrays, MOST_BYTES)
    return {name: array[:rows].copy() for name, array in arrays.items()}


def fitting(batch: Mapping[str, Any], most_bytes: int) -> tuple[dict[str, Any], int]:
    """The arrays to keep, of any library, and how many rows of them fit. The largest go until one row does."""
    arrays, rows = dict(batch), 0
    while arrays and not (rows := most_bytes // max(sum(array[:1].nbytes for array in arrays.values()), 1)):
        del arrays[max(arrays, key=lambda name: arrays[name][:1].nbytes)]
    return arrays, rows


def dump(batch: Mapping[str, np.ndarray]) -> Pieces:
    described = [[name, array.shape, array.dtype == bool] for name, array in batch.items()]
    members = (array.view(np.uint8) if array.dtype == bool else array for array in batch.values())
    return npz.dump({"arrays": described}, {str(at): [array] for at, array in enumerate(members)})


def parse(data: bytes, path: str) -> dict[str, np.ndarray]:
    meta, members = npz.parse(data, path)
    with parsing(path):
        batch = {}
        for at, (name, shape, is_bool) in enumerate(meta["arrays"]):
            array = members[str(at)][: prod(shape)].reshape(shape)
            batch[str(name)] = array != 0 if is_bool else array.copy()
        return batch
