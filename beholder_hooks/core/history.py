"""Keeps stored keyframes under the cap in bytes."""

from bisect import insort
from dataclasses import dataclass, field

from beholder_hooks.core.folder import Folder
from beholder_hooks.core.formats import Pieces


@dataclass
class _Reel:
    """One take's keyframes."""

    folder: Folder
    steps: list[int] = field(default_factory=list)
    sizes: dict[int, int] = field(default_factory=dict)

    def most_crowded(self) -> int | None:
        """The keyframe whose loss leaves the smallest gap. Dropping these in turn keeps the rest evenly spaced."""
        steps = self.steps
        gaps = [(steps[i + 1] - steps[i - 1], steps[i]) for i in range(1, len(steps) - 1)]
        return min(gaps)[1] if gaps else None

    def drop(self, step: int) -> None:
        self.folder.remove(f"frames/{step}.npz")
        self.steps.remove(step)
        del self.sizes[step]


class History:
    """All takes of one Beholder share the cap."""

    MOST_KEYFRAMES = 2000  # more than a timeline has pixels

    def __init__(self, cap: int) -> None:
        self._cap = cap
        self._reels: list[_Reel] = []

    def start(self, folder: Folder) -> None:
        self._reels = [reel for reel in self._reels if reel.steps] + [_Reel(folder)]

    def add_keyframe(self, step: int, data: Pieces, reserved: int) -> None:
        """`reserved` is the size of the take's other files."""
        reel = self._reels[-1]
        reel.folder.write(f"frames/{step}.npz", data)
        if step not in reel.sizes:
            insort(reel.steps, step)
        reel.sizes[step] = sum(map(len, data))
        while (self._bytes() + reserved > self._cap or len(reel.steps) > self.MOST_KEYFRAMES) and self._drop_one():
            pass

    def _bytes(self) -> int:
        return sum(sum(reel.sizes.values()) for reel in self._reels)

    def _drop_one(self) -> bool:
        longest = max(self._reels, key=lambda reel: len(reel.steps))
        if (step := longest.most_crowded()) is not None:
            longest.drop(step)
            return True
        oldest = next((reel for reel in self._reels[:-1] if reel.steps), None)
        if oldest is not None:
            oldest.drop(oldest.steps[0])
        return oldest is not None
