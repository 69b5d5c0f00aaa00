"""`report` calls no run healthy that is not known to be, and says how each one ended."""

import json
import os
import threading

import numpy as np
import pytest

from beholder_hooks import Beholder, read_run
from beholder_hooks.cli.main import main
from beholder_hooks.core.files import intervals
from beholder_hooks.core.files.folder import Folder
from tests.support.programs import python
from tests.support.stores import edit_status, train
from tests.support.watching import repeating, status, takes, until

pytestmark = pytest.mark.filterwarnings("ignore::beholder_hooks.BeholderWarning")


@pytest.fixture
def report(logdir, capsys, monkeypatch):
    quick = vars(intervals.LOCAL) | {"heartbeat": 0.05, "silence": 0.5}
    monkeypatch.setattr(Folder, "intervals", intervals.Intervals(**quick))

    def run(*flags, command="report"):
        capsys.readouterr()
        return main([command, str(logdir), *flags]), " ".join(capsys.readouterr().out.split())

    return run


SCRIPTS = {
    "with": "with Beholder(sys.argv[1]) as beholder:\n    loop(beholder)",
    "finally": "beholder = Beholder(sys.argv[1])\ntry:\n    loop(beholder)\nfinally:\n    beholder.close()",
    "no close": "def main():\n    loop(Beholder(sys.argv[1]))\nmain()",
}
LOOP = """
import os, signal, sys, time
from beholder_hooks import Beholder
def loop(beholder):
    for step in range(10):
        beholder.update(loss=1.0, arrays=[1.0])
    {}
"""


@pytest.mark.parametrize("script", SCRIPTS)
def test_a_crash_is_a_finding_with_its_type_but_not_its_text(logdir, report, script):
    python(LOOP.format("{}['a secret']") + SCRIPTS[script], logdir, check=False)
    code, text = report()
    (finding,) = read_run(logdir).findings()
    assert (finding.kind, finding.first_step, finding.location) == ("crash", 10, "<string>:7")
    assert code == 1 and "`KeyError`" in text and "It crashed." in text and "crashed" in report(command="info")[1]
    assert not any(b"secret" in path.read_bytes() for path in logdir.rglob("*") if path.is_file())


@pytest.mark.parametrize("script", SCRIPTS)
@pytest.mark.parametrize(
    ("last_line", "words"), [("raise KeyboardInterrupt", "interrupted"), ("sys.exit()", "its end")]
)
def test_ctrl_c_and_a_clean_exit_are_no_crash(logdir, report, script, last_line, words):
    python(LOOP.format(last_line) + SCRIPTS[script], logdir, check=False)
    code, text = report()
    assert code == 0 and words in text and "No findings in" in text


def test_an_exception_that_has_nothing_to_do_with_the_run_is_no_crash(logdir):
    try:
        raise MemoryError
    except MemoryError:  # so the script tries again, with a smaller batch
        train(logdir, range(3))
    assert not read_run(logdir).findings() and status(logdir)["ending"] == "finished"


def test_a_crash_before_the_first_step_does_not_let_an_earlier_run_pass_for_it(logdir, report):
    train(logdir, range(5))
    seen = []
    with pytest.raises(OSError), Beholder(logdir, on_finding=seen.append):
        raise OSError
    assert report()[0] == 1 and read_run(logdir).findings() == seen != []


def test_a_trainer_that_was_killed_is_told_from_one_that_runs(logdir, report):
    with Beholder(logdir) as beholder, repeating(lambda: beholder.update(arrays=[1.0]), 0.01):
        until(lambda: list(logdir.rglob("setup.json")) and list(logdir.rglob("status.json")) and report()[0] == 0)
        code, text = report()
    assert code == 0 and "still running" in text and "No findings so far" in text
    python(LOOP.format("time.sleep(1.5); os.kill(os.getpid(), 9)") + SCRIPTS["with"], logdir, check=False)
    code, text = report()
    assert code == 1 and "was killed" in text and "No findings" not in text and report("--json")[0] == 1


@pytest.mark.parametrize(("failing", "wanted"), [("", 1), ("findings.json", 2)], ids=["all", "the findings"])
def test_a_run_whose_writes_failed_is_not_called_healthy(logdir, report, monkeypatch, failing, wanted):
    def replace(source, target, own=os.replace):
        if threading.current_thread().name == "beholder" and target.endswith(failing):
            raise OSError("No space left on device")
        own(source, target)

    with Beholder(logdir) as beholder:
        until(lambda: list(logdir.rglob("health/*.npz")), lambda: beholder.update(arrays=[1.0]))
        monkeypatch.setattr(os, "replace", replace)
        beholder.update(arrays=[np.nan])
    code, text = report()
    assert code == wanted and "No findings" not in text


def test_a_second_trainer_in_the_directory_hides_nothing(logdir, report):
    sick = train(logdir, range(10), nan_from=5)
    train(logdir, range(10))
    code, text = report("--json")
    assert code == 1 and [each["run"] for each in json.loads(text)] == [f". (take {sick.name})"]


@pytest.mark.parametrize(
    ("resumed", "is_over"),
    [(range(5, 12), True), (range(3, 6), False), (range(8, 30), False)],
    ids=["past it", "not as far", "from after it"],
)
def test_a_finding_outlasts_a_resume_until_it_is_known_to_be_over(logdir, report, resumed, is_over):
    train(logdir, range(10), nan_from=7)
    train(logdir, resumed)
    assert report()[0] == (0 if is_over else 1)


def test_steps_that_were_done_again_unchecked_settle_nothing(logdir, report):
    train(logdir, range(10), nan_from=7)
    with Beholder(logdir, health="off") as beholder:
        for step in range(5, 12):
            beholder.update(arrays=[1.0], step=step)
    assert report()[0] == 1


def test_a_fault_that_the_checkpoint_already_had_outlasts_a_short_resume(logdir, report):
    for steps in (range(400), range(390, 410)):
        with Beholder(logdir) as beholder:
            for step in steps:
                beholder.update(weights={"a": {"w": np.eye(3)}, "b": {"w": np.eye(3) * step}}, step=step)
    assert [each["kind"] for each in json.loads(report("--json")[1])] == ["not_learning"]


def test_a_trainer_that_rolls_itself_back_keeps_its_finding(logdir, report):
    with Beholder(logdir) as beholder:
        for step, value in [*((at, 1.0) for at in range(9)), (9, np.nan), *((at, 1.0) for at in range(5, 30))]:
            beholder.update(arrays=[value], step=step)
    code, text = report()
    assert code == 1 and "went back to step 5" in text and len(takes(logdir)) == 2


def test_a_kill_or_a_crash_that_a_resume_got_past_is_over(logdir, report):
    edit_status(train(logdir, range(10)), ended=False)
    with pytest.raises(OSError), Beholder(logdir) as beholder:
        for step in range(8, 15):
            beholder.update(arrays=[1.0], step=step)
        raise OSError
    assert report()[0] == 1
    train(logdir, range(12, 20))
    assert report()[0] == 0
