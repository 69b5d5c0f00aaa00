"""Finds the runs of a log directory, and follows each run's event files as they grow."""

import difflib
import os
import warnings
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from beholder_hooks.core.files.folder import Folder
from beholder_hooks.core.files.formats import StoreError
from beholder_hooks.core.files.logdir import open_logdir
from beholder_hooks.events import records
from beholder_hooks.events.records import Batch, Wanted

_FILE_BITS = 44  # a position is a file's number and an offset within it
_START = 1  # SessionLog.START


def event_files(folder: Folder) -> list[str]:
    return sorted(name for name in folder.files() if "tfevents" in name and not name.endswith(".profile-empty"))


def find_runs(logdir: str | os.PathLike[str], wanted: Iterable[str] | str | None) -> dict[str, Folder]:
    """Named as TensorBoard names them."""
    root = open_logdir(logdir)
    if not root.exists():
        raise FileNotFoundError(f"{root} is not a directory")
    found = {name: root / name for name in root.walk(links=True) if event_files(root / name)}
    return {name: found[name] for name in select("run", listed(wanted), found)}


def listed(names: Iterable[str] | str | None) -> list[str] | None:
    return None if names is None else [names] if isinstance(names, str) else list(dict.fromkeys(names))


def select(noun: str, wanted: list[str] | None, known: Collection[str]) -> list[str]:
    for name in wanted or ():
        if name not in known:
            near = [
                *difflib.get_close_matches(str(name), known),
                *(each for each in sorted(known) if str(name) in each),
            ]
            hint = f"did you mean {', '.join(map(repr, list(dict.fromkeys(near))[:5]))}?" if near else ""
            hint = hint or f"there are {', '.join(map(repr, sorted(known)[:10])) or 'none'}"
            warnings.warn(f"There is no {noun} {name!r}; {hint}", stacklevel=4)
    return sorted(known) if wanted is None else [name for name in wanted if name in known]


def warn(message: str) -> None:
    warnings.warn(message, stacklevel=2)


@dataclass
class _File:
    number: int
    offset: int = 0
    size: int = -1
    damaged: bool = False


class Tail:
    """Reads each byte of a folder's files once, however often it is asked for more."""

    def __init__(self, folder: Folder, wanted: Wanted, report: Callable[[str], None] = warn) -> None:
        self.folder = folder
        self._wanted, self._report = wanted, report
        self._files: dict[str, _File] = {}

    def is_stale(self) -> bool:
        """Whether a file that was read has gone or shrunk, so that reading must start again."""
        sizes = {name: stamp.size for name, stamp in self.folder.stamps("", self._files.__contains__).items()}
        return any(sizes.get(name, -1) < file.size for name, file in self._files.items())

    def advance(self, names: Collection[str]) -> Iterator[tuple[str, int, Batch]]:
        """Each new batch, with its file's name and the position of that file's start."""
        sizes = self.folder.stamps("", set(names).__contains__)
        for name in names:
            file = self._files.setdefault(name, _File(len(self._files)))
            if file.damaged or name not in sizes or sizes[name].size == file.size:
                continue
            file.size = sizes[name].size
            try:
                with self.folder.open(name) as stream:
                    for batch in records.batches(stream, file.offset, self._wanted):
                        file.offset, file.damaged = batch.end, batch.damage is not None
                        if batch.damage:
                            self._report(f"{self.folder}/{name} is read up to offset {batch.end}, where {batch.damage}")
                        yield name, file.number << _FILE_BITS, batch
            except (PermissionError, FileNotFoundError, StoreError) as error:
                self._report(f"{self.folder}/{name} cannot be read past offset {file.offset}: {error}")


@dataclass
class Restarts:
    """What a restart wrote over is dropped as TensorBoard's Python loader drops it.

    A second `SessionLog.START` drops all from its step on. Only TensorFlow 1 writes those; the other writers' files
    keep both passes. In files older than format 2, a step that goes backwards drops its tag's later steps.
    """

    is_modern: bool = False
    starts: list[tuple[int, int]] = field(default_factory=list)  # position and step

    def note(self, position: int, event: Any) -> None:
        kind = event.WhichOneof("what")
        if kind == "file_version":
            self.is_modern = not str(event.file_version).startswith("brain.Event:1")
        elif kind == "session_log" and event.session_log.status == _START:
            self.starts.append((position, event.step))

    def kept(self, positions: np.ndarray, steps: np.ndarray) -> np.ndarray | slice:
        """Of one tag's values, in the order of their positions."""
        if self.is_modern:
            cuts = [(int(positions.searchsorted(position)), step) for position, step in sorted(self.starts)[1:]]
        else:
            cuts = [(at, steps[at]) for at in (np.flatnonzero(np.diff(steps) < 0) + 1).tolist()]
        if not cuts:
            return slice(None)
        ceiling = np.full(len(steps) + 1, np.iinfo(np.int64).max)
        for before, step in cuts:
            ceiling[before] = min(ceiling[before], step)
        return steps < np.minimum.accumulate(ceiling[::-1])[::-1][1:]
