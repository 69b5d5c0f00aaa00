"""Reads the canaries at the moments of a step that takes the long way."""

from collections.abc import Callable
from functools import partial
from typing import Any

from beholder_hooks.core.data.sources import ARRAYS, GRADIENTS, WEIGHTS
from beholder_hooks.core.training.budget import Purpose
from beholder_hooks.core.training.canaries import SECOND_GRADIENT
from beholder_hooks.core.training.canary_ration import CanaryRation
from beholder_hooks.core.training.device_wait import DeviceWait
from beholder_hooks.core.training.guard import Guard
from beholder_hooks.core.training.schedule import Schedule
from beholder_hooks.core.training.take_state import TakeState


class Checks:
    def __init__(
        self, schedule: Schedule, now: Callable[[], float], guard: Guard, take: Callable[[], TakeState]
    ) -> None:
        """`take` gives the current one."""
        self.in_lockstep = False  # the other ranks must stop at the very step at which this one does
        self.ration = CanaryRation(schedule.accounts[Purpose.CANARY], now, lambda: take().updates)
        self.device_wait = DeviceWait(schedule.accounts[Purpose.WAIT], now, lambda: take().canaries.marker())
        self._now, self._guard = now, guard

    def keep_in_lockstep(self) -> None:
        self.in_lockstep = self.ration.is_lifted = True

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
            if self.in_lockstep and canaries.all_ranks_have_bad_weights:
                take.should_stop = True
        except Exception as error:
            self._guard.fail("check the", "step", error)
        return canaries.surged or take.examiner.tracer.news or bool(canaries.trips and take.examiner.alarm)
