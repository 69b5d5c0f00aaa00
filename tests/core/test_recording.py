import itertools
import json
import os

import numpy as np
import pytest
from PIL import Image

from beholder_hooks import Beholder, BeholderWarning
from beholder_hooks.core.files.folder import Folder
from beholder_hooks.core.store import config
from tests.support import oracles
from tests.support.programs import decode_video
from tests.support.watching import configure, store, until

RAMP = np.linspace(0, 1, 8)


def spooled(logdir):
    return sorted(store(logdir).glob("recordings/*/*.png"))


def videos(logdir):
    return sorted(store(logdir).glob("recordings/*.webm"))


def record(logdir, frames=5):
    configure(logdir, recording=True, fps=30, colormap="viridis")
    with Beholder(logdir) as beholder:
        until(lambda: len(spooled(logdir)) >= frames, lambda: beholder.update(arrays={"ramp": RAMP}))


def test_a_recording_is_vp9_at_15_frames_a_second_with_no_browser_open(tmp_path):
    logdir = tmp_path / "-odd %d: name"
    record(logdir)
    (video,) = videos(logdir)
    stream, frames = decode_video(video)
    assert (stream["codec_name"], stream["r_frame_rate"]) == ("vp9", "15/1")
    assert len(frames) >= 5 and not spooled(logdir)
    bars = frames[-1, 95, 12 + 16 : 12 + 8 * 32 : 32]
    assert np.abs(bars - oracles.colours(RAMP, "viridis")).max() < 12
    title, name = frames[:, :30].astype(int), frames[0, 34:49]
    assert np.abs(title[0] - title[-1]).max() > 100, "the step is drawn and changes"
    assert name.max() > 180, "the name is drawn"


def test_a_change_of_shape_starts_a_new_recording(logdir):
    configure(logdir, recording=True, fps=30)
    with Beholder(logdir) as beholder:
        until(lambda: spooled(logdir), lambda: beholder.update(frame=np.eye(300)))
        until(lambda: videos(logdir) and spooled(logdir), lambda: beholder.update(frame=np.eye(400)))
    assert len({decode_video(video)[0]["height"] for video in videos(logdir)}) == 2


def test_a_batch_whose_shape_varies_stays_in_one_video_and_another_tensor_starts_the_next(logdir):
    configure(logdir, recording=True, fps=60)
    lengths = itertools.cycle([5, 40, 17])
    with Beholder(logdir) as beholder:
        until(lambda: len(spooled(logdir)) > 8, lambda: beholder.update(arrays=[np.eye(next(lengths))]))
        assert len({path.parent for path in spooled(logdir)}) == 1
        until(lambda: videos(logdir), lambda: beholder.update(arrays=[np.eye(3), np.eye(3)]))
    assert len(videos(logdir)) == 2


def test_a_config_written_by_hand_holds_for_every_run_and_the_console_says_so(logdir, caplog):
    config.save(Folder(store(logdir)), {"recording": True}, take="20200101T000000.000000Z-abcdef")
    path = store(logdir) / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"colormap": "viridis"}))
    with Beholder(logdir) as beholder:
        until(lambda: spooled(logdir), lambda: beholder.update(arrays=[RAMP]))
        configure(logdir, fps=0)
        until(lambda: len(caplog.messages) == 2)
    assert caplog.messages == [
        f'Beholder is recording a video, because {path} has "recording": true.',
        f'Beholder takes no more pictures, because {path} has "fps": 0.',
    ]


def test_switching_recording_off_finishes_the_video_while_training_goes_on(logdir):
    configure(logdir, recording=True)
    with Beholder(logdir) as beholder:
        until(lambda: spooled(logdir), lambda: beholder.update(arrays=[RAMP]))
        configure(logdir, recording=False)
        assert until(lambda: videos(logdir), lambda: beholder.update(arrays=[RAMP]))


def test_without_ffmpeg_the_recording_is_a_folder_of_pngs(logdir, monkeypatch):
    monkeypatch.setenv("PATH", "")
    record(logdir)
    assert not videos(logdir) and len({Image.open(path).size for path in spooled(logdir)}) == 1


def test_when_ffmpeg_dies_the_frames_are_kept_and_we_warn_once(logdir, tmp_path, monkeypatch):
    (tmp_path / "ffmpeg").write_text("#!/bin/sh\nkill -9 $$\n")
    (tmp_path / "ffmpeg").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    with pytest.warns(BeholderWarning, match="FFmpeg ended with status -9") as caught:
        record(logdir)
    assert len(caught) == 1 and len(spooled(logdir)) >= 5 and not videos(logdir)
