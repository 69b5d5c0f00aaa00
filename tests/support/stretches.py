"""Runs a job with and without stretches, on a clock that only its steps move."""

from contextlib import contextmanager

import numpy as np
import pytest

from beholder_hooks import read_run
from beholder_hooks.core.training import clock, engine

STEP_SECONDS = 0.01


class Ticks:
    def __init__(self):
        self.now = 0.0

    def __call__(self):
        self.now += STEP_SECONDS


@contextmanager
def counting_long_ways(allow_stretches=True):
    """Yields what moves the clock by a step, and a list with an entry for each step that took the long way."""
    ticks, long_ways, long_way = Ticks(), [], engine.Engine._go_the_long_way
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(clock, "DEFAULT", clock.Clock(now=lambda: ticks.now, cpu=lambda: 0.0))
        patch.setattr(engine.Engine, "_go_the_long_way", lambda *given: long_ways.append(1) or long_way(*given))
        if not allow_stretches:
            patch.setattr(engine, "open_stretch", lambda *_: None)
        yield ticks, long_ways


def both_ways(folder, job, is_estimable=True):
    """`job(logdir, tick)` trains. Returns its run with stretches, once that is seen to agree with the one without."""
    runs = []
    for allowed in (False, True):
        with counting_long_ways(allowed) as (tick, long_ways):
            job(folder / str(allowed), tick)
        runs.append(read_run(folder / str(allowed)))
    plain, quick = (run.trace() for run in runs)
    assert len(long_ways) < 0.75 * len(quick["step"])
    assert quick.keys() == plain.keys()
    for key in ("step", "learning_rate", *(key for key in plain if key.startswith("loss"))):
        np.testing.assert_array_equal(quick[key], plain[key], key)
    exact = ~(quick["gradient_norm_estimated"] | plain["gradient_norm_estimated"])
    unknown = np.isnan([quick["gradient_norm"], plain["gradient_norm"]])
    exact &= ~unknown.any(0)
    np.testing.assert_allclose(quick["gradient_norm"][exact], plain["gradient_norm"][exact], rtol=1e-5)
    assert np.array_equal(*unknown) if is_estimable else unknown.any(1).all()
    told = [[_essence(each) for each in run.findings()] for run in runs]
    assert told[1] == told[0]
    return runs[1]


def _essence(finding):
    details = finding.tensor, finding.operation, finding.location, finding.examples
    return finding.kind, *((finding.first_step, *details) if finding.kind in ("non_finite", "loss_spike") else ())
