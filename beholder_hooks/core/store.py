"""Writes one take: the output of one training process. Only the worker thread comes here."""

import re
import secrets
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import datetime, timedelta, timezone

from beholder_hooks.core import frame_files, status
from beholder_hooks.core.folder import Folder
from beholder_hooks.core.history import History
from beholder_hooks.core.section import Section
from beholder_hooks.core.status import Status

LIVE = "live.npz"
TAKE_NAME = re.compile(r"(\d{8}T\d{6}\.\d{6}Z)-[0-9a-f]{6}")
_TIME = "%Y%m%dT%H%M%S.%fZ"
_SMALL_FILES = 20_000  # bytes set aside for the status and the like


def take_names(store: Folder) -> list[str]:
    """Oldest first."""
    return [name for name in store.folders("takes") if TAKE_NAME.fullmatch(name)]


def _new_name(store: Folder) -> str:
    moment = datetime.now(timezone.utc).replace(tzinfo=None)
    with suppress(OSError, ValueError, OverflowError):
        # The newest take sorts last even if this host's clock is behind.
        for name in take_names(store)[-1:]:
            moment = max(moment, datetime.strptime(name.partition("-")[0], _TIME) + timedelta(microseconds=1))
    return f"{moment.strftime(_TIME)}-{secrets.token_hex(3)}"


class TakeWriter:
    def __init__(self, store: Folder, history: History, first_step: int) -> None:
        self.name = _new_name(store)
        self.folder = store / f"takes/{self.name}"
        self.status = Status(first_step=first_step, step=first_step)
        self._history = history
        self._live_bytes = 0
        history.start(self.folder)

    def beat(self, **changes: object) -> None:
        self.status = replace(self.status, heartbeat=self.status.heartbeat + 1, **changes)  # type: ignore[arg-type]
        self.folder.write(status.PATH, self.status.dump())

    def write_live(self, step: int, sections: Sequence[Section]) -> None:
        data = frame_files.dump(step, sections)
        self._live_bytes = sum(map(len, data))
        self.folder.write(LIVE, data)

    def write_keyframe(self, step: int, sections: Sequence[Section]) -> None:
        self._history.add_keyframe(step, frame_files.dump(step, sections), self._live_bytes + _SMALL_FILES)
