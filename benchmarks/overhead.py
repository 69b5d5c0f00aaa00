"""How much slower whole training steps are with default settings, unwatched and watched.

One process trains one model in short blocks, with Beholder on and off by turns. Our clock stands still while Beholder
is off, so the governor sees one unbroken run. A block's cost is the CPU time of all threads, and the worker's time is
charged to us wherever it falls.
"""

import argparse
import logging
import os
import statistics
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from typing import Any

from loops import LOOPS
from measuring import heading, row

_EARLY_UPDATES = 1024


class Clock:
    def __init__(self) -> None:
        self._real, self._lost = time.monotonic, 0.0
        self._stopped: float | None = None

    def __call__(self) -> float:
        return (self._stopped or self._real()) - self._lost

    def run(self, running: bool) -> None:
        now = self._real()
        self._lost += now - (self._stopped or now)
        self._stopped = None if running else now


class Conductor:
    def __init__(self, label: tuple[str, str], logdir: str, seconds: float, clock: Clock) -> None:
        self._label, self._logdir, self._seconds, self._clock = label, logdir, seconds, clock

    def __call__(self, run: Callable[..., None], engine: Callable[[], Any]) -> None:
        from viewer import watching

        self._run, self._engine = run, engine
        self._block(False, 3)
        step = self._block(False, 2)[0]
        self._steps = max(round(0.15 / step), 2)
        self._block(True, 1)
        # The early censuses are a fixed cost, which startup.py measures. Skip to the end of them.
        engine()._updates, engine()._schedule.due_update = _EARLY_UPDATES, 1 << 62
        unwatched = self._compare()
        with watching(self._logdir):
            while not engine()._schedule.demand.watched:
                self._block(True, self._steps)
            watched = self._compare()
        row(*self._label, f"{step * 1e3:,.1f} ms", unwatched, watched)

    def _compare(self) -> str:
        """The mean slowdown, and twice its standard error."""
        self._block(True, self._steps)
        on, off = [], []
        worker, deadline = self._worker_time(), time.perf_counter() + self._seconds
        while time.perf_counter() < deadline:
            for is_on in (True, False) if len(on) % 2 else (False, True):
                (on if is_on else off).append(self._block(is_on, self._steps))
        worker = (self._worker_time() - worker) / sum(steps for _, steps in on)
        base = statistics.mean(cost for cost, _ in off)
        extra = [(a - b) / base for (a, _), (b, _) in zip(on, off, strict=True)]
        error = 2 * statistics.stdev(extra) / len(extra) ** 0.5
        return f"{100 * (statistics.mean(extra) + worker / base):+.1f}% ± {100 * error:.1f}"

    def _block(self, on: bool, steps: int) -> tuple[float, int]:
        """CPU seconds a step, less the worker's, and the number of steps."""
        marks: list[float] = []

        def finished() -> bool:
            if len(marks) == 0:
                self._clock.run(on)
            marks.append(
                time.process_time() - self._worker_time() if len(marks) in (0, steps) or len(marks) > steps else 0
            )
            done = len(marks) > steps and not (on and self._engine()._capture_ahead)
            if done:
                self._clock.run(False)
            return done

        self._run(on, finished)
        return (marks[-1] - marks[0]) / (len(marks) - 1), len(marks) - 1

    def _worker_time(self) -> float:
        thread = self._engine() and self._engine()._worker._thread
        return time.clock_gettime(time.pthread_getcpuclockid(thread.ident)) if thread else 0.0


def measure(loop: str, model: str, seconds: float) -> None:
    real = time.monotonic
    time.monotonic = clock = Clock()
    import beholder_hooks.core.engine  # binds the clock

    time.monotonic = real
    for name, module in list(sys.modules.items()):
        if name.startswith(beholder_hooks.__name__) and getattr(module, "time", None) is time:
            module.time = argparse.Namespace(**{**vars(time), "monotonic": clock})
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as logdir:
        LOOPS[loop](model, logdir, Conductor((loop, model), logdir, seconds, clock))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--loops", nargs="+", choices=LOOPS, default=list(LOOPS))
    parser.add_argument("--models", nargs="+", default=["tiny", "small", "resnet18", "gpt2"])
    parser.add_argument("--seconds", type=float, default=120, help="for each figure")
    parser.add_argument("--here", action="store_true", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.here:
        measure(args.loops[0], args.models[0], args.seconds)
        sys.exit()
    heading("Entry point", "Model", "Step", "Unwatched", "Watched")
    environment = {**os.environ, "TF_CPP_MIN_LOG_LEVEL": "3", "OMP_NUM_THREADS": "1"}
    for loop in args.loops:
        for model in [each for each in args.models if each in ("tiny", "small") or loop != "session"]:
            arguments = ["--here", "--loops", loop, "--models", model, "--seconds", str(args.seconds)]
            subprocess.run([sys.executable, __file__, *arguments], check=True, env=environment)
