"""The tab's routes and the page itself with 10,000 tensors, and a run that was resumed 1,000 times.

Give a directory to keep the runs in, and screenshots of the page, between calls.
"""

import json
import shutil
import subprocess
import sys
import tempfile
import time
import urllib.request
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

import numpy as np
from measuring import SCROLL, heading, row, spread
from playwright.sync_api import sync_playwright

from beholder_hooks import Beholder

sys.path.append(str(Path(__file__).parents[1] / "examples"))
from launch import tensorboard

STEPS, RESUMES, ROUNDS = 40, 1000, 9


def many_tensors(logdir: Path) -> None:
    """Named as in a mixture of experts. One of them gets a NaN."""
    names = [f"layers.{at // 250}.experts.{at % 250}.weight" for at in range(10_000)]
    values = np.random.default_rng(0).normal(size=(len(names), 8, 16)).astype(np.float32)
    values *= np.geomspace(0.01, 1, len(names), dtype=np.float32)[:, None, None]
    with Beholder(logdir, health="every_step", history_mb=1000) as beholder:
        for step in range(STEPS):
            values *= 1.03
            values[7777, 2, 3] = np.nan if step >= 30 else 0
            beholder.update(arrays=dict(zip(names, values, strict=True)))
            time.sleep(0.3)  # for the worker, which drops what it cannot keep up with


def many_takes(logdir: Path) -> None:
    """Copies of one real take of two steps, each moved on to continue the one before."""
    with Beholder(logdir) as beholder:
        for _ in range(2):
            beholder.update(arrays=[np.eye(8)])
    first = before = next(logdir.glob("plugins/beholder/takes/*"))
    for at in range(1, RESUMES + 1):
        take = shutil.copytree(first, first.with_name(f"29990101T000000.{at:06d}Z-abcdef"))
        for step in (1, 0):
            (take / f"frames/{step}.npz").rename(take / f"frames/{2 * at + step}.npz")
        status = json.loads((take / "status.json").read_text()) | {"continues": before.name, "first_step": 2 * at}
        (take / "status.json").write_text(json.dumps(status))
        before = take


def fetch(url: str, route: str, **query: Any) -> tuple[float, bytes]:
    started = time.perf_counter()
    with urllib.request.urlopen(f"{url}data/plugin/beholder/{route}?{urlencode(query)}") as reply:
        content = reply.read()
    return time.perf_counter() - started, content


def time_route(label: str, url: str, route: str, **query: Any) -> Any:
    (first, content), *again = (fetch(url, route, **query) for _ in range(ROUNDS + 1))
    row(
        label,
        f"{first * 1000:,.0f} ms",
        spread([each for each, _ in again], 1000, " ms"),
        f"{len(content) / 1e3:,.0f} kB",
    )
    return json.loads(content)


def routes(url: str) -> None:
    heading("Request", "First", "Again", "Reply")
    pills = ",".join(map(str, range(40)))
    state = time_route("`/state`, as the tab first asks", url, "state", run="tensors", pills=pills)
    brief = {"run": "tensors", "pills": pills, "layout": state.get("layout")}
    time_route("`/state`, as the tab polls", url, "state", **brief)
    time_route("`/state`, at a keyframe not yet read", url, "state", **brief, step=state["steps"][1])
    time_route("`/state`, in full", url, "state", run="tensors")
    take = {"run": "tensors", "take": state["take"]}
    time_route("`/health_map`, as the tab asks", url, "health_map", **take, source="arrays", rows=300)
    time_route("`/health_map`, in full", url, "health_map", **take, source="arrays")
    time_route("`/histogram`", url, "histogram", **take, name="arrays/layers.3.experts.3.weight")
    time_route(f"`/state`, {RESUMES:,} resumes", url, "state", run="takes")


def page(url: str, root: Path) -> None:
    heading("In Chromium, 10,000 tensors", "Time")
    with sync_playwright() as playwright:
        tab = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        tab.set_viewport_size({"width": 1280, "height": 1000})
        tab.set_default_timeout(120_000)
        frame = tab.frame_locator("iframe[src*='name=beholder']")

        def timed(label: str, action: Any, selector: str) -> None:
            started = time.perf_counter()
            action()
            frame.locator(selector).first.wait_for()
            row(label, f"{time.perf_counter() - started:.2f} s")
            tab.wait_for_timeout(1000)
            tab.screenshot(path=root / f"{label}.png")

        def picture(name: str) -> str:
            return f"section[data-name='arrays/layers.{name}.weight'][data-step]"

        timed("First picture", lambda: tab.goto(f"{url}#beholder&p.beholder.run=tensors"), picture("0.experts.0"))
        row("Between frames while scrolling", spread(frame.locator(".sections").evaluate(SCROLL, 200), 1, " ms"))
        timed("Jump to a finding", frame.locator(".finding").first.click, picture("31.experts.27"))
        timed("Health map", frame.locator(".health-map summary").click, ".map .axis span")
        timed("Filter", lambda: frame.get_by_label("Filter tensors").fill("layers.20."), picture("20.experts.0"))


def main(root: Path) -> None:
    for name, make in (("tensors", many_tensors), ("takes", many_takes)):
        if not (root / name).exists():
            make(root / name)
    with tensorboard(str(root), 0) as url:
        routes(url)
        page(url, root)
    heading(f"Command, {RESUMES:,} resumes", "Time, with Python's start")
    for command in (["report"], ["info"], ["prune", "--dry-run", "--resumed"]):
        started = time.perf_counter()
        program = Path(sys.executable).with_name("beholder-hooks")
        subprocess.run([program, *command, root / "takes"], stdout=subprocess.DEVNULL, check=True)
        row(f"`{' '.join(command)}`", f"{time.perf_counter() - started:.2f} s")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(sys.argv[1] if len(sys.argv) > 1 else scratch).absolute())
