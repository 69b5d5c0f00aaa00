"""Whether to wait for an accelerator just before the optimizer runs.

Only then can a bad step be run again, because the optimizer is about to spoil the weights. The wait itself loses
nothing. What it can cost is the device's idle time until the host has loaded the next batch and begins to queue work.
"""

from collections.abc import Callable

from beholder_hooks.core.measure.backends import Pending
from beholder_hooks.core.training.budget import WAIT_PATIENCE, Account

_LONGEST_GAP = 1.0  # seconds; more is an evaluation or a checkpoint, for which the device would have idled anyway


class DeviceWait:
    def __init__(self, account: Account, now: Callable[[], float], marker: Callable[[], Pending | None]) -> None:
        """`marker` queues a little work, by which we can tell when the device has got that far."""
        self._account, self._now, self._mark = account, now, marker
        self._waited = self._idle_since = self._rest_until = 0.0
        self._gap: tuple[float, Pending | None] | None = None  # after the last wait, and a marker from its end

    def if_affordable(self, wait: Callable[[], None]) -> None:
        started, gap, self._gap = self._now(), self._gap, None
        # If the device has yet to reach the marker, it had plenty to do while the host was busy.
        if gap is not None and (gap[1] is None or gap[1].done()):
            self._account.spend(started, gap[0])
        if started < self._account.solvent_at:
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
            waited, self._waited = self._waited, 0.0
            self._gap = min(waited, self._now() - self._idle_since, _LONGEST_GAP), self._mark()
