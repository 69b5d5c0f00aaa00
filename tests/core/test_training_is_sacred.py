"""Whatever goes wrong, the loop sees at most one warning and no exception."""

import json
import shutil
import warnings
from contextlib import contextmanager

import numpy as np
import pytest

from beholder_hooks import Beholder, BeholderWarning, read_run
from tests.support.programs import python
from tests.support.watching import configure, live, status, store, takes, until, watching

GOOD = np.eye(3)


@contextmanager
def warns_at_most_once():
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        yield caught
    assert len(caught) <= 1, [str(each.message) for each in caught]


def broken():
    raise RuntimeError("no picture today")


@pytest.mark.parametrize(
    "given",
    [
        lambda step: {"arrays": [GOOD, np.zeros((0, 4))]},
        lambda step: {"arrays": [GOOD, None]},
        lambda step: {"arrays": (GOOD, GOOD)},
        lambda step: {"arrays": [GOOD, "text", object(), {}]},
        lambda step: {"arrays": [GOOD, [[1], [2, 3]]]},
        lambda step: {"arrays": [GOOD, np.ones((step % 5 + 1, 3))]},
        lambda step: {"arrays": [GOOD] * max(4 - step, 1)},
        lambda step: {"arrays": [GOOD] if step % 2 == 0 else []},
        lambda step: {"arrays": [GOOD], "frame": broken},
        lambda step: {"arrays": [GOOD], "frame": np.ones(5)},
        lambda step: {"arrays": [GOOD], "session": [GOOD]},
        lambda step: {"arrays": [GOOD], "step": "soon"},
        lambda step: {"arrays": [GOOD], "loss": "low"},
    ],
    ids="empty none tuple junk ragged reshaped shrinking no-list raising 1d-frame session step loss".split(),  # noqa: SIM905
)
def test_odd_input_spares_the_other_tensors(logdir, given):
    configure(logdir, mode="variance", window=3, fps=60, recording=True)
    steps = iter(range(10**6))
    with warns_at_most_once(), Beholder(logdir) as beholder, watching(logdir, "arrays/0", "arrays/1", "frame"):
        until(lambda: "arrays/0" in live(logdir), lambda: beholder.update(**given(next(steps))))
        for _ in range(20):
            beholder.update(**given(next(steps)))
    np.testing.assert_array_equal(read_run(logdir).frame(0)["arrays/0"].values, GOOD)


def test_a_failure_reaches_the_dashboard_even_when_warnings_are_errors(logdir, caplog):
    with warnings.catch_warnings(), Beholder(logdir) as beholder:
        warnings.simplefilter("error")
        beholder.update(frame=broken)
    assert "no picture today" in status(logdir)["errors"][0] and "no picture today" in caplog.text


def test_strict_raises_the_original_error(logdir):
    with Beholder(logdir, strict=True) as beholder, pytest.raises(RuntimeError, match="no picture today"):
        beholder.update(frame=broken)


def test_strict_raises_the_workers_errors_too(logdir):
    logdir.write_text("a file, not a directory")
    with (
        pytest.raises(OSError, match="Not a directory"),
        warns_at_most_once(),
        Beholder(logdir, strict=True) as beholder,
    ):
        beholder.update(arrays=[GOOD])


def test_a_generator_is_not_used_up(logdir):
    arrays = (GOOD for _ in range(2))
    with pytest.warns(BeholderWarning, match="iterator"), Beholder(logdir) as beholder:
        beholder.update(arrays=arrays)
    assert len(list(arrays)) == 2


def test_writing_resumes_after_the_log_directory_is_deleted(logdir):
    with warns_at_most_once(), Beholder(logdir) as beholder:
        until(lambda: takes(logdir), lambda: beholder.update(arrays=[GOOD]))
        shutil.rmtree(logdir, ignore_errors=True)
        until(lambda: takes(logdir) and read_run(logdir).steps, lambda: beholder.update(arrays=[GOOD]))
    assert status(logdir)["ended"]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_hand_edited_config_is_understood(logdir, encoding):
    store(logdir).mkdir(parents=True)
    text = '{\r\n "colormap": "Viridis",\r\n "Mode": " VARIANCE",\r\n "window": "10",\r\n "fps": "30"\r\n}\r\n'
    (store(logdir) / "config.json").write_bytes(text.encode(encoding))
    with warns_at_most_once() as caught, Beholder(logdir) as beholder, watching(logdir, "arrays/0"):
        section = until(lambda: live(logdir), lambda: beholder.update(arrays=[GOOD]))["arrays/0"]
    assert section.mode == "variance" and not caught


@pytest.mark.parametrize(
    ("text", "named"),
    [('{"fps": 1', "damaged"), ("", "damaged"), ("[]", "not a JSON object"), ("[" * 10**5, "damaged"),
     (json.dumps({"fps": -1, "window": 2.5, "colormap": "jet", "mode": []}), "colormap='jet' is not one of magma"),
     ('{"fps": NaN}', "fps=nan"), ('{"fsp": 3}', "'fsp' is not one of the settings")],
    ids=range(7),
)  # fmt: skip
def test_a_bad_config_is_reported_once_and_the_defaults_hold(logdir, text, named):
    store(logdir).mkdir(parents=True)
    (store(logdir) / "config.json").write_text(text)
    with warns_at_most_once() as caught, Beholder(logdir) as beholder, watching(logdir, "arrays/0"):
        until(lambda: caught and live(logdir), lambda: beholder.update(arrays=[GOOD]))
    assert named in str(caught[0].message)


def test_a_full_disk_warns_once_and_writing_resumes_when_there_is_room(logdir):
    done = python(
        """
        import resource, sys, time, numpy as np
        from beholder_hooks import Beholder
        _, most = resource.getrlimit(resource.RLIMIT_FSIZE)
        with Beholder(sys.argv[1]) as beholder:
            for step in range(300):
                if step in (5, 250):  # the kernel refuses to write past this size, as it does on a full disk
                    resource.setrlimit(resource.RLIMIT_FSIZE, (20 if step == 5 else most, most))
                beholder.update(arrays=[np.full((50, 50), step)])
                time.sleep(0.005)
        """,
        logdir,
    )
    assert done.stderr.count("BeholderWarning") == 1
    run = read_run(logdir)
    assert run.steps[-1] == 299 and all(run.frame(step)["arrays/0"].values[0, 0] == step for step in run.steps)
    assert not list(logdir.rglob("*.tmp"))
