"""What a whole one-minute run costs, from the import to the end of `close()`, beside `wandb.watch`.

Two identical models train by turns, in short blocks in random order; one is watched. The cost is the CPU time of the
watched one over its twin's, with all other threads and child processes charged to the watcher. The contender
"nothing" shows the noise. The wandb contenders need `pip install wandb`, and run offline.
"""

import argparse
import logging
import os
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
import torch_models
from measuring import KEEP_MEMORY, heading, row
from stopped_clock import BLOCK_SECONDS, StoppedClock

Update = Callable[[Any], object]
_MODELS = ("quick", "small", "medium", "wide", "resnet18", "gpt2")


@contextmanager
def nothing(model: Any, logdir: str, clock: StoppedClock) -> Iterator[Update]:
    yield lambda loss: None


@contextmanager
def ours(model: Any, logdir: str, clock: StoppedClock) -> Iterator[Update]:
    from beholder_hooks import Beholder

    clock.install()
    with Beholder(logdir, model, strict=True) as beholder:
        yield lambda loss: beholder.update(loss=loss)


@contextmanager
def wandb_watch(model: Any, logdir: str, clock: StoppedClock, every: int) -> Iterator[Update]:
    """It stores its histograms with the next `log`, which is called only as often as they are made."""
    os.environ.update(WANDB_MODE="offline", WANDB_ERROR_REPORTING="false", WANDB_SILENT="true")
    import wandb

    steps = iter(range(1, 1 << 62))
    with wandb.init(dir=logdir, mode="offline") as run:
        run.watch(model.net, log="all", log_freq=every)
        yield lambda loss: next(steps) % every or run.log({"loss": loss})
    wandb.teardown()  # ends its helper process, whose time only then counts as ours


CONTENDERS = {
    "nothing": nothing,
    "ours": ours,
    "wandb": partial(wandb_watch, every=1000),  # its default
    "wandb100": partial(wandb_watch, every=100),
}


def trainer(name: str) -> tuple[Any, Callable[[], Any]]:
    model = torch_models.build(name)
    optimizer = torch.optim.Adam(model.parameters(), 1e-6)

    def step() -> Any:
        optimizer.zero_grad()
        loss = model.loss()
        loss.backward()
        optimizer.step()
        return loss

    return model, step


def all_time() -> float:
    times = os.times()
    return time.process_time() + times.children_user + times.children_system


def measure(name: str, contender: str, seconds: float) -> None:
    (model, watched), (_, twin) = trainer(name), trainer(name)
    for _ in range(3):
        watched()
        started = time.thread_time()
        twin()
    size, clock, order = max(round(BLOCK_SECONDS / (time.thread_time() - started)), 1), StoppedClock(), random.Random(0)
    plain, steps = 0.0, 0
    with tempfile.TemporaryDirectory() as logdir:
        began = all_time()
        with ExitStack() as stack:
            update = stack.enter_context(CONTENDERS[contender](model, logdir, clock))
            opening = all_time() - began
            while plain < seconds:
                for on in order.sample((True, False), 2):
                    clock.run(on)
                    started = time.thread_time()
                    for _ in range(size):
                        update(watched()) if on else twin()
                    plain += 0 if on else time.thread_time() - started
                steps += size
            clock.run(True)
            closing = all_time()
        ended = all_time()
    cost = (ended - began) / plain - 2
    row(name, f"{plain / steps * 1e3:,.1f} ms", contender, f"{cost:+.1%}", f"{opening + ended - closing:.2f} s")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=_MODELS, default=_MODELS)
    parser.add_argument("--contenders", nargs="+", choices=CONTENDERS, default=list(CONTENDERS))
    parser.add_argument("--seconds", type=float, default=60)
    parser.add_argument("--here", action="store_true", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.here:
        logging.disable(logging.WARNING)
        measure(args.models[0], args.contenders[0], args.seconds)
        sys.exit()
    heading("Model", "Step", "Watcher", "Whole run", "Of which opening and closing")
    for name in args.models:
        for contender in args.contenders:
            arguments = ["--here", "--models", name, "--contenders", contender, "--seconds", str(args.seconds)]
            environment = {**os.environ, "OMP_NUM_THREADS": "1", **KEEP_MEMORY}
            subprocess.run([sys.executable, __file__, *arguments], check=True, env=environment)
