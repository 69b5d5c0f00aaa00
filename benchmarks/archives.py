"""Our own `.npz` writer against `zipfile`, alone and beside a thread that runs Python as a training loop does."""

import io
import resource
import sys
import tempfile
import threading
import time
import zipfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from measuring import heading, row, spread

from beholder_hooks.core.files import npz
from beholder_hooks.core.files.folder import Folder
from beholder_hooks.core.files.formats import Pieces, dump_json

Arrays = Mapping[str, Sequence[np.ndarray]]
Dump = Callable[[Mapping[str, Any], Arrays], Pieces]
ROUNDS = 60
FILES = {  # how many parts, of how many values
    "Live frame, 0.3 MB": (8, 10_000, np.float32),
    "Live frame, 3.3 MB": (8, 102_400, np.float32),
    "Keyframe, 150 sections, 1.6 MB": (150, 2_700, np.float32),
    "Health chunk, 0.26 MB": (1, 32_000, np.float64),
}


def with_zipfile(meta: Mapping[str, Any], arrays: Arrays) -> Pieces:
    """At its best: in memory, with one checksum for each member, and one write for the file."""
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as members:
        for key, parts in {"meta": [np.frombuffer(dump_json(meta), np.uint8)], **arrays}.items():
            header, shape = io.BytesIO(), (sum(part.size for part in parts),)
            description = {"descr": parts[0].dtype.str, "fortran_order": False, "shape": shape}
            np.lib.format.write_array_header_1_0(header, description)
            members.writestr(f"{key}.npy", b"".join([header.getvalue(), *parts]))
    return [archive.getbuffer()]


@contextmanager
def busy_python() -> Iterator[None]:
    done = threading.Event()

    def spin() -> None:
        while not done.is_set():
            pass

    thread = threading.Thread(target=spin)
    thread.start()
    yield
    done.set()
    thread.join()


def measure(folder: Folder, dumps: Mapping[str, Dump], arrays: Arrays) -> dict[str, np.ndarray]:
    """For each round: this thread's CPU seconds, the seconds that passed, and how often it had to wait."""
    found: dict[str, list[tuple[float, ...]]] = {name: [] for name in dumps}
    for _ in range(ROUNDS):
        for name, dump in dumps.items():
            before = counters()
            folder.write("file.npz", dump({"step": 1}, arrays))
            found[name].append(tuple(np.subtract(counters(), before)))
    return {name: np.array(rounds).T for name, rounds in found.items()}


def counters() -> tuple[float, float, int]:
    return time.thread_time(), time.perf_counter(), resource.getrusage(resource.RUSAGE_THREAD).ru_nvcsw


def main() -> None:
    if sys.platform != "linux":
        sys.exit("This needs Linux, which counts a thread's waits.")
    dumps: dict[str, Dump] = {"ours": npz.dump, "zipfile": with_zipfile}
    heading("File", "Writer", "CPU, alone", "CPU, beside Python", "Elapsed, beside Python", "Waits, beside Python")
    with tempfile.TemporaryDirectory() as scratch:
        for label, (count, size, dtype) in FILES.items():
            arrays = {"values": list(np.random.default_rng(0).normal(size=(count, size)).astype(dtype))}
            alone = measure(Folder(Path(scratch)), dumps, arrays)
            with busy_python():
                beside = measure(Folder(Path(scratch)), dumps, arrays)
            for name in dumps:
                times = (spread(each, 1000, " ms") for each in (alone[name][0], *beside[name][:2]))
                row(label, name, *times, spread(beside[name][2]))


if __name__ == "__main__":
    main()
