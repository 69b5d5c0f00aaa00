"""One finding for each outbreak of NaNs or infinities. An outbreak lasts until everything is finite again."""

from dataclasses import replace
from math import isfinite

from beholder_hooks.core.data.census import Census, Measure
from beholder_hooks.core.data.sources import ACTIVATIONS, ARRAYS, GRADIENTS, LOSS, WEIGHTS, source_of
from beholder_hooks.core.diagnosis.origin import trace
from beholder_hooks.core.diagnosis.outbreak import Outbreak
from beholder_hooks.core.diagnosis.rule import Verdict

_MOST_OUTBREAKS = 8  # beyond these, each new one takes the place of the one before it


class NonFinite:
    def __init__(self) -> None:
        self._raging = False  # and then the newest evidence is of this outbreak
        self._tripped: set[str] = set()  # the sources that it has reached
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
        is_bad = bool(bad) or loss_is_bad
        if self._raging and standing:
            standing = (*standing[:-1], self._followed(standing[-1], census, is_bad))
            if self._raging:
                return Verdict(standing, present=True)
        elif not is_bad and not loss and not any(measure.health.estimated for measure in census.measures.values()):
            self._clean = census.step
        if not is_bad and not (loss and loss.source not in self._tripped):
            self._tripped = set()
            return Verdict(standing)
        outbreak = trace(census, bad, loss_is_bad, self._clean, self._order)
        self._tripped = {trip.source for trip in census.trips} | ({LOSS} if loss_is_bad else set())
        self._raging = loss_is_bad or any(m.trainable or source_of(m.name) != WEIGHTS for m in bad)
        if not is_bad:
            last = outbreak.last_step if census.recovered is None else max(census.recovered, outbreak.began_by)
            outbreak, self._tripped = replace(outbreak, last_step=last, recovered=census.step), set()
        elif not self._raging:  # a running statistic stays bad for good, and must not hide a later outbreak
            self._reported |= {measure.name for measure in bad}
        if len(standing) >= _MOST_OUTBREAKS:
            standing, outbreak = standing[:-1], replace(outbreak, unlisted=standing[-1].unlisted + 1)
        return Verdict((*standing, outbreak), present=self._raging)

    def _followed(self, outbreak: Outbreak, census: Census, is_bad: bool) -> Outbreak:
        """The outbreak as it now stands. If a canary has recovered and tripped again, it is over."""
        again = next((trip for trip in census.trips if trip.source in self._tripped), None)
        if (loss := census.trip(LOSS)) and LOSS not in self._tripped:
            outbreak = replace(outbreak, loss_followed=loss.step)
        if is_bad and again is None:
            self._tripped |= {trip.source for trip in census.trips}
            return replace(outbreak, last_step=census.step)
        self._raging = False
        self._tripped = set() if again else {trip.source for trip in census.trips}
        recovered = census.step if again is None or again.after is None else again.after
        last = outbreak.last_step if census.recovered is None or census.recovered >= recovered else census.recovered
        return replace(outbreak, last_step=max(last, outbreak.last_step), recovered=recovered)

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
