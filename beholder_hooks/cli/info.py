"""List the runs and takes in a log directory, with their steps and size."""

import argparse

from beholder_hooks.cli.terminal import printable
from beholder_hooks.core.files.folder import STORE, Folder
from beholder_hooks.core.files.formats import StoreError
from beholder_hooks.core.files.logdir import open_logdir
from beholder_hooks.core.store.paths import take_names
from beholder_hooks.core.store.run import require_runs
from beholder_hooks.core.store.take import Take


def add_arguments(parser: argparse.ArgumentParser) -> None:
    pass


def run(arguments: argparse.Namespace) -> int:
    logdir = open_logdir(arguments.logdir, fenced=True)
    rows = [("RUN", "TAKE", "STEPS", "KEYFRAMES", "SIZE", "STATE")]
    for name in require_runs(logdir):
        store = logdir / name / STORE
        rows += [(printable(name), take, *_describe(Take(store, take))) for take in take_names(store)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        print("  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip())
    return 0


def _describe(take: Take) -> tuple[str, str, str, str]:
    try:
        status, steps = take.status(), take.steps()
        span = f"{status.first_step} to {max([status.step, *steps[-1:]])}"
        return span, str(len(steps)), f"{_bytes(take.folder) / 1e6:.2f} MB", "ended" if status.ended else "not ended"
    except StoreError as error:
        return "?", "?", "?", printable(str(error))


def _bytes(take: Folder) -> int:
    return sum(stamp.size for path in ("", *take.folders()) for stamp in take.files(path).values())
