"""A canary that costs much next to a short step skips some steps."""

from collections.abc import Callable

from beholder_hooks.core.measure.vitals import Figure
from beholder_hooks.core.training.budget import Account
from beholder_hooks.core.training.canaries import Canary

UNRATIONED_UPDATES = 256  # of a take
_BESIDE_GRADIENTS = 8  # times as rarely: where gradients are checked, only an optimizer's own NaN is left to it
_STALL = 0.001  # seconds


class CanaryRation:
    def __init__(self, account: Account, now: Callable[[], float], updates: Callable[[], int]) -> None:
        """`updates` counts the take's."""
        self.is_lifted = False
        self._account, self._now, self._updates = account, now, updates

    @property
    def solvent_at(self) -> float:
        return self._account.solvent_at

    def affords(self, now: float) -> bool:
        return now >= self._account.solvent_at or self.is_lifted or self._updates() < UNRATIONED_UPDATES

    def pay(self, seconds: float) -> None:
        if self._updates() >= UNRATIONED_UPDATES:
            self._account.spend(self._now(), min(seconds, _STALL))

    def figure(self, canary: Canary, now: float, has_gradients: bool) -> Figure | None:
        """Of the weights' canary. None if it skips this step."""
        if not self.affords(now):
            return None
        started, figure = self._now(), canary.figure(None)
        self.pay((self._now() - started) * (_BESIDE_GRADIENTS if has_gradients else 1))
        return figure
