"""Makes the README's docs/demo.gif, and docs/screenshot.png: it runs the demo with its fault, and films the tab.

.venv/bin/python scripts/animation.py       (scripts/test makes that environment)
"""

import io
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from PIL import Image
from playwright.sync_api import Page, sync_playwright

ROOT = Path(__file__).parents[1]
FAULT_STEP, LIVE_FRAMES, COLOURS = 600, 10, 128

Shot = tuple[Image.Image, int]  # with its milliseconds


@contextmanager
def demo() -> Iterator[str]:
    """Yields TensorBoard's URL."""
    with tempfile.TemporaryDirectory() as logs:
        command = [sys.executable, "examples/demo.py", "--logdir", logs, "--port", "0", "--fault", str(FAULT_STEP)]
        with subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE, text=True) as process:
            try:
                yield next(found[0] for line in process.stdout or () if (found := re.search(r"http://\S+/", line)))
            finally:
                process.terminate()


def film(page: Page, url: str) -> list[Shot]:
    def shot(milliseconds: int) -> Shot:
        return Image.open(io.BytesIO(page.screenshot())).convert("RGB"), milliseconds

    page.goto(f"{url}#beholder&p.beholder.view=overview")
    tab = page.frame_locator("iframe[src*='name=beholder']")
    tab.get_by_text("conv2").first.wait_for()
    finding, live = tab.locator("button.finding").first, []
    while not finding.count():
        live.append(shot(350))
        page.wait_for_timeout(300)
    live = live[3:-4]  # the page is still loading in the first, and the fault is arriving in the last
    shots = live[:: max(len(live) // LIVE_FRAMES, 1)]
    for button, milliseconds in ((None, 3000), (finding, 2500), (tab.get_by_role("button", name="in conv1"), 4000)):
        if button:
            button.click()
        page.wait_for_timeout(4000)
        shots.append(shot(milliseconds))
    return shots


def save(shots: list[Shot], path: Path) -> None:
    """With one palette for all frames, a GIF stores only what changes."""
    width, height = shots[0][0].size
    strip = Image.new("RGB", (width, 4 * height))
    for at, (image, _) in enumerate(shots[-4:]):
        strip.paste(image, (0, at * height))
    palette = strip.quantize(COLOURS, Image.Quantize.FASTOCTREE)
    first, *rest = (image.quantize(palette=palette, dither=Image.Dither.NONE) for image, _ in shots)
    first.save(path, save_all=True, append_images=rest, duration=[duration for _, duration in shots], loop=0)


if __name__ == "__main__":
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 1280, "height": 720})
        page.set_default_timeout(120_000)
        with demo() as url:
            shots = film(page, url)
    save(shots, ROOT / "docs/demo.gif")
    shots[-4][0].save(ROOT / "docs/screenshot.png", optimize=True)
