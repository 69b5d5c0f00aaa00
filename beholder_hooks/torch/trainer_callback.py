"""The callback for the Hugging Face Trainer."""

import os
from typing import Any

from transformers import TrainerCallback

from beholder_hooks.core.fits import Fits
from beholder_hooks.core.folder import open_logdir
from beholder_hooks.torch.model import TorchModel


class BeholderTrainerCallback(TrainerCallback):
    """Shows a Hugging Face `Trainer` run in TensorBoard's Beholder tab.

    >>> Trainer(model, args, callbacks=[BeholderTrainerCallback()]).train()

    Args:
        logdir: By default, the Trainer's `output_dir`.
        **options: As for `Beholder`.
    """

    def __init__(self, logdir: str | os.PathLike[str] | None = None, **options: Any) -> None:
        if logdir is not None:
            open_logdir(logdir)
        self._logdir = logdir
        self._fits = Fits(options)

    def on_train_begin(self, args: Any, state: Any, control: Any, model: Any = None, **_: Any) -> None:
        with self._fits.guard("start"):
            if state.is_world_process_zero:
                self._fits.start(self._logdir or args.output_dir, TorchModel(model))

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if self._fits.engine is not None:
            self._fits.engine.step(state.global_step)

    def on_train_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._fits.stop()
