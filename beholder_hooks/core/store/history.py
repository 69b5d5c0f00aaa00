"""Keeps stored keyframes and health under the cap in bytes."""

from bisect import bisect_left, insort
from collections.abc import Iterable
from itertools import pairwise

from beholder_hooks.core.data.finding import Finding
from beholder_hooks.core.files.folder import Folder
from beholder_hooks.core.files.formats import Pieces, StoreError
from beholder_hooks.core.store import health_files
from beholder_hooks.core.store.health_files import Chunk, Span

_MOST_KEYFRAMES = 2000  # in a take: more than a timeline has pixels
_HEALTH_SHARE = 0.65  # of the room, when both want more


class TakeHistory:
    """One take's stored history."""

    def __init__(self, folder: Folder) -> None:
        self.folder = folder
        self.steps: list[int] = []
        self.keyframe_bytes: dict[int, int] = {}
        self.chunk_bytes: dict[Span, int] = {}
        self._findings: list[Finding] = []

    def pin(self, findings: Iterable[Finding]) -> None:
        self._findings = list(findings)

    def write_keyframe(self, step: int, data: Pieces) -> None:
        self.folder.write(f"frames/{step}.npz", data)
        if step not in self.keyframe_bytes:
            insort(self.steps, step)
        self.keyframe_bytes[step] = sum(map(len, data))

    def write_chunk(self, chunk: Chunk, replaced: Iterable[Span]) -> None:
        """The new file comes before the old ones go, so a reader always finds each step somewhere."""
        data = chunk.dump()
        self.folder.write(health_files.path_of(chunk.span), data)
        self.chunk_bytes[chunk.span] = sum(map(len, data))
        for span in replaced:
            if span != chunk.span:
                self._drop_chunk(span)

    def thin_keyframes(self) -> bool:
        """Drops the keyframe whose loss leaves the smallest gap, which keeps the rest evenly spaced."""
        steps, pinned = self.steps, self._pinned(self.steps)
        gaps = [(steps[i + 1] - steps[i - 1], steps[i]) for i in range(1, len(steps) - 1) if steps[i] not in pinned]
        if gaps:
            self._drop_keyframe(min(gaps)[1])
        return bool(gaps)

    def thin_health(self) -> bool:
        """Merges the two neighbours that cover the fewest steps, leaving out every other step."""
        closed = sorted(self.chunk_bytes)[:-1]
        if len(closed) < 2:
            return False
        pair = min(pairwise(closed), key=lambda pair: pair[1][1] - pair[0][0])
        try:
            chunks = [health_files.read(self.folder, span) for span in pair]
        except (FileNotFoundError, StoreError):  # someone has cleared the directory
            self._drop_chunk(pair[0])
            return True
        steps = sorted({step for chunk in chunks for step in chunk.steps})
        merged = Chunk()
        for chunk in chunks:
            merged.absorb(chunk, {*steps[::2], *self._pinned(steps)})
        self.write_chunk(merged, pair)
        return True

    def discard_some(self) -> bool:
        if self.steps:
            self._drop_keyframe(self.steps[0])
        elif self.chunk_bytes:
            self._drop_chunk(min(self.chunk_bytes))
        else:
            return False
        return True

    def _pinned(self, steps: list[int]) -> set[int]:
        """Around each finding: the last good step, the first bad one, and the one at which it was found."""
        places = [(bisect_left(steps, f.first_step), bisect_left(steps, f.last_step)) for f in self._findings]
        return {steps[at] for first, last in places for at in (first - 1, first, last) if 0 <= at < len(steps)}

    def _drop_keyframe(self, step: int) -> None:
        self.steps.remove(step)
        del self.keyframe_bytes[step]
        self.folder.remove(f"frames/{step}.npz")

    def _drop_chunk(self, span: Span) -> None:
        self.chunk_bytes.pop(span, None)
        self.folder.remove(health_files.path_of(span))


class History:
    """All takes of one Beholder share the cap."""

    def __init__(self, cap: int) -> None:
        self.cap = cap
        self._takes: list[TakeHistory] = []

    def start(self, folder: Folder) -> TakeHistory:
        self._takes = [take for take in self._takes if take.steps or take.chunk_bytes] + [TakeHistory(folder)]
        return self._takes[-1]

    def trim(self, reserved: int) -> None:
        """`reserved` is the size of the other files that count."""
        room, takes = self.cap - reserved, self._takes
        while len(takes[-1].steps) > _MOST_KEYFRAMES and takes[-1].thin_keyframes():
            pass
        while True:
            health = sum(sum(take.chunk_bytes.values()) for take in takes)
            if health + sum(sum(take.keyframe_bytes.values()) for take in takes) <= room:
                return
            ways = [
                max(takes, key=lambda take: len(take.steps)).thin_keyframes,
                max(takes, key=lambda take: len(take.chunk_bytes)).thin_health,
            ]
            ways = ways[:: -1 if health > _HEALTH_SHARE * room else 1] + [take.discard_some for take in takes[:-1]]
            if not any(way() for way in ways):
                return
