"""Writes one take: the output of one training process. Only the worker thread comes here."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from beholder_hooks.core.data.finding import Finding
from beholder_hooks.core.data.section import Section
from beholder_hooks.core.data.table import Table
from beholder_hooks.core.files.folder import Folder
from beholder_hooks.core.files.formats import StoreError
from beholder_hooks.core.store import batch_files, finding_files, frame_files, setup_files, status
from beholder_hooks.core.store.health_files import COLUMNS, Chunk, Span
from beholder_hooks.core.store.history import History
from beholder_hooks.core.store.paths import LIVE, new_take_name, take_names
from beholder_hooks.core.store.resuming import resumed_from
from beholder_hooks.core.store.setup_files import Setup
from beholder_hooks.core.store.status import Status

_CHUNK_BYTES, _ROW_BYTES = 256_000, 8 * COLUMNS
_BEATS_TO_TELL = 3


class TakeWriter:
    def __init__(self, store: Folder, history: History, first_step: int, job: str, checkpoint: str = "") -> None:
        earlier: list[str] = []
        with suppress(OSError):
            earlier = take_names(store)
        self.name = new_take_name(earlier)
        self._before = before = resumed_from(store, earlier, first_step, checkpoint)
        self.folder = store / f"takes/{self.name}"
        self.status = Status(
            job=job,
            continues=before.name if before and not before.version else "",
            continues_beside=f"{before.version}/{before.name}" if before and before.version else "",
            first_step=first_step,
            step=first_step,
        )
        self._history = history
        self._stored = history.start(self.folder)
        self._chunk, self._stored_rows = Chunk(), 0
        self._stored_as: list[Span] = []
        self._findings: Sequence[Finding] | None = None  # those yet to be written

    def beat(self, **changes: object) -> None:
        if self._before and not self._before.status.ended and self.status.heartbeat == _BEATS_TO_TELL:
            with suppress(OSError, StoreError):
                if Status.read(self._before.folder).heartbeat != self._before.status.heartbeat:
                    changes.update(continues="", continues_beside="")  # it is still running: another job, not our past
        self.status = replace(self.status, heartbeat=self.status.heartbeat + 1, **changes)  # type: ignore[arg-type]
        self.folder.write(status.PATH, self.status.dump())

    def write_live(self, step: int, sections: Sequence[Section]) -> None:
        data = frame_files.dump(step, sections)
        self.folder.write(LIVE, data)
        if (size := sum(map(len, data))) > self._stored.live_bytes:
            self._stored.live_bytes = size
            self._history.trim()

    def write_keyframe(self, step: int, sections: Sequence[Section]) -> None:
        self._stored.write_keyframe(step, frame_files.dump(step, sections))
        self._history.trim()

    def write_findings(self, findings: Sequence[Finding]) -> None:
        """If that fails, each `flush` tries again."""
        self._stored.pin(findings)
        self._findings = findings
        self.folder.write(finding_files.PATH, finding_files.dump(findings))
        self._findings = None

    def write_batch(self, step: int, batch: Mapping[str, np.ndarray]) -> None:
        self._stored.write_batch(step, batch_files.dump(batch))
        self._history.trim()

    def write_setup(self, setup: Setup) -> None:
        self.folder.write(setup_files.PATH, setup.dump())

    def add_trace(self, table: Table) -> None:
        self._stored.trace.add(table)

    def add_readings(self, table: Table) -> None:
        self._stored.readings.add(table)

    def add_health(self, rows: Chunk) -> None:
        """`rows` are of one step."""
        step = rows.span[0]
        full = self._chunk.size * _ROW_BYTES >= min(_CHUNK_BYTES, self._history.cap // 32)
        if full and step != self._chunk.span[1]:
            try:
                self.flush()
            finally:  # if the disk is full, these rows are lost, and memory stays bounded
                self._chunk, self._stored_as, self._stored_rows = Chunk(), [], 0
        self._chunk.absorb(rows, [step])

    def flush(self) -> None:
        """The open chunk is written anew each time, under a name with its new last step, until it is full."""
        if self._findings is not None:
            self.write_findings(self._findings)
        if self._chunk.size > self._stored_rows:
            self._stored.write_chunk(self._chunk, self._stored_as)
            self._stored_as, self._stored_rows = [self._chunk.span], self._chunk.size
            self._history.trim()
        if self._stored.trace.flush() | self._stored.readings.flush():
            self._history.trim()

    def retire(self) -> None:
        """A newer take has begun, and nothing more will come for this one."""
        self.flush()
        if self._stored.live_bytes:
            self._stored.live_bytes = 0
            self.folder.remove(LIVE)
