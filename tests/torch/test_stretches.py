"""Most steps take a short way. It must tell what the long way tells."""

import math
import threading

import lightning.pytorch as lightning
import numpy as np
import pytest
import torch
from torch import nn

from beholder_hooks import Beholder, read_run
from beholder_hooks.core.training import engine, norm_meter
from beholder_hooks.torch import BeholderCallback
from beholder_hooks.torch.replay.running_pass import loss_in_progress
from tests.support.lightning_jobs import classifier, fit
from tests.support.stretches import both_ways, counting_long_ways
from tests.support.torch_jobs import IMAGES, LABELS, bits, convnet
from tests.support.watching import status, until

FAULT, STEPS = 301, 380


@pytest.fixture(autouse=True)
def short_start(monkeypatch):
    monkeypatch.setattr(engine, "_THOROUGH_UPDATES", 40)
    monkeypatch.setattr(norm_meter, "_FIRST_UPDATES", (40, 40))


class Net(nn.Module):
    def __init__(self, bias):
        super().__init__()
        self.first, self.drop, self.last = nn.Linear(64, 32, bias), nn.Dropout(0.1), nn.Linear(32, 10)

    def forward(self, x, floor):
        return self.last((self.drop(self.first(x)).square() + floor).sqrt())


def in_parts(loss):
    return {"most": loss * 0.75, "rest": loss.item() / 4}


def job(
    fault="",
    order="after",
    every=1,
    number=lambda step: None,
    clip=False,
    bias=True,
    named=lambda loss: loss,
    **options,
):
    def run(logdir, tick):
        torch.manual_seed(0)
        model = Net(bias)
        optimizer = torch.optim.Adam(model.parameters(), 1e-2)
        schedule = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.999)
        with Beholder(logdir, model, strict=True, **options) as beholder:
            for step in range(STEPS if not fault.startswith("nan") else FAULT + 4):
                now, rows = fault * (step == FAULT), torch.randint(len(IMAGES), (32,))
                x, floor = IMAGES[rows].flatten(1), torch.tensor(0.0 if now == "nan in backward" else 1.0)
                x[5] *= {"nan in input": math.nan, "spike": 3000}.get(now, 1)
                rows[5] += now == "spike"  # and the label of another digit
                loss = nn.functional.cross_entropy(model(x, floor=floor), LABELS[rows])
                loss.backward()
                if clip:
                    nn.utils.clip_grad_norm_(model.parameters(), 0.01)
                tick()
                if order == "before":
                    beholder.update(step=number(step), loss=named(loss))
                if now == "nan in optimizer":
                    optimizer.param_groups[0]["lr"] = math.nan
                if step % every == every - 1:
                    optimizer.step()
                    schedule.step()
                    if fault != "not cleared" or step < 270:
                        optimizer.zero_grad()
                if order == "after":
                    beholder.update(step=number(step), loss=named(loss))

    return run


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"order": "before"},
        {"every": 3},
        {"every": 3, "order": "before"},
        {"clip": True},
        {"number": lambda step: 1000 + 5 * step + 2 * (step > 333)},
        {"bias": False},
        {"named": in_parts},
        {"named": lambda loss: {"total": loss, "odd": loss.item() if int(loss * 1e4) % 2 else None}},
    ],
    ids=["plain", "update first", "accumulated", "both", "clipped", "numbered", "no bias", "parts", "total"],
)
def test_a_healthy_run_has_the_same_trace(tmp_path, settings):
    run = both_ways(tmp_path, job(**settings))
    assert not run.findings() and len(run.trace()["step"]) == STEPS
    estimates, truth = run.trace(), read_run(tmp_path / "False").trace()
    assert np.median(abs(np.log(estimates["gradient_norm"] / truth["gradient_norm"]))) < 0.3


@pytest.mark.parametrize(
    ("fault", "kind", "operation"),
    [
        ("nan in input", "non_finite", "input"),
        ("nan in backward", "non_finite", "sqrt"),
        ("nan in optimizer", "non_finite", "optimizer"),
        ("spike", "loss_spike", ""),
    ],
)
@pytest.mark.parametrize("settings", [{}, {"bias": False}, {"named": in_parts}], ids=["plain", "no bias", "parts"])
def test_a_late_fault_has_its_step_and_cause(tmp_path, fault, kind, operation, settings):
    run = both_ways(tmp_path, job(fault, **settings))
    (finding,) = run.findings()
    assert (finding.kind, finding.first_step, finding.operation) == (kind, FAULT, operation)
    assert FAULT in run.steps
    if fault in ("nan in input", "spike"):
        assert 5 in finding.examples


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"order": "before"},
        {"every": 3},
        {"clip": True},
        {"fault": "spike"},
        {"fault": "nan in backward"},
        {"fault": "nan in backward", "overhead": 1},  # at which these steps count as slow
    ],
    ids=lambda settings: " ".join(map(str, settings.values())),
)
def test_while_every_norm_is_measured_the_norms_and_the_findings_are_the_same(tmp_path, monkeypatch, settings):
    monkeypatch.setattr(norm_meter, "_FIRST_UPDATES", (1000, 1000))
    run = both_ways(tmp_path, job(**settings))
    assert not run.trace()["gradient_norm_estimated"].any()
    messages = [[each.message for each in one.findings()] for one in (run, read_run(tmp_path / "False"))]
    assert messages[0] == messages[1] and len(messages[0]) == ("fault" in settings)


def test_gradients_that_stop_being_cleared_are_noticed(tmp_path):
    assert "gradients_not_cleared" in {each.kind for each in both_ways(tmp_path, job("not cleared")).findings()}


def test_training_is_bit_identical_and_a_pause_shows_its_last_step(logdir):
    def trained(update, steps):
        model = convnet()
        optimizer, beholder = (
            torch.optim.Adam(model.parameters(), 1e-2),
            update and Beholder(logdir, model, strict=True),
        )
        for _ in range(steps):
            optimizer.zero_grad()
            loss = nn.functional.cross_entropy(model(IMAGES[:16]), LABELS[:16])
            loss.backward()
            optimizer.step()
            if beholder:
                beholder.update(loss=loss)
        return bits(model), beholder

    with counting_long_ways() as (tick, long_ways):
        watched, beholder = trained(True, 200)
        assert len(long_ways) < 150
        until(lambda: status(logdir)["step"] == 199 and len(read_run(logdir).trace()["step"]) == 200, tick)
        beholder.close()
    assert watched == trained(False, 200)[0]


@pytest.mark.parametrize("size", [2, 100, 1000])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.int64])
def test_a_tensor_whose_memory_has_been_freed_is_not_read(logdir, size, dtype):
    gone = torch.ones(size, size, dtype=dtype)
    with pytest.warns(UserWarning, match="freed|unallocated"), Beholder(logdir) as beholder:
        for step in range(3):
            beholder.update(arrays={"gone": gone, "kept": torch.ones(3)})
            gone.untyped_storage().resize_(0) if not step else None
    assert list(read_run(logdir).frame(2)) == ["arrays/kept"]


@pytest.mark.parametrize("fault", [False, True])
def test_lightning_has_the_same_trace_and_finding(tmp_path, fault):
    def run(logdir, tick):
        class Module(type(classifier(lightning))):
            def training_step(self, batch):
                tick()
                batch[0][3] *= math.nan if fault and self.global_step == FAULT else 1
                return nn.functional.cross_entropy(self.net(batch[0]), batch[1])

        fit(lightning, Module(), [BeholderCallback(logdir, strict=True)], max_steps=FAULT + 5)

    found = [
        (each.first_step, each.operation, each.examples)
        for each in both_ways(tmp_path, run, is_estimable=False).findings()
    ]
    assert found == [(FAULT, "input", (3,))] * fault


def test_the_loss_of_another_threads_backward_pass_is_not_ours():
    inside, done, seen = threading.Event(), threading.Event(), []
    loss = torch.ones(1, requires_grad=True).sum()
    loss.register_hook(lambda _: (seen.append(loss_in_progress()), inside.set(), done.wait(60), None)[-1])
    thread = threading.Thread(target=loss.backward)
    thread.start()
    assert inside.wait(60)
    ours = loss_in_progress()
    done.set()
    thread.join()
    assert ours is None and seen[0] is loss
