"""The training thread's end of the worker. Only the first take and `close` wait for it, each for a bounded time."""

import threading
from collections import deque
from collections.abc import Sequence

from beholder_hooks.core.data.demand import Demand
from beholder_hooks.core.data.finding import Finding
from beholder_hooks.core.data.options import Options
from beholder_hooks.core.data.problem import WRITING, Problem
from beholder_hooks.core.data.trace import Row
from beholder_hooks.core.files.folder import STORE, Folder
from beholder_hooks.core.measure.backends import Transfer
from beholder_hooks.core.store.recording import ENCODE_WAIT
from beholder_hooks.core.training.clock import Clock
from beholder_hooks.core.training.messages import Bulk, Channel, Close, Done, Findings, LiveFrame, Message, Reply
from beholder_hooks.core.training.worker import Worker

MOST_QUEUED_BYTES = 48_000_000
_RESERVED_BYTES = 8_000_000  # of those, for captures that will not come again: at a finding, and at close()
_MOST_FRAMES_IN_FLIGHT = 8
_FIRST_POLL_WAIT, _CLOSE_WAIT, _FINDINGS_WAIT = 0.1, 10.0, 20.0


class WorkerLink:
    """Implements `Sink`."""

    def __init__(self, logdir: Folder, options: Options, clock: Clock) -> None:
        self.queued_bytes = 0
        self.channel = Channel()
        self._store, self._clock = logdir / STORE, clock
        self._patience = logdir.intervals.lease + _CLOSE_WAIT
        self._in_flight: deque[tuple[Message, Sequence[Transfer]]] = deque()  # from a device
        self._own_replies: list[Reply] = []
        self._unanswered_since: float | None = None  # of a live frame
        self._has_findings = self._started = False
        worker = Worker(logdir, options, clock, self.channel, end_within=0.8 * _CLOSE_WAIT)
        self._thread = threading.Thread(target=worker.run, name="beholder", daemon=True)

    @property
    def awaits_transfers(self) -> bool:
        return bool(self._in_flight)

    def send(self, message: Message, transfers: Sequence[Transfer] = ()) -> None:
        if not self._admits(message):
            return
        if transfers or (self._in_flight and isinstance(message, Bulk | LiveFrame)):  # it must not overtake those
            self._in_flight.append((message, transfers))
            if not transfers:
                self._post_arrivals()
        else:
            self._post(message)
        if not self._started:
            self._started = True
            self._thread.start()
            self.channel.polled.wait(_FIRST_POLL_WAIT)  # so that stored controls hold from the first step

    def exchange(self, take: int, step: int) -> Sequence[Reply]:
        channel = self.channel
        channel.progress.append((take, step))
        if self._in_flight:
            self._post_arrivals()
        return self._replies() if channel.replies or channel.demand or self._own_replies else ()

    def trace(self, take: int, row: Row) -> None:
        self.channel.rows.append((take, row))

    def speaks_of(self, finding: Finding) -> bool:
        return True

    def close(self, message: Close) -> Sequence[Reply]:
        channel = self.channel
        try:
            for _, transfers in self._in_flight:
                for transfer in transfers:
                    transfer.wait()
            self._post_arrivals()
        finally:
            channel.inbox.put(message)
        # The garbage collector may close a forgotten Beholder on any thread. A worker has its own run to store.
        if self._thread.is_alive() and threading.current_thread().name != self._thread.name:
            if channel.drained.wait(_CLOSE_WAIT):
                self._thread.join(ENCODE_WAIT + 5)
            else:
                stored = not self._has_findings or channel.reported.wait(_FINDINGS_WAIT)
                missing = "some history" if stored else "findings and history"
                self._own_replies.append(Problem("close", f"gave up waiting for {self._store}: it may lack {missing}"))
        return self._replies()

    def _admits(self, message: Message) -> bool:
        if isinstance(message, Bulk):
            size, room = message.size, MOST_QUEUED_BYTES - _RESERVED_BYTES * message.charged
            if self.queued_bytes and self.queued_bytes + size > room:
                self._own_replies.append(Problem(WRITING, f"drops some history: {self._store} cannot keep up"))
                return False
            self.queued_bytes += size
        elif isinstance(message, LiveFrame):
            return sum(isinstance(each, LiveFrame) for each, _ in self._in_flight) < _MOST_FRAMES_IN_FLIGHT
        self._has_findings |= isinstance(message, Findings)
        return True

    def _post_arrivals(self) -> None:
        # Asked from this thread: from another, even a query would break a CUDA graph that is being captured.
        while self._in_flight and all(transfer.done() for transfer in reversed(self._in_flight[0][1])):
            self._post(self._in_flight.popleft()[0])

    def _post(self, message: Message) -> None:
        if not isinstance(message, LiveFrame):
            return self.channel.inbox.put(message)
        now = self._clock.now()
        if self._unanswered_since is None:
            self._unanswered_since = now
        elif now - self._unanswered_since > self._patience:  # the store is out of reach, so nobody can be watching
            self._own_replies.append(Demand(message.demand.controls))
        self.channel.live.append(message)
        self.channel.inbox.put(None)

    def _replies(self) -> list[Reply]:
        replies, self._own_replies = self._own_replies, []
        for queue in (self.channel.demand, self.channel.replies):
            while queue:
                replies.append(reply := queue.popleft())
                self.queued_bytes -= reply.size if isinstance(reply, Done) else 0
                self._unanswered_since = None
        return replies
