"""On ranks other than 0 there is no take. Such a rank speaks only of a NaN that began with it."""

import threading
from contextlib import suppress

from beholder_hooks.core.data.finding import Finding, is_local
from beholder_hooks.core.files.folder import Folder
from beholder_hooks.core.files.formats import StoreError
from beholder_hooks.core.store import finding_files
from beholder_hooks.core.store.paths import take_names
from beholder_hooks.core.store.take import Take
from beholder_hooks.core.training import ranks
from beholder_hooks.core.training.guard import Guard
from beholder_hooks.core.training.ranks import Rank

_ATTEMPTS, _PAUSE, _MOST_TAKES = 5, 1.0, 20


class Follower:
    def __init__(self, store: Folder, rank: Rank, guard: Guard) -> None:
        self._store, self._rank, self._guard = store, rank, guard
        self._thread: threading.Thread | None = None

    def report(self, found: list[Finding]) -> list[Finding]:
        """Sends off the first finding that is this rank's own, and returns it."""
        own = [ranks.attributed(each, self._rank.number) for each in found if is_local(each)][:1]
        if not own or self._thread is not None:
            return []
        self._thread = threading.Thread(target=self._write, args=(own,), name="beholder", daemon=True)
        self._thread.start()
        return own

    def close(self) -> None:
        if self._thread is not None:
            self._thread.join(_ATTEMPTS * _PAUSE + 1)

    def _write(self, own: list[Finding]) -> None:
        with self._guard("use the log directory", defer=True):
            for _ in range(_ATTEMPTS):
                threading.Event().wait(_PAUSE)  # rank 0 may be a moment behind in opening its take
                for name in take_names(self._store)[: -_MOST_TAKES - 1 : -1]:
                    take = Take(self._store, name)
                    with suppress(StoreError):
                        if take.status().job == self._rank.job:
                            return take.folder.write(f"ranks/{self._rank.number}.json", finding_files.dump(own))
