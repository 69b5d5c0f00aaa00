"""Turns `config.json` and the viewers' leases into one Demand."""

from collections.abc import Callable, Iterable
from dataclasses import replace

from beholder_hooks.core.data.controls import Controls
from beholder_hooks.core.data.demand import Demand
from beholder_hooks.core.data.problem import Problem
from beholder_hooks.core.files.folder import Folder, Stamp
from beholder_hooks.core.files.formats import StoreError
from beholder_hooks.core.store import config
from beholder_hooks.core.store.leases import Leases


class DemandPoller:
    def __init__(self, store: Folder, tell: Callable[[Problem], None]) -> None:
        self._store = store
        self._tell = tell
        self._leases = Leases(store, store.intervals.lease)
        self._controls = Controls()
        self._read: Stamp | None = None
        self._unreadable: Stamp | None = None

    def poll(self, now: float, take: str, sources: Iterable[str]) -> Demand:
        stamp = self._store.stamp(config.PATH)
        if stamp != self._read:
            self._load(stamp)
        recorded = self._controls.source_among(sources) if self._controls.recording else None
        settings = replace(self._controls, fps=min(self._controls.fps, self._store.intervals.fps))
        return Demand(settings, self._leases.poll(now, take), recorded)

    def _load(self, stamp: Stamp | None) -> None:
        try:
            self._controls, problems = config.load(self._store)
        except StoreError as error:
            if stamp != self._unreadable:  # an editor may be halfway through saving it: look once more
                self._unreadable = stamp
                return
            problems = [str(error)]
        self._read = stamp
        if problems:
            self._tell(Problem(config.PATH, f"ignores part of {self._store}/{config.PATH}: {'; '.join(problems)}"))
