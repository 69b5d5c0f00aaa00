"""The Keras callback, for Keras 3 on any back end and for tf-keras."""

import os
import sys
from importlib import import_module
from typing import Any

from beholder_hooks.core.fits import Fits
from beholder_hooks.core.folder import open_logdir
from beholder_hooks.tf.keras_model import KerasModel
from beholder_hooks.tf.steps import Steps


def _callback_class() -> type:
    package = "tf_keras" if "tf_keras" in sys.modules and "keras" not in sys.modules else "keras"
    try:
        return import_module(package).callbacks.Callback
    except ImportError as error:
        raise ImportError(f"beholder_hooks.tf.BeholderCallback needs Keras and a back end for it: {error}") from error


class BeholderCallback(_callback_class()):  # type: ignore[misc]
    """Shows a Keras `fit()` in TensorBoard's Beholder tab.

    >>> model.fit(x, y, callbacks=[BeholderCallback("logs")])

    Args:
        logdir: The directory that TensorBoard reads.
        probe: One batch.
        **options: As for `Beholder`.
    """

    def __init__(self, logdir: str | os.PathLike[str], *, probe: Any = None, **options: Any) -> None:
        super().__init__()
        open_logdir(logdir)
        self._logdir = logdir
        self._probe = probe
        self._fits = Fits(options)
        self._steps: Steps | None = None
        self._first_batch = 0
        self._supports_tf_logs = True  # or tf-keras would wait for the device to convert the logs

    def __getstate__(self) -> dict[str, Any]:
        return {key: None if key in ("model", "_model", "_steps") else value for key, value in vars(self).items()}

    def on_train_begin(self, logs: Any = None) -> None:
        self._steps = None
        with self._fits.guard("start"):
            self._fits.start(self._logdir, KerasModel(self.model))

    def on_train_batch_begin(self, batch: int, logs: Any = None) -> None:
        self._first_batch = batch
        if self._steps is None:  # not earlier: another callback may restore a checkpoint in on_train_begin
            with self._fits.guard("read the optimizer's step"):
                self._steps = Steps(self.model)

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        engine = self._fits.engine
        with self._fits.guard("follow fit()"):
            if engine is not None and self._steps is not None:
                step = self._steps.after(batch - self._first_batch + 1)
                if step is not None:
                    engine.step(step)

    def on_train_end(self, logs: Any = None) -> None:
        self._steps = None
        self._fits.stop()

    # tf-keras asks these of every callback, and our base class may be that of Keras 3.

    def _implements_train_batch_hooks(self) -> bool:
        return True

    def _implements_test_batch_hooks(self) -> bool:
        return False

    def _implements_predict_batch_hooks(self) -> bool:
        return False
