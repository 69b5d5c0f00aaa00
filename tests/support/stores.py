"""Stores that would take long to train for: resumed a thousand times, or with chosen health pills."""

import json
import shutil

import numpy as np

from beholder_hooks import Beholder
from beholder_hooks.core.data import health
from beholder_hooks.core.data.census import Census, Measure
from beholder_hooks.core.data.finding import evidence_step
from beholder_hooks.core.files.folder import Folder
from beholder_hooks.core.store import batch_files, finding_files, health_files
from tests.support.watching import takes


def train(logdir, steps, nan_from=None):
    """One real take, whose folder is returned."""
    with Beholder(logdir, health="every_step") as beholder:
        for step in steps:
            sick = nan_from is not None and step >= nan_from
            beholder.update(arrays={"a": np.full((40, 40), np.nan if sick else step + 1.0)}, step=step)
    return takes(logdir)[-1]


def edit_status(take, **changes):
    path = take / "status.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def resume(logdir, times, first_step):
    """Adds takes of one step each, every one continuing the one before."""
    before = takes(logdir)[-1]
    for at in range(times):
        take, step = before.with_name(f"29990101T000000.{at:06d}Z-abcdef"), first_step + at
        take.mkdir()
        shutil.copy(before / "status.json", take)
        edit_status(take, continues=before.name, first_step=step, step=step)
        write_health(take, {step: {"arrays/a": health.zeros(4)}})
        before = take


def chunk_of(pills):
    """`pills` maps each step to the Health of each name."""
    chunk = health_files.Chunk()
    for step, by_name in pills.items():
        measures = {
            name: Measure(name, (each.count,), "float32", each, np.zeros(0), -1, False, "", None)
            for name, each in by_name.items()
        }
        chunk.add(Census(step, step, measures), 1e9 + step)
    return chunk


def write_health(take, pills):
    chunk = chunk_of(pills)
    Folder(take).write(health_files.path_of(chunk.span), chunk.dump())


def write_findings(take, findings, batch=None, rank=0):
    """As that rank would. `batch` goes with the first finding."""
    Folder(take).write(f"ranks/{rank}.json" if rank else finding_files.PATH, finding_files.dump(findings))
    if batch:
        Folder(take).write(batch_files.path_of(evidence_step(findings[0]), rank), batch_files.dump(batch))
