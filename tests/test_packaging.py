"""A wheel and a git URL each install outside the checkout, with no framework, and serve the tab."""

import shutil
import subprocess
import sys

import pytest
from playwright.sync_api import expect

from tests.support.browser import Tab
from tests.support.programs import tensorboard
from tests.support.watching import ROOT


def wheel(scratch):
    subprocess.run([sys.executable, "-m", "build", "--wheel", "--outdir", scratch, ROOT], check=True)
    return next(scratch.glob("*.whl"))


def git_url(scratch):
    # A repository of the files as they are now, so that uncommitted changes are tested too.
    shutil.copytree(ROOT / "beholder_hooks", scratch / "beholder_hooks")
    for name in ("pyproject.toml", "README.md", ".gitignore"):
        shutil.copy(ROOT / name, scratch)
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for command in (["init", "-q"], ["add", "."], [*identity, "commit", "-qm", "Snapshot"]):
        subprocess.run(["git", *command], cwd=scratch, check=True)
    return f"git+{scratch.as_uri()}"


@pytest.mark.parametrize("package", [wheel, git_url])
def test_an_installed_copy_trains_in_plain_numpy_and_serves_the_tab(package, tmp_path, logdir, page):
    programs = tmp_path / "venv" / "bin"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", programs.parent], check=True)
    pip = [sys.executable, "-m", "pip", "--python", programs / "python"]
    subprocess.run([*pip, "install", "-q", "--no-compile", package(tmp_path / "package")], check=True)
    example = [programs / "python", ROOT / "examples/numpy_loop.py", "--logdir", logdir, "--steps", "50"]
    subprocess.run(example, check=True, cwd=tmp_path)
    with tensorboard("--logdir", logdir, command=[programs / "tensorboard"]) as url:
        tab = Tab(page, url)
        assert tab.step("arrays/hidden") == 49
        expect(tab(".state")).to_have_text("Ended")
        expect(Tab(page, url, plugin="beholder_whatif")("body")).to_contain_text('pip install ".[whatif]"')
