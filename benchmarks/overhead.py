"""How much slower whole training steps are with default settings, unwatched and watched.

One unbroken training run has Beholder on and off by turns, in pairs of short blocks in random order. Our
clock stands still while Beholder is off, so the governor sees only the steps that it is there for. A block's cost is
the CPU time of all threads, and the worker's time is charged to us wherever it falls.

A step's time varies by more than we cost. So what a capture costs is timed, and the rest of the slowdown is a trimmed
mean over the pairs.
"""

import argparse
import logging
import os
import random
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable, Generator, Iterator
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from loops import LOOPS
from measuring import KEEP_MEMORY, heading, row
from slowdowns import FEWEST_PAIRS, RARE, Pair, skip_the_start, slowdown
from stopped_clock import BLOCK_SECONDS, StoppedClock

_SECONDS = {"tiny": 80, "small": 120, "medium": 120, "resnet18": 140, "gpt2": 320}
_SMALL = ("tiny", "small", "medium")


class Referee:
    """Says before each step whether Beholder is on, and prints the result at the end."""

    def __init__(self, label: tuple[str, str], logdir: str, seconds: float, clock: StoppedClock) -> None:
        self._label, self._logdir, self._seconds, self._clock = label, logdir, seconds, clock
        self._lots = random.Random(0)

    def __call__(self, engine: Callable[[], Any]) -> Iterator[bool]:
        from viewer import watching

        yield True
        self._engine = engine()
        yield from self._block(True, 3)
        skip_the_start(self._engine)
        yield from self._block(True, 8)
        step = (yield from self._block(False, 3))[0] / 3
        self._steps = max(round(BLOCK_SECONDS / step), 1)
        step, unwatched = yield from self._compare(self._seconds)
        with watching(self._logdir):
            while not self._engine._schedule.demand.watched:
                yield from self._block(True, self._steps)
            _, watched = yield from self._compare(self._seconds / 2)
        row(*self._label, f"{step * 1e3:,.1f} ms", unwatched, watched)

    def _compare(self, duration: float) -> Generator[bool, None, tuple[float, str]]:
        """The seconds of a plain step, and the slowdown."""
        pairs, steps, deadline = [], 0, time.perf_counter() + duration
        while time.perf_counter() < deadline or len(pairs) < FEWEST_PAIRS:
            worker, rare, blocks = self._worker_time(), RARE.seconds, {}
            for on in self._lots.sample((True, False), 2):
                blocks[on] = yield from self._block(on, self._steps)
            worker, (seconds, count) = self._worker_time() - worker, blocks[True]
            plain, steps = blocks[False][0] / self._steps * count, steps + count
            pairs.append(Pair(plain, seconds - plain + worker, RARE.seconds - rare + worker))
        return sum(each.plain for each in pairs) / steps, slowdown(pairs)

    def _block(self, on: bool, least: int) -> Generator[bool, None, tuple[float, int]]:
        """CPU seconds, less the worker's, and the number of steps. A capture that is open gets its step."""
        self._clock.run(on)
        with nullcontext() if on or "torch_models" not in sys.modules else self._unhooked():
            started, steps = self._training_time(), 0
            while steps < least or (on and self._engine._capturer.current):
                yield on
                steps += 1
            seconds = self._training_time() - started
        self._clock.run(False)
        return seconds, steps

    def _unhooked(self) -> AbstractContextManager[None]:
        """Without the hooks that stay between captures."""
        canaries = self._engine._backward._canaries if self._engine._backward else ()
        tables = [each._post_accumulate_grad_hooks for each in canaries if each is not None]
        return sys.modules["torch_models"].no_global_hooks(*tables)

    def _training_time(self) -> float:
        # The worker's clock first: reading it brings the process's total up to date.
        return -self._worker_time() + time.process_time()

    def _worker_time(self) -> float:
        return time.clock_gettime(time.pthread_getcpuclockid(self._engine._sink._thread.ident))


def measure(loop: str, model: str, seconds: float) -> None:
    clock = StoppedClock()
    clock.install()
    RARE.install()
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as logdir:
        LOOPS[loop](model, logdir, Referee((loop, model), logdir, seconds, clock))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--loops", nargs="+", choices=LOOPS, default=list(LOOPS))
    parser.add_argument("--models", nargs="+", choices=_SECONDS, default=list(_SECONDS))
    parser.add_argument("--seconds", type=float, help="for an unwatched figure; a watched one takes half")
    parser.add_argument("--here", action="store_true", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.here:
        measure(args.loops[0], args.models[0], args.seconds)
        sys.exit()
    heading("Entry point", "Model", "Step", "Unwatched", "Watched")
    environment = {**os.environ, "TF_CPP_MIN_LOG_LEVEL": "3", "OMP_NUM_THREADS": "1"}
    for loop in args.loops:
        for model in [each for each in args.models if each in _SMALL or loop != "session"]:
            seconds = args.seconds or _SECONDS[model]
            arguments = ["--here", "--loops", loop, "--models", model, "--seconds", str(seconds)]
            subprocess.run([sys.executable, __file__, *arguments], check=True, env=environment | KEEP_MEMORY)
