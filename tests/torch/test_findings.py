"""Sick jobs get their one finding, and healthy jobs get none."""

import importlib.util
import json
import logging

import lightning.pytorch as lightning
import pytest
import torch
from torch import nn
from transformers import TrainerCallback

from beholder_hooks import Beholder, BeholderWarning, read_run
from beholder_hooks.cli.main import main
from beholder_hooks.torch import BeholderCallback, BeholderTrainerCallback
from tests.support import lightning_jobs, trainer_jobs
from tests.support.torch_jobs import IMAGES, LABELS
from tests.support.watching import ROOT

PUBLIC_JOBS = ROOT.parent / "shared" / "jobs.py"


@pytest.mark.skipif(not PUBLIC_JOBS.exists(), reason="the public jobs, ../shared/jobs.py, are not beside the project")
def test_the_public_jobs_get_the_right_answers():
    spec = importlib.util.spec_from_file_location("jobs", PUBLIC_JOBS)
    spec.loader.exec_module(jobs := importlib.util.module_from_spec(spec))
    assert {name: wrong for name, job in jobs.JOBS.items() if (wrong := jobs.mistake(job))} == {}


class Apply(nn.Module):
    """A nonlinearity that we cannot recognise by its class."""

    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


class Functional(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.first, self.second, self.function = nn.Linear(64, 64), nn.Linear(64, 10), function

    def forward(self, x):
        return self.second(self.function(self.first(x.flatten(1))))


def stack(depth, activation, width=48, norm=nn.Identity):
    layers = [
        part for at in range(depth) for part in (nn.Linear(width if at else 64, width), norm(width), activation())
    ]
    return nn.Sequential(nn.Flatten(), nn.Sequential(*layers), nn.Linear(width, 10))


def convolutions():
    blocks = [nn.Conv2d(1, 32, 3, padding=1), nn.ReLU(), nn.Conv2d(32, 32, 3, stride=2), nn.ReLU()]
    return nn.Sequential(*blocks, nn.Flatten(), nn.Linear(288, 10))


def transformer():
    layer = nn.TransformerEncoderLayer(16, 2, 32, batch_first=True, norm_first=True)
    encoder = nn.TransformerEncoder(layer, 3, enable_nested_tensor=False)
    return nn.Sequential(nn.Flatten(1, 2), nn.Linear(8, 16), encoder, nn.Flatten(), nn.Linear(128, 10))


def zero_head():
    model = stack(4, nn.ReLU)
    nn.init.zeros_(model[2].weight)
    return model


def diagnose(logdir, build, optimizer="Adam", lr=2e-3, meddle=None, gain=1, batch=32, steps=300, **options):
    torch.manual_seed(1)
    model = build()
    optimizer = getattr(torch.optim, optimizer)(model.parameters(), lr)
    with Beholder(logdir, model, **{"strict": True, **options}) as beholder:
        for step in range(steps):
            if meddle:
                with torch.no_grad():
                    meddle(step, model, optimizer)
            rows = torch.randint(len(IMAGES), (batch,))
            optimizer.zero_grad()
            loss = nn.functional.cross_entropy(model(IMAGES[rows] * gain), LABELS[rows])
            loss.backward()
            optimizer.step()
            beholder.update(loss=loss)
            if beholder.should_stop:
                break
    return read_run(logdir).findings()


def at(when, action):
    return lambda step, model, optimizer: step == when and action(model, optimizer)


def set_lr(lr):
    return lambda model, optimizer: optimizer.param_groups[0].update(lr=lr)


HEALTHY = {
    "deep and narrow": {"build": lambda: stack(10, nn.ReLU, 16)},
    "very deep with Adam": {"build": lambda: stack(14, nn.ReLU), "lr": 1e-3},
    "biases before batch norm": {"build": lambda: stack(3, nn.ReLU, norm=nn.BatchNorm1d), "optimizer": "SGD", "lr": 0.01},
    "one example a batch": {"build": lambda: stack(3, nn.ReLU), "batch": 1, "steps": 600},
    "tanh at a high rate": {"build": lambda: stack(2, nn.Tanh), "lr": 0.01},
    "three sigmoids": {"build": lambda: stack(3, nn.Sigmoid), "optimizer": "SGD", "lr": 0.5},
    "a sure sigmoid output": {"build": lambda: nn.Sequential(stack(1, nn.ReLU), nn.Sigmoid(), Apply(lambda p: 9 * p)), "lr": 0.01, "gain": 30},
    "convolutions": {"build": convolutions, "lr": 5e-3},
    "a transformer under SGD": {"build": transformer, "optimizer": "SGD", "lr": 0.01},
    "a zero head under warm-up": {"build": zero_head, "meddle": lambda step, _, o: set_lr(1e-6 * step)(_, o)},
    "a tiny learning rate": {"build": lambda: stack(2, nn.GELU, norm=nn.LayerNorm), "lr": 1e-6},
    "a schedule that ends at zero": {"build": convolutions, "meddle": at(20, set_lr(0.0))},
}  # fmt: skip


@pytest.mark.parametrize("name", HEALTHY)
def test_a_healthy_job_gets_no_finding(logdir, name):
    assert diagnose(logdir, **HEALTHY[name]) == []


SICK = {
    "a poisoned weight": ("non_finite", "", 150, {"build": convolutions, "meddle": at(150, lambda m, _: m[2].weight[3, 1].fill_(torch.nan))}),
    "an explosion that ends in NaN": ("non_finite", "", None, {"build": lambda: stack(4, nn.Identity), "optimizer": "SGD", "lr": 0.1, "meddle": at(70, set_lr(30.0))}),
    "too high a rate from the start": ("exploding_gradients", "gradients/", None, {"build": lambda: stack(5, nn.LeakyReLU), "lr": 1.0}),
    "an explosion that kills its ReLUs": ("exploding_gradients", "gradients/", 280, {"build": lambda: stack(5, nn.ReLU), "meddle": at(280, set_lr(3.0))}),
    "nine sigmoids": ("vanishing_gradients", "gradients/1.0.weight", None, {"build": lambda: stack(9, nn.Sigmoid), "optimizer": "SGD"}),
    "dead filters": ("dead_units", "activations/2", 40, {"build": convolutions, "meddle": at(40, lambda m, _: m[2].bias[2:].fill_(-50))}),
    "a wholly dead layer": ("dead_units", "activations/1.3", 0, {"build": lambda: stack(3, nn.ReLU), "meddle": at(0, lambda m, _: m[1][3].bias.fill_(-9))}),
    "dead behind a function": ("dead_units", "activations/first", 9, {"build": lambda: Functional(torch.relu), "meddle": at(9, lambda m, _: m.first.bias[4:].fill_(-9))}),
    "sigmoids on raw pixels": ("saturated_units", "activations/1.2", 0, {"build": lambda: stack(2, nn.Sigmoid), "gain": 255}),
    "saturated behind a function": ("saturated_units", "activations/first", 0, {"build": lambda: Functional(torch.tanh), "gain": 255}),
    "a detach in the middle": ("not_learning", "weights/first.weight", None, {"build": lambda: Functional(torch.Tensor.detach)}),
    "a rate of zero": ("not_learning", "weights/0.weight", None, {"build": convolutions, "lr": 0.0}),
}  # fmt: skip


@pytest.mark.parametrize("name", SICK)
def test_a_sick_job_gets_its_one_finding(logdir, name):
    kind, tensor, step, job = SICK[name]
    (finding,) = diagnose(logdir, **job)
    assert finding.kind == kind and finding.tensor.startswith(tensor)
    assert step is None or finding.first_step <= step <= finding.last_step


def backward_nan(step):
    """From the given step on, the gradient into layer 1.3 is NaN while the forward pass stays finite."""

    def build():
        model, calls = stack(3, nn.ReLU), iter(range(10**6))
        model[1][5] = Apply(lambda x: x + (x * 0).sqrt() if next(calls) >= step else x)
        return model

    return build


def test_a_backward_nan_is_told_in_one_sentence_once_in_the_log_and_by_report(logdir, caplog, capsys):
    told = []
    with caplog.at_level(logging.WARNING):
        (finding,) = diagnose(logdir, backward_nan(77), on_finding=told.append)
    sentence = "NaN first appeared at step 77 in the gradient of 1.3.weight; the loss followed at step 78."
    assert finding.message.startswith(sentence) and len(told) == len(caplog.records) == 1
    run = read_run(logdir)
    assert (
        run.health(77)["gradients/1.3.weight"].nan and not run.health(77)["gradients/2.weight"].nan and 77 in run.steps
    )
    assert main(["report", str(logdir)]) == 1 and "1.3.weight" in capsys.readouterr().out
    assert main(["report", str(logdir), "--json"]) == 1
    assert json.loads(capsys.readouterr().out) == [{"run": ".", **vars(finding)}]


def test_report_exits_with_zero_for_a_healthy_run_and_two_for_no_run(logdir, capsys):
    diagnose(logdir, convolutions, steps=3)
    assert main(["report", str(logdir)]) == 0 and main(["report", str(logdir / "nowhere")]) == 2
    assert "No findings" in capsys.readouterr().out


def test_every_step_names_the_layer_of_a_forward_nan(logdir):
    def build():
        model, calls = stack(3, nn.ReLU), iter(range(10**6))
        model[1][5] = Apply(lambda x: x.log() if next(calls) == 21 else x)
        return model

    (finding,) = diagnose(logdir, build, steps=30, health="every_step")
    assert (finding.tensor, finding.first_step, finding.last_step) == ("activations/1.5", 21, 21)


def test_an_on_finding_function_that_raises_does_not_stop_training(logdir):
    with pytest.warns(BeholderWarning, match="on_finding"):
        diagnose(logdir, backward_nan(5), steps=20, on_finding=lambda finding: 1 / 0, strict=False)
    assert read_run(logdir).steps[-1] == 19


def test_stop_ends_a_custom_loop(logdir):
    diagnose(logdir, backward_nan(21), on_finding="stop")
    assert read_run(logdir).steps[-1] == 21


def test_lightning_finds_the_layer_although_clipping_spreads_the_nan_and_stops(logdir):
    module = lightning_jobs.classifier(lightning)
    module.net, module.on_train_batch_end = backward_nan(21)(), lambda *_: None
    callback = BeholderCallback(logdir, on_finding="stop", strict=True)
    trainer = lightning_jobs.fit(lightning, module, [callback], max_epochs=20, gradient_clip_val=1.0)
    (finding,) = read_run(logdir).findings()
    assert (finding.tensor, finding.first_step, trainer.global_step) == ("gradients/net.1.3.weight", 21, 22)


def test_hugging_face_finds_the_layer_although_clipping_spreads_the_nan_and_stops(logdir):
    class Poison(TrainerCallback):
        def on_step_begin(self, args, state, control, model, **_):
            if state.global_step == 20:
                model.transformer.h[0].mlp.act = Apply(lambda x: x + (x * 0).sqrt())

    job = trainer_jobs.trainer(logdir, Poison(), BeholderTrainerCallback(on_finding="stop", strict=True), max_steps=99)
    job.train()
    (finding,) = read_run(logdir).findings()
    assert (finding.tensor, finding.first_step, job.state.global_step) == (
        "gradients/transformer.h.0.mlp.c_fc.weight",
        21,
        21,
    )
