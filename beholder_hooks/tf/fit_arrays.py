"""The NumPy arrays that the running `fit()` was given, for when TensorFlow draws the batches inside its graph.

Recording them there would need a new graph, whose random operations would start their sequences again. Keras tells a
callback nothing of its data, so we read the arguments from the stack, and only after a fault.
"""

import inspect
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from beholder_hooks.tf.batches import leaves
from beholder_hooks.tf.probe import Batch

_DEFAULT_BATCH_SIZE = 32


@dataclass(frozen=True)
class FitArrays:
    whole: Batch
    first_epoch: bool
    batch_size: int
    running: int | None  # the number of the execution's first batch; None unless the rows are known to come in order

    def batches(self, offset: int, count: int) -> list[Batch]:
        """Counted from the running one. There are none if the rows are shuffled."""
        if self.running is None:
            return []
        size, rows = self.batch_size, len(next(leaves("", self.whole))[1])
        starts = range((self.running + offset) * size, min((self.running + offset + count) * size, rows), size)
        return [_rows(self.whole, slice(start, start + size)) for start in starts if start >= 0]


def of_running_fit(model: Any) -> FitArrays | None:
    frame = inspect.currentframe()
    while frame is not None:
        package = frame.f_globals.get("__name__", "").partition(".")[0]
        if frame.f_code.co_name == "fit" and package in ("keras", "tf_keras") and frame.f_locals.get("self") is model:
            return _from(frame.f_locals)
        frame = frame.f_back
    return None


def _from(names: Mapping[str, Any]) -> FitArrays | None:
    whole = names.get("x"), names.get("y"), names.get("sample_weight")
    arrays = [array for _, array in leaves("", whole)]
    if not arrays or not all(isinstance(array, np.ndarray) and array.ndim for array in arrays):
        return None
    in_order = not names.get("shuffle", True) and names.get("steps_per_epoch") is None
    running = names.get("begin_step", names.get("step")) if in_order else None
    first_epoch = names.get("epoch") == names.get("initial_epoch")
    return FitArrays(whole, first_epoch, names.get("batch_size") or _DEFAULT_BATCH_SIZE, running)


def _rows(data: Any, rows: slice) -> Any:
    if isinstance(data, Mapping):
        return {key: _rows(item, rows) for key, item in data.items()}
    if isinstance(data, tuple | list):
        return (list if isinstance(data, list) else tuple)(_rows(item, rows) for item in data)
    return None if data is None else data[rows]
