"""Late in a run of short steps, most steps take a short way. It must tell what the long way tells."""

from itertools import count

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from beholder_hooks import Beholder, read_run
from beholder_hooks.core.training import norm_meter
from beholder_hooks.core.training.messages import LiveFrame
from beholder_hooks.core.training.worker_link import WorkerLink
from tests.jax.jobs import Recipe, batches, in_linen, in_nnx, on_tape, slowly
from tests.support.stretches import both_ways, counting_long_ways
from tests.support.watching import configure, until, watching

FAULT = 301


@pytest.fixture(autouse=True)
def short_start(monkeypatch):
    monkeypatch.setattr(norm_meter, "_FIRST_UPDATES", (40, 40))


@pytest.mark.parametrize("fault", ["", "nan"])
@pytest.mark.parametrize(
    ("framework", "waits"), [(in_linen, False), (in_linen, True), (in_nnx, False), (on_tape, False)]
)
def test_the_trace_and_a_late_nan_are_the_same(tmp_path, framework, waits, fault):
    def job(logdir, tick):
        data = batches(360, epsilon=lambda step: float(not (fault and step == FAULT)))
        updates = framework(Recipe(root_after=1), data)
        with Beholder(logdir, next(updates), strict=True) as beholder:
            for arguments in updates:
                tick()
                beholder.update(**(jax.block_until_ready(arguments) if waits else arguments))

    findings = both_ways(tmp_path, job).findings()
    assert [(each.kind, each.first_step) for each in findings] == [("non_finite", FAULT)] * bool(fault)


@pytest.mark.parametrize("habit", ["reuses the tree", "changes the tree", "begins to donate"])
def test_a_queued_step_never_gets_the_figures_of_another(logdir, habit):
    tree = {}
    with counting_long_ways() as (tick, _), Beholder(logdir, strict=True) as beholder:
        for step in range(250):
            loss, gradient = slowly((1 + step / 1000, jnp.full(4, 1 + step / 100)), 3)
            tree = tree if habit == "reuses the tree" else {}
            tree["w"] = gradient
            tick()
            beholder.update(loss=loss, gradients=tree)
            if habit == "changes the tree":
                tree["w"] = jnp.zeros(4)
            elif habit == "begins to donate" and step > 150:
                loss.delete()
                gradient.delete()
    trace = read_run(logdir).trace()
    assert trace["step"].tolist() == list(range(250))
    for key, truth in (("loss", 1 + trace["step"] / 1000), ("gradient_norm", 2 + trace["step"] / 50)):
        known = ~np.isnan(trace[key])
        assert known.mean() > 0.8 and known[-20:].all()
        np.testing.assert_allclose(trace[key][known], truth[known], rtol=1e-4)


def test_a_picture_of_a_queued_step_is_passed_on_when_it_arrives_and_not_with_the_next(logdir, monkeypatch):
    configure(logdir, fps=2.5)  # one in 40 steps, and so most are far from a keyframe
    delays, post, steps = [], WorkerLink._post, count()

    def note(link, message):
        if isinstance(message, LiveFrame) and message.step > 256:  # after the early captures
            delays.append(beholder._engine._steps.last - message.step)
        post(link, message)

    def update():
        loss, weights = slowly((1.0, {"w": jnp.full(4, float(next(steps)))}), 10)
        tick()
        beholder.update(loss=loss, weights=weights)
        jax.block_until_ready(weights)

    monkeypatch.setattr(WorkerLink, "_post", note)
    with counting_long_ways() as (tick, _), Beholder(logdir, strict=True) as beholder, watching(logdir, "weights/w"):
        until(lambda: sum(map(bool, delays)) >= 4, update, seconds=120)
    assert max(delays) <= 12
