"""The time and peak memory of `beholder-hooks inspect` on a large checkpoint, beside merely reading it. Linux only."""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from measuring import heading, row

# Each runs in a process of its own, so that start-up counts and peaks do not mix.
WRITE = """
import math, ml_dtypes, numpy as np
from safetensors.numpy import save_file
size, dtype = float(sys.argv[2]) * 1e9, np.dtype(sys.argv[3])
matrix = (np.random.default_rng(0).standard_normal((4096, 4096), np.float32) * 0.02).astype(dtype)
tensors = {"embed.weight": np.tile(matrix, (math.ceil(size / 5 / matrix.nbytes), 1))}
for at in range(math.ceil((size - tensors["embed.weight"].nbytes) / matrix.nbytes)):
    tensors |= {f"layers.{at}.fc.weight": matrix, f"layers.{at}.fc.bias": matrix[at]}
if path.endswith(".pt"):
    import torch
    kind = getattr(torch, dtype.name)
    torch.save({name: torch.tensor(each.view(np.uint8)).view(kind) for name, each in tensors.items()}, path)
else:
    save_file(tensors, path)
"""
STREAM = """
piece = bytearray(1 << 20)
with open(path, "rb", buffering=0) as file:
    while file.readinto(piece):
        pass
"""
LOAD = """
if path.endswith(".pt"):
    import torch
    torch.load(path, weights_only=True)
else:
    import ml_dtypes, safetensors
    with safetensors.safe_open(path, "numpy") as file:
        for name in file.keys():
            file.get_tensor(name)
"""
INSPECT = """
from beholder_hooks.cli.main import main
assert main(["inspect", path]) == 0
"""
PEAK = "print(*(line.split()[1] for line in open('/proc/self/status') if line.startswith('VmHWM')))"


def run(code: str, path: Path, *arguments: str) -> tuple[float, float, float]:
    """Wall seconds, CPU seconds and peak megabytes."""
    command = [sys.executable, "-c", f"import sys\npath = sys.argv[1]\n{code}\n{PEAK}", str(path), *arguments]
    started, before = time.perf_counter(), sum(os.times()[2:4])
    output = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
    return time.perf_counter() - started, sum(os.times()[2:4]) - before, int(output.split()[-1]) * 1024 / 1e6


def evict(path: Path) -> None:
    with path.open("rb") as file:
        os.fsync(file.fileno())
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gigabytes", type=float, default=5)
    parser.add_argument("--dtype", choices=("float32", "bfloat16", "float16"), default="float32")
    parser.add_argument("--format", choices=("safetensors", "pt"), default="safetensors")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        if shutil.disk_usage(folder).free < 1.5e9 * arguments.gigabytes:
            sys.exit(f"{folder} has too little room; set TMPDIR")
        path = Path(folder) / f"model.{arguments.format}"
        run(WRITE, path, str(arguments.gigabytes), arguments.dtype)
        print(f"{path.stat().st_size / 1e9:.2f} GB of {arguments.dtype} in {path.name}")
        heading("File is", "Task", "Wall time", "CPU time", "Peak memory", "inspect's wall time over it")
        tasks = {"inspect": INSPECT, "Stream the bytes": STREAM, "Load with the format's library": LOAD}
        for place in ("on disk", "in the page cache"):
            results = {}
            for task, code in tasks.items():
                evict(path) if place == "on disk" else run(STREAM, path)
                wall, cpu, peak = results[task] = run(code, path)
                row(
                    place,
                    task,
                    f"{wall:.1f} s",
                    f"{cpu:.1f} s",
                    f"{peak:,.0f} MB",
                    f"{results['inspect'][0] / wall:.2f}",
                )


if __name__ == "__main__":
    main()
