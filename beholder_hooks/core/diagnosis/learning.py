"""Trainable layers that never change."""

from collections import defaultdict
from dataclasses import dataclass

from beholder_hooks.core.data.census import Census, Measure
from beholder_hooks.core.data.finding import Finding
from beholder_hooks.core.data.sources import GRADIENTS, WEIGHTS
from beholder_hooks.core.diagnosis import wording

STILL_UPDATES, ALL_STILL_UPDATES = 100, 250
NEGLIGIBLE = 1e-6  # of the largest gradient norm

_CAUSES = {
    "absent": "It gets no gradient. Look for a detach(), a no_grad() or a branch that never runs; or freeze it.",
    "faint": "Its gradient is zero or nearly so. Look at what blocks the way from it to the loss.",
    "ignored": "It has a gradient, so the optimizer may not hold it, or its learning rate is 0 or lost in rounding.",
    "unknown": "Check that the optimizer holds it, and that the loss depends on it.",
}


@dataclass
class _Record:
    """A tensor that has not changed since we first saw it trainable."""

    signature: object
    step: int
    update: int
    gradient: float | None = None  # its largest share of the largest norm; None if it never had one


class NotLearning:
    def __init__(self) -> None:
        self._still: dict[str, _Record] = {}
        self._moved: set[str] = set()
        self._saw_gradients = False
        self._reported: set[str] = set()

    def observe(self, census: Census, explained: bool) -> Finding | None:
        """`explained`: another rule has found why gradients may be faint."""
        layers = self._update(census)
        needed = STILL_UPDATES if self._moved else ALL_STILL_UPDATES
        by_cause = defaultdict(list)
        for measures in layers.values():
            still = [
                m for m in measures if m.name in self._still and census.update - self._still[m.name].update >= needed
            ]
            unreached = [m for m in still if self._saw_gradients and self._still[m.name].gradient is None]
            # Whole layers only, if there is a gradient: a bias before a normalisation rightly stays put.
            if unreached or len(still) == len(measures):
                by_cause["absent" if unreached else self._cause(still)].append((unreached or still)[0])
        for cause, stuck in by_cause.items():
            if cause not in self._reported and not (explained and cause in ("faint", "unknown")):
                self._reported.add(cause)
                # A break in the graph starves all that comes before it, so the last layer is nearest to it.
                return self._finding(stuck[0 if cause == "ignored" else -1], len(stuck) - 1, cause, census.step)
        return None

    def _update(self, census: Census) -> dict[str, list[Measure]]:
        norms = {m.name.partition("/")[2]: m.health.norm for m in census.of(GRADIENTS) if not m.health.non_finite}
        largest = max(norms.values(), default=0.0) or 1.0
        self._saw_gradients |= bool(norms)
        before, self._still, layers = self._still, {}, defaultdict(list)
        for measure in census.of(WEIGHTS):
            if not measure.trainable or not measure.health.count:
                continue
            layers[measure.layer].append(measure)
            if measure.name in self._moved:
                continue
            signature = (repr(measure.health), hash(measure.sample.tobytes()))
            record = before.get(measure.name) or _Record(signature, census.step, census.update)
            if record.signature != signature:
                self._moved.add(measure.name)
                continue
            self._still[measure.name] = record
            if (norm := norms.get(measure.name.partition("/")[2])) is not None:
                record.gradient = max(record.gradient or 0.0, norm / largest)
        return layers

    def _cause(self, still: list[Measure]) -> str:
        if not self._saw_gradients:
            return "unknown"
        return "ignored" if any((self._still[m.name].gradient or 0) > NEGLIGIBLE for m in still) else "faint"

    def _finding(self, measure: Measure, others: int, cause: str, step: int) -> Finding:
        since = self._still[measure.name].step
        message = (
            f"{wording.tensor(measure.name)}{wording.others(others, 'layer')} is trainable but did not change from "
            f"step {since:,} to {step:,}{'' if self._moved else ', nor did anything else'}. {_CAUSES[cause]}"
        )
        return Finding("not_learning", measure.name, since, step, message)
