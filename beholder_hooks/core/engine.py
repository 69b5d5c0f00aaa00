"""The training thread's side of a run. Every entry point drives one Engine."""

import os
import time
import weakref
from dataclasses import replace
from typing import Any

from beholder_hooks.core import budget
from beholder_hooks.core.capture import Capture
from beholder_hooks.core.catalog import NOTHING, Catalog, Given
from beholder_hooks.core.controls import SOURCES
from beholder_hooks.core.folder import Folder
from beholder_hooks.core.guard import Guard
from beholder_hooks.core.options import Options
from beholder_hooks.core.schedule import Plan, Schedule
from beholder_hooks.core.subjects import Subject
from beholder_hooks.core.worker import LiveFrame, Worker

_clock = time.monotonic
_engines: "weakref.WeakSet[Engine]" = weakref.WeakSet()


def _disown_engines() -> None:
    for engine in _engines:
        engine.closed = True


if hasattr(os, "register_at_fork"):
    # A forked child, such as a DataLoader worker, has our objects but not our thread.
    os.register_at_fork(after_in_child=_disown_engines)


class Engine:
    def __init__(self, logdir: Folder, subject: Subject, options: Options) -> None:
        self.closed = False
        self.guard = Guard(options.strict)
        self._options = options
        self._catalog = Catalog(subject, options)
        self._schedule = Schedule(options)
        self._worker = Worker(logdir, options, self._schedule, self.guard)
        self._typical = budget.Typical()
        self._updates = 0  # in this take
        self._step = -1
        self._keyframed: int | None = None
        _engines.add(self)

    def step(self, step: Any = None, given: Given = NOTHING, capture: bool = True) -> None:
        """One training step is done. With nothing due, this reads a clock and returns."""
        if self.closed:
            return
        if type(step) is not int or step < self._step:
            step = self._step + 1 if step is None else self._odd_step(step)
        self._worker.step = self._step = step
        self._catalog.given = given
        schedule, update = self._schedule, self._updates
        self._updates += 1
        if capture and (update == schedule.due_update or _clock() >= schedule.due_at):
            with self.guard("capture a step"):
                self._capture(step, update)
        if self.guard.deferred:
            self.guard.raise_deferred()

    def due(self) -> bool:
        """Whether the next `step()` may capture anything."""
        return self._updates == self._schedule.due_update or _clock() >= self._schedule.due_at

    def close(self) -> None:
        if self.closed:
            return
        self.closed = True
        try:
            if self._updates and self._keyframed != self._step and self._schedule.demand.controls.fps > 0:
                with self.guard("capture a step"):
                    self._last_keyframe()
        finally:
            self._catalog = Catalog(Subject(), self._options)  # let go of the model
            self._worker.close()
        self.guard.raise_deferred()

    def _odd_step(self, given: Any) -> int:
        """A step that is no plain int, or that goes backwards and so starts a new take."""
        step = self._step + 1
        with self.guard("use the step", "given to update()"):
            step = int(given)
        if step < self._step and self._updates:
            self._worker.new_take(step)
            self._schedule.restart()
            self._updates = 0
        return step

    def _capture(self, step: int, update: int) -> None:
        self._worker.start()
        schedule, started = self._schedule, _clock()
        plan = schedule.plan(started, update)
        if plan is None:
            return
        capture = self._collect(plan, step, self.guard)
        now = _clock()
        if plan.live:
            if not plan.keyframe:
                schedule.live_account.spend(now, self._typical(now - started))
            windows = schedule.windows.add(capture.live)
            if schedule.publishes(now):
                self._worker.show(LiveFrame(step, windows, plan.demand, capture.recordable))
        if plan.keyframe:
            self._keyframed = step
            self._worker.keep(step, list(capture.keyframe.values()), charged=not plan.early)
            if not plan.early:
                schedule.keyframe_account.spend(now, now - started)
        schedule.settle()

    def _collect(self, plan: Plan, step: int, guard: Guard) -> Capture:
        capture = Capture(plan, self._options, guard)
        if plan.keyframe:
            self._catalog.refresh()
        for source in SOURCES:
            if capture.wants(source):
                with guard("list the", source):
                    capture.add(source, self._catalog.tensors(source), step)
        return capture

    def _last_keyframe(self) -> None:
        # Quietly: by now a session may be closed, and a `frame` function may have nothing left to draw.
        capture = self._collect(Plan(self._schedule.demand, keyframe=True), self._step, Guard(quiet=True))
        sections = [replace(each, notes=(*each.notes, "read at close()")) for each in capture.keyframe.values()]
        if sections:
            self._worker.keep(self._step, sections, charged=False)
