"""Reads the canaries at the moments of a step that takes the long way."""

from collections.abc import Callable
from functools import partial
from math import isfinite
from typing import Any

from beholder_hooks.core.data.sources import ARRAYS, GRADIENTS, WEIGHTS
from beholder_hooks.core.measure.adapters import ModelAdapter
from beholder_hooks.core.measure.tensor_reader import TensorReader
from beholder_hooks.core.training.budget import Purpose
from beholder_hooks.core.training.canaries import SECOND_GRADIENT
from beholder_hooks.core.training.canary_ration import CanaryRation
from beholder_hooks.core.training.device_wait import DeviceWait
from beholder_hooks.core.training.guard import Guard
from beholder_hooks.core.training.schedule import Schedule
from beholder_hooks.core.training.take_state import TakeState

_CANNOT_STOP = (
    "cannot stop this run: its ranks are not known to hold the same weights, so one might stop alone and leave the "
    "others waiting"
)


class Checks:
    def __init__(
        self,
        schedule: Schedule,
        now: Callable[[], float],
        guard: Guard,
        take: Callable[[], TakeState],
        adapter: ModelAdapter,
    ) -> None:
        """`take` gives the current one."""
        self.in_lockstep = False  # the other ranks must stop at the very step at which this one does
        self.ration = CanaryRation(schedule.accounts[Purpose.CANARY], now, lambda: take().updates)
        self.device_wait = DeviceWait(schedule.accounts[Purpose.WAIT], now, lambda: take().canaries.marker())
        self._now, self._guard, self._take, self._adapter = now, guard, take, adapter
        self._is_replicated: bool | None = None

    def keep_in_lockstep(self) -> None:
        self.in_lockstep = self.ration.is_lifted = True

    def can_stop(self, is_alone: bool) -> bool:
        """If the weights' canary is the same on every rank, all can act on it at the same step without a word."""
        if self._is_replicated is None and not is_alone and (canary := self._take().canaries.tensor(WEIGHTS)):
            self._is_replicated = self._adapter.is_replicated(canary.read())
        return is_alone or bool(self._is_replicated)

    def before_optimizer(self, take: TakeState, step: int, may_replay: bool) -> None:
        canaries = take.canaries
        canaries.check(GRADIENTS, step)
        if may_replay:
            canaries.check(SECOND_GRADIENT, step)
            if canaries.pending:
                with self._guard("check the", GRADIENTS):
                    self.device_wait.if_affordable(partial(canaries.collect, wait=True))

    def at_end(self, take: TakeState, step: int, arrays: Any, loss: Any, needs_gradients: bool) -> bool:
        """Returns whether they call for a census."""
        canaries = take.canaries
        try:
            if needs_gradients and not take.scaled:
                canaries.check(GRADIENTS, step)
            if canaries[WEIGHTS].cheap or loss is None or canaries.trips:
                canaries.check(WEIGHTS, step)
            elif self.ration.affords(now := self._now()):
                canaries.check(WEIGHTS, step)
                self.ration.pay(self._now() - now)
            if arrays is not None:
                canaries.check(ARRAYS, step, arrays)
            if canaries.pending:
                canaries.collect(wait=self.in_lockstep)
            if self.in_lockstep and not isfinite(canaries[WEIGHTS].value):
                take.should_stop = self.can_stop(is_alone=False)
                if not take.should_stop:
                    self._guard.warn("stop", _CANNOT_STOP)
        except Exception as error:
            self._guard.fail("check the", "step", error)
        return canaries.surged or take.examiner.tracer.news or bool(canaries.trips and take.examiner.alarm)


def has_bad_weights(adapter: ModelAdapter, buffers: bool) -> bool:
    """It reads them all. `buffers` differ between ranks, and their infinities may be a mask's."""
    readers = (TensorReader.open(tensor) for tensor in adapter.tensors(WEIGHTS) if tensor.trainable or buffers)
    for reader in (each for each in readers if each and not isfinite(each.norm())):
        pill = reader.backend.health(reader.array)
        if pill.non_finite if reader.tensor.trainable else pill.nan:
            return True
    return False
