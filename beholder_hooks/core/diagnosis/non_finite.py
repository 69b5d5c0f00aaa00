"""Where a NaN or an infinity began."""

from collections.abc import Sequence
from dataclasses import replace
from math import isfinite

import numpy as np

from beholder_hooks.core.data.census import Census, Measure, Trip, layer_of, trip_of
from beholder_hooks.core.data.finding import Finding
from beholder_hooks.core.data.sources import ACTIVATIONS, ARRAYS, GRADIENTS, WEIGHTS, source_of
from beholder_hooks.core.diagnosis import wording

_ADVICE = {
    "backward": "Look at what follows that layer for a sqrt, log, norm, power or division at 0.",
    "forward": "Check that step's batch for non-finite or huge values, then logs and divisions in the model and loss.",
    WEIGHTS: "Look at what wrote to it: the optimizer's epsilon and learning rate, a bad gradient or a checkpoint.",
    "statistic": "Training does not use it, but evaluation does. Check those steps' batches for huge values.",
    ARRAYS: "Look at how that array is computed.",
}


class NonFinite:
    """One finding for each outbreak. An outbreak lasts until a census finds everything finite again."""

    def __init__(self) -> None:
        self.outbreak: Finding | None = None
        self._seen: set[str] = set()
        self._meant: set[str] = set()  # infinite from the start, like an attention mask
        self._reported: set[str] = set()
        self._clean: int | None = None  # the step of the last census before any outbreak
        self._order: dict[str, int] = {}  # of the layers in the forward pass
        self._loss_pending = False

    def observe(self, census: Census, trips: list[Trip]) -> Finding | None:
        if layers := [measure.layer for measure in census.of(ACTIVATIONS)]:
            self._order = {layer: at for at, layer in enumerate(layers)}
        bad = self._bad(census)
        loss = trip_of(trips, "loss")
        loss_is_bad = census.loss is not None and not isfinite(census.loss)
        if not bad and not loss and not loss_is_bad:
            self.outbreak, self._clean = None, census.step
            return None
        if self.outbreak is not None:
            return None
        self.outbreak = self._origin(census, bad, trips, loss_is_bad)
        self._loss_pending = loss is None and not loss_is_bad
        if self._loss_pending and not any(m.trainable or source_of(m.name) != WEIGHTS for m in bad):
            # A running statistic stays bad for good, and must not hide a later outbreak.
            self._reported |= {measure.name for measure in bad}
            found, self.outbreak = self.outbreak, None
            return found
        return self.outbreak

    def follow(self, trips: list[Trip]) -> Finding | None:
        """The outbreak's finding, reworded, if the loss has now caught it."""
        loss = trip_of(trips, "loss")
        if loss and self.outbreak and self._loss_pending:
            self._loss_pending = False
            message = self.outbreak.message.replace(". ", f"; the loss followed at step {loss.step:,}. ", 1)
            self.outbreak = replace(self.outbreak, message=message)
            return self.outbreak
        return None

    def _bad(self, census: Census) -> list[Measure]:
        sources = (WEIGHTS, ARRAYS) if census.probed or census.scaled else (WEIGHTS, GRADIENTS, ARRAYS)
        bad = []
        for measure in (measure for source in sources for measure in census.of(source)):
            pill = measure.health
            if measure.name not in self._seen and pill.non_finite and source_of(measure.name) != GRADIENTS:
                self._meant.add(measure.name)
            self._seen.add(measure.name)
            if (pill.nan if measure.name in self._meant else pill.non_finite) and measure.name not in self._reported:
                bad.append(measure)
        return bad

    def _origin(self, census: Census, bad: list[Measure], trips: list[Trip], loss_is_bad: bool) -> Finding:
        # Of those that tripped together, the loss knows best how far back the cause may lie.
        first = min(trips, key=lambda trip: (trip.step, trip.name != "loss"), default=None)
        if first is not None and first.step < census.step:
            # A device ran ahead of its canary, and the census shows only the aftermath.
            evidence = f"It had spread to {len(bad):,} tensors when it was noticed, at step {census.step:,}."
            advice = 'Run again with health="every_step" to find its layer.'
            return _finding(first.name, None, _after(first.after, first.step), first.step, f"{evidence} {advice}")
        weights, gradients, arrays = (
            [m for m in bad if source_of(m.name) == source] for source in (WEIGHTS, GRADIENTS, ARRAYS)
        )
        learned = [measure for measure in weights if measure.trainable]
        since_census = _after(self._clean, census.step)
        # Only a canary that was finite a step ago can date the outbreak, and only one that the outbreak reaches.
        dated = _after(first.after, census.step) if first else since_census
        if (
            learned
            and (not gradients or 2 * len(learned) <= len(gradients))
            and loss_is_bad
            and not _all(learned, census)
        ):
            origin, cause, since = learned[0], WEIGHTS, since_census
        elif loss_is_bad or not bad:
            outputs = [] if census.probed else list(census.of(ACTIVATIONS))
            culprit = next((m for m in outputs if m.health.nan), None) or next(
                (m for m in outputs if m.health.non_finite), None
            )
            where = "the forward pass" if dated == census.step else "this forward pass or in a step before it"
            evidence = f"It began in {where}, and {len(bad):,} tensors were non-finite afterwards."
            name = culprit.name if culprit else "loss"
            return _finding(name, culprit, dated, census.step, f"{evidence} {_ADVICE['forward']}")
        elif gradients:
            origin, since = self._nearest_loss(gradients), dated
            cause = "forward" if census.loss is None and _all(gradients, census) else "backward"
        elif learned:
            # Several at once took a bad gradient, which we did not see; one alone was written to.
            origin, since = self._nearest_loss(learned), dated
            cause = "backward" if len(learned) > 1 else WEIGHTS
        else:
            origin, cause = (arrays[0], ARRAYS) if arrays else (weights[0], "statistic")
            since = dated if arrays else since_census
        return _finding(origin.name, origin, since, census.step, f"{_evidence(origin, len(bad))} {_ADVICE[cause]}")

    def _nearest_loss(self, measures: Sequence[Measure]) -> Measure:
        layers = [layer_of(measure.name) for measure in measures]
        last = max(layers, key=self._order.__getitem__) if self._order.keys() >= set(layers) else layers[-1]
        return measures[layers.index(last)]


def _all(bad: Sequence[Measure], census: Census) -> bool:
    """Whether nearly all that learns is bad, as after an optimizer step on a NaN loss."""
    return 2 * len(bad) > sum(measure.trainable for measure in census.of(WEIGHTS))


def _after(clean: int | None, step: int) -> int:
    return step if clean is None else min(clean + 1, step)


def _evidence(origin: Measure, bad: int) -> str:
    index = [int(at) for at in np.unravel_index(origin.first_bad, origin.shape)]
    counts = f"{origin.health.non_finite:,} of its {origin.health.count:,} values are non-finite, the first at {index}"
    return f"{counts}{wording.others(bad - 1, 'tensor')}."


def _finding(name: str, origin: Measure | None, first: int, last: int, rest: str) -> Finding:
    what = "A non-finite value" if origin is None else "NaN" if origin.health.nan else "Infinity"
    message = f"{what} first appeared {wording.steps(first, last)} in {wording.tensor(name)}. {rest}"
    return Finding("non_finite", name, first, last, message)
