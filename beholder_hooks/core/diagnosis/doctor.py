"""Weighs the rules against each other, so that one cause gives one finding."""

from dataclasses import replace

from beholder_hooks.core.data.census import Census, Trip
from beholder_hooks.core.data.finding import Finding
from beholder_hooks.core.diagnosis.gradients import Exploding, Vanishing
from beholder_hooks.core.diagnosis.learning import NotLearning
from beholder_hooks.core.diagnosis.non_finite import NonFinite
from beholder_hooks.core.diagnosis.units import Dead, Saturated

_MOST_OUTBREAKS = 5
_AFTERMATH_UPDATES = 300  # an outbreak this soon after an explosion is that explosion


class Doctor:
    def __init__(self) -> None:
        self.findings: list[Finding] = []
        self.suspicious = False  # a rule would like to look again at the next step
        self._non_finite, self._exploding, self._vanishing = NonFinite(), Exploding(), Vanishing()
        self._dead, self._saturated, self._not_learning = Dead(), Saturated(), NotLearning()
        self._exploded_at = 0

    @property
    def outbreak(self) -> bool:
        return self._non_finite.outbreak is not None

    def follow(self, trips: list[Trip]) -> bool:
        """Whether a finding's wording has changed."""
        before = self._non_finite.outbreak
        after = self._non_finite.follow(trips)
        if after is None or before not in self.findings:
            return False
        self.findings[self.findings.index(before)] = after
        return True

    def observe(self, census: Census, trips: list[Trip]) -> list[Finding]:
        """The new findings."""
        exploding, self.suspicious = self._exploding.suspicious, False
        if found := self._non_finite.observe(census, trips):
            return self._add_outbreak(found, census, exploding)
        if self.outbreak or self._has("exploding_gradients"):
            return []  # all else would be the aftermath
        new = [self._exploding.observe(census)]
        self._exploded_at, self.suspicious = census.update, self._exploding.suspicious
        if not self.suspicious:
            for kind, rule in (("dead_units", self._dead), ("saturated_units", self._saturated)):
                if not self._has(kind):
                    new.append(rule.observe(census))
                    self.suspicious |= rule.suspicious and new[-1] is None
            blocked = self._dead.suspicious or self._saturated.suspicious
            if not blocked and not self._has("vanishing_gradients"):
                new.append(self._vanishing.observe(census))
            explained = blocked or any(new) or self._has("vanishing_gradients")
            new.append(self._not_learning.observe(census, explained))
        self.findings += filter(None, new)
        return list(filter(None, new))

    def _add_outbreak(self, found: Finding, census: Census, exploding: bool) -> list[Finding]:
        earlier = [finding for finding in self.findings if finding.kind == "non_finite"]
        if len(earlier) >= _MOST_OUTBREAKS or any(finding.tensor == found.tensor for finding in earlier):
            return []
        if exploding and census.update - self._exploded_at <= _AFTERMATH_UPDATES:
            self.findings = [finding for finding in self.findings if finding.kind != "exploding_gradients"]
            first_sentence = found.message.partition(". ")[0]
            advice = "The gradients had exploded before that: lower the learning rate, or clip them."
            found = self._non_finite.outbreak = replace(found, message=f"{first_sentence}. {advice}")
        self.findings.append(found)
        return [found]

    def _has(self, kind: str) -> bool:
        return any(finding.kind == kind for finding in self.findings)
