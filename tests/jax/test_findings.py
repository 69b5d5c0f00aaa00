"""The sick and healthy jobs get the findings that their torch twins do."""

import pytest

from beholder_hooks import Beholder, read_run
from tests.jax.jobs import Recipe, batches, in_linen, in_nnx, layer_name, on_tape

PLAIN, ROOTED = Recipe(), Recipe(root_after=1)
DEEP = Recipe(depth=12, activation="sigmoid", optimizer="sgd", width=32)
# The recipe, what the batches do, the finding, the layers that it may name, and a step that it spans.
JOBS = {
    "healthy": (PLAIN, {}, None, (), None),
    "warm-up": (PLAIN, {"rate": lambda step: 2e-3 * min(step / 200, 1)}, None, (), None),
    "backward NaN": (ROOTED, {"epsilon": lambda step: step != 137}, "non_finite", (1,), 137),
    "NaN batch": (PLAIN, {"scale": lambda step: float("nan") if step == 211 else 1}, "non_finite", (), 211),
    "exploding": (
        Recipe(depth=5, activation="leaky"),
        {"rate": lambda step: 2e-3 if step < 200 else 2},
        "exploding_gradients",
        (),
        None,
    ),
    "vanishing": (DEEP, {"rate": 0.1}, "vanishing_gradients", (0,), None),
    "stop_gradient": (Recipe(stop_after=1, optimizer="adamw"), {}, "not_learning", (1,), None),
    "rate of 0": (PLAIN, {"rate": 0}, "rate_too_low", (), None),
    "rate of 1e-8": (PLAIN, {"rate": 1e-8}, "rate_too_low", (), None),
    "rate too high": (Recipe(activation="tanh"), {"rate": 1.0}, "rate_too_high", (), None),
    "spike": (PLAIN, {"scale": lambda step: -10 if step == 250 else 1}, "loss_spike", (), 250),
}
# Compiling them takes most of the time, so only Linen has them all.
TRIED = {
    in_linen: JOBS,
    in_nnx: ("healthy", "NaN batch", "stop_gradient", "rate of 0"),
    on_tape: ("healthy", "backward NaN", "exploding", "vanishing", "stop_gradient", "rate of 0"),
}


def findings(logdir, job, without=()):
    with Beholder(logdir, next(job), strict=True) as beholder:
        for arguments in job:
            beholder.update(**{key: value for key, value in arguments.items() if key not in without})
    return read_run(logdir).findings()


@pytest.mark.parametrize(("framework", "name"), [(each, name) for each, names in TRIED.items() for name in names])
def test_a_job_gets_its_finding_and_no_other(logdir, framework, name):
    recipe, meddling, kind, layers, step = JOBS[name]
    found = findings(logdir, framework(recipe, batches(300, **meddling)), without=["activations"])
    assert [finding.kind for finding in found] == [kind] * bool(kind), found
    names = [layer_name(framework, at) for at in layers]
    assert not names or found[0].tensor.partition("/")[2].rpartition("/")[0] in names, found
    assert step is None or step == found[0].first_step <= found[0].last_step, found
    assert not layers or ("guessed from their names" in found[0].message) == (framework is in_linen)


@pytest.mark.parametrize(
    ("recipe", "meddling", "expected"),
    [
        (PLAIN, {}, []),
        (Recipe(activation="tanh"), {}, []),
        (Recipe(activation="tanh"), {"scale": 1000}, [("saturated_units", "activations/hidden0")]),
        (PLAIN, {"scale": 0}, [("dead_units", "activations/hidden0")]),
    ],
)
def test_activations_are_judged_by_their_values_whatever_they_are_called(logdir, recipe, meddling, expected):
    found = findings(logdir, in_linen(recipe, batches(80, **meddling)))
    assert [(finding.kind, finding.tensor) for finding in found] == expected
