"""Imports point inwards, and no framework is loaded before the user has loaded it."""

import ast

import pytest

from tests.support.programs import python
from tests.support.watching import ROOT

FRAMEWORKS = {"torch", "tensorflow", "jax", "keras", "tf_keras", "lightning", "pytorch_lightning", "transformers"}
MAY_IMPORT = {
    "core": {"core"},
    "tf": {"core", "tf"},
    "torch": {"core", "torch"},
    "plugin": {"core", "events", "plugin"},
    "events": {"core", "events"},
    "whatif": {"events", "plugin", "whatif"},
    "cli": {"core", "cli"},
}


@pytest.mark.parametrize("package", MAY_IMPORT)
def test_imports_point_inwards(package):
    imported = set()
    for path in (ROOT / "beholder_hooks" / package).rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom):
                imported |= {f"{node.module}.{alias.name}" for alias in node.names}
            elif isinstance(node, ast.Import):
                imported |= {alias.name for alias in node.names}
    assert {name.split(".")[1] for name in imported if name.startswith("beholder_hooks.")} <= MAY_IMPORT[package]
    if package not in ("tf", "torch"):
        assert not {name.split(".")[0] for name in imported} & FRAMEWORKS


def test_numpy_training_and_the_plugin_load_no_framework(logdir):
    done = python(
        """
        import sys, beholder_hooks, beholder_hooks.tf, beholder_hooks.torch, beholder_hooks.plugin.plugin
        with beholder_hooks.Beholder(sys.argv[1]) as beholder:
            beholder.update(arrays=[[1.0]])
        print(*sys.modules)
        """,
        logdir,
    )
    assert not set(done.stdout.split()) & FRAMEWORKS


@pytest.mark.parametrize("backend", ["torch", "jax"])
def test_the_keras_callback_imports_without_tensorflow(backend):
    code = "import sys; sys.modules['tensorflow'] = None; from beholder_hooks.tf import BeholderCallback as C; print(C)"
    assert "BeholderCallback" in python(code, KERAS_BACKEND=backend).stdout
