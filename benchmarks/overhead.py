"""How much slower whole training steps are with default settings, unwatched and watched.

One unbroken training run has Beholder on and off by turns, in pairs of short blocks in random order. Our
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
import time
import warnings
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest.mock import patch

from loops import LOOPS
from measuring import KEEP_MEMORY, heading, row
from stopped_clock import BLOCK_SECONDS, StoppedClock

_SECONDS = {"tiny": 80, "small": 120, "medium": 120, "resnet18": 140, "gpt2": 320}
_SMALL = ("tiny", "small", "medium")
_GROUPS = 20  # of neighbouring pairs, for the error: neither noise nor our cost is spread evenly


@contextmanager
def own_time() -> Iterator[list[float]]:
    """The CPU seconds of each call through which the training thread enters our code."""
    from beholder_hooks.core.training.backward import BackwardPasses
    from beholder_hooks.core.training.engine import Engine
    from beholder_hooks.core.training.tap import CaptureTap

    calls: list[float] = []

    def timed(method: Callable[..., Any]) -> Callable[..., Any]:
        def call(*arguments: Any, **keywords: Any) -> Any:
            started = time.thread_time()
            result = method(*arguments, **keywords)
            calls.append(time.thread_time() - started)
            return result

        return call

    with ExitStack() as stack:
        entries = [(Engine, name) for name in ("begin", "gradients_ready", "step")]
        for owner, name in (
            *entries,
            (CaptureTap, "take"),
            (BackwardPasses, "_read"),
            (BackwardPasses, "_first_reached"),
        ):
            stack.enter_context(patch.object(owner, name, timed(getattr(owner, name))))
        yield calls


class Referee:
    """Says before each step whether Beholder is on, and prints the result at the end."""

    def __init__(self, label: tuple[str, str], logdir: str, seconds: float, clock: StoppedClock, timed: bool) -> None:
        self._figure = self._time if timed else self._compare
        self._label, self._logdir, self._seconds, self._clock = label, logdir, seconds, clock
        self._lots = random.Random(0)

    def __call__(self, engine: Callable[[], Any]) -> Iterator[bool]:
        from viewer import watching

        yield True
        self._engine = engine()
        # The early censuses are a fixed cost, which whole_run.py counts. Skip to the end of them.
        self._engine._take.updates, self._engine._schedule.due_update = 1 << 20, 1 << 62
        yield from self._block(True, 3)
        step = (yield from self._block(False, 3))[0] / 3
        self._steps = max(round(BLOCK_SECONDS / step), 1)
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
        for account in schedule.accounts.values():
            account.forgive()
        schedule._forecast()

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
        # The hooks that stay between captures.
        if backward := self._engine._backward:
            backward.watch_canaries(self._engine._take.canaries.tensor("gradients") if on else None, None)
        if recorder := getattr(self._engine.adapter.investigator, "recorder", None):
            recorder._observer.pause(not on)
        started, steps = self._training_time(), 0
        while steps < least or (on and self._engine._capturer.current):
            yield on
            steps += 1
        self._clock.run(False)
        return self._training_time() - started, steps

    def _training_time(self) -> float:
        # The worker's clock first: reading it brings the process's total up to date.
        return -self._worker_time() + time.process_time()

    def _worker_time(self) -> float:
        return time.clock_gettime(time.pthread_getcpuclockid(self._engine._sink._thread.ident))


def measure(loop: str, model: str, seconds: float, timed: bool) -> None:
    clock = StoppedClock()
    clock.install()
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
            allocator = {} if model in _SMALL else KEEP_MEMORY
            subprocess.run([sys.executable, __file__, *arguments], check=True, env=environment | allocator)
