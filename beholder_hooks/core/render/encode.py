"""Turns a spool of numbered PNGs into a video with FFmpeg: `python encode.py SPOOL` writes `SPOOL.webm`.

It runs as a process of its own and uses the standard library alone, so a long recording is finished even after
the trainer exits. The spool is removed only once the video is whole.
"""

import os
import shutil
import subprocess
import sys
from pathlib import Path

RATE = 15
_CODECS = {
    ".webm": "-c:v libvpx-vp9 -pix_fmt yuv420p -crf 20 -b:v 0 -deadline realtime -cpu-used 6 -f webm",
    ".mp4": "-c:v libx264 -pix_fmt yuv420p -crf 18 -movflags +faststart -f mp4",
    ".gif": "-vf split[a][b];[a]palettegen=stats_mode=single[p];[b][p]paletteuse=new=1:dither=none -f gif",
}


def partial_name(name: str) -> str:
    """Of a video while it is being written."""
    return f".{name}.part"


def encode(spool: Path, video: Path, rate: float = RATE) -> None:
    ffmpeg = shutil.which("ffmpeg")
    if ffmpeg is None:
        raise FileNotFoundError(f"FFmpeg is not installed, and {video.suffix} needs it")
    partial = video.absolute().with_name(partial_name(video.name))
    # Run inside the spool: FFmpeg would read a `%` or `:` in its path as syntax.
    command = [ffmpeg, "-nostdin", "-loglevel", "error", "-y", "-framerate", str(rate), "-i", "%06d.png"]
    command += [*_CODECS[video.suffix.lower()].split(), f"file:{partial}"]
    try:
        done = subprocess.run(command, cwd=spool, capture_output=True, text=True, errors="replace")
        if done.returncode or not partial.exists():
            raise OSError(f"FFmpeg ended with status {done.returncode}: {done.stderr.strip()[-300:]}")
        partial.replace(video)
    finally:
        partial.unlink(missing_ok=True)


if __name__ == "__main__":
    if hasattr(os, "nice"):
        os.nice(10)  # training comes first
    try:
        encode(Path(sys.argv[1]), Path(f"{sys.argv[1]}.webm"))
    except OSError as error:
        sys.exit(str(error))
    shutil.rmtree(sys.argv[1], ignore_errors=True)
