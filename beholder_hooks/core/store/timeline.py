"""A resumed run's takes, read as one."""

from collections.abc import Callable
from contextlib import suppress
from math import inf

from beholder_hooks.core.data.finding import Finding
from beholder_hooks.core.files.folder import Folder
from beholder_hooks.core.files.formats import StoreError
from beholder_hooks.core.store import health_files
from beholder_hooks.core.store.health_files import Chunk, Span
from beholder_hooks.core.store.paths import TAKE_NAME
from beholder_hooks.core.store.take import Take

_MOST_TAKES = 200


class Timeline(Take):
    """A take, and before its first step the takes that it continues. What a resume did again is the later take's."""

    def __init__(self, store: Folder, name: str) -> None:
        super().__init__(store, name)
        self._parts: list[tuple[Take, float]] = [(Take(store, name), inf)]  # newest first, each up to a step
        with suppress(StoreError):
            while len(self._parts) < _MOST_TAKES:
                later = self._parts[-1][0]
                status = later.status()
                if not TAKE_NAME.fullmatch(status.continues) or status.continues >= later.name:
                    break
                self._parts.append((Take(store, status.continues), status.first_step))

    def holder(self, step: int) -> Take:
        return next(take for take, until in reversed(self._parts) if step < until)

    def steps(self) -> list[int]:
        return [step for take, until in reversed(self._parts) for step in take.steps() if step < until]

    def findings(self) -> list[Finding]:
        return [each for take, until in reversed(self._parts) for each in take.findings() if each.last_step < until]

    def chunks(self, choose: Callable[[list[Span]], list[Span]]) -> list[Chunk]:
        if len(self._parts) == 1:
            return super().chunks(choose)
        spans = [
            span for take, until in reversed(self._parts) for span in health_files.spans(take.folder) if span[0] < until
        ]
        chosen, found = choose(spans), []
        for take, until in reversed(self._parts):
            # By first step: the chunk that a live trainer is filling changes its last.
            firsts = {span[0] for span in chosen if self.holder(span[0]) is take}
            for chunk in take.chunks(lambda own, firsts=firsts: [span for span in own if span[0] in firsts]):  # type: ignore[misc]
                found.append(Chunk())
                found[-1].absorb(chunk, [step for step in chunk.steps if step < until])
        return found
