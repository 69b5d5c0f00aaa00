"""The scalar reader beside its peers, and the old debugger's pills. `pip install tbparse maidr` adds their columns."""

import argparse
import importlib.util
import statistics
import struct
import tempfile
import tracemalloc
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import numpy as np
from measuring import heading, interleaved, row, spread
from tensorboard.compat.proto.event_pb2 import Event

from beholder_hooks import read_tensorboard_scalars
from beholder_hooks.core.files.checksums import checksum
from beholder_hooks.core.files.logdir import open_logdir
from beholder_hooks.events.debugger import DebuggerIndex

random = np.random.default_rng(0)


def write(path: Path, events: Iterable[Event]) -> str:
    path.parent.mkdir()
    with path.open("wb") as file:
        for data in (
            event.SerializeToString() for group in ([Event(file_version="brain.Event:2")], events) for event in group
        ):
            for part in (struct.pack("<Q", len(data)), data):
                file.write(part + checksum(part))
    return str(path.parent)


def scalars(count: int, image_every: int = 0) -> Iterator[Event]:
    image = {"tag": "picture", "image": {"encoded_image_string": random.bytes(100_000)}}
    for at, value in enumerate(random.random(count)):
        yield Event(
            step=at // 10,
            wall_time=1e9 + at,
            summary={"value": [{"tag": f"train/metric{at % 10}", "simple_value": value}]},
        )
        if image_every and at % image_every == 0:
            yield Event(step=at // 10, wall_time=1e9 + at, summary={"value": [image]})


def readers(logdir: str) -> dict[str, Callable[[], object]]:
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    found = {
        "ours": lambda: read_tensorboard_scalars(logdir),
        "EventAccumulator": lambda: EventAccumulator(logdir, {"scalars": 0}).Reload(),
    }
    if importlib.util.find_spec("tbparse"):
        tbparse = importlib.import_module("tbparse")
        found["tbparse"] = lambda: tbparse.SummaryReader(logdir, event_types={"scalars"}).scalars
    if importlib.util.find_spec("maidr"):
        maidr = importlib.import_module("maidr")
        found["maidr"] = lambda: maidr.read_tensorboard_scalars(logdir)
    return found


def compare(label: str, logdir: str, rounds: int) -> None:
    times = interleaved(readers(logdir), rounds)
    ours = statistics.median(times["ours"])
    tracemalloc.start()
    read_tensorboard_scalars(logdir)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    peers = [
        f"{statistics.median(times[peer]) / ours:.0f}x" if peer in times else "not run"
        for peer in ("EventAccumulator", "tbparse", "maidr")
    ]
    size = sum(path.stat().st_size for path in Path(logdir).iterdir())
    row(label, f"{size / 1e6:.0f} MB", spread(times["ours"], 1e3, " ms"), f"{peak / 1e6:.0f} MB", *peers)


def debugger(root: Path) -> None:
    tensor = {"dtype": 2, "tensor_content": np.arange(14.0).tobytes()}
    values = [
        {"tag": "__health_pill__", "node_name": f"op{at}:0:DebugNumericSummary", "tensor": tensor} for at in range(5)
    ]
    events = (Event(step=step, summary={"value": [value]}) for step in range(100_000) for value in values)
    index = DebuggerIndex(open_logdir(write(root / "debugger/events.debugger.1", events)))
    first = interleaved({"index": index.update}, 1)["index"]
    later = interleaved(
        {"step": lambda: (index.update(), index.pills(["op1", "op3"], int(random.integers(100_000))))}, 30
    )
    print(f"\n500,000 old pills: {first[0]:.1f} s to index, then {spread(later['step'], 1e3, ' ms')} a step")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    rounds = parser.parse_args().rounds
    with tempfile.TemporaryDirectory() as scratch:
        heading("Log", "Size", "Ours", "Our peak memory", "`EventAccumulator`", "`tbparse`", "`maidr`")
        logs = {
            "100,000 scalars": scalars(10**5),
            "1M scalars": scalars(10**6),
            "3,000 images among 30,000 scalars": scalars(30_000, 10),
        }
        for at, (label, events) in enumerate(logs.items()):
            compare(label, write(Path(scratch, str(at), "events.out.tfevents.1"), events), rounds)
        debugger(Path(scratch))
