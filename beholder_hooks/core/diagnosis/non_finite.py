"""Where a NaN or an infinity began."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from math import isfinite

import numpy as np

from beholder_hooks.core.data.census import Census, Measure, Trip, layer_of
from beholder_hooks.core.data.sources import ACTIVATIONS, ARRAYS, GRADIENTS, LOSS, WEIGHTS, source_of
from beholder_hooks.core.diagnosis.outbreak import ARRAY, BACKWARD, FORWARD, STATISTIC, UNTRACED, WRITTEN, Outbreak
from beholder_hooks.core.diagnosis.rule import Verdict

_MOST_OUTBREAKS = 5
_ORDER_IN_A_STEP = (LOSS, GRADIENTS, WEIGHTS, ARRAYS)


class NonFinite:
    """One finding for each outbreak. An outbreak lasts until a census finds everything finite again."""

    def __init__(self) -> None:
        self._raging = False
        self._awaits_loss = False  # the newest finding is of this outbreak, which has not reached the loss yet
        self._seen: set[str] = set()
        self._meant: set[str] = set()  # infinite from the start, like an attention mask
        self._reported: set[str] = set()
        self._clean: int | None = None  # the step of the last exact census before any outbreak
        self._order: dict[str, int] = {}  # of the layers in the forward pass

    def observe(self, census: Census, standing: tuple[Outbreak, ...]) -> Verdict:
        if layers := [measure.layer for measure in census.of(ACTIVATIONS)]:
            self._order = {layer: at for at, layer in enumerate(layers)}
        bad, loss = self._bad(census), census.trip(LOSS)
        loss_is_bad = census.loss is not None and not isfinite(census.loss)
        if not bad and not loss and not loss_is_bad:
            self._raging = self._awaits_loss = False
            if not any(measure.health.estimated for measure in census.measures.values()):
                self._clean = census.step
            return Verdict(standing)
        if self._raging:
            if loss and self._awaits_loss:
                self._awaits_loss = False
                standing = (*standing[:-1], replace(standing[-1], loss_followed=loss.step))
            return Verdict(standing, present=True)
        outbreak, reached_loss = self._origin(census, bad, loss_is_bad), loss is not None or loss_is_bad
        self._raging = reached_loss or any(m.trainable or source_of(m.name) != WEIGHTS for m in bad)
        if not self._raging:  # a running statistic stays bad for good, and must not hide a later outbreak
            self._reported |= {measure.name for measure in bad}
        is_news = len(standing) < _MOST_OUTBREAKS and all(each.tensor != outbreak.tensor for each in standing)
        self._awaits_loss = is_news and self._raging and not reached_loss
        return Verdict((*standing, outbreak) if is_news else standing, present=self._raging)

    def _bad(self, census: Census) -> list[Measure]:
        sources = (WEIGHTS, ARRAYS) if census.probed or census.scaled else (WEIGHTS, GRADIENTS, ARRAYS)
        bad = []
        for measure in (measure for source in sources for measure in census.of(source)):
            pill = measure.health
            if measure.name not in self._seen and pill.non_finite and source_of(measure.name) != GRADIENTS:
                self._meant.add(measure.name)
            if measure.trainable or not pill.estimated:  # a sample may have missed the infinities of a mask
                self._seen.add(measure.name)
            if (pill.nan if measure.name in self._meant else pill.non_finite) and measure.name not in self._reported:
                bad.append(measure)
        return bad

    def _origin(self, census: Census, bad: list[Measure], loss_is_bad: bool) -> Outbreak:
        outbreak = partial(Outbreak, noticed=census.step, bad_tensors=len(bad))
        first = min(census.trips, key=lambda trip: (trip.step, _ORDER_IN_A_STEP.index(trip.source)), default=None)
        if first is not None and (first.step < census.step or _spread_unseen(census, first, bad)):
            # The canary stands for its whole source, so its own name would be a guess.
            loss = census.trip(LOSS)
            return outbreak(
                tensor=first.source,
                first_step=_after(first.after, first.step),
                last_step=first.step,
                case=UNTRACED,
                loss_followed=loss.step if loss and loss is not first else None,
            )
        weights, gradients, arrays = (
            [m for m in bad if source_of(m.name) == source] for source in (WEIGHTS, GRADIENTS, ARRAYS)
        )
        learned = [measure for measure in weights if measure.trainable]
        since_census = _after(self._clean, census.step)
        # Only a canary that was finite a step ago can date the outbreak, and only one that the outbreak reaches.
        dated = _after(first.after, census.step) if first else since_census
        few_learned = learned and (not gradients or 2 * len(learned) <= len(gradients)) and not _all(learned, census)
        if few_learned and loss_is_bad:
            origin, case, since = learned[0], WRITTEN, since_census
        elif loss_is_bad or not bad:
            output = _first_bad_output(census)
            name, pill = (output.name, output.health) if output else (LOSS, None)
            return outbreak(tensor=name, first_step=dated, last_step=census.step, case=FORWARD, health=pill)
        elif gradients:
            origin, since = self._nearest_loss(gradients), dated
            case = FORWARD if census.loss is None and _all(gradients, census) else BACKWARD
        elif learned:
            # Several at once took a bad gradient, which we did not see; one alone was written to.
            origin, since = self._nearest_loss(learned), dated
            case = BACKWARD if len(learned) > 1 else WRITTEN
        else:
            origin, case, since = (arrays[0], ARRAY, dated) if arrays else (weights[0], STATISTIC, since_census)
        return outbreak(
            tensor=origin.name,
            first_step=since,
            last_step=census.step,
            case=case,
            health=origin.health,
            first_bad=tuple(map(int, np.unravel_index(origin.first_bad, origin.shape))),
        )

    def _nearest_loss(self, measures: Sequence[Measure]) -> Measure:
        layers = [layer_of(measure.name) for measure in measures]
        last = max(layers, key=self._order.__getitem__) if self._order.keys() >= set(layers) else layers[-1]
        return measures[layers.index(last)]


def _spread_unseen(census: Census, first: Trip, bad: list[Measure]) -> bool:
    """Clipping by norm carries one layer's NaN to all of them. If we looked only afterwards, we cannot tell which."""
    if first.source != GRADIENTS or not census.missed_backward:
        return False
    witnesses = list(census.of(GRADIENTS)) or [measure for measure in census.of(WEIGHTS) if measure.trainable]
    return not bad or 10 * sum(bool(measure.health.non_finite) for measure in witnesses) >= 9 * len(witnesses)


def _first_bad_output(census: Census) -> Measure | None:
    """A NaN before an infinity, which may be a mask's."""
    outputs = [] if census.probed else [m for m in census.of(ACTIVATIONS) if m.health.non_finite]
    return next((m for m in outputs if m.health.nan), None) or next(iter(outputs), None)


def _all(bad: Sequence[Measure], census: Census) -> bool:
    """Whether nearly all that learns is bad, as after an optimizer step on a NaN loss."""
    return 2 * len(bad) > sum(measure.trainable for measure in census.of(WEIGHTS))


def _after(clean: int | None, step: int) -> int:
    return step if clean is None else min(clean + 1, step)
