"""Stands where a person or a tab would: it writes the controls and a lease, and waits for things."""

import json
import threading
import time
from contextlib import contextmanager, suppress
from pathlib import Path

from beholder_hooks.core.store import frame_files

ROOT = Path(__file__).parents[2]


def store(logdir):
    return Path(logdir) / "plugins" / "beholder"


def configure(logdir, **settings):
    store(logdir).mkdir(parents=True, exist_ok=True)
    (store(logdir) / ".next").write_text(json.dumps(settings))
    (store(logdir) / ".next").replace(store(logdir) / "config.json")


def takes(logdir):
    return sorted((store(logdir) / "takes").glob("*"))


def status(logdir):
    return json.loads((takes(logdir)[-1] / "status.json").read_text())


def live(logdir):
    """The live frame's sections by name; empty if there is none yet."""
    paths = [take / "live.npz" for take in takes(logdir)[-1:] if (take / "live.npz").exists()]
    return {section.name: section for path in paths for section in frame_files.parse(path.read_bytes(), "live")[1]}


def until(condition, meanwhile=None, seconds=30):
    """Returns the condition's first true value."""
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        if meanwhile:
            meanwhile()
        time.sleep(0.005)
    return result


@contextmanager
def repeating(action, pause):
    stop = threading.Event()

    def run():
        while not stop.is_set():
            action()
            stop.wait(pause)

    thread = threading.Thread(target=run)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()


def watching(logdir, *views):
    """Holds a lease on the newest take. A view is a name, or a name and a region."""
    sections = [[view, None] if isinstance(view, str) else view for view in views]

    def renew():
        for take in takes(logdir)[-1:]:
            with suppress(OSError):
                path = store(logdir) / "viewers" / ".next"
                path.parent.mkdir(exist_ok=True)
                path.write_text(json.dumps({"counter": time.time_ns(), "take": take.name, "sections": sections}))
                path.replace(path.with_name("test.json"))

    return repeating(renew, 0.05)


@contextmanager
def watched_closely(logdir, *names):
    """All that we can do to a run at once: a viewer, variance mode and a recording."""
    configure(logdir, fps=60, mode="variance", window=3, recording=True)
    with watching(logdir, *names):
        yield
    assert live(logdir), "the run ended before the trainer saw its viewer"
