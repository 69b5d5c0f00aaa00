"""The training thread's side of a run. Every entry point drives one Engine.

A step has three moments. `begin()` comes before the forward pass and `gradients_ready()` before clipping; an entry
point calls them if its model has sources that exist only then. `step()` comes last and is always called.
"""

import os
import weakref
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from beholder_hooks.core.data.ending import CRASHED, FINISHED, STOPPED
from beholder_hooks.core.data.finding import CRASH, NON_FINITE, Finding
from beholder_hooks.core.data.options import Options
from beholder_hooks.core.data.problem import Problem
from beholder_hooks.core.data.sources import GRADIENTS, WEIGHTS
from beholder_hooks.core.files.folder import STORE, Folder
from beholder_hooks.core.measure.adapters import ModelAdapter
from beholder_hooks.core.measure.handed import NO_TREES, Trees
from beholder_hooks.core.measure.tensors import Tensor
from beholder_hooks.core.training import clock as clocks
from beholder_hooks.core.training import exceptions, ranks
from beholder_hooks.core.training.backward import BackwardPasses
from beholder_hooks.core.training.capture import Capture, Snapshot
from beholder_hooks.core.training.capturer import Capturer
from beholder_hooks.core.training.catalog import NOTHING, Catalog, Given
from beholder_hooks.core.training.checks import Checks, has_bad_weights
from beholder_hooks.core.training.figures import StepFigures
from beholder_hooks.core.training.guard import Guard, log
from beholder_hooks.core.training.messages import Close, Done, Reply
from beholder_hooks.core.training.rank_reporter import RankReporter
from beholder_hooks.core.training.schedule import Schedule
from beholder_hooks.core.training.sink import Sink
from beholder_hooks.core.training.steps import Steps
from beholder_hooks.core.training.stretch import Setting, Stretch
from beholder_hooks.core.training.stretches import bounds_of, open_stretch
from beholder_hooks.core.training.take_state import TakeState
from beholder_hooks.core.training.worker_link import WorkerLink

# Keeping all that a replay can use is affordable for this many updates, and then for steps of 50 ms at 2% overhead.
_THOROUGH_UPDATES, _THOROUGH_SECONDS = 1024, 0.001
_TRIES = 4  # where steps keep taking the long way, a stretch is tried only at every so many
_engines: "weakref.WeakSet[Engine]" = weakref.WeakSet()


def _disown_engines() -> None:
    for engine in _engines:
        engine.closed, engine.stretch = True, None
        engine._unhook()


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
        self._now, self._has_health = self._clock.now, options.health != "off"
        self._catalog = Catalog(adapter, options, self.guard)
        self._schedule = Schedule(options, logdir.intervals)
        self._steps = Steps(self.guard)
        self._sink: Sink = WorkerLink(logdir, options, self._clock)
        self._take = TakeState(0, self._schedule, self._catalog, options, self._clock, self.guard)
        self._checks = Checks(self._schedule, self._now, self.guard, lambda: self._take, adapter)
        self.stretch: Stretch | None = None  # while there is one, it takes the steps, and `begin()` has nothing to do
        self._long_ways = 0  # steps in a row that were in none
        self._seconds = 0.0  # of the latest of those
        self._rank, self._callers = ranks.Rank(), exceptions.Callers()
        self._skips = False  # the entry point has left out the latest step
        autograd = adapter.autograd
        self._backward = (
            BackwardPasses(adapter, autograd, self.guard, self._on_canary, self._on_gradients) if autograd else None
        )
        self._capturer = Capturer(self._catalog, self._schedule, self._backward, options, self._now, self.guard)
        self._investigator = adapter.investigator if self._has_health else None
        self._stepped_at, self._long_step = self._now(), _THOROUGH_SECONDS / options.overhead
        if self._investigator:
            with self.guard("keep the inputs"):
                self._investigator.start(self._checks.device_wait.model_called, self._on_bad_loss)
        self._handed = self._catalog.handed
        self._figures = StepFigures(self._catalog, options, self._now, self.guard, self._is_stored)
        with self.guard("follow the optimizer"):
            self._figures.start()
            self._capturer.watch_passes(self._take)
        _engines.add(self)

    @property
    def should_stop(self) -> bool:
        return self._take.should_stop

    def begin(self, step: int | None = None) -> Capture | None:
        """Opens the coming step's capture, if anything of it must be taken while the step runs."""
        if not self.closed and not self.stretch:
            step = self._steps.next if step is None else step + self._steps.offset
            self._capturer.before(self._take, step, self._seconds)
        return self._capturer.current

    def may_skip(self) -> bool:
        """For an entry point to which even learning the step costs much: whether it may leave the coming one out."""
        self._end_stretch()
        if self._take.updates and not self.closed:
            self._answer(self._sink.exchange(self._take.number, self._steps.last))
        now, schedule = self._now(), self._schedule
        busy = self._capturer.current is not None or now >= schedule.due_at or schedule.histogram_every
        if self._skips:  # the step before was left out, and its time is not the coming one's
            self._stepped_at = now
        self._skips = not busy and not self._checks.ration.affords(now)
        return self._skips

    def pay_for_canary(self, seconds: float) -> None:
        self._checks.ration.pay(seconds)

    def gradients_ready(
        self, step: int, belongs: Callable[[Tensor], bool] = bool, note: str = "", extra_seconds: float = 0
    ) -> None:
        """The gradients, or those for which `belongs` holds, are complete and not yet clipped."""
        if self.closed or (self.stretch and belongs is bool and not note and self.stretch.gradients()):
            return
        self._end_stretch()
        step, canaries = step + self._steps.offset, self._take.canaries
        if (canary := canaries.tensor(GRADIENTS)) and not self._take.scaled and belongs(canary):
            self._checks.before_optimizer(self._take, step, self._investigator is not None)
        if (meter := self._figures.meter) and meter.wants(step, canaries.gradient_size(step)) and not note:
            meter.measure()
        if self._capturer.current is not None or canaries.trips:
            self._capturer.during(self._take, step, belongs, note, extra_seconds)

    def note_loss(self, step: int, loss: Any) -> None:
        """Of each batch of an accumulation but the last. The step's loss is the mean of them all."""
        if not self.closed:
            self._end_stretch()
            self._figures.note_loss(self._take, step + self._steps.offset, loss)

    def step(
        self,
        step: Any = None,
        given: Given = NOTHING,
        loss: Any = None,
        rate: Any = None,
        stride: int = 1,
        trees: Trees = NO_TREES,
    ) -> None:
        """One training step is done.

        A framework that runs several optimizer steps in one call says how many in `stride`.
        """
        if not (self.stretch and self.stretch.step(step, given, loss, rate, stride, trees)):
            self._go_the_long_way(step, given, loss, rate, stride, trees)

    def may_save(self) -> bool:
        """Under `on_finding="stop"`, before a checkpoint. One of spoilt weights could take the place of a good one."""
        with self.guard("check the", WEIGHTS):
            if not self.should_stop and self._checks.can_stop(self._rank.alone):
                self._take.should_stop = has_bad_weights(self.adapter, buffers=self._rank.alone)
        return not self.should_stop

    def close(self, error: BaseException | None = None) -> None:
        """`error` has ended the run. So has one that is in flight, if there is none."""
        self._close(error or self._callers.exception(is_closing=True), FINISHED)

    def abandon(self, ending: str) -> None:
        """Nobody has closed it. It ended so, unless an exception has ended the script."""
        self._close(self._callers.exception(is_closing=False), ending)

    def _close(self, error: BaseException | None, ending: str) -> None:
        if self.closed:
            return
        self.closed, take = True, self._take
        try:
            with self.guard("capture a step"):
                self._end_stretch()
                self._unhook()
                if take.last_step is not None and not self._rank.number:
                    self._announce(self._capturer.at_close(take, take.last_step))
        finally:
            self.adapter.release()
            self._catalog.given, self._handed.trees = NOTHING, NO_TREES
            self._handed.forget()
            with self.guard("finish"):
                self._end_take(take, error, ending if error is None else exceptions.ending_of(error))

    def _end_take(self, take: TakeState, error: BaseException | None, ending: str) -> None:
        """A crash before the first step gets a take too, or an earlier run would pass for this one."""
        if take.last_step is None and ending != CRASHED:
            return
        if take.last_step is None:
            self._open_take(0)
        try:
            if error is not None and ending == CRASHED:
                crash = exceptions.crash(error, self._steps.next, self._rank.number)
                self._announce(take.examiner.add_crash(crash))
        finally:
            take.send_notes()
            ending = STOPPED if take.should_stop and ending == FINISHED else ending
            self._answer(self._sink.close(Close(take.number, take.last_step or 0, ending)))

    def _unhook(self) -> None:
        self._capturer.abandon()
        if self._investigator:
            self._investigator.stop()
        self._figures.stop()

    def _go_the_long_way(self, step: Any, given: Given, loss: Any, rate: Any, stride: int, trees: Trees) -> None:
        self._end_stretch()
        take, steps = self._take, self._steps
        if self.closed or (not take.on_host and self.adapter.is_capturing()):
            return
        forecast, step = steps.next, steps.advance(step)
        if take.last_step is None or step < take.last_step:
            take = self._open_take(step)
        elif step != forecast and self._backward:
            take.canaries.correct(forecast, step)
        self._catalog.given, self._handed.trees, take.stride, now = given, trees, stride, self._now()
        seconds, self._stepped_at = now - self._stepped_at, now
        self._seconds = seconds if take.updates else 0.0
        try:
            if replies := self._sink.exchange(take.number, step):
                self._answer(replies)
            duration = seconds / stride if take.updates and not self._skips else None
            whole = self._figures.trace(take, step, loss, rate, duration)
            unusual = self._has_health and self._check(step, given[1], whole)
            if unusual or self._capturer.current or self._schedule.is_due(now, take.updates, step, take.last_step):
                with self.guard("capture a step"):
                    self._announce(self._capturer.after(take, step, whole))
                    self._schedule.request(census=take.examiner.wants_another_look())
        finally:
            take.updates, take.last_step = take.updates + 1, step
            if trees:
                self._handed.forget()
            is_thorough = seconds > self._long_step or take.updates < _THOROUGH_UPDATES
            if self._investigator:
                self._investigator.forget(is_thorough)
                if not take.on_host:
                    self._checks.device_wait.step_ended()
        if self.guard.errors is not take.notes.errors:
            take.send_notes()
        self._long_ways += 1
        if self._long_ways <= _TRIES or not self._long_ways % _TRIES:
            with self.guard("trace the", "step"):
                self._open_stretch(loss, is_thorough)

    def _check(self, step: int, arrays: Any, loss: Any) -> bool:
        if self._backward:
            has_seen, self._backward.saw_canary = self._backward.saw_canary, False
        else:
            has_seen = GRADIENTS in self.adapter.in_step_sources
        return self._checks.at_end(self._take, step, arrays, loss, needs_gradients=not has_seen)

    def _open_stretch(self, loss: Any, is_thorough: bool) -> None:
        if (channel := self._sink.channel) is None or self._checks.in_lockstep:
            return
        parts = self._take, self._steps, self._catalog, self._figures, self._checks.ration, self._backward
        setting = Setting(*parts, channel, self.guard, self._now, self._end_stretch)
        forget = partial(self._investigator.forget, is_thorough) if self._investigator else None
        if bounds := bounds_of(setting, self._schedule, self._stepped_at, self._seconds, self._sink.awaits_transfers):
            self.stretch = open_stretch(setting, bounds, loss, forget, self._seconds)
        if self.stretch and self._backward:
            self._backward.shortcut = self.stretch.gradients

    def _end_stretch(self) -> None:
        stretch, self.stretch = self.stretch, None
        if stretch is None:
            return
        with self.guard("trace the", "step"):
            if stretch.stepped_at > self._stepped_at:
                self._stepped_at, self._long_ways = stretch.stepped_at, 0
            if self._backward:
                self._backward.saw_canary, self._backward.shortcut = stretch.is_past_backward, None
            stretch.end()

    # Takes, and the sink's answers

    def _open_take(self, step: int) -> TakeState:
        before = self._take
        if before.last_step is None:  # not earlier: a script may join its process group after it has made its Beholder
            self._find_rank()
            self._callers.note()
        else:
            self._schedule.restart()
            with self.guard("finish"):
                before.examiner.tracer.collect(wait=True)
            self._take = TakeState(
                before.number + 1, self._schedule, self._catalog, self._options, self._clock, self.guard
            )
        with self.guard("start"):
            self._take.open(self._sink, self._rank, step, before.last_step or 0)
        return self._take

    def _find_rank(self) -> None:
        with self.guard("find this process's rank"):
            self._rank = ranks.find()
        if self._given_rank:
            self._rank = replace(self._rank, number=self._given_rank, alone=False)
        if not self._rank.alone and self._options.on_finding == "stop":
            self._checks.keep_in_lockstep()
        if self._rank.number:
            self._sink = RankReporter(self._store, self._rank)
            self._schedule.serve_alarms_only()
            self._figures.stop()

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
            if finding.kind != CRASH:  # of which Python itself tells
                log.warning("Beholder found %s: %s", finding.kind, finding.message)
            if callable(on_finding):
                with self.guard("call", "on_finding"):
                    on_finding(finding)
            elif on_finding == "stop" and finding.kind == NON_FINITE and self._rank.alone:
                self._take.should_stop = True

    def _is_stored(self, step: int) -> bool:
        due = self._schedule.due(self._stepped_at, self._take.updates, step, self._take.last_step)
        return due.early or due.milestone or due.census or due.keyframe

    # In a backward pass

    def _on_bad_loss(self, loss: Any) -> None:
        """Just before its backward pass."""
        with self.guard("capture a step"):
            self._end_stretch()
            capture = self._capturer.current
            self._capturer.before_backward(self._take, capture.step if capture else self._steps.next, loss)

    def _on_gradients(self, snapshots: Mapping[str, Snapshot]) -> None:
        """At the end of a backward pass that a capture has read."""
        self._capturer.before_optimizer(self._take, snapshots)

    def _on_canary(self) -> None:
        """In a backward pass that has reached the gradient canary."""
        if self.stretch and self.stretch.gradients():
            return
        self._end_stretch()
        canaries, backward, step = self._take.canaries, self._backward, self._steps.next
        assert backward is not None
        backward.saw_canary = True
        if not self._take.scaled:
            trips = len(canaries.trips)
            self._checks.before_optimizer(self._take, step, self._investigator is not None)
            if len(canaries.trips) > trips and self._take.examiner.alarm:
                backward.stop()  # later passes would only spread it
                backward.at_end_of_pass(partial(self._capturer.during, self._take, step))
        if (meter := self._figures.meter) and meter.wants(step, canaries.gradient_size(step)):
            backward.when_complete(meter.measure)
