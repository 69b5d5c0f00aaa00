"""All that the training thread knows about one take, and how a finished capture becomes findings and messages."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial

import numpy as np

from beholder_hooks.core.data import readings
from beholder_hooks.core.data.census import Census
from beholder_hooks.core.data.finding import LOSS_SPIKE, NON_FINITE, Finding, evidence_step
from beholder_hooks.core.data.options import Options
from beholder_hooks.core.data.readings import UPDATE_RATIO
from beholder_hooks.core.data.section import Section
from beholder_hooks.core.data.signs import Sign
from beholder_hooks.core.data.sources import GRADIENTS, SOURCES, WEIGHTS, source_of
from beholder_hooks.core.data.table import Table
from beholder_hooks.core.diagnosis.doctor import Doctor
from beholder_hooks.core.store import batch_files
from beholder_hooks.core.store.health_files import Chunk
from beholder_hooks.core.store.setup_files import Setup
from beholder_hooks.core.training import setup
from beholder_hooks.core.training.canaries import Canaries
from beholder_hooks.core.training.capture import Capture
from beholder_hooks.core.training.catalog import Catalog
from beholder_hooks.core.training.clock import Clock
from beholder_hooks.core.training.guard import Guard
from beholder_hooks.core.training.messages import (
    Described,
    Findings,
    Histograms,
    Keyframe,
    LiveFrame,
    Notes,
    OpenTake,
    Pills,
    Ratios,
    Readings,
)
from beholder_hooks.core.training.plan import Depth
from beholder_hooks.core.training.ranks import Rank
from beholder_hooks.core.training.schedule import Schedule
from beholder_hooks.core.training.sink import Sink
from beholder_hooks.core.training.spike_batches import SpikeBatches
from beholder_hooks.core.training.tracer import Tracer
from beholder_hooks.core.training.updates import Updates

_MOST_ALARMS, _MOST_LOOKS, _MOST_SPIKES = (
    16,
    16,
    4,
)  # censuses ahead of the budget; a run that is always ill must not crawl
_UPDATES_FOR_AN_ALARM = 500  # earn one more of each


class TakeState:
    _sink: Sink  # from `open` on

    tracer: Tracer

    def __init__(
        self, number: int, schedule: Schedule, catalog: Catalog, options: Options, clock: Clock, guard: Guard
    ) -> None:
        self.number = number
        self.updates = 0  # that are complete
        self.last_step: int | None = None  # of those
        self.stride = 1  # optimizer steps in the latest
        self.keyframe_step: int | None = None
        self.census_step: int | None = None
        self.histograms_step: int | None = None
        self.canaries = Canaries(guard)
        self.should_stop = False
        self.spiked = False  # the loss has, so this step is to be kept
        self.on_host = False  # the last capture met no device
        self.scaled = False  # and found a loss scaler at work
        self.notes = Notes(number)  # as last sent
        self._schedule, self._catalog, self._clock, self._guard = schedule, catalog, clock, guard
        self._options, self._doctor, self._setup = options, Doctor(), Setup()
        self._spike_batches = SpikeBatches(catalog.adapter.investigator, options.keep_inputs)
        self._updates = Updates()
        self._findings: tuple[Finding, ...] = ()  # as last sent
        self._alarms, self._looks, self._spikes = _MOST_ALARMS, _MOST_LOOKS, _MOST_SPIKES
        self._sources: set[str] = set()  # that any keyframe has had
        self._remarks: tuple[str, ...] = ()
        self._keyframe: dict[str, Section] = {}  # the last one

    @property
    def alarm(self) -> bool:
        """Whether a canary has tripped, so that this step needs a census."""
        trips = self.canaries.trips
        # Bad weights are the end of a run, however many false alarms it has had.
        return bool(trips) and (self._has_alarms() or (self._alarms > -_MOST_ALARMS and trips[-1].source == WEIGHTS))

    def may_replay(self, step: int) -> bool:
        """Only the step in which an outbreak begins shows its cause."""
        known = self._doctor.is_present(NON_FINITE) and self.canaries.recovered is None
        return not known and self._has_alarms() and all(trip.step == step for trip in self.canaries.trips)

    def open(self, sink: Sink, rank: Rank, first_step: int, previous_step: int) -> None:
        """At its first update."""
        checks = self._options.health != "off"
        self._sink, self.canaries.fixed = sink, not rank.alone
        self._doctor = Doctor(rank.number or None, ignored=frozenset(self._options.ignore))
        self.tracer = Tracer(partial(sink.trace, self.number), watches=checks and not rank.number)
        sink.send(OpenTake(self.number, first_step, previous_step, rank.job, self._catalog.adapter.checkpoint))
        self._describe(setup.initial(self._doctor.checks("no step has been measured" if checks else 'health is "off"')))

    def catch_up(self) -> None:
        """Waits for the figures that a device owes."""
        self.canaries.collect(wait=True)
        self.tracer.collect(wait=True)
        self.note_spike()

    def note_spike(self) -> None:
        age, self.tracer.began = self.tracer.began, None
        if age is not None:
            self._spike_batches.take(self.tracer.watch, age)
            self.spiked = self.tracer.watch.spike is not None and self._spikes + self._earned > 0
            self._spikes -= self.spiked

    def wants_another_look(self) -> bool:
        wanted = (
            self._doctor.look_again or self.canaries.surged or self.tracer.news
        ) and self._looks + self._earned > 0
        self._doctor.look_again = self.canaries.surged = self.tracer.news = self.spiked = False
        self._looks -= wanted
        return wanted

    def conclude(self, capture: Capture) -> list[Finding]:
        """Diagnoses, stores and pays for a capture. Returns the new findings that are this process's to announce."""
        plan, new = capture.plan, []
        self.on_host = bool(capture.snapshots) and not capture.queued
        if plan.stores or plan.ratios:
            with capture.stopwatch:
                new = self._store(capture)
        self._schedule.pay(plan, capture.stopwatch, self._clock.now())
        windows = self._schedule.frame(capture.live(), self._clock.now(), capture.queued) if plan.live else None
        if plan.live and windows is not None:
            frame = LiveFrame(self.number, capture.step, windows, plan.live, len(capture.recordable))
            self._sink.send(frame, capture.transfers())
        if plan.stores or self._schedule.slowed != self.notes.slowed:
            self.send_notes()
        return new

    def last_findings(self, step: int) -> list[Finding]:
        """At close(): a spike that has only just begun will have no later news."""
        if self.tracer.watch.spike is None or (course := self.tracer.watch.course(ended=True)) is None:
            return []
        return self._consult(Census(step, self.updates, signs=(course,)), [LOSS_SPIKE])

    def send_notes(self) -> None:
        sources = tuple(sorted(self._sources))
        notes = Notes(self.number, self._schedule.slowed, self._guard.errors, sources, self._remarks)
        if notes != self.notes:
            self.notes = notes
            self._sink.send(notes)

    def _store(self, capture: Capture) -> list[Finding]:
        plan, new, census = capture.plan, [], self._census(capture)
        self.scaled = census.scaled
        self._store_ratios(capture)
        if plan.census >= Depth.SAMPLED:
            census = replace(census, signs=(*census.signs, *self._signs()))
            new = self._diagnose(census)
            self._store_health(census, plan.charged)
            if not self.updates and not capture.queued:
                self._schedule.size_up(census, self._clock.now())
        self._store_keyframe(capture)
        if census.measures:
            self._store_histograms(census, plan.charged)
            self._schedule.request(ratios=self._updates.begin(census))
        return new

    def _has_alarms(self) -> bool:
        return self._alarms + self._earned > 0

    @property
    def _earned(self) -> int:
        return self.updates // _UPDATES_FOR_AN_ALARM

    def _describe(self, described: Setup) -> None:
        if described != self._setup:
            self._setup = described
            self._sink.send(Described(self.number, described))

    def _signs(self) -> list[Sign]:
        signs: list[Sign] = [*self._updates.pop_signs(), *filter(None, [self.tracer.watch.course()])]
        with self._guard("inspect the step"):
            self._spike_batches.note_size()
            signs += vitals.signs() if (vitals := self._catalog.adapter.vitals) else ()
        return signs

    def _census(self, capture: Capture) -> Census:
        adapter = self._catalog.adapter
        return Census(
            capture.step,
            self.updates,
            capture.measures(),
            self.canaries.loss_at(capture.step),
            incident=capture.incident,
            signs=tuple(capture.signs),
            unread=frozenset(capture.unread),
            probed=adapter.probed,
            scaled=adapter.scaled(),
            missed_backward=GRADIENTS in adapter.in_step_sources and not capture.saw_backward,
            ordered=self._catalog.ordered,
        )

    def _diagnose(self, census: Census) -> list[Finding]:
        self._alarms -= self.alarm
        self.canaries.choose(census, self._catalog)
        new, vitals = self._consult(self.canaries.pop_news(census)), self._catalog.adapter.vitals
        self._describe(setup.extended(self._setup, census, self._doctor.checks(), vitals.settings() if vitals else {}))
        return new

    def _consult(self, census: Census, kinds: list[str] | None = None) -> list[Finding]:
        new = list(filter(self._sink.speaks_of, self._doctor.observe(census, kinds)))
        if (findings := self._doctor.findings) != self._findings:
            self._findings = findings
            batches = {evidence_step(each): self._batch_of(each, census) for each in new if each.examples}
            for step, batch in (batches or {census.step: {}}).items():
                self._sink.send(Findings(self.number, findings, step, batch))
        return new

    def _batch_of(self, finding: Finding, census: Census) -> Mapping[str, np.ndarray]:
        if finding.kind == LOSS_SPIKE:
            return self._spike_batches.pop(evidence_step(finding))
        is_now = evidence_step(finding) == census.step
        return batch_files.capped(census.incident.batch) if census.incident and is_now else {}

    def _store_health(self, census: Census, charged: bool) -> None:
        self.census_step = census.step
        if census.measures:
            rows = Chunk()
            rows.add(census, self._clock.wall())
            self._sink.send(Pills(self.number, charged, rows))
        self._store_readings(census.step, readings.of_census(census), charged)

    def _store_readings(self, step: int, figures: Mapping[str, float | np.ndarray], charged: bool) -> None:
        if figures:
            self._sink.send(Readings(self.number, charged, Table.of_step(step, figures)))

    def _store_keyframe(self, capture: Capture) -> None:
        if not (sections := capture.keyframe()):
            return
        # A second one of the same step keeps the sections that it does not replace.
        self._keyframe = self._keyframe | sections if capture.step == self.keyframe_step else sections
        self.keyframe_step = capture.step
        keyframe = Keyframe(self.number, capture.plan.charged, capture.step, tuple(self._keyframe.values()))
        self._sink.send(keyframe, capture.transfers())
        self._sources.update(map(source_of, sections))
        remarks = (self._catalog.adapter.remark(source, source in self._sources) for source in SOURCES)
        self._remarks = tuple(filter(None, remarks))

    def _store_histograms(self, census: Census, charged: bool) -> None:
        if self._schedule.allows_histograms(census, self.last_step, self._clock.now(), early=not charged):
            self._sink.send(Histograms(self.number, charged, census, self.canaries.pop_losses(), self._clock.wall()))
            self.histograms_step = census.step

    def _store_ratios(self, capture: Capture) -> None:
        since, charged = self._updates.since, capture.plan.charged
        if since is None or since == capture.step:
            return
        ratios = self._updates.finish(capture.step, capture.samples(), self.tracer.rate, self.stride)
        if ratios and since == self.histograms_step:
            self._sink.send(Ratios(self.number, charged, capture.step, ratios, self._clock.wall()))
        if any(ratios.values()) or self.tracer.rate == 0:  # or else gradients are being accumulated
            self._store_readings(capture.step, {UPDATE_RATIO + name: ratio for name, ratio in ratios.items()}, charged)
        self._schedule.request(ratios=self._updates.since is not None)
