"""Whether to wait for an accelerator just before the optimizer runs.

Only then can a bad step be run again, because the optimizer is about to spoil the weights. The wait itself loses
nothing. What it can cost is the device's idle time until the host has loaded the next batch and begins to queue work.
"""

from collections.abc import Callable

from beholder_hooks.core.training.budget import WAIT_PATIENCE, Account

_LONGEST_GAP = 0.1  # seconds; more is an evaluation or a checkpoint, for which the device would have idled anyway


class DeviceWait:
    def __init__(self, account: Account, now: Callable[[], float]) -> None:
        self._account, self._now = account, now
        self._waited = self._idle_since = self._rest_until = 0.0

    def if_affordable(self, wait: Callable[[], None]) -> None:
        if (started := self._now()) < self._account.solvent_at:
            # A long rest, and then a long stretch: to wait at one step and not at the next would bunch the steps up.
            self._rest_until = self._account.solvent_at + WAIT_PATIENCE
        elif started >= self._rest_until:
            wait()
            self._idle_since = self._now()
            self._waited += self._idle_since - started

    def step_ended(self) -> None:
        """The optimizer has kept the device busy since."""
        if self._waited:
            self._idle_since = self._now()

    def model_called(self) -> None:
        if self._waited:
            now, waited, self._waited = self._now(), self._waited, 0.0
            self._account.spend(now, min(waited, now - self._idle_since, _LONGEST_GAP))
