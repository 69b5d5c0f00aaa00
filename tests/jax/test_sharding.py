"""Arrays that are spread over devices, and over processes."""

import subprocess
import sys
from math import sqrt

import numpy as np
import pytest

from beholder_hooks import read_run
from tests.support.programs import free_ports
from tests.support.watching import ROOT, takes

VALUES = np.arange(400 * 900, dtype=np.float32).reshape(400, 900)


def run_job(logdir, *places):
    command = [sys.executable, "-m", "tests.jax.sharded_job", logdir]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    jobs = [subprocess.Popen([*command, *map(str, place)], cwd=ROOT, **pipes) for place in places]
    try:
        for job in jobs:
            errors = job.communicate(timeout=240)[1]
            assert job.returncode == 0, errors[-3000:]
    finally:
        for job in jobs:
            job.kill()
    return read_run(logdir)


def test_an_array_on_four_devices_is_shown_and_measured_whole_without_being_gathered(logdir):
    run = run_job(logdir, ())
    for name in ("rows", "tiles", "columns", "whole"):
        section, pill = run.frame(11)[f"weights/{name}"], run.health(11)[f"weights/{name}"]
        np.testing.assert_array_equal(section.sample, VALUES[np.ix_(*section.ranges)] + 12)
        assert (pill.count, pill.min, pill.max) == (VALUES.size, 12, VALUES.max() + 12)
        assert pill.variance == pytest.approx(VALUES.astype(float).var(), rel=1e-4)
    assert run.trace()["loss"].tolist() == list(range(1, 13))
    assert run.trace()["gradient_norm"] == pytest.approx([2 * sqrt(4 * VALUES.size)] * 12, rel=1e-4)
    assert "the first at [150, 440]" in run.findings()[0].message


def test_of_two_processes_only_the_first_writes_and_it_says_what_it_holds(logdir):
    (port,) = free_ports(1)
    run = run_job(logdir, (0, port), (1, port))
    frame = run.frame(11)
    assert len(takes(logdir)) == 1 and run.trace()["gradient_norm_estimated"].all()
    assert "this process's shard [0:200, 0:900] of [400, 900]" in frame["weights/rows"].notes
    assert frame["weights/tiles"].shape == (400, 450) and frame["weights/columns"].shape == (400, 900)
    for section in (frame[f"weights/{name}"] for name in ("rows", "tiles", "columns")):
        np.testing.assert_array_equal(section.sample, VALUES[np.ix_(*section.ranges)] + 12)
