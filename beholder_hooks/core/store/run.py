"""Finds the runs in a log directory, and reads one."""

import os
from contextlib import suppress
from itertools import islice

from beholder_hooks.core.data.finding import Finding
from beholder_hooks.core.data.health import Health
from beholder_hooks.core.files.folder import STORE, Folder
from beholder_hooks.core.files.formats import StoreError
from beholder_hooks.core.files.logdir import open_logdir
from beholder_hooks.core.render.frame import Frame
from beholder_hooks.core.store.paths import take_names
from beholder_hooks.core.store.take import Take

_MOST_FOLDERS = 20_000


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
            return Frame(*self._take.holder(step).sections(f"frames/{int(step)}.npz"))
        except FileNotFoundError:
            raise _missing(step, "keyframe", self.steps) from None

    @property
    def health_steps(self) -> list[int]:
        """The steps that have health pills, in order."""
        return sorted({step for chunk in self._take.chunks(list) for step in chunk.steps})

    def health(self, step: int) -> dict[str, Health]:
        """Counts and moments over the whole of each tensor, at one of `health_steps`."""
        pills = self._take.pills(step)
        if not pills:
            raise _missing(step, "health pills", self.health_steps)
        return {name: pill.health for name, pill in pills.items()}

    def findings(self) -> list[Finding]:
        """What went wrong, in the order in which it was found."""
        return self._take.findings()

    def __repr__(self) -> str:
        return f"<Run {self._take.folder}, {len(self.steps)} keyframes>"


def _missing(step: int, what: str, steps: list[int]) -> KeyError:
    nearest = sorted(sorted(steps, key=lambda stored: abs(stored - step))[:3])
    return KeyError(f"step {step} has no {what}; the nearest that do are {nearest}")


def find_runs(logdir: Folder) -> list[str]:
    """The directories at or below `logdir` that hold a take, named as TensorBoard names runs."""
    found = []
    for name in islice(logdir.walk(), _MOST_FOLDERS):
        run, _, last = name.rpartition("/")
        with suppress(PermissionError, StoreError):
            if last == "plugins" and take_names(logdir / (run or ".") / STORE):
                found.append(run or ".")
    return sorted(found)


def require_runs(logdir: Folder) -> list[str]:
    if runs := find_runs(logdir):
        return runs
    raise FileNotFoundError(f"{logdir} {'holds no Beholder data' if logdir.exists() else 'is not a directory'}")


def read_run(logdir: str | os.PathLike[str]) -> Run:
    """The newest take in a log directory.

    >>> run = read_run("logs")
    >>> run.frame(run.steps[-1])["weights/conv1.weight"].values
    """
    return open_run(logdir, None)


def open_run(logdir: str | os.PathLike[str], take: str | None, kind: type[Take] = Take) -> Run:
    """If the only run lies further down, as under Lightning's `version_0`, that one is meant."""
    folder = open_logdir(logdir, fenced=True)
    if not take_names(folder / STORE):
        runs = require_runs(folder)
        if len(runs) > 1:
            raise FileNotFoundError(
                f"{folder} is not a run itself; name one of the runs below it: {', '.join(runs[:10])}"
            )
        folder /= runs[0]
    return run_in(folder, take, kind)


def run_in(folder: Folder, take: str | None, kind: type[Take] = Take) -> Run:
    names = take_names(folder / STORE)
    if take is not None and take not in names:
        raise FileNotFoundError(f"{folder} has no take {take!r}; its newest are {', '.join(names[-5:])}")
    return Run(kind(folder / STORE, take or names[-1]))
