"""Decides when the canaries call for a census, and tells the user of findings."""

from beholder_hooks.core.data.census import Census
from beholder_hooks.core.data.finding import Finding
from beholder_hooks.core.data.options import Options
from beholder_hooks.core.diagnosis.doctor import Doctor
from beholder_hooks.core.training.canaries import Canaries
from beholder_hooks.core.training.guard import Guard, log

_FREE_TRIPS, _FREE_LOOKS = 16, 12  # censuses outside the budget in one take; a run that is always ill must not crawl


class Monitor:
    """One for each take."""

    def __init__(self, options: Options, guard: Guard) -> None:
        self.canaries = Canaries(guard)
        self.doctor = Doctor()
        self.should_stop = False
        self._on_finding = options.on_finding
        self._guard = guard
        self._trips, self._looks = _FREE_TRIPS, _FREE_LOOKS

    def is_alarmed(self) -> bool:
        """Whether a canary has tripped, so that this step needs a census."""
        return bool(self.canaries.trips) and self._trips > 0

    def wants_another_look(self) -> bool:
        wanted = (self.doctor.suspicious or self.canaries.surged) and self._looks > 0
        self.doctor.suspicious = self.canaries.surged = False
        self._looks -= wanted
        return wanted

    def review(self, census: Census | None) -> tuple[list[Finding], bool]:
        """The new findings, and whether the list has changed in any way."""
        trips, self.canaries.trips = self.canaries.trips, []
        self._trips -= bool(trips)
        reworded = self.doctor.follow(trips)
        new = [] if census is None else self.doctor.observe(census, trips)
        return new, reworded or bool(new)

    def announce(self, findings: list[Finding]) -> None:
        for finding in findings:
            log.warning("Beholder found %s: %s", finding.kind, finding.message)
            if callable(self._on_finding):
                with self._guard("call", "on_finding"):
                    self._on_finding(finding)
            elif self._on_finding == "stop" and finding.kind == "non_finite" and not self.canaries.settled:
                self.should_stop = True
