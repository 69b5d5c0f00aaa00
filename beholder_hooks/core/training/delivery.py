"""Hands a finished capture to the doctor and the worker, and pays for it."""

import time
from dataclasses import replace

import numpy as np

from beholder_hooks.core.data.census import Census
from beholder_hooks.core.data.finding import Finding
from beholder_hooks.core.data.options import Options
from beholder_hooks.core.data.sources import ARRAYS, FRAME, SOURCES, WEIGHTS, source_of
from beholder_hooks.core.store import histograms
from beholder_hooks.core.training import budget
from beholder_hooks.core.training.capture import Capture
from beholder_hooks.core.training.catalog import Catalog
from beholder_hooks.core.training.guard import Guard
from beholder_hooks.core.training.monitor import Monitor
from beholder_hooks.core.training.rank_reporter import Follower
from beholder_hooks.core.training.schedule import Plan, Schedule
from beholder_hooks.core.training.worker import LiveFrame, Worker


class Delivery:
    """One for each take."""

    def __init__(self, options: Options, schedule: Schedule, worker: Worker, guard: Guard) -> None:
        self.last_step: int | None = None
        self.follower: Follower | None = None  # on ranks other than 0
        self._options, self._schedule, self._worker, self._guard = options, schedule, worker, guard
        self._every = options.histogram_every
        self._typical = budget.Typical()
        self._pace = histograms.Pace(options, worker.intervals.histogram)
        self._offered: set[str] = set()
        self._keyframed: int | None = None
        self._counted: int | None = None
        self._charted: int | None = None
        self._samples: tuple[int, dict[str, np.ndarray]] | None = None  # of the weights, and their step

    def insists(self, step: int) -> bool:
        """Whether `histogram_every` falls on this step, or was jumped over on the way to it."""
        every = self._every
        return bool(every and step // every > (step - 1 if self.last_step is None else self.last_step) // every)

    def last_plan(self, step: int) -> Plan:
        controls = self._schedule.demand.controls
        census = (
            self._counted != step if self._options.health != "off" else self._every is None and self._charted != step
        )
        keyframe, light = self._keyframed != step and controls.fps > 0, self._options.health == "off"
        return Plan(keyframe, census, light, free=True, show_all=controls.show_all)

    def deliver(self, capture: Capture, update: int, catalog: Catalog, monitor: Monitor, started: float) -> None:
        if self.follower is not None:
            return self._follow(self.follower, capture, update, catalog, monitor)
        step, schedule = capture.step, self._schedule
        census = self._census(capture, update, catalog, monitor)
        whole = None
        if census is not None and not capture.plan.light:
            self._counted = step
            whole = replace(census, measures={name: m for name, m in census.measures.items() if not m.health.estimated})
            if whole.measures:
                self._worker.count(whole, charged=not capture.plan.free)
        new = self._diagnose(whole, catalog, monitor)
        if not capture.keyframe and any(each.kind == "non_finite" for each in new) and self.last_plan(step).keyframe:
            self._first_bad_picture(capture, catalog)
        self._pay(capture, time.monotonic(), started)
        if capture.demand is not None:
            windows = schedule.windows.add(capture.live)
            if schedule.publishes(time.monotonic()):
                self._worker.show(LiveFrame(step, windows, capture.demand, capture.recordable))
        if capture.keyframe:
            self._keyframed = step
            self._worker.keep(step, list(capture.keyframe.values()), charged=not capture.plan.free)
            offered = self._offered = self._offered | set(map(source_of, capture.keyframe))
            self._worker.remarks = tuple(filter(None, (catalog.adapter.remark(s, s in offered) for s in SOURCES)))
        self._chart(capture, census, monitor)
        schedule.settle()
        monitor.announce(new)

    def _follow(self, follower: Follower, capture: Capture, update: int, catalog: Catalog, monitor: Monitor) -> None:
        self._schedule.retire()
        self._every, census = 0, self._census(capture, update, catalog, monitor)
        if self._options.health != "off":
            if census is not None:
                monitor.canaries.choose(census, catalog)
            monitor.announce(follower.report(monitor.review(census)[0]))
            monitor.canaries.surged = False
        self._schedule.settle()

    def _census(self, capture: Capture, update: int, catalog: Catalog, monitor: Monitor) -> Census | None:
        if not capture.plan.census:
            return None
        adapter = catalog.adapter
        return Census(capture.step, update, capture.measures, monitor.canaries.loss, adapter.probed, adapter.scaled())

    def _diagnose(self, census: Census | None, catalog: Catalog, monitor: Monitor) -> list[Finding]:
        if self._options.health == "off":
            return []
        if census is not None:
            monitor.canaries.choose(census, catalog)
        new, changed = monitor.review(census)
        if changed:
            self._worker.report(tuple(monitor.doctor.findings))
        if monitor.wants_another_look():
            self._schedule.request(census=True)
        return new

    def _first_bad_picture(self, capture: Capture, catalog: Catalog) -> None:
        extra = Capture(Plan(keyframe=True), capture.step, self._options, self._guard)
        for source in (WEIGHTS, ARRAYS, FRAME):
            with self._guard("list the", source):
                extra.add(source, catalog.tensors(source))
        capture.keyframe, capture.plan = extra.keyframe, replace(capture.plan, free=True)

    def _chart(self, capture: Capture, census: Census | None, monitor: Monitor) -> None:
        step, charged = capture.step, not capture.plan.free
        if self._samples is not None and capture.samples:
            self._worker.chart_ratios(step, histograms.Update(*self._samples, capture.samples), charged)
        self._samples = None
        if census is None or not census.measures:
            return
        if self.insists(step) if self._every is not None else self._pace.allows(census, time.monotonic(), not charged):
            self._worker.chart(
                census, [monitor.canaries.losses.popleft() for _ in list(monitor.canaries.losses)], charged
            )
            self._charted = step
            self._samples = step, {m.name: m.sample for m in census.of(WEIGHTS) if m.trainable}
            self._schedule.request(ratios=bool(self._samples[1]))

    def _pay(self, capture: Capture, now: float, started: float) -> None:
        """Listing, hooks and probes go to the account of the rarest purpose that needed them."""
        plan, seconds, schedule = capture.plan, capture.seconds, self._schedule
        counted = plan.census or plan.ratios
        rest = seconds["all"] + now - started - seconds["live"] - seconds["keyframe"]
        if capture.demand is not None:
            schedule.live_account.spend(
                now, self._typical(seconds["live"] + rest * (not counted and not plan.keyframe))
            )
        if plan.keyframe and not plan.free:
            schedule.keyframe_account.spend(now, seconds["keyframe"] + rest * (not counted))
        if counted and not plan.free and self._options.health != "every_step":
            schedule.census_account.spend(now, rest)
