"""Requests a minute to an S3 log directory: the trainer unwatched and watched, and TensorBoard for one tab.

It needs SeaweedFS's `weed` on PATH.
"""

import json
import os
import shutil
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import numpy as np
from measuring import heading, row
from playwright.sync_api import sync_playwright

sys.path.append(str(Path(__file__).parents[1]))
from tests.support.object_store import BUCKET, Relay, seaweedfs
from tests.support.programs import tensorboard
from tests.support.watching import repeating


def minute(relays: dict[str, Relay]) -> None:
    for relay in relays.values():
        relay.requests = []
    time.sleep(60)
    for label, relay in relays.items():
        row(label, len(relay.requests), json.dumps(Counter(method.decode() for method in relay.requests)))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, seaweedfs(Path(scratch)) as port, sync_playwright() as playwright:
        trainer, viewer, logdir = Relay(port), Relay(port), f"s3://{BUCKET}/logs"
        os.environ.update(trainer.environment)
        from beholder_hooks import Beholder

        with Beholder(logdir) as beholder, repeating(lambda: beholder.update(arrays=[np.random.rand(64, 64)]), 0.01):
            time.sleep(10)
            heading("Who", "Requests a minute", "By method")
            minute({"Trainer, unwatched": trainer})
            os.environ.update(viewer.environment)
            with tensorboard("--logdir", logdir, "--reload_interval=0") as url:
                browser = playwright.chromium.launch(
                    executable_path=shutil.which("chromium"), args=["--disable-background-networking"]
                )
                browser.new_page().goto(f"{url}#beholder")
                time.sleep(20)
                minute({"Trainer, watched": trainer, "TensorBoard, for our tab": viewer})
