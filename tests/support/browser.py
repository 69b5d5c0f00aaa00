"""Drives the tab in Chromium, and reads its pictures back from screenshots."""

import io
import itertools
import subprocess
import sys
import time
from contextlib import contextmanager
from urllib.parse import quote

import numpy as np
from PIL import Image
from playwright.sync_api import expect

from beholder_hooks import Beholder
from tests.support.watching import repeating, takes, until

expect.set_options(timeout=20_000)


def fragment(**link):
    return "#beholder" + "".join(f"&p.beholder.{key}={quote(str(value))}" for key, value in link.items())


class Tab:
    def __init__(self, page, url, run=None, plugin="beholder"):
        self.page = page
        page.goto(url if "#" in url else f"{url}#{plugin}")
        self.frame = page if "plugin_entry" in url else page.frame_locator(f"iframe[src*='name={plugin}']")
        if run is not None:
            self.label("Run").select_option(run)
            until(lambda: self._linked_run() == run)  # until then, the page shows the run that it opened on

    def _linked_run(self):
        return self.page.evaluate("new URLSearchParams(location.hash.slice(1)).get('p.beholder.run')")

    @classmethod
    def alone(cls, page, board, run, **link):
        """Without TensorBoard's own page around it, which takes most of the time to load."""
        return cls(page, f"{board.url}data/plugin_entry.html?name=beholder{fragment(run=run.name, **link)}")

    def __call__(self, selector):
        return self.frame.locator(selector)

    def label(self, text):
        return self.frame.get_by_label(text, exact=True)

    def button(self, text):
        return self.frame.get_by_role("button", name=text)

    def key_on_slider(self, key):
        """Playwright does not wait with a key until its target is visible."""
        expect(self.label("Step")).to_be_visible()
        self.label("Step").press(key)

    def section(self, name):
        return self.frame.locator("section").filter(has=self.frame.get_by_role("heading", name=name, exact=True))

    def step(self, name):
        return int(until(lambda: self.section(name).get_attribute("data-step")))

    def steps_shown(self, name):
        """A function that gives every step that the section has shown since now, however briefly."""
        watch = """node => {
            node.seen = [];
            new MutationObserver(() => node.seen.push(node.dataset.step)).observe(node, {attributes: true});
        }"""
        self.section(name).evaluate(watch)
        return lambda: {int(step) for step in self.section(name).evaluate("node => node.seen") if step}

    def pause(self, name):
        """Pauses, and returns the step at which the section came to rest."""
        self.label("Updates per second").fill("0")
        expect(self(".state")).to_have_text("Paused")
        return self.at_rest(name)

    def at_rest(self, name):
        steps = [None, self.step(name)]
        while steps[-1] != steps[-2]:
            time.sleep(1)
            steps.append(self.step(name))
        return steps[-1]

    def blocks(self, name, rows, columns, chunk=(1, 1), pane=0):
        """The colour of each block as the screen shows it. Fails unless every block is of one colour."""
        canvas = self.section(name).locator(".picture canvas").nth(pane)
        self.page.mouse.move(0, 0)
        canvas.scroll_into_view_if_needed()
        box = {side: int(length + 0.5) for side, length in canvas.bounding_box().items()}  # as the browser snaps it
        pixels = np.asarray(Image.open(io.BytesIO(self.page.screenshot(clip=box))).convert("RGB")).astype(int)
        for axis, (count, each) in enumerate(zip((rows, columns), chunk, strict=True)):
            gutters = count // each - 1 if each > 1 else 0
            pitch = (pixels.shape[axis] + 1) // (gutters + 1)
            pixels = np.delete(pixels, [pitch * (n + 1) - 1 for n in range(gutters)], axis)
        blocks = pixels.reshape(rows, pixels.shape[0] // rows, columns, pixels.shape[1] // columns, 3)
        assert (blocks == blocks[:, :1, :, :1]).all()
        return blocks[:, 0, :, 0]

    def shows(self, name, expected, chunk=(1, 1), pane=0):
        """Waits until the section has these colours."""
        self.step(name)

        def matches():
            try:
                return np.abs(self.blocks(name, *expected.shape[:2], chunk, pane) - expected).max() <= 8
            except (ValueError, AssertionError):  # still a picture of another size
                return False

        return until(matches, seconds=15)


@contextmanager
def doomed_training(logdir):
    """A trainer in a process of its own, which is killed at the end."""
    code = """
import sys, time, beholder_hooks
beholder = beholder_hooks.Beholder(sys.argv[1])
while True:
    beholder.update(arrays=[[0, 1]])
    time.sleep(0.01)
"""
    with subprocess.Popen([sys.executable, "-c", code, logdir]) as trainer:
        try:
            until(lambda: takes(logdir))
            yield
        finally:
            trainer.kill()


@contextmanager
def training(logdir, given, pause=0.01, **options):
    """A trainer on a thread of its own. `given(step)` returns the arguments of update()."""
    steps = itertools.count()
    with Beholder(logdir, **options) as beholder, repeating(lambda: beholder.update(**given(next(steps))), pause):
        until(lambda: takes(logdir))
        yield beholder
