"""The MonitoredSession hook."""

import os
import time
from typing import Any

import tensorflow as tf

from beholder_hooks.core.fits import Fits
from beholder_hooks.core.folder import open_logdir
from beholder_hooks.tf.variables import Session, Slicer, add_slicers

_STEP_SECONDS = 0.5


class BeholderHook(tf.compat.v1.train.SessionRunHook):
    """Shows a MonitoredSession's trainable variables in TensorBoard's Beholder tab.

    >>> with tf.compat.v1.train.MonitoredSession(hooks=[BeholderHook("logs")]) as session:
    ...     session.run(train_op)

    Args:
        logdir: The directory that TensorBoard reads.
        loss: The loss tensor.
        **options: As for `Beholder`.
    """

    def __init__(self, logdir: str | os.PathLike[str], *, loss: Any = None, **options: Any) -> None:
        open_logdir(logdir)
        self._logdir = logdir
        self._loss = loss
        self._fits = Fits(options)
        self._slicers: dict[str, Slicer] = {}
        self._global_step: Any = None
        self._step: int | None = None
        self._read_step_at = 0.0

    def begin(self) -> None:
        with self._fits.guard("prepare the graph"):
            self._global_step = tf.compat.v1.train.get_global_step()
            self._slicers = add_slicers()

    def after_create_session(self, session: Any, coord: Any) -> None:
        with self._fits.guard("start"):
            self._step, self._read_step_at = None, 0.0
            self._fits.start(self._logdir, Session(session, self._slicers))

    def after_run(self, run_context: Any, run_values: Any) -> None:
        engine = self._fits.engine
        if engine is not None:
            with self._fits.guard("follow the session"):
                # Fetched with the training operation, the step might be the old or the new one, and a fetch of its
                # own is too dear for every step. So it is read for each capture, and now and then for the page.
                due = engine.due()
                if due or time.monotonic() >= self._read_step_at:
                    self._read_step(run_context.session)
                engine.step(self._step, capture=due)

    def end(self, session: Any) -> None:
        with self._fits.guard("follow the session"):
            if self._fits.engine is not None and self._step is not None:
                self._read_step(session)
                self._fits.engine.step(self._step, capture=False)
        self._fits.stop()

    def _read_step(self, session: Any) -> None:
        self._read_step_at = time.monotonic() + _STEP_SECONDS
        if self._global_step is not None:
            self._step = int(session.run(self._global_step))
