"""Histograms of GPT-2 beside `add_histogram`, the cost of `health="every_step"`, and the `health_pills` route."""

import json
import statistics
import tempfile
import time

import numpy as np
import torch_models
from frame import add_histograms
from measuring import heading, interleaved, row, spread
from tensorboard.plugins.base_plugin import TBContext
from tensorboardX import SummaryWriter
from werkzeug.test import Client

from beholder_hooks import Beholder
from beholder_hooks.plugin.plugin import BeholderPlugin


def drained(beholder: Beholder) -> None:
    """Waits for the worker, so that its time counts."""
    link, take = beholder._engine._sink, beholder._engine._take
    while link.queued_bytes:
        link.exchange(take.number, take.last_step)
        time.sleep(0.002)


def histograms(health: str) -> None:
    model = torch_models.build("gpt2")
    options = {"include": "weights/*", "health": health, "histogram_every": 1, "overhead": 1e-6}
    with (
        tempfile.TemporaryDirectory() as logdir,
        Beholder(logdir, model, **options) as beholder,
        SummaryWriter(f"{logdir}/peer") as writer,
    ):
        contenders = {
            "ours": lambda: (beholder.update(), drained(beholder)),
            "peer": lambda: add_histograms(model, writer),
        }
        times = interleaved(contenders, 8)
    ratio = statistics.median(times["peer"]) / statistics.median(times["ours"])
    row(
        "alone" if health == "off" else "with a census",
        spread(times["ours"], 1e3, " ms"),
        spread(times["peer"], 1e3, " ms"),
        f"{ratio:.0f}x",
    )


def every_step(name: str) -> None:
    model = torch_models.build(name)
    with (
        tempfile.TemporaryDirectory() as logdir,
        Beholder(logdir, model, health="every_step", histogram_every=0, overhead=1e-6) as beholder,
    ):

        def watched() -> None:
            beholder.update(loss=train())
            drained(beholder)

        def train() -> object:
            model.zero_grad()
            (loss := model.loss()).backward()
            return loss

        times = interleaved({"on": watched, "off": train}, 15)  # the second pass of a step costs us nothing
    row(name, spread([on - off for on, off in zip(times["on"], times["off"], strict=True)], 1e3, " ms"))


def route() -> None:
    arrays = {f"t{at}": np.ones(4) for at in range(8)}
    with tempfile.TemporaryDirectory() as logdir:
        with Beholder(logdir, health="every_step", histogram_every=0) as beholder:
            for step in range(100_000):
                beholder.update(arrays=arrays)
                if step % 1000 == 0:
                    drained(beholder)
        client = Client(BeholderPlugin(TBContext(logdir=logdir)).get_plugin_apps()["/health_pills"])
        steps, form = (
            iter(np.random.default_rng(0).integers(100_000, size=50)),
            {"node_names": json.dumps(["arrays/t3"])},
        )
        one = {"one": lambda: client.post(data={**form, "step": next(steps)}).json["arrays/t3"]}
        times = interleaved({**one, "sample": lambda: client.post(data=form).json["arrays/t3"]}, 50)
    heading("`health_pills` in 100,000 steps: one step", "A sample of steps")
    row(spread(times["one"], 1e3, " ms"), spread(times["sample"], 1e3, " ms"))


if __name__ == "__main__":
    heading("Histograms of GPT-2's weights", "Ours", "`add_histogram`", "Ratio")
    histograms("off")
    histograms("every_step")
    heading("Model", '`health="every_step"`, for each step')
    for name in ("small", "resnet18", "gpt2"):
        every_step(name)
    route()
