"""The step of a Keras fit: the optimizer's `iterations`, which is saved with a model and so survives a resume."""

from typing import Any

import numpy as np

from beholder_hooks.core.measure import backends
from beholder_hooks.tf.keras_model import is_keras_3


class Steps:
    """Reading `iterations` waits for the device, so it is read once and batches are counted from there."""

    def __init__(self, model: Any) -> None:
        self._model = model
        optimizer = getattr(model, "optimizer", None)
        self._optimizer = getattr(optimizer, "inner_optimizer", optimizer)
        self._accumulation = getattr(self._optimizer, "gradient_accumulation_steps", None) or 1
        self._batches = self._counter()
        self._last = self._batches // self._accumulation

    def after(self, batches: int) -> int | None:
        """The step after an execution of up to `batches` batches; None while gradients are only accumulated."""
        if batches > 1:
            # The last execution of an epoch may be short, and only the optimizer knows. A custom train_step may
            # leave it unused, though.
            counted = self._counter()
            batches = counted - self._batches if counted > self._batches else batches
        self._batches += batches
        step = self._batches // self._accumulation
        moved, self._last = step != self._last, step
        return step if moved else None

    def _counter(self) -> int:
        counter: Any = getattr(self._optimizer, "_iterations", None)
        if counter is None:
            counter = getattr(self._optimizer, "iterations", 0)
        if is_keras_3(counter) and counter._value is None:  # during fit() on JAX
            at = next(at for at, each in enumerate(self._model.optimizer.variables) if each is counter)
            counter = self._model._jax_state["optimizer_variables"][at]
        backend, array = backends.resolve(counter)
        return int(np.asarray(backend.copy(array, ())))
