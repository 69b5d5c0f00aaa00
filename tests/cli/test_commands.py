import io
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from beholder_hooks import Beholder, read_run
from beholder_hooks.cli.main import main
from tests.support.programs import decode_video
from tests.support.watching import takes

STEPS = [0, 1, 2, 4, 8, 9]


@pytest.fixture
def finished(logdir):
    """The bright bar is at the step's own place, and a second array joins late."""
    with Beholder(logdir) as beholder:
        for step in range(10):
            beholder.update(arrays={"bars": np.eye(10)[step], **({"late": np.eye(2)} if step > 3 else {})})
    assert read_run(logdir).steps == STEPS
    return str(logdir)


def brightest_bar(pixels):
    return int(np.asarray(pixels)[95, 12 + 16 : 12 + 320 : 32].sum(axis=-1).argmax())


@pytest.mark.parametrize(("suffix", "codec"), [(".webm", "vp9"), (".mp4", "h264"), (".gif", "gif")])
def test_export_makes_a_video_of_each_keyframe_in_order(finished, tmp_path, capsys, suffix, codec):
    out = tmp_path / "new" / f"-run %d{suffix}"
    assert main(["export", finished, str(out), "--fps", "10"]) == 0
    stream, frames = decode_video(out)
    assert stream["codec_name"] == codec and [brightest_bar(frame) for frame in frames] == STEPS
    assert "6/6" in capsys.readouterr().err


def test_pngs_and_gifs_need_no_ffmpeg(finished, tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("PATH", "")
    assert main(["export", finished, str(tmp_path / "frames")]) == main(["export", finished, f"{tmp_path}/a.gif"]) == 0
    assert [brightest_bar(Image.open(path)) for path in sorted((tmp_path / "frames").iterdir())] == STEPS
    assert Image.open(tmp_path / "a.gif").n_frames == len(STEPS)
    assert main(["export", finished, f"{tmp_path}/a.mp4"]) == 2 and "needs FFmpeg" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [(["a.avi"], "ends in none of"), (["old.gif"], "--force"), (["a.gif", "--source", "weights"], "offers arrays"),
     (["a.gif", "--take", "x"], "has no take 'x'"), (["old.gif/"], "is a file"),
     (["a.gif", "--include", "bars"], "as in arrays/bars"), (["a.gif", "--include", "arrays/bras"], "arrays/bars")],
)  # fmt: skip
def test_export_names_the_cause_and_loses_nothing(finished, tmp_path, monkeypatch, capsys, arguments, message):
    monkeypatch.chdir(tmp_path)
    Path("old.gif").write_text("precious")
    assert main(["export", finished, *arguments]) == 2
    assert message in capsys.readouterr().err and Path("old.gif").read_text() == "precious"


@pytest.mark.parametrize("name", ["lr0.01", "lr0.01/", "run.best/"])
def test_a_forced_export_replaces_an_earlier_ones_pngs_and_nothing_else(finished, tmp_path, capsys, name):
    out = f"{tmp_path}/{name}"
    assert main(["export", finished, out]) == 0
    mine = ["notes.txt", "step-1.png", "step-000000777.png"]
    for each in mine:
        Image.new("RGB", (4, 4), "white").save(Path(out, each), "PNG")
    with Beholder(finished) as beholder:
        beholder.update(arrays=[np.eye(2)], step=1)
    assert main(["export", finished, out]) == 2
    assert main(["export", finished, out, "--force"]) == 0
    assert {path.name for path in Path(out).iterdir()} == {*mine, "step-000000001.png"}
    assert "Wrote 1 frame, step 1, to" in capsys.readouterr().out


def test_info_lists_runs_takes_steps_and_size(finished, logdir):
    command = Path(sys.executable).with_name("beholder-hooks")
    assert "export" in subprocess.check_output([command, "--help"], text=True)
    (take,) = takes(logdir)
    size = sum(path.stat().st_size for path in take.rglob("*") if path.is_file())
    listed = subprocess.check_output([command, "info", logdir.parent], text=True).splitlines()[1].split()
    assert listed == ["logs", take.name, "0", "to", "9", "6", f"{size / 1e6:.2f}", "MB", "ended", "none", "newest"]


def test_a_frame_displays_as_a_picture_in_a_notebook(finished):
    assert brightest_bar(Image.open(io.BytesIO(read_run(finished).frame(4)._repr_png_()))) == 4
