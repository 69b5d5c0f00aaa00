"""Puts together what a Keras `fit()` tells of each step."""

from collections.abc import Callable, Mapping
from typing import Any

from beholder_hooks.core.data.signs import Sign
from beholder_hooks.core.measure import losses
from beholder_hooks.core.measure.vitals import Figure, Norms, Unusual, UsualRate, Vitals
from beholder_hooks.tf import optimizer, torch_norms
from beholder_hooks.tf.feed import Feed
from beholder_hooks.tf.inspection import Inspection
from beholder_hooks.tf.probe import Value
from beholder_hooks.tf.rates import Rate
from beholder_hooks.tf.scalars import State
from beholder_hooks.tf.step_loss import StepLoss
from beholder_hooks.tf.steps import Steps


class FitVitals(Vitals):
    def __init__(self, model: Any, feed: Feed, value: Value) -> None:
        self.steps, self.loss, self.rate = Steps(model), StepLoss(model, feed), Rate(model, feed)
        self.inspection = Inspection(model, feed, value)
        self._model, self._feed = model, feed
        self._checks = self._was_heard = self._is_known = self._is_stopped = False
        self._norms: torch_norms.TorchNorms | None = None
        self._settings: Mapping[str, Any] | None = None
        self._earlier: list[Figure | None] = []  # the losses of this step's executions, while gradients are accumulated
        self._latest: Figure | None = None
        self._error: Exception | None = None

    def start(self, checks: bool) -> None:
        self._checks = checks
        self._feed.listen(self._begin)
        self.loss.start()
        self.rate.start()
        self._norms = torch_norms.TorchNorms(self._model) if checks and torch_norms.are_at_hand(self._model) else None

    def on_error(self, callback: Callable[[BaseException], None]) -> None:
        """Of a training step. Keras tells no callback."""
        self._feed.on_error = callback

    def end_execution(self, logged: Any, batch: int, ends_step: bool) -> Any:
        """If it ends a step, that step's loss."""
        if self._is_stopped:  # a rank that stores no trace only looks for a NaN, which the running mean shows
            return logged
        self._is_known, self._was_heard = self._was_heard, False
        loss = self._latest = self.loss.end(logged, batch)
        if not self._is_known:  # a callback has compiled the model again
            self.start(self._checks)
        if not ends_step:
            self._earlier.append(loss)
            return None
        if not self._earlier:
            return loss
        parts, self._earlier = [*self._earlier, loss], []
        known = [each for each in parts if each is not None]
        return losses.summed(known, len(known)) if len(known) == len(parts) else None

    def end_step(self, step: int) -> tuple[Figure | None, Figure | None, Norms | None]:
        if (error := self._error) is not None:
            self._error = None
            raise error
        if not self._is_known or not self.steps.uses_optimizer:
            return None, None, None
        rate = self.rate
        norms = self._norms.measure(self._latest, rate.scale) if self._norms else None
        return rate.at(self.steps.last_count), rate.scale, norms

    def usual_rate(self, measured: bool) -> UsualRate | None:
        return self._usual_rate if self._norms is None and self.steps.uses_optimizer else None

    def signs(self) -> list[Sign]:
        return self.inspection.signs()

    def settings(self) -> Mapping[str, Any]:
        if self._settings is None and self.steps.uses_optimizer:
            self._settings = {}  # if this raises, once is enough
            self._settings = optimizer.settings(self._model)
        return self._settings or {}

    def stop(self) -> None:
        self._is_stopped = True
        self._feed.stop_listening()
        self.loss.stop()
        self.rate.stop()

    def _usual_rate(self, step: int) -> float | None:
        rate = self.rate.at(self.steps.last_count)
        if self._error or not self._is_known or self.rate.scale is not None or type(rate) is not float:
            raise Unusual
        return rate

    def _begin(self, state: State) -> None:
        self._was_heard = True
        try:
            self.loss.begin(state)
            self.rate.begin(state)
        except Exception as error:  # we are inside the user's step
            self._error = error
