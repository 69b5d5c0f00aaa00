"""Small checkpoints, and the `inspect` command on them."""

import contextlib
import io
import json
import os
from types import SimpleNamespace

import numpy as np
from safetensors.numpy import save_file

from beholder_hooks.cli.main import main


class Marker:
    """Unpickling it makes a folder."""

    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)


def model(step=0):
    """Weights that drift a little with each step."""
    start, drift = np.random.default_rng(0), np.random.default_rng(step + 1)
    shapes = {"embed.weight": (300, 48), **{f"h.{n}.fc.weight": (64, 48) for n in range(5)}}
    shapes |= {f"h.{n}.fc.bias": (64,) for n in range(5)}
    return {
        name: (start.normal(0, 0.02, shape) + bool(step) * drift.normal(0, 5e-4, shape)).astype(np.float32)
        for name, shape in shapes.items()
    }


def save(path, tensors):
    """`path` is a file, or a folder for `model.safetensors`."""
    file = path if path.suffix else path / "model.safetensors"
    file.parent.mkdir(parents=True, exist_ok=True)
    save_file({name: np.ascontiguousarray(values) for name, values in tensors.items()}, file)
    return path


def cut_short(file):
    """Long ago, so that it is not taken for a file that is being written."""
    os.truncate(file, file.stat().st_size // 2)
    os.utime(file, (1e9, 1e9))


def run(*arguments):
    out, err = io.StringIO(), io.StringIO()
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        status = main(["inspect", *map(str, arguments)])
    return SimpleNamespace(status=status, out=out.getvalue(), err=err.getvalue())


def inspected(*arguments):
    done = run(*arguments, "--json")
    assert done.out, done.err
    described = json.loads(done.out, parse_constant=_refuse)
    assert done.status == (1 if described["findings"] else 0), done.err
    return described


def found(*arguments):
    findings = inspected(*arguments)["findings"]
    return [(f["kind"], f["tensor"].removeprefix("weights/"), f["first_step"], f["last_step"]) for f in findings]


def _refuse(constant):
    raise AssertionError(f"{constant} is not JSON")
