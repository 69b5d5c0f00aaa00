"""How much slower whole training steps are with default settings, unwatched and watched.

One unbroken training run has Beholder on and off by turns, in pairs of short blocks whose order is drawn by lot. Our
clock stands still while Beholder is off, so the governor sees only the steps that it is there for. A block's cost is
the CPU time of all threads, and the worker's time is charged to us wherever it falls.

A large model's steps differ by more than we cost. `--timed` leaves Beholder on and times our own code instead, which
has no such noise but misses what we cost training indirectly.
"""

import argparse
import logging
import os
import random
import statistics
import subprocess
import sys
import tempfile
import threading
import time
import warnings
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest.mock import patch

from loops import LOOPS
from measuring import heading, row

_SECONDS = {"tiny": 80, "small": 120, "resnet18": 140, "gpt2": 320}
_SMALL = ("tiny", "small")
# Otherwise glibc maps a large model's gradients afresh at each step, and page faults make steps differ by 20%.
_KEEP_MEMORY = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(1 << 40), "MALLOC_ARENA_MAX": "1"}
_BLOCK_SECONDS = 0.08
_GROUPS = 20  # of neighbouring pairs, for the error: noise comes in spells, and our own cost in lumps


class Clock:
    """Takes the place of `time.monotonic` in our modules."""

    def __init__(self) -> None:
        self._real, self._lost = time.monotonic, 0.0
        self._stopped: float | None = None

    def __call__(self) -> float:
        return (self._stopped or self._real()) - self._lost

    def run(self, running: bool) -> None:
        now = self._real()
        self._lost += now - (self._stopped or now)
        self._stopped = None if running else now

    def pace(self, event: threading.Event) -> None:
        """Makes the event's timeouts last by this clock, or the worker would wake again and again while it stands."""
        wait = event.wait
        event.wait = lambda timeout: wait(timeout + max(_BLOCK_SECONDS, timeout) * bool(self._stopped))


@contextmanager
def own_time() -> Iterator[list[float]]:
    """The CPU seconds of each call through which the training thread enters our code."""
    from beholder_hooks.core.measure.adapters import Tap
    from beholder_hooks.core.training.engine import Engine

    calls: list[float] = []

    def timed(method: Callable[..., Any]) -> Callable[..., Any]:
        def call(*arguments: Any, **keywords: Any) -> Any:
            started = time.thread_time()
            result = method(*arguments, **keywords)
            calls.append(time.thread_time() - started)
            return result

        return call

    with ExitStack() as stack:
        for owner, name in ((Engine, "begin"), (Engine, "gradients_ready"), (Engine, "step"), (Tap, "take")):
            stack.enter_context(patch.object(owner, name, timed(getattr(owner, name))))
        yield calls


class Referee:
    """Says before each step whether Beholder is on, and prints the result at the end."""

    def __init__(self, label: tuple[str, str], logdir: str, seconds: float, clock: Clock, timed: bool) -> None:
        self._figure = self._time if timed else self._compare
        self._label, self._logdir, self._seconds, self._clock = label, logdir, seconds, clock
        self._lots = random.Random(0)

    def __call__(self, engine: Callable[[], Any]) -> Iterator[bool]:
        from viewer import watching

        from beholder_hooks.core.training.schedule import UNRATIONED_UPDATES

        yield True
        self._engine = engine()
        self._clock.pace(self._engine._worker._wake)
        # The early censuses are a fixed cost, which startup.py measures. Skip to the end of them.
        self._engine._updates, self._engine._schedule.due_update = UNRATIONED_UPDATES, 1 << 62
        yield from self._block(True, 3)
        step = (yield from self._block(False, 3))[0] / 3
        self._steps = max(round(_BLOCK_SECONDS / step), 1)
        self._owe_nothing()
        step, unwatched = yield from self._figure(self._seconds)
        with watching(self._logdir):
            while not self._engine._schedule.demand.watched:
                yield from self._block(True, self._steps)
            self._owe_nothing()
            _, watched = yield from self._figure(self._seconds / 2)
        row(*self._label, f"{step * 1e3:,.1f} ms", unwatched, watched)

    def _owe_nothing(self) -> None:
        """A large model has a census only once in minutes. Starting with one errs against us."""
        schedule = self._engine._schedule
        schedule.census_account.forgive()
        schedule.keyframe_account.forgive()
        schedule.settle()

    def _time(self, duration: float) -> Generator[bool, None, tuple[float, str]]:
        """The seconds of a plain step, and our own time as a share of it."""
        with own_time() as ours:
            worker, seconds, steps = self._worker_time(), 0.0, 0
            while seconds < duration:
                more, taken = yield from self._block(True, self._steps)
                seconds, steps = seconds + more, steps + taken
        plain = seconds - sum(ours)
        return plain / steps, f"{(sum(ours) + self._worker_time() - worker) / plain:+.1%}"

    def _compare(self, duration: float) -> Generator[bool, None, tuple[float, str]]:
        """The seconds of a plain step, and the mean slowdown with twice its standard error."""
        plain, extra, counts = [], [], []
        deadline = time.perf_counter() + duration
        while time.perf_counter() < deadline or len(plain) < _GROUPS:
            worker, blocks = self._worker_time(), {}
            for on in self._lots.sample((True, False), 2):
                blocks[on] = yield from self._block(on, self._steps)
                if on and self._steps > 1:  # a short step also pays for the caches that the one before it has lost
                    blocks["after"] = yield from self._block(False, 1)
            step, (seconds, steps) = blocks[False][0] / self._steps, blocks[True]
            after = blocks["after"][0] - step if "after" in blocks else 0
            plain.append(step)
            extra.append(seconds - steps * step + after + self._worker_time() - worker)
            counts.append(steps)
        step, size = statistics.mean(plain), len(plain) / _GROUPS
        groups = [slice(round(at * size), round((at + 1) * size)) for at in range(_GROUPS)]
        error = 2 * statistics.stdev(sum(extra[each]) / sum(counts[each]) for each in groups) / _GROUPS**0.5
        return step, f"{sum(extra) / sum(counts) / step:+.1%} ± {100 * error / step:.1f}"

    def _block(self, on: bool, least: int) -> Generator[bool, None, tuple[float, int]]:
        """CPU seconds, less the worker's, and the number of steps. A capture that is open gets its step."""
        self._clock.run(on)
        started, steps = self._training_time(), 0
        while steps < least or (on and self._engine._capture_ahead):
            yield on
            steps += 1
        self._clock.run(False)
        return self._training_time() - started, steps

    def _training_time(self) -> float:
        # The worker's clock first: reading it brings the process's total up to date.
        return -self._worker_time() + time.process_time()

    def _worker_time(self) -> float:
        return time.clock_gettime(time.pthread_getcpuclockid(self._engine._worker._thread.ident))


def measure(loop: str, model: str, seconds: float, timed: bool) -> None:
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
        LOOPS[loop](model, logdir, Referee((loop, model), logdir, seconds, clock, timed))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--loops", nargs="+", choices=LOOPS, default=list(LOOPS))
    parser.add_argument("--models", nargs="+", choices=_SECONDS, default=list(_SECONDS))
    parser.add_argument("--seconds", type=float, help="for an unwatched figure; a watched one takes half")
    parser.add_argument("--timed", action="store_true", help="time our own code, with Beholder always on")
    parser.add_argument("--here", action="store_true", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.here:
        measure(args.loops[0], args.models[0], args.seconds, args.timed)
        sys.exit()
    heading("Entry point", "Model", "Step", "Unwatched", "Watched")
    environment = {**os.environ, "TF_CPP_MIN_LOG_LEVEL": "3", "OMP_NUM_THREADS": "1"}
    for loop in args.loops:
        for model in [each for each in args.models if each in _SMALL or loop != "session"]:
            seconds = args.seconds or _SECONDS[model]
            arguments = [
                "--here",
                "--loops",
                loop,
                "--models",
                model,
                "--seconds",
                str(seconds),
                *["--timed"] * args.timed,
            ]
            allocator = {} if model in _SMALL else _KEEP_MEMORY
            subprocess.run([sys.executable, __file__, *arguments], check=True, env=environment | allocator)
