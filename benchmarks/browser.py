"""Frames a second and latency in Chromium, through a real TensorBoard, and scrolling through 1,000 tensors."""

import shutil
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
import torch_models
from measuring import SCROLL, heading, row, spread
from playwright.sync_api import sync_playwright

from beholder_hooks import Beholder

sys.path.append(str(Path(__file__).parents[1] / "examples"))
from launch import tensorboard

_ARRIVALS = """(node, ms) => new Promise((done) => {
  const seen = new Map();
  const note = () => seen.has(node.dataset.step) || seen.set(node.dataset.step, Date.now() / 1000);
  new MutationObserver(note).observe(node, { attributeFilter: ["data-step"] });
  setTimeout(() => done([...seen]), ms);
})"""


@contextmanager
def training(logdir: str, model: Any) -> Iterator[list[float]]:
    """Yields the time of each step. A step changes every weight a little and takes 10 ms, as on a fast device."""
    times: list[float] = []
    stop = threading.Event()

    def train() -> None:
        with Beholder(logdir, model) as beholder, torch.no_grad():
            while not stop.wait(0.01):
                next(model.parameters())[0].add_(1e-4)
                times.append(time.time())
                beholder.update()

    thread = threading.Thread(target=train)
    thread.start()
    yield times
    stop.set()
    thread.join()


def main() -> None:
    models = {name: torch_models.build(name) for name in ("small", "gpt2")}
    models["many"] = torch.nn.Sequential(*(torch.nn.Linear(64, 64) for _ in range(500)))
    with tempfile.TemporaryDirectory() as root, tensorboard(root, 0) as url, sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=["--disable-background-networking"]
        )
        heading("Model", "Asked for", "Frames a second", "From update() to the screen")
        for name, model in models.items():
            with training(f"{root}/{name}", model) as times:
                time.sleep(6)
                page = browser.new_page(viewport={"width": 1280, "height": 900})
                page.goto(f"{url}#beholder&p.beholder.run={name}")
                tab = page.frame_locator("iframe[src*=beholder]")
                for fps in (10, 30):
                    tab.get_by_label("Updates per second").fill(str(fps))
                    page.wait_for_timeout(3000)
                    arrivals = tab.locator("section").first.evaluate(_ARRIVALS, 10_000)
                    delays = [when - times[int(step)] for step, when in arrivals]
                    row(
                        name,
                        fps,
                        f"{len(arrivals) / 10:.1f}",
                        f"{spread(delays, 1e3, ' ms')}, at most {max(delays) * 1e3:.0f}",
                    )
                if name == "many":
                    gaps = tab.locator(".sections").evaluate(SCROLL, 300)
                    print(f"\nBetween paints while scrolling: {spread(gaps, 1, ' ms')}")
                page.close()


if __name__ == "__main__":
    main()
