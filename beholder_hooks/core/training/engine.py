"""The training thread's side of a run. Every entry point drives one Engine.

A step has three moments. `begin()` comes before the forward pass and `gradients_ready()` before clipping; an adapter
calls them if its adapter has sources that exist only then. `step()` comes last and is always called.
"""

import os
import time
import weakref
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from beholder_hooks.core.data.options import Options
from beholder_hooks.core.data.sources import ACTIVATIONS, ARRAYS, FRAME, GRADIENTS, SOURCES, WEIGHTS
from beholder_hooks.core.files.folder import STORE, Folder
from beholder_hooks.core.measure.adapters import ModelAdapter
from beholder_hooks.core.measure.tensors import Tensor
from beholder_hooks.core.training import ranks
from beholder_hooks.core.training.capture import Capture
from beholder_hooks.core.training.catalog import NOTHING, Catalog, Given
from beholder_hooks.core.training.delivery import Delivery
from beholder_hooks.core.training.guard import Guard
from beholder_hooks.core.training.monitor import Monitor
from beholder_hooks.core.training.rank_reporter import Follower
from beholder_hooks.core.training.schedule import UNRATIONED_UPDATES, Plan, Schedule
from beholder_hooks.core.training.tap import CaptureTap
from beholder_hooks.core.training.worker import Worker

_clock = time.monotonic
_engines: "weakref.WeakSet[Engine]" = weakref.WeakSet()


def _disown_engines() -> None:
    for engine in _engines:
        engine.closed = True
        engine.adapter.disarm()


if hasattr(os, "register_at_fork"):
    # A forked child, such as a DataLoader worker, has our objects but not our thread.
    os.register_at_fork(after_in_child=_disown_engines)


class Engine:
    def __init__(self, logdir: Folder, adapter: ModelAdapter, options: Options, rank: int | None = None) -> None:
        """`rank` is for an adapter that knows better than the environment does."""
        self.closed = False
        self.adapter = adapter
        self.guard = Guard(options.strict)
        self._options = options
        self._catalog = Catalog(adapter, options)
        self._schedule = Schedule(options, logdir.intervals)
        self._worker = Worker(logdir, options, self._schedule, self.guard)
        self._delivery = Delivery(options, self._schedule, self._worker, self.guard)
        self._monitor = Monitor(options, self.guard)
        self._store, self._given_rank = logdir / STORE, rank
        self._in_lockstep = False  # the other ranks must stop at the very step at which this one does
        self._checks, self._insistent = options.health != "off", bool(options.histogram_every)
        self._capture_ahead: Capture | None = None
        self._updates = 0  # in this take
        self._step, self._stride = -1, 1
        _engines.add(self)

    @property
    def should_stop(self) -> bool:
        return self._monitor.should_stop

    def begin(self, step: int | None = None) -> Capture | None:
        """Opens the coming step's capture, if anything of it must be taken while the step runs."""
        if self._capture_ahead is None and not self.closed:
            step = self._step + self._stride if step is None else step
            if self._is_due(step):
                with self.guard("capture a step"):
                    self._open_ahead(step)
        return self._capture_ahead

    def may_skip(self) -> bool:
        """For an adapter to which even learning the step is dear: whether it may leave the coming step out."""
        now = _clock()
        busy = self._capture_ahead is not None or now >= self._schedule.due_at or self._insistent
        return not busy and not self._affords_canary(now)

    def pay_for_canary(self, seconds: float) -> None:
        if self._updates >= UNRATIONED_UPDATES:
            self._schedule.canary_account.spend(_clock(), min(seconds, 0.001))  # more is a stall, not our doing

    def gradients_ready(
        self,
        step: int,
        belongs: Callable[[Tensor], bool] | None = None,
        note: str = "",
        extra_seconds: float = 0,
    ) -> None:
        """The gradients, or those for which `belongs` holds, are complete and not yet clipped."""
        if self.closed:
            return
        monitor = self._monitor
        canaries = monitor.canaries
        if self._checks and not self.adapter.scaled() and (belongs is None or canaries.watches(GRADIENTS, belongs)):
            canaries.check(GRADIENTS, step)
        if self._capture_ahead is None and not canaries.trips:
            return
        with self.guard("capture a step"):
            started = _clock()
            if monitor.is_alarmed():
                self._capture_ahead = self._alarmed(self._capture_ahead, step)
            capture = self._capture_ahead
            if capture is not None and capture.wants(GRADIENTS):
                if capture.plan.keyframe or capture.plan.census:
                    self._catalog.refresh()
                listed = self._catalog.tensors(GRADIENTS)
                tensors = {name: each for name, each in listed.items() if belongs is None or belongs(each)}
                capture.add(GRADIENTS, tensors)
                for name in tensors if note else ():
                    capture.amend(name, note=note)
                capture.seconds["all"] += _clock() - started + extra_seconds

    def note_loss(self, step: int, loss: Any) -> None:
        """For a framework that tells of the loss apart from the step."""
        if self._checks and not self.closed:
            self._monitor.canaries.check("loss", step, loss)

    def step(self, step: Any = None, given: Given = NOTHING, loss: Any = None) -> None:
        """One training step is done. With nothing due, this checks the canaries, reads a clock and returns."""
        if self.closed:
            return
        if type(step) is not int or step < self._step:
            step = self._step + 1 if step is None else self._odd_step(step)
        self._catalog.given = given
        alarmed = self._checks and self._check(step, given[1], loss)
        due = self._is_due(step)
        self._stride, self._worker.step, self._step = step - self._step if self._updates else 1, step, step
        self._updates += 1
        if due or alarmed or self._capture_ahead is not None:
            with self.guard("capture a step"):
                self._finish(step)
        self._delivery.last_step = step
        if self.guard.deferred:
            self.guard.raise_deferred()

    def close(self) -> None:
        if self.closed:
            return
        self.closed = True
        try:
            with self.guard("capture a step"):
                self.adapter.disarm()
                if self._delivery.follower is not None:
                    self._delivery.follower.close()
                elif self._updates:
                    self._last_capture()
        finally:
            self.adapter.release()
            self._catalog.given, self._capture_ahead = NOTHING, None
            self._worker.close()
        self.guard.raise_deferred()

    def _odd_step(self, given: Any) -> int:
        """A step that is no plain int, or that goes backwards and so starts a new take."""
        step = self._step + 1
        with self.guard("use the step", "given to update()"):
            step = int(given)
        if step < self._step and self._updates:
            if self._delivery.follower is None:
                self._worker.new_take(step)
            self._schedule.restart()
            self._delivery = Delivery(self._options, self._schedule, self._worker, self.guard)
            self._monitor, self._updates = Monitor(self._options, self.guard), 0
        return step

    def _is_due(self, step: int) -> bool:
        schedule = self._schedule
        if self._updates >= schedule.due_update or _clock() >= schedule.due_at:
            return True
        return self._insistent and self._delivery.insists(step)

    def _affords_canary(self, now: float) -> bool:
        return (
            self._updates < UNRATIONED_UPDATES or self._in_lockstep or now >= self._schedule.canary_account.solvent_at
        )

    def _check(self, step: int, arrays: Any, loss: Any) -> bool:
        canaries, adapter = self._monitor.canaries, self.adapter
        try:
            if loss is not None:
                canaries.check("loss", step, loss)
            if GRADIENTS not in adapter.in_step_sources and not adapter.scaled():
                canaries.check(GRADIENTS, step)
            if canaries.weights_are_cheap or loss is None or canaries.trips:
                canaries.check(WEIGHTS, step)
            elif self._affords_canary(now := _clock()):
                canaries.check(WEIGHTS, step)
                self.pay_for_canary(_clock() - now)
            if arrays is not None:
                canaries.check(ARRAYS, step, arrays)
            if canaries.pending:
                canaries.collect(wait=self._in_lockstep)
            if self._in_lockstep and canaries.all_ranks_have_bad_weights:
                self._monitor.should_stop = True
        except Exception as error:
            self.guard.fail("check the", "step", error)
        return canaries.surged or bool(canaries.trips)

    def _open_ahead(self, step: int) -> None:
        started, in_step_sources = _clock(), self.adapter.in_step_sources
        capture = self._open(self._schedule.plan(started, self._updates), step)
        demand = self._schedule.live(started, capture.plan.keyframe)
        if demand is not None and demand.sources & in_step_sources:
            capture.go_live(demand)
        if capture.plan.ratios or any(map(capture.wants, in_step_sources)):
            self._capture_ahead = capture
            if ACTIVATIONS in in_step_sources and capture.wants(ACTIVATIONS):
                self.adapter.arm(CaptureTap(capture, self._options, self.guard))
            capture.seconds["all"] += _clock() - started
        elif demand is None:
            self._schedule.settle()

    def _open(self, plan: Plan, step: int) -> Capture:
        return Capture(self._with_histograms(plan, step), step, self._options, self.guard)

    def _with_histograms(self, plan: Plan, step: int) -> Plan:
        return replace(plan, census=True, light=True) if self._delivery.insists(step) and not plan.census else plan

    def _alarmed(self, capture: Capture | None, step: int) -> Capture:
        capture = capture or Capture(Plan(), step, self._options, self.guard)
        pictures = self._schedule.demand.controls.fps > 0 or capture.plan.keyframe
        capture.plan = replace(capture.plan, keyframe=pictures, census=True, light=False, free=True)
        return capture

    def _take_place(self) -> None:
        rank = ranks.find()
        if self._given_rank:
            rank = replace(rank, number=self._given_rank, alone=False)
        self._monitor.canaries.settled = not rank.alone
        self._in_lockstep = not rank.alone and self._options.on_finding == "stop"
        if rank.number:
            self._delivery.follower = Follower(self._store, rank, self.guard)
        else:
            self._worker.job = rank.job
            self._worker.start()

    def _finish(self, step: int) -> None:
        if self._updates == 1:  # not earlier: a script may join its process group after it has made its Beholder
            self._take_place()
        schedule, started, update = self._schedule, _clock(), self._updates - 1
        capture, self._capture_ahead = self._capture_ahead, None
        self.adapter.disarm()
        if capture is not None and update == 0:  # it may have been planned for the take before
            capture.plan = replace(
                schedule.plan(started, update), keyframe=True, census=self._checks or capture.plan.census, free=True
            )
        if capture is None:
            # What is stored should be whole, so if part of it has gone by, it waits for begin().
            waits = self.adapter.in_step_sources and update > 0 and self._options.health != "every_step"
            capture = self._open(Plan() if waits else schedule.plan(started, update), step)
        capture.plan = self._with_histograms(capture.plan, step)  # one that was opened ahead only forecast the step
        if capture.plan.show_all != (show_all := schedule.demand.controls.show_all):
            capture.plan = replace(capture.plan, show_all=show_all)
        if self._monitor.is_alarmed():
            self._alarmed(capture, step)
        demand = None if capture.demand else schedule.live(started, capture.plan.keyframe)
        if demand is not None and not demand.sources & self.adapter.in_step_sources:
            capture.go_live(demand)
        capture.settle(step)
        self._collect(capture, [source for source in SOURCES if source not in self.adapter.in_step_sources], self.guard)
        self._delivery.deliver(capture, update, self._catalog, self._monitor, started)

    def _collect(self, capture: Capture, sources: list[str], guard: Guard) -> None:
        if capture.plan.keyframe or capture.plan.census:
            self._catalog.refresh()
        for source in sources:
            if capture.wants(source):
                with guard("list the", source):
                    capture.add(source, self._catalog.tensors(source))
        self._catalog.forget_probe()

    def _last_capture(self) -> None:
        # Quietly: by now a session may be closed, and a `frame` function may have nothing left to draw.
        quiet, canaries, step = Guard(quiet=True), self._monitor.canaries, self._step
        plan = self._delivery.last_plan(step)
        as_they_were = {FRAME, ACTIVATIONS} - self.adapter.in_step_sources
        for source in (WEIGHTS, GRADIENTS, ARRAYS):
            with quiet("check"):
                canaries.collect(wait=True)
                if canaries.unchanged(source, step, self._catalog.given[1]):
                    as_they_were.add(source)
        if WEIGHTS in as_they_were and self.adapter.probed:
            as_they_were.add(GRADIENTS)
        if not as_they_were >= {WEIGHTS, ARRAYS}:
            # They have moved on since the last update(), so a picture of them would not be of that step.
            plan, as_they_were = replace(plan, keyframe=False), {WEIGHTS, ARRAYS}
        capture = Capture(plan, step, self._options, quiet)
        self._collect(capture, [source for source in SOURCES if source in as_they_were], quiet)
        for name in list(capture.keyframe):
            capture.amend(name, note="read at close()")
        self._delivery.deliver(capture, self._updates - 1, self._catalog, self._monitor, _clock())
