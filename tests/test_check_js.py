"""`scripts/check-js`, with the real Biome and TypeScript, on a copy of the pages with one more file."""

import shutil
import subprocess

import pytest

from tests.support.watching import ROOT

GOOD = """import { el } from "%s";

/** @param {string} text */
export const note = (text) => el("p", {}, text);
"""


def check(scratch, path, source):
    for name in ("beholder_hooks", "scripts"):
        shutil.copytree(ROOT / name, scratch / name, ignore=shutil.ignore_patterns("*.py", "__pycache__"))
    for name in ("biome.json", "tsconfig.json"):
        shutil.copy(ROOT / name, scratch)
    (scratch / "beholder_hooks" / path).write_text(source)
    done = subprocess.run([ROOT / "scripts/check-js", scratch], capture_output=True, text=True)
    return done.returncode, done.stdout + done.stderr


@pytest.mark.parametrize(("page", "unchecked"), [("plugin", "./dom.js"), ("whatif", "../shared/dom.js")])
def test_a_new_file_that_imports_an_unchecked_one_passes(tmp_path, page, unchecked):
    code, output = check(tmp_path, f"{page}/static/new.js", GOOD % unchecked)
    assert code == 0, output


@pytest.mark.parametrize(
    ("source", "complaint"),
    [
        ("debugger;\n", "noDebugger"),
        ("export const   one = 1\n", "format"),
        ("export const twice = (value) => 2 * value;\n", "TS7006"),
        ('import { nothing } from "./dom.js";\n\nnothing();\n', "TS2305"),
    ],
    ids=["lint", "layout", "untyped", "missing export"],
)
def test_a_bad_new_file_fails(tmp_path, source, complaint):
    code, output = check(tmp_path, "plugin/static/new.js", source)
    assert code and complaint in output and "new.js" in output
