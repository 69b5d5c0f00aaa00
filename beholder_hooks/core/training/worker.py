"""The thread that does all polling and writing, so that training never waits for a file."""

import threading
import time
from collections import deque
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass
from functools import partial

from beholder_hooks.core.data import variance
from beholder_hooks.core.data.census import Census
from beholder_hooks.core.data.demand import Demand
from beholder_hooks.core.data.finding import Finding
from beholder_hooks.core.data.options import Options
from beholder_hooks.core.data.section import Section
from beholder_hooks.core.data.sources import source_of
from beholder_hooks.core.data.variance import Window
from beholder_hooks.core.files.folder import STORE, Folder
from beholder_hooks.core.store.histograms import EventFile, Update
from beholder_hooks.core.store.history import History
from beholder_hooks.core.store.recording import ENCODE_WAIT, Recorder
from beholder_hooks.core.store.writer import TakeWriter
from beholder_hooks.core.training import budget
from beholder_hooks.core.training.capture import RECORDED
from beholder_hooks.core.training.demand_poller import DemandPoller
from beholder_hooks.core.training.guard import Guard
from beholder_hooks.core.training.schedule import Schedule

_FIRST_POLL_WAIT, _CLOSE_WAIT = 0.1, 10.0
_MOST_QUEUED_BYTES = 48_000_000
_STALL_SECONDS = 5.0
_SLACK = 0.07  # a wake-up costs more than a poll, so a poll waits this long for a frame or a heartbeat to share one
_WRITING = "use the log directory"  # one cause, however many files fail


@dataclass(frozen=True)
class LiveFrame:
    step: int
    windows: Mapping[Hashable, Window]
    demand: Demand
    recordable: int


class Worker:
    """Public methods are for the training thread. Only `start` and `close` wait, each for a bounded time."""

    def __init__(self, logdir: Folder, options: Options, schedule: Schedule, guard: Guard) -> None:
        self.step = 0
        self.job = ""
        self.intervals = logdir.intervals
        self._polled_at = 0.0
        self.remarks: tuple[str, ...] = ()
        self._events = None if options.histogram_every == 0 else EventFile(logdir)
        self._events_count = options.histogram_every is None  # an interval that the user fixed is not capped
        self._store = logdir / STORE
        self._schedule = schedule
        self._guard = guard
        self._history = History(options.history_bytes)
        self._poller = DemandPoller(self._store, guard)
        self._recorder = Recorder(self._store, guard)
        self._thread: threading.Thread | None = None
        self._wake, self._polled = threading.Event(), threading.Event()
        self._jobs: deque[tuple[Callable[[], None], int]] = deque()
        self._bytes_in = self._bytes_out = 0  # two counters, so that each has one writer
        self._live: deque[LiveFrame] = deque(maxlen=1)  # the newest frame pushes out the one before
        self._typical = budget.Typical()
        self._closing = self._ended = False
        self._take: TakeWriter
        self._sources: set[str] = set()
        self._poll_at = self._beat_at = self._flush_at = 0.0
        self._moved_at, self._slowest = time.monotonic(), 0.0

    def start(self) -> None:
        if self._thread is None:
            self._thread = threading.Thread(target=self._run, args=(self.step,), name="beholder", daemon=True)
            self._thread.start()
            self._polled.wait(_FIRST_POLL_WAIT)  # so that stored controls hold from the first step

    def new_take(self, first_step: int) -> None:
        self._live.clear()
        self._submit(partial(self._next_take, self.step, first_step), 0)

    def show(self, frame: LiveFrame) -> None:
        if time.monotonic() - self._polled_at > self.intervals.lease + _CLOSE_WAIT:
            self._schedule.ask(Demand(frame.demand.controls))  # the store is out of reach, so nobody can be watching
        self._live.append(frame)
        self._wake.set()

    def keep(self, step: int, sections: list[Section], charged: bool) -> None:
        size = sum(section.sample.nbytes + 1000 for section in sections) + 1000
        self._submit(partial(self._write_keyframe, step, sections, charged), size)

    def count(self, census: Census, charged: bool) -> None:
        size = sum(measure.sample.nbytes + 1000 for measure in census.measures.values())
        wall_time = time.time()
        self._submit(partial(self._for_census, lambda: self._take.add_census(census, wall_time), charged), size)

    def chart(self, census: Census, losses: list[float], charged: bool) -> None:
        if self._events is not None:
            self._submit(partial(self._for_census, partial(self._events.add_census, census, losses), charged), 1000)

    def chart_ratios(self, step: int, update: Update, charged: bool) -> None:
        if self._events is not None:
            size = 2 * sum(sample.nbytes for sample in update.after.values()) + 1000
            self._submit(partial(self._for_census, partial(self._events.add_update, step, update), charged), size)

    def report(self, findings: tuple[Finding, ...]) -> None:
        self._submit(partial(self._set_findings, findings), 0)

    def close(self) -> None:
        self._closing = True
        self._wake.set()
        if self._thread is not None and self._thread.is_alive() and self._thread is not threading.current_thread():
            self._thread.join(_CLOSE_WAIT)
            if self._ended:  # only a recording is left to finish
                self._thread.join(ENCODE_WAIT + 5)
            elif self._thread.is_alive():
                self._guard.warn(_WRITING, f"gave up waiting for {self._store} after {_CLOSE_WAIT:.0f} seconds")

    def _submit(self, job: Callable[[], None], size: int) -> None:
        queued = self._bytes_in - self._bytes_out
        if size and queued and queued + size > _MOST_QUEUED_BYTES:
            self._guard.warn(_WRITING, f"drops some history: {self._store} cannot keep up")
            return
        self._bytes_in += size
        self._jobs.append((job, size))
        self._wake.set()

    def _run(self, first_step: int) -> None:
        self._take = TakeWriter(self._store, self._history, first_step, self.job)
        while True:
            closing = self._closing
            self._wake.clear()
            self._attempt(self._poll)
            self._polled.set()
            self._attempt(self._beat)
            self._attempt(self._write_live)
            while self._jobs:
                job, size = self._jobs.popleft()
                self._attempt(job)
                self._bytes_out += size
                self._attempt(self._beat)  # a slow store must not make a busy trainer look dead
            if closing:
                break
            self._attempt(self._flush)
            if not self._closing:
                self._wake.wait(max(min(self._poll_at, self._beat_at) - time.monotonic(), 0) + _SLACK)
        self._recorder.stop()
        self._end_take(self.step)
        self._ended = True
        self._attempt(self._recorder.wait)

    def _end_take(self, last_step: int) -> None:
        self._attempt(self._take.flush)
        self._attempt(partial(self._report, last_step, ended=True))

    def _set_findings(self, findings: tuple[Finding, ...]) -> None:
        self._take.set_findings(findings)
        self._flush_at = 0.0

    def _flush(self) -> None:
        now = time.monotonic()
        if now >= self._flush_at:
            self._flush_at = now + self.intervals.flush
            self._take.flush()

    def _for_census(self, job: Callable[[], None], charged: bool) -> None:
        started = time.thread_time()
        job()
        if self._events is not None and self._events_count:
            self._take.other_bytes = self._events.bytes
        if charged:
            self._schedule.census_account.spend(time.monotonic(), time.thread_time() - started)

    def _attempt(self, job: Callable[[], None]) -> None:
        try:
            job()
        except Exception as error:
            self._guard.fail(_WRITING, "", error, defer=True)

    def _poll(self) -> None:
        now = time.monotonic()
        if now >= self._poll_at:
            self._poll_at = now + (
                self.intervals.poll_watched if self._schedule.demand.views else self.intervals.poll_unwatched
            )
            demand = self._poller.poll(now, self._take.name, self._sources)
            self._polled_at = time.monotonic()
            self._schedule.ask(demand)
            self._recorder.tend(demand.controls.recording)

    def _beat(self) -> None:
        now = time.monotonic()
        if now < self._beat_at:
            return
        self._beat_at = now + self.intervals.heartbeat
        idle = now - self._moved_at
        if self.step != self._take.status.step:
            self._moved_at, self._slowest, idle = now, max(idle, self._slowest * 0.9), 0.0
        self._report(max(self.step, self._take.status.step), stalled=idle > max(_STALL_SECONDS, 3 * self._slowest))

    def _report(self, step: int, *, stalled: bool = False, ended: bool = False) -> None:
        slowed = self._schedule.slowed
        self._take.beat(
            step=step,
            stalled=stalled,
            ended=ended,
            slowed=slowed,
            errors=tuple(self._guard.errors),
            sources=tuple(sorted(self._sources)),
            remarks=self.remarks,
        )

    def _next_take(self, last_step: int, first_step: int) -> None:
        self._end_take(last_step)
        self._take = TakeWriter(self._store, self._history, first_step, self.job)
        self._report(first_step)

    def _write_live(self) -> None:
        try:
            frame = self._live.pop()
        except IndexError:
            return
        started, controls = time.thread_time(), frame.demand.controls
        shown: list[Section] = []
        recorded: list[Section] = []
        for key, window in frame.windows.items():
            (recorded if key == (window[-1].name, RECORDED) else shown).append(variance.reduce(window, controls))
        if shown:
            self._take.write_live(frame.step, shown)
        cost = self._typical(time.thread_time() - started) + budget.HANDOVER_SECONDS
        self._schedule.live_account.spend(time.monotonic(), cost)
        if recorded and self._schedule.demand.controls.recording:
            self._recorder.add(frame.step, recorded, controls, frame.recordable)

    def _write_keyframe(self, step: int, sections: list[Section], charged: bool) -> None:
        started = time.thread_time()
        sources = {source_of(section.name) for section in sections}
        if not sources <= self._sources:
            self._sources |= sources
            self._poll_at = 0.0  # a recording may be waiting for a source
        self._take.write_keyframe(step, sections)
        if charged:
            self._schedule.keyframe_account.spend(time.monotonic(), time.thread_time() - started)
