"""Trainable layers that never change."""

from collections import defaultdict
from dataclasses import dataclass, field

from beholder_hooks.core.data.census import Census, Measure
from beholder_hooks.core.data.sources import GRADIENTS, WEIGHTS, in_source
from beholder_hooks.core.diagnosis import wording
from beholder_hooks.core.diagnosis.rule import Evidence, Verdict

STILL_UPDATES, ALL_STILL_UPDATES = 100, 250
NEGLIGIBLE = 1e-6  # of the largest gradient norm

ABSENT, FAINT, IGNORED, UNKNOWN = "absent", "faint", "ignored", "unknown"  # the layer's gradient
_ADVICE = {
    ABSENT: "It gets no gradient. Look for a detach(), a no_grad() or a branch that never runs; or freeze it.",
    FAINT: "Its gradient is zero or nearly so. Look at what blocks the way from it to the loss.",
    IGNORED: "It has a gradient, so the optimizer may not hold it, or its learning rate is 0 or lost in rounding.",
    UNKNOWN: "Check that the optimizer holds it, and that the loss depends on it.",
}


@dataclass(frozen=True, kw_only=True)
class Standstill(Evidence):
    other_layers: int
    anything_moved: bool

    def message(self) -> str:
        return (
            f"{wording.tensor(self.tensor)}{wording.others(self.other_layers, 'layer')} is trainable but did not "
            f"change from step {self.first_step:,} to {self.last_step:,}"
            f"{'' if self.anything_moved else ', nor did anything else'}. {_ADVICE[self.case]}"
        )


@dataclass
class _Record:
    """A tensor that has not changed since we first saw it trainable."""

    sample: int  # a hash
    step: int
    update: int
    exact: tuple[str, int] | None = None  # its first exact health pill, and that update
    gradient: float | None = None  # its largest share of the largest norm; None if it never had one
    dense: bool = False  # most of its values have had a gradient, so a sample of them would show a change


@dataclass
class NotLearning:
    _still: dict[str, _Record] = field(default_factory=dict)
    _moved: set[str] = field(default_factory=set)
    _saw_gradients: bool = False

    def observe(self, census: Census, standing: tuple[Standstill, ...]) -> Verdict:
        layers = self._update(census)
        since = census.update - (STILL_UPDATES if self._moved else ALL_STILL_UPDATES)
        by_case = defaultdict(list)
        for measures in layers.values():
            still = [m for m in measures if m.name in self._still and self._still[m.name].update <= since]
            unreached = [m for m in still if self._saw_gradients and self._still[m.name].gradient is None]
            # Whole layers only, if there is a gradient: a bias before a normalisation rightly stays put.
            if unreached or len(still) == len(measures):
                case = ABSENT if unreached else self._case(still)
                # A sample of an embedding may hold only rows that no batch uses.
                if case == ABSENT or all(self._is_exact(m, since) or self._still[m.name].dense for m in still):
                    by_case[case].append((unreached or still)[0])
        told = {evidence.case for evidence in standing}
        new = [self._evidence(case, stuck, census, since) for case, stuck in by_case.items() if case not in told]
        return Verdict((*standing, *new))

    def _update(self, census: Census) -> dict[str, list[Measure]]:
        norms = {in_source(WEIGHTS, m.name): m.health.norm for m in census.of(GRADIENTS) if not m.health.non_finite}
        largest = max(norms.values(), default=0.0) or 1.0
        self._saw_gradients |= bool(norms)
        before, self._still, layers = self._still, {}, defaultdict(list)
        for measure in census.of(WEIGHTS):
            if not measure.trainable or not measure.health.count:
                continue
            layers[measure.layer].append(measure)
            if measure.name in self._moved or in_source(GRADIENTS, measure.name) in census.unread:
                continue
            sample, pill = hash(measure.sample.tobytes()), None if measure.health.estimated else repr(measure.health)
            record = before.get(measure.name) or _Record(sample, census.step, census.update)
            if record.sample != sample or (pill and record.exact and record.exact[0] != pill):
                self._moved.add(measure.name)
                continue
            self._still[measure.name] = record
            if pill and not record.exact:
                record.exact = pill, census.update
            if measure.name in norms:
                record.gradient = max(record.gradient or 0.0, norms[measure.name] / largest)
                gradient = census.measures[in_source(GRADIENTS, measure.name)].health
                record.dense |= 2 * gradient.zero < gradient.count
        return layers

    def _is_exact(self, measure: Measure, since: int) -> bool:
        exact = self._still[measure.name].exact
        return not measure.health.estimated and exact is not None and exact[1] <= since

    def _case(self, still: list[Measure]) -> str:
        if not self._saw_gradients:
            return UNKNOWN
        return IGNORED if any((self._still[m.name].gradient or 0) > NEGLIGIBLE for m in still) else FAINT

    def _evidence(self, case: str, stuck: list[Measure], census: Census, since: int) -> Standstill:
        # A break in the graph starves all that comes before it, so the last layer is nearest to it.
        measure = stuck[0 if case == IGNORED else -1]
        return Standstill(
            tensor=measure.name,
            first_step=self._still[measure.name].step,
            last_step=census.step,
            case=case,
            estimated=not self._is_exact(measure, since),
            other_layers=len(stuck) - 1,
            anything_moved=bool(self._moved),
        )
