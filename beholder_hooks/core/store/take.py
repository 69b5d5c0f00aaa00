"""Reads one take."""

import re
from collections.abc import Callable, Collection
from contextlib import suppress

from beholder_hooks.core.data.finding import Finding
from beholder_hooks.core.data.section import Section
from beholder_hooks.core.files import npz
from beholder_hooks.core.files.folder import Folder
from beholder_hooks.core.files.formats import MOST_JSON_BYTES, StoreError
from beholder_hooks.core.store import finding_files, frame_files, health_files
from beholder_hooks.core.store.health_files import Chunk, Pill, Span
from beholder_hooks.core.store.status import Status

_KEYFRAME = re.compile(r"(0|-?[1-9]\d{0,18})\.npz")
_ATTEMPTS = 20


class Take:
    """The files of one training process. It may still be running, so nothing is cached."""

    def __init__(self, store: Folder, name: str) -> None:
        self.name = name
        self.folder = store / f"takes/{name}"

    def status(self) -> Status:
        try:
            return Status.read(self.folder)
        except FileNotFoundError:
            return Status()

    def steps(self) -> list[int]:
        return sorted(int(match[1]) for name in self.folder.names("frames") if (match := _KEYFRAME.fullmatch(name)))

    def sizes(self) -> dict[str, int]:
        """Of each of its files, by path."""
        return {
            f"{place}/{name}".removeprefix("./"): stamp.size
            for place in self.folder.walk()
            for name, stamp in self.folder.files(place).items()
        }

    def holder(self, step: int) -> "Take":
        """The take whose files hold this step."""
        return self

    def findings(self) -> list[Finding]:
        reports = [f"ranks/{name}" for name in sorted(self.folder.names("ranks"))]
        return finding_files.merged(
            self._findings(finding_files.PATH), [each for path in reports for each in self._findings(path)]
        )

    def _findings(self, path: str) -> list[Finding]:
        try:
            return finding_files.parse(self.folder.read(path, MOST_JSON_BYTES), f"{self.folder}/{path}")
        except FileNotFoundError:
            return []

    def chunks(self, choose: Callable[[list[Span]], list[Span]]) -> list[Chunk]:
        """The health chunks that `choose` picks. A live trainer may replace one between the listing and the read."""
        for _ in range(_ATTEMPTS):
            with suppress(FileNotFoundError):
                return [health_files.read(self.folder, span) for span in choose(health_files.spans(self.folder))]
        raise StoreError(f"{self.folder}/health lists a file that cannot be opened")

    def pills(self, step: int, names: Collection[str] | None = None) -> dict[str, Pill]:
        chunks = self.chunks(lambda spans: [span for span in spans if span[0] <= step <= span[1]])
        return {name: pill for chunk in chunks for name, pill in chunk.pills(step, names).items()}

    def stored_frame(self, path: str) -> frame_files.StoredFrame:
        return frame_files.StoredFrame(self.folder.read(path, npz.MOST_BYTES), f"{self.folder}/{path}")

    def sections(self, path: str) -> tuple[int, list[Section]]:
        return frame_files.parse(self.folder.read(path, npz.MOST_BYTES), f"{self.folder}/{path}")
