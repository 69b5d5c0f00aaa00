"""A run's own event files, read as they grow: scalars for the timeline, and the old debugger's health pills."""

import logging
import threading
from collections.abc import Callable, Collection, Iterator
from typing import Any

import numpy as np

from beholder_hooks.core.files.cache import Cache
from beholder_hooks.core.files.folder import STORE, Folder
from beholder_hooks.core.store import histograms
from beholder_hooks.core.store.take import Take
from beholder_hooks.events import curves, logs
from beholder_hooks.events.debugger import DebuggerIndex
from beholder_hooks.events.scalars import ScalarLog
from beholder_hooks.plugin import health

_MOST_READERS = 64
_DEPTH = 2  # Keras writes to train/, and the Hugging Face Trainer to runs/<name>/
_BUCKETS = 400
_log = logging.getLogger("beholder_hooks")


class EventLogs:
    def __init__(self) -> None:
        self._readers: Cache[Any] = Cache(_MOST_READERS)
        self._lock = threading.Lock()

    def debugger_pills(self, run: Folder, nodes: Collection[str], step: int | None) -> dict[str, list[Any]] | None:
        """None if the run has no such pills at all."""
        with self._lock:
            index = self._up_to_date(DebuggerIndex, run)
            return index.pills(nodes, step) if index else None

    def scalars(self, run: Folder, take: Take, chosen: str | None, smoothing: float) -> dict[str, Any]:
        with self._lock:
            found = {name: self._up_to_date(ScalarLog, run / name) for name in _own_folders(run)}
            tags = sorted({tag for log in found.values() for tag in log.tags}, key=_loss_first)
            tag = chosen if chosen is not None and chosen in tags else next(iter(tags), "")
            lines = {name: line for name, log in found.items() if (line := log.line(tag))}
        # Keras numbers these by epoch, which the timeline does not know. The clock places them.
        place = _by_time(take) if tag.startswith("epoch_") else None
        drawn = []
        for name, line in lines.items():
            steps, kept = place(line.wall_times) if place else line.steps, _extremes(line.values)
            smoothed = curves.smooth(line.values, smoothing) if smoothing else line.values
            drawn.append(
                {
                    "name": name,
                    "steps": steps[kept].tolist(),
                    "values": line.values[kept].tolist(),
                    "smoothed": smoothed[kept].tolist(),
                }
            )
        return {"tags": tags, "tag": tag, "lines": drawn, "byTime": place is not None}

    def _up_to_date(self, kind: Any, folder: Folder) -> Any:
        known = self._readers.get(key := (kind, str(folder)))
        if known is None or known.tail.is_stale():
            known = self._readers.put(key, kind(folder, report=_log.warning))
        known.update()
        return known


def _own_folders(run: Folder, name: str = ".", depth: int = _DEPTH) -> Iterator[str]:
    if logs.event_files(run / name):
        yield name
    for child in run.folders(name) if depth else ():
        below = child if name == "." else f"{name}/{child}"
        if child not in ("plugins", histograms.RUN) and not (run / below / STORE).exists():
            yield from _own_folders(run, below, depth - 1)


def _loss_first(tag: str) -> tuple[bool, bool, bool, int, str]:
    word = tag.lower()
    return "loss" not in word, "val" in word or "test" in word, "epoch" in word, len(tag) * ("loss" in word), tag


def _by_time(take: Take) -> Callable[[np.ndarray], np.ndarray] | None:
    known = [(chunk.wall_time(step), step) for step, chunk in health.sampled_chunks(take).items()]
    return (lambda times: np.interp(times, *np.array(known).T).round().astype(np.int64)) if len(known) > 1 else None


def _extremes(values: np.ndarray) -> np.ndarray:
    """Each stretch's lowest and highest point and first gap. Even thinning would lose the spike that one looks for."""
    width = -(-len(values) // _BUCKETS)
    table = np.pad(values, (0, -len(values) % width), "edge").reshape(-1, width)
    gaps, starts = np.isnan(table), np.arange(len(table)) * width
    picks = (
        np.where(gaps, np.inf, table).argmin(axis=1),
        np.where(gaps, -np.inf, table).argmax(axis=1),
        gaps.argmax(axis=1),
    )
    return np.unique(np.concatenate([*(starts + pick for pick in picks), [len(values)]]).clip(0, len(values) - 1))
