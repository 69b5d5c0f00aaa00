"""Reads a store."""

import os
import re
from collections import deque

from beholder_hooks.core import frames, status
from beholder_hooks.core.folder import STORE, Folder, open_logdir
from beholder_hooks.core.formats import MOST_JSON_BYTES, MOST_NPZ_BYTES
from beholder_hooks.core.section import Frame, Section
from beholder_hooks.core.status import Status
from beholder_hooks.core.store import take_names

_KEYFRAME = re.compile(r"(0|-?[1-9]\d{0,18})\.npz")
_MOST_FOLDERS = 20_000


class Take:
    """The files of one training process. It may still be running, so nothing is cached."""

    def __init__(self, store: Folder, name: str) -> None:
        self.name = name
        self.folder = store / f"takes/{name}"

    def status(self) -> Status:
        try:
            return Status.parse(self.folder.read(status.PATH, MOST_JSON_BYTES), f"{self.folder}/{status.PATH}")
        except FileNotFoundError:
            return Status()

    def steps(self) -> list[int]:
        return sorted(int(match[1]) for name in self.folder.names("frames") if (match := _KEYFRAME.fullmatch(name)))

    def sections(self, path: str) -> tuple[int, list[Section]]:
        return frames.parse(self.folder.read(path, MOST_NPZ_BYTES), f"{self.folder}/{path}")


class Run:
    """What a training run stored. See `read_run`."""

    def __init__(self, take: Take) -> None:
        self._take = take
        take.status()  # refuses a newer format at once

    @property
    def steps(self) -> list[int]:
        """The steps that have a keyframe, in order."""
        return self._take.steps()

    def frame(self, step: int) -> Frame:
        """The sections of one of `steps`, by name."""
        try:
            return Frame(*self._take.sections(f"frames/{int(step)}.npz"))
        except FileNotFoundError:
            nearest = sorted(sorted(self.steps, key=lambda stored: abs(stored - step))[:3])
            raise KeyError(f"step {step} has no keyframe; the nearest that do are {nearest}") from None

    def __repr__(self) -> str:
        return f"<Run {self._take.folder}, {len(self.steps)} keyframes>"


def find_runs(logdir: Folder) -> list[str]:
    """The directories at or below `logdir` that hold a take, named as TensorBoard names runs."""
    found, waiting = [], deque(["."])
    for _ in range(_MOST_FOLDERS):
        if not waiting:
            break
        run = waiting.popleft()
        try:
            children = logdir.folders(run)
            if "plugins" in children and take_names(logdir / run / STORE):
                found.append(run)
        except (OSError, ValueError):
            continue
        waiting += (child if run == "." else f"{run}/{child}" for child in children if child != "plugins")
    return sorted(found)


def read_run(logdir: str | os.PathLike[str]) -> Run:
    """The newest take in a log directory.

    >>> run = read_run("logs")
    >>> run.frame(run.steps[-1])["weights/conv1.weight"].values
    """
    folder = open_logdir(logdir, fenced=True)
    names = take_names(folder / STORE)
    if not names:
        below = find_runs(folder)
        hint = f"; these directories below it have some: {', '.join(below[:10])}" if below else ""
        raise FileNotFoundError(f"{folder} holds no Beholder data{hint}")
    return Run(Take(folder / STORE, names[-1]))
