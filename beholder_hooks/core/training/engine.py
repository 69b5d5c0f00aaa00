"""The training thread's side of a run. Every entry point drives one Engine.

A step has three moments. `begin()` comes before the forward pass and `gradients_ready()` before clipping; an entry
point calls them if its model has sources that exist only then. `step()` comes last and is always called.
"""

import os
import weakref
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from beholder_hooks.core.data.finding import NON_FINITE, Finding
from beholder_hooks.core.data.options import Options
from beholder_hooks.core.data.problem import Problem
from beholder_hooks.core.data.sources import ACTIVATIONS, ARRAYS, FRAME, GRADIENTS, LOSS, SOURCES, WEIGHTS
from beholder_hooks.core.files.folder import STORE, Folder
from beholder_hooks.core.measure.adapters import ModelAdapter
from beholder_hooks.core.measure.tensors import Tensor
from beholder_hooks.core.training import clock as clocks
from beholder_hooks.core.training import last_step, ranks
from beholder_hooks.core.training.backward import BackwardPasses
from beholder_hooks.core.training.budget import Purpose
from beholder_hooks.core.training.capture import Capture
from beholder_hooks.core.training.catalog import NOTHING, Catalog, Given
from beholder_hooks.core.training.guard import Guard, log
from beholder_hooks.core.training.messages import Close, Done, Reply
from beholder_hooks.core.training.plan import Due, Moment, Plan, decide
from beholder_hooks.core.training.rank_reporter import RankReporter
from beholder_hooks.core.training.schedule import UNRATIONED_UPDATES, Schedule
from beholder_hooks.core.training.sink import Sink
from beholder_hooks.core.training.steps import Steps
from beholder_hooks.core.training.stopwatch import Stopwatch
from beholder_hooks.core.training.take_state import TakeState
from beholder_hooks.core.training.tap import CaptureTap
from beholder_hooks.core.training.worker_link import WorkerLink

_engines: "weakref.WeakSet[Engine]" = weakref.WeakSet()


def _disown_engines() -> None:
    for engine in _engines:
        engine.closed = True
        engine.unhook()


if hasattr(os, "register_at_fork"):
    # A forked child, such as a DataLoader worker, has our objects but not our thread.
    os.register_at_fork(after_in_child=_disown_engines)


class Engine:
    def __init__(
        self,
        logdir: Folder,
        adapter: ModelAdapter,
        options: Options,
        rank: int | None = None,
        clock: clocks.Clock | None = None,
    ) -> None:
        """`rank` is for an entry point that knows better than the environment does."""
        self.closed = False
        self.adapter = adapter
        self.guard = Guard(options.strict)
        self._options, self._store, self._given_rank = options, logdir / STORE, rank
        self._clock = clock or clocks.DEFAULT
        self._now, self._checks = self._clock.now, options.health != "off"
        self._catalog = Catalog(adapter, options)
        self._schedule = Schedule(options, logdir.intervals)
        self._steps = Steps(self.guard)
        self._sink: Sink = WorkerLink(logdir, options, self._clock)
        self._take = TakeState(0, self._schedule, self._catalog, self._clock, self.guard)
        self._rank = ranks.Rank()
        self._in_lockstep = False  # the other ranks must stop at the very step at which this one does
        self._backward = adapter.autograd and BackwardPasses(adapter, adapter.autograd, self.guard, self._on_canary)
        self._capture: Capture | None = None  # of the step that is under way
        _engines.add(self)

    @property
    def should_stop(self) -> bool:
        return self._take.should_stop

    def begin(self, step: int | None = None) -> Capture | None:
        """Opens the coming step's capture, if anything of it must be taken while the step runs."""
        if self._capture is None and not self.closed and self._is_due(coming := self._steps.forecast(step)):
            with self.guard("capture a step"):
                self._open_ahead(coming)
        return self._capture

    def may_skip(self) -> bool:
        """For an entry point to which even learning the step costs much: whether it may leave the coming one out."""
        if self._take.updates and not self.closed:
            self._answer(self._sink.exchange(self._take.number, self._steps.last))
        now, schedule = self._now(), self._schedule
        busy = self._capture is not None or now >= schedule.due_at or schedule.histogram_every
        return not busy and not self._affords_canary(now)

    def pay_for_canary(self, seconds: float) -> None:
        if self._take.updates >= UNRATIONED_UPDATES:
            self._schedule.accounts[Purpose.CANARY].spend(self._now(), min(seconds, 0.001))  # more is a stall

    def gradients_ready(
        self, step: int, belongs: Callable[[Tensor], bool] = bool, note: str = "", extra_seconds: float = 0
    ) -> None:
        """The gradients, or those for which `belongs` holds, are complete and not yet clipped."""
        if self.closed:
            return
        step, canaries = self._steps.forecast(step), self._take.canaries
        if (canary := canaries.tensor(GRADIENTS)) and not self.adapter.scaled() and belongs(canary):
            canaries.check(GRADIENTS, step)
        if self._capture is not None or canaries.trips:
            self._capture_gradients(step, belongs, note, extra_seconds)

    def note_loss(self, step: int, loss: Any) -> None:
        """For a framework that tells of the loss apart from the step."""
        if self._checks and not self.closed:
            self._take.canaries.check(LOSS, self._steps.forecast(step), loss)

    def step(self, step: Any = None, given: Given = NOTHING, loss: Any = None) -> None:
        """One training step is done. With nothing due, this checks the canaries, reads a clock and returns."""
        if self.closed:
            return
        forecast, take = self._steps.forecast(), self._take
        step = self._steps.advance(step)
        if take.last_step is None or step < take.last_step:
            take = self._open_take(step)
        elif step != forecast and self._backward:
            take.canaries.correct(forecast, step)
        self._catalog.given = given
        try:
            if replies := self._sink.exchange(take.number, step):
                self._answer(replies)
            unusual = self._checks and self._check(step, given[1], loss)
            if unusual or self._capture is not None or self._is_due(step):
                with self.guard("capture a step"):
                    self._finish(step)
        finally:
            take.updates, take.last_step = take.updates + 1, step
        if self.guard.errors is not take.notes.errors:
            take.send_notes()

    def close(self) -> None:
        if self.closed:
            return
        self.closed, take = True, self._take
        try:
            with self.guard("capture a step"):
                self.unhook()
                if take.last_step is not None and not self._rank.number:
                    self._capture_last_step(take.last_step)
        finally:
            self.adapter.release()
            self._catalog.given, self._capture = NOTHING, None
            if take.last_step is not None:
                with self.guard("finish"):
                    take.send_notes()
                    self._answer(self._sink.close(Close(take.number, take.last_step)))

    def unhook(self) -> None:
        self.adapter.disarm()
        if self._backward:
            self._backward.stop()
            self._backward.watch_canary(None)

    # Takes, and the sink's answers

    def _open_take(self, step: int) -> TakeState:
        before = self._take
        if before.last_step is None:  # not earlier: a script may join its process group after it has made its Beholder
            self._find_rank()
        else:
            self._schedule.restart()
            self._take = TakeState(before.number + 1, self._schedule, self._catalog, self._clock, self.guard)
        with self.guard("start"):
            self._take.open(self._sink, self._rank, step, before.last_step or 0)
        return self._take

    def _find_rank(self) -> None:
        with self.guard("find this process's rank"):
            self._rank = ranks.find()
        if self._given_rank:
            self._rank = replace(self._rank, number=self._given_rank, alone=False)
        self._in_lockstep = not self._rank.alone and self._options.on_finding == "stop"
        if self._rank.number:
            self._sink = RankReporter(self._store, self._rank)
            self._schedule.serve_alarms_only()

    def _answer(self, replies: Sequence[Reply]) -> None:
        for reply in replies:
            if isinstance(reply, Problem):
                self.guard.tell(reply)
            elif not isinstance(reply, Done):
                self._schedule.serve(reply)
            elif reply.purpose is not None:
                self._schedule.spend(reply.purpose, self._now(), reply.seconds)

    def _announce(self, findings: Iterable[Finding]) -> None:
        on_finding = self._options.on_finding
        for finding in findings:
            log.warning("Beholder found %s: %s", finding.kind, finding.message)
            if callable(on_finding):
                with self.guard("call", "on_finding"):
                    on_finding(finding)
            elif on_finding == "stop" and finding.kind == NON_FINITE and self._rank.alone:
                self._take.should_stop = True

    # Canaries

    def _check(self, step: int, arrays: Any, loss: Any) -> bool:
        """Returns whether they call for a census."""
        take, adapter, backward = self._take, self.adapter, self._backward
        canaries = take.canaries
        try:
            if loss is not None:
                canaries.check(LOSS, step, loss)
            if backward and backward.saw_canary:
                backward.saw_canary = False
            elif (backward or GRADIENTS not in adapter.in_step_sources) and not adapter.scaled():
                canaries.check(GRADIENTS, step)
            if canaries.weights_are_cheap or loss is None or canaries.trips:
                canaries.check(WEIGHTS, step)
            elif self._affords_canary(now := self._now()):
                canaries.check(WEIGHTS, step)
                self.pay_for_canary(self._now() - now)
            if arrays is not None:
                canaries.check(ARRAYS, step, arrays)
            if canaries.pending:
                canaries.collect(wait=self._in_lockstep)
            if self._in_lockstep and canaries.all_ranks_have_bad_weights:
                take.should_stop = True
        except Exception as error:
            self.guard.fail("check the", "step", error)
        return canaries.surged or bool(canaries.trips and take.alarm)

    def _affords_canary(self, now: float) -> bool:
        unrationed = self._take.updates < UNRATIONED_UPDATES or self._in_lockstep
        return unrationed or now >= self._schedule.accounts[Purpose.CANARY].solvent_at

    def _on_canary(self) -> None:
        """In a backward pass that has reached the gradient canary."""
        canaries, backward = self._take.canaries, self._backward
        if backward and not self.adapter.scaled():
            trips, step = len(canaries.trips), self._steps.forecast()
            canaries.check(GRADIENTS, step)
            if len(canaries.trips) > trips and self._take.alarm:
                backward.stop()  # later passes would only spread it
                backward.at_end_of_pass(partial(self._capture_gradients, step))

    # Captures

    def _is_due(self, step: int) -> bool:
        schedule, take = self._schedule, self._take
        if take.updates >= schedule.due_update or self._now() >= schedule.due_at:
            return True
        return bool(schedule.histogram_every) and schedule.has_histograms(step, take.last_step)

    def _decide(self, moment: Moment, step: int, earlier: Capture | None) -> Plan:
        take = self._take
        due = self._schedule.due(self._now(), take.updates, step, take.last_step, take.alarm)
        return decide(due, moment, self._options, self.adapter.in_step_sources, earlier.plan if earlier else None)

    def _capture_for(self, plan: Plan, step: int, capture: Capture | None = None, quiet: bool = False) -> Capture:
        """Opens a capture, or gives the open one its new plan."""
        if plan.stores and not (capture and capture.plan.stores and self._take.updates):
            self._catalog.refresh()
        if capture is None:
            return Capture(plan, step, self._options, Guard(quiet=True) if quiet else self.guard, Stopwatch(self._now))
        capture.plan, capture.step = plan, step
        return capture

    def _open_ahead(self, step: int) -> None:
        plan, in_step = self._decide(Moment.BEFORE, step, None), self.adapter.in_step_sources
        if plan.ratios or any(map(plan.wants, in_step)):
            self._capture = capture = self._capture_for(plan, step)
            with capture.stopwatch.running():
                if ACTIVATIONS in in_step and plan.wants(ACTIVATIONS):
                    self.adapter.arm(CaptureTap(capture, self._options, self.guard))
                if self._backward and plan.wants(GRADIENTS):
                    self._backward.follow(capture, self._catalog.tensors(GRADIENTS))

    def _capture_gradients(
        self, step: int, belongs: Callable[[Tensor], bool] = bool, note: str = "", extra_seconds: float = 0
    ) -> None:
        with self.guard("capture a step"):
            plan = self._decide(Moment.DURING, step, self._capture)
            if plan.wants(GRADIENTS):
                self._capture = capture = self._capture_for(plan, step, self._capture)
                with capture.stopwatch.running():
                    tensors = {name: each for name, each in self._catalog.tensors(GRADIENTS).items() if belongs(each)}
                    capture.add(GRADIENTS, tensors, note=note)
                capture.saw_backward = not note
                capture.stopwatch.total += extra_seconds

    def _finish(self, step: int) -> None:
        take, capture, self._capture = self._take, self._capture, None
        self.adapter.disarm()
        plan = self._decide(Moment.AFTER, step, capture)
        if capture or any(map(plan.wants, SOURCES)):
            capture = self._capture_for(plan, step, capture)
            if plan.census and take.canaries.pending:  # a census waits for the device anyway
                capture.stopwatch.wait(partial(take.canaries.collect, wait=True))
                capture.plan = self._decide(Moment.AFTER, step, capture)
            self._conclude(capture)
        if take.wants_another_look():
            self._schedule.request(census=True)

    def _conclude(self, capture: Capture) -> None:
        take, catalog, backward = self._take, self._catalog, self._backward
        try:
            with capture.stopwatch.running():
                if backward and capture.plan.wants(GRADIENTS):
                    backward.finish(capture, catalog.tensors(GRADIENTS))
                capture.collect(catalog, [source for source in SOURCES if source not in self.adapter.in_step_sources])
        finally:
            self._schedule.record(capture.plan, self._now(), take.updates)
        new = take.conclude(capture)
        if backward:
            backward.watch_canary(take.canaries.tensor(GRADIENTS))
        if take.keyframe_step != capture.step and any(finding.kind == NON_FINITE for finding in new):
            picture = self._capture_for(self._plan_for(Moment.FAULT, keyframe=True), capture.step)
            picture.collect(catalog, (WEIGHTS, ARRAYS, FRAME))
            take.conclude(picture)
        self._announce(new)

    def _plan_for(self, moment: Moment, *, keyframe: bool, census: bool = False) -> Plan:
        due = Due(self._schedule.demand, keyframe=keyframe, census=census)
        return decide(due, moment, self._options, self.adapter.in_step_sources)

    def _capture_last_step(self, step: int) -> None:
        take = self._take
        changed = last_step.changed_sources(take.canaries, self._catalog, step)
        if self._backward and self._backward.leaves_leftovers:
            changed.add(GRADIENTS)
        measured = step == (take.census_step if self._checks else take.histograms_step)
        pictured = step == take.keyframe_step
        plan = self._plan_for(Moment.CLOSE, keyframe=not pictured or WEIGHTS in changed, census=not measured)
        # Quietly: by now a session may be closed, and a `frame` function may have nothing left to draw.
        capture = self._capture_for(plan, step, quiet=True)
        last_step.collect(capture, self._catalog, changed, weights_only=pictured)
        self._announce(take.conclude(capture))
