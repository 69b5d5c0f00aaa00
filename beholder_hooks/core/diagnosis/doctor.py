"""Runs the rules on each census and weighs them against each other, so that one cause gives one finding."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import replace

from beholder_hooks.core.data.census import Census
from beholder_hooks.core.data.finding import Finding
from beholder_hooks.core.diagnosis.rule import Evidence, Rule, Verdict
from beholder_hooks.core.diagnosis.rules import EXPLAINS, RULES, Explains

_ESTIMATED = " Large tensors were only sampled, so this is an estimate."


class Doctor:
    """One for each take. `rank` is given on ranks other than 0, whose findings name it."""

    def __init__(
        self,
        rank: int | None = None,
        rules: Mapping[str, Callable[[], Rule]] = RULES,
        explains: Sequence[Explains] = EXPLAINS,
    ) -> None:
        self.look_again = False  # after the last census, a rule wants another at the next step
        self._rank, self._makers, self._explains = rank, rules, explains
        self._rules = {kind: make() for kind, make in rules.items()}
        self._standing: dict[tuple[str, Hashable], Evidence] = {}  # by kind and key, in the order of finding
        self._present: dict[str, int] = {}  # the kinds that are, each with the update of its latest sign

    @property
    def findings(self) -> tuple[Finding, ...]:
        """Those that stand."""
        return tuple(_worded(kind, evidence) for (kind, _), evidence in self._standing.items())

    def is_present(self, kind: str) -> bool:
        return kind in self._present

    def observe(self, census: Census) -> list[Finding]:
        """The new findings. Earlier ones may have been extended or withdrawn."""
        self.look_again, new = False, []
        for kind in self._rules:
            links = [
                link for link in self._explains if kind in link.effects and self._present.keys() & set(link.causes)
            ]
            if all(link.cases for link in links):  # or else all that it could see would be the aftermath
                new += self._consult(kind, census, {case for link in links for case in link.cases})
        return new

    def _consult(self, kind: str, census: Census, explained: set[str]) -> list[Finding]:
        before = {key: evidence for (own, key), evidence in self._standing.items() if own == kind}
        verdict = self._rules[kind].observe(census, tuple(before.values()))
        for key in before.keys() - {evidence.key for evidence in verdict.evidence}:
            del self._standing[kind, key]
        new = []
        for evidence in verdict.evidence:
            if evidence.key in before:
                self._standing[kind, evidence.key] = evidence
            elif evidence.case not in explained:
                evidence = replace(evidence, rank=self._rank, preceded_by=self._absorb(kind, census.update))
                self._standing[kind, evidence.key] = evidence
                new.append(_worded(kind, evidence))
        self._note(kind, verdict, census.update, bool(new))
        return new

    def _note(self, kind: str, verdict: Verdict, update: int, found: bool) -> None:
        self.look_again |= verdict.look_again
        if not verdict.present:
            self._present.pop(kind, None)
        elif found or kind not in self._present:
            self._present[kind] = update

    def _absorb(self, cause: str, update: int) -> tuple[str, ...]:
        absorbed = tuple(
            effect
            for link in self._explains
            if link.absorbs_within and cause in link.causes
            for effect in link.effects
            if effect in self._present and update - self._present[effect] <= link.absorbs_within
        )
        self._standing = {key: evidence for key, evidence in self._standing.items() if key[0] not in absorbed}
        for effect in absorbed:
            self._rules[effect] = self._makers[effect]()
            del self._present[effect]
        return absorbed


def _worded(kind: str, evidence: Evidence) -> Finding:
    message = evidence.message() + _ESTIMATED * evidence.estimated
    return Finding(kind, evidence.tensor, evidence.first_step, evidence.last_step, message, **evidence.details())
