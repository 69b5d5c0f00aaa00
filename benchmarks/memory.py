"""Extra memory and disk over 100,000 watched updates of GPT-2, and the fixed cost of the early updates. Linux only."""

import tempfile
import time
from pathlib import Path

import torch_models
from measuring import heading, row
from viewer import watching

from beholder_hooks import Beholder


def resident(field: str) -> float:
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(field)) * 1024 / 1e6


def over_a_long_run() -> None:
    model = torch_models.build("gpt2")
    loss = model.loss()
    loss.backward()
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before = resident("VmRSS")
    heading("Updates", "Extra memory", "Its peak", "Disk, with history_mb=32")
    with tempfile.TemporaryDirectory() as logdir, Beholder(logdir, model, history_mb=32) as beholder, watching(logdir):
        for update in range(1, 100_001):
            beholder.update(loss=loss)
            time.sleep(0.001)
            if update in (1000, 10_000, 50_000, 100_000):
                disk = sum(path.stat().st_size for path in Path(logdir).rglob("*.*") if path.is_file()) / 1e6
                row(
                    f"{update:,}",
                    *(f"{mb:.0f} MB" for mb in (resident("VmRSS") - before, resident("VmHWM") - before, disk)),
                )


if __name__ == "__main__":
    over_a_long_run()
