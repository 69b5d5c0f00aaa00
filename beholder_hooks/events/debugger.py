"""Health pills in the `events.debugger*` files of TensorBoard's old debugger plugin."""

import re
from array import array
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack
from typing import Any, BinaryIO

import numpy as np

from beholder_hooks.core.files.checksums import checksum
from beholder_hooks.core.files.folder import Folder
from beholder_hooks.events import curves, logs, records, summaries

_TAG = "__health_pill__"
_NODE = re.compile(r"(.+):(\d{1,9}):DebugNumericSummary", re.DOTALL)
_FLOAT64, _FEWEST_NUMBERS = 2, 12
_SAMPLE_STEPS = 100


def debugger_files(folder: Folder) -> list[str]:
    return sorted(name for name in folder.files() if name.startswith("events.debugger"))


class DebuggerIndex:
    """Where each node's pills lie. A file is read once, and after that only what is appended to it."""

    def __init__(self, folder: Folder, report: Callable[[str], None] = logs.warn) -> None:
        self.tail = logs.Tail(folder, summaries.unless_only(summaries.IMAGE, summaries.AUDIO), report)
        self._report = report
        self._names: dict[int, str] = {}  # of the files, by the position of their start
        self._places: defaultdict[str, array[int]] = defaultdict(lambda: array("q"))  # step, file, offset and length
        self._warned: set[tuple[str, str]] = set()

    def __bool__(self) -> bool:
        return bool(self._places)

    def update(self) -> None:
        for name, start, batch in self.tail.advance(debugger_files(self.tail.folder)):
            self._names[start] = name
            for offset, data in batch.each():
                event = summaries.parse(data)
                for node in {pill["node_name"] for pill in self._pills(event, name, offset)}:
                    self._places[node].extend((event.step, start, offset, len(data)))

    def pills(self, nodes: Collection[str], step: int | None) -> dict[str, list[dict[str, Any]]]:
        """At exactly that step, or else at a sample of each node's steps."""
        found: dict[str, list[dict[str, Any]]] = {}
        with ExitStack() as stack:
            files: dict[int, BinaryIO] = {}
            for node in nodes:
                for _, start, offset, length in self._choose(node, step):
                    if start not in files:
                        files[start] = stack.enter_context(self.tail.folder.open(self._names[start]))
                    pills = self._pills(_event_at(files[start], offset, length), self._names[start], offset)
                    found.setdefault(node, []).extend(pill for pill in pills if pill["node_name"] == node)
        return found

    def _choose(self, node: str, step: int | None) -> list[list[int]]:
        if node not in self._places:
            return []
        places = np.frombuffer(self._places[node], np.int64).reshape(-1, 4)
        if step is not None:
            return places[places[:, 0] == step].tolist() if abs(step) < 2**63 else []
        steps = np.unique(places[:, 0])
        chosen = places[np.isin(places[:, 0], steps[curves.thin(steps, _SAMPLE_STEPS)])]
        return chosen[chosen[:, 0].argsort(kind="stable")].tolist()

    def _pills(self, event: Any, name: str, offset: int) -> Iterator[dict[str, Any]]:
        for value in () if event is None else event.summary.value:
            if value.tag != _TAG:
                continue
            node = _NODE.fullmatch(str(value.node_name))
            numbers = summaries.numbers(value.tensor) if value.tensor.dtype == _FLOAT64 else None
            if node and numbers is not None and numbers.size >= _FEWEST_NUMBERS:
                pill = {"wall_time": event.wall_time, "step": event.step, "node_name": node[1]}
                yield {**pill, "output_slot": int(node[2]), "value": numbers.tolist()}
                continue
            why = (
                "its tensor is not 12 or more float64 values"
                if node
                else "its name is not <op>:<slot>:DebugNumericSummary"
            )
            if (name, why) not in self._warned:
                self._warned.add((name, why))
                where = f"{self.tail.folder}/{name} at offset {offset}"
                self._report(f"Skipped the health pill {value.node_name!r:.100} in {where}, and any like it: {why}")


def _event_at(file: BinaryIO, offset: int, length: int) -> Any:
    file.seek(offset + records.HEADER)
    data = file.read(length)
    return summaries.parse(data) if file.read(4) == checksum(data) else None
