"""What a jitted Flax step and a `tf.function` GradientTape step pay, with the loss, gradients and rate handed over.

One run has Beholder on and off by turns, in pairs of short blocks in random order. No JAX step is waited for within a
block. A cost is the CPU time of all threads, so it includes the programs that we queue.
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
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from measuring import CONVNET_BATCHES, KEEP_MEMORY, heading, row
from slowdowns import RARE, Pair, skip_the_start, slowdown
from stopped_clock import BLOCK_SECONDS, StoppedClock

_RATE = 1e-6


class Loop(NamedTuple):
    model: Any
    step: Callable[[], dict[str, Any]]  # returns the arguments of update()
    wait: Callable[[Any], object]


def _batch(name: str) -> tuple[np.ndarray, np.ndarray]:
    size, numbers = CONVNET_BATCHES[name], np.random.default_rng(0)
    return numbers.normal(size=(size, 8, 8, 1)).astype(np.float32), numbers.integers(10, size=size, dtype=np.int32)


def nnx_loop(name: str) -> Loop:
    import jax
    import optax
    from flax import nnx

    rngs, (x, y) = nnx.Rngs(0), jax.device_put(_batch(name))
    conv = partial(nnx.Conv, kernel_size=(3, 3), padding="VALID", rngs=rngs)
    body = conv(1, 32), nnx.relu, conv(32, 64), nnx.relu, lambda x: x.reshape(len(x), -1)
    model = nnx.Sequential(*body, nnx.Linear(1024, 80, rngs=rngs), nnx.relu, nnx.Linear(80, 10, rngs=rngs))
    optimizer = nnx.Optimizer(model, optax.adam(_RATE), wrt=nnx.Param)

    @nnx.jit
    def step(model: Any, optimizer: Any, x: Any) -> dict[str, Any]:
        objective = nnx.value_and_grad(lambda net: optax.softmax_cross_entropy_with_integer_labels(net(x), y).mean())
        loss, gradients = objective(model)
        optimizer.update(model, gradients)
        return {"loss": loss, "gradients": gradients}

    return Loop(model, partial(step, model, optimizer, x), jax.block_until_ready)


def linen_loop(name: str) -> Loop:
    import jax
    import optax
    from flax import linen

    x, y = jax.device_put(_batch(name))
    conv = partial(linen.Conv, kernel_size=(3, 3), padding="VALID")
    body = conv(32), linen.relu, conv(64), linen.relu, lambda x: x.reshape(len(x), -1)
    net, optimizer = linen.Sequential([*body, linen.Dense(80), linen.relu, linen.Dense(10)]), optax.adam(_RATE)
    state = [params := jax.jit(net.init)(jax.random.key(0), x), optimizer.init(params)]

    @partial(jax.jit, donate_argnums=(0, 1))
    def compiled(params: Any, moments: Any, x: Any) -> tuple[Any, ...]:
        loss, gradients = jax.value_and_grad(
            lambda each: optax.softmax_cross_entropy_with_integer_labels(net.apply(each, x), y).mean()
        )(params)
        updates, moments = optimizer.update(gradients, moments)
        return optax.apply_updates(params, updates), moments, loss, gradients

    def step() -> dict[str, Any]:
        state[0], state[1], loss, gradients = compiled(*state, x)
        return {"loss": loss, "weights": state[0], "gradients": gradients}

    return Loop(None, step, jax.block_until_ready)


def tape_loop(name: str) -> Loop:
    import tensorflow as tf

    tf.config.threading.set_intra_op_parallelism_threads(1)
    tf.config.threading.set_inter_op_parallelism_threads(1)
    import keras_models

    model, batch = keras_models.build(name)

    @tf.function(autograph=False)
    def step(x: Any, y: Any) -> dict[str, Any]:
        with tf.GradientTape() as tape:
            loss = model.loss(y, model(x))
        gradients = tape.gradient(loss, model.trainable_variables)
        model.optimizer.apply(gradients, model.trainable_variables)
        return {"loss": loss, "gradients": gradients}

    return Loop(model, partial(step, *map(tf.constant, batch)), id)


LOOPS = {"nnx": nnx_loop, "linen": linen_loop, "tape": tape_loop}


class Match:
    def __init__(self, loop: Loop, logdir: str) -> None:
        self._loop, self._clock, self._lots = loop, StoppedClock(), random.Random(0)
        self._block(False, 3)
        self._steps = max(round(BLOCK_SECONDS / (self._block(False, 5) / 5)), 1)
        self._plain: list[float] = []  # the seconds of each block without Beholder
        started = time.process_time()
        from beholder_hooks import Beholder

        self._clock.install()
        RARE.install()
        self.beholder = Beholder(logdir, loop.model, strict=True)
        self.fixed = time.process_time() - started

    @property
    def step_seconds(self) -> float:
        return statistics.mean(self._plain) / self._steps

    def pairs(self, seconds: float) -> Iterator[Pair]:
        while seconds > 0:
            worker, rare = self._worker_time(), RARE.seconds
            blocks = {on: self._block(on, self._steps) for on in self._lots.sample((True, False), 2)}
            worker, plain = self._worker_time() - worker, blocks[False]
            seconds -= plain
            self._plain.append(plain)
            yield Pair(plain, blocks[True] - plain + worker, RARE.seconds - rare + worker)

    def close(self) -> None:
        self._clock.run(True)
        started = time.process_time()
        self.beholder.close()
        self.fixed += time.process_time() - started

    def _block(self, on: bool, steps: int) -> float:
        """Its CPU seconds, less the worker's."""
        self._clock.run(on)
        started = -self._worker_time() + time.process_time()
        for _ in range(steps):
            arguments = self._loop.step()
            if on:
                self.beholder.update(**arguments, learning_rate=_RATE)
        self._loop.wait(arguments)
        self._clock.run(False)
        return -self._worker_time() + time.process_time() - started

    def _worker_time(self) -> float:
        thread = hasattr(self, "beholder") and self.beholder._engine._sink._thread
        return time.clock_gettime(time.pthread_getcpuclockid(thread.ident)) if thread and thread.ident else 0.0


def whole_run(match: Match, logdir: str, seconds: float) -> list[str]:
    """From the import to the end of `close()`."""
    pairs = list(match.pairs(seconds))
    match.close()
    cost = (sum(each.extra for each in pairs) + match.fixed) / sum(each.plain for each in pairs)
    return [f"{cost:+.1%}", slowdown(pairs, match.fixed)]


def long_run(match: Match, logdir: str, seconds: float) -> list[str]:
    from viewer import watching

    list(match.pairs(1))
    engine = match.beholder._engine
    skip_the_start(engine)
    list(match.pairs(1))
    unwatched = list(match.pairs(seconds * 2 / 3))
    with watching(logdir):
        while not engine._schedule.demand.watched:
            next(match.pairs(1))
        watched = list(match.pairs(seconds / 3))
    match.close()
    return [slowdown(unwatched), slowdown(watched)]


def measure(loop: str, model: str, seconds: float, whole: bool) -> None:
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as logdir:
        match = Match(LOOPS[loop](model), logdir)
        figures = (whole_run if whole else long_run)(match, logdir, seconds)
    row(loop, model, f"{match.step_seconds * 1e3:,.1f} ms", *figures)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--loops", nargs="+", choices=LOOPS, default=list(LOOPS))
    parser.add_argument("--models", nargs="+", choices=CONVNET_BATCHES, default=["small", "medium"])
    parser.add_argument("--seconds", type=float, default=45, help="with Beholder on; a row takes twice as long")
    parser.add_argument("--whole", action="store_true", help="a whole run with its start and end, and not a long one")
    parser.add_argument("--here", action="store_true", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.here:
        logging.disable(logging.WARNING)
        measure(args.loops[0], args.models[0], args.seconds, args.whole)
        sys.exit()
    heading("Loop", "Model", "Step", *(["Whole run", "With less noise"] if args.whole else ["Unwatched", "Watched"]))
    environment = {**os.environ, "TF_CPP_MIN_LOG_LEVEL": "3", "OMP_NUM_THREADS": "1", **KEEP_MEMORY}
    for loop in args.loops:
        for model in args.models:
            arguments = ["--here", "--loops", loop, "--models", model, "--seconds", str(args.seconds)]
            arguments += ["--whole"] * args.whole
            # On one core, as the other benchmarks have one thread. XLA has no setting for that.
            pin = partial(os.sched_setaffinity, 0, sorted(os.sched_getaffinity(0))[:1])
            subprocess.run([sys.executable, __file__, *arguments], check=True, env=environment, preexec_fn=pin)
