"""Recordings: frames are spooled as PNGs, and FFmpeg runs on the spool afterwards.

Piping to FFmpeg would hang: a forked DataLoader worker holds the pipe open for ever. A spool also survives a crash.
"""

import secrets
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from contextlib import suppress

from beholder_hooks.core.data.controls import Controls
from beholder_hooks.core.data.problem import Problem
from beholder_hooks.core.data.section import Section
from beholder_hooks.core.files.folder import Folder
from beholder_hooks.core.files.logdir import open_logdir
from beholder_hooks.core.render import encode, images, sheet
from beholder_hooks.core.store.paths import RECORDINGS

ENCODE_WAIT = 15.0


class Recorder:
    def __init__(self, store: Folder, tell: Callable[[Problem], None]) -> None:
        self._destination = self._folder = store / RECORDINGS
        self._tell = tell
        self._name: str | None = None
        self._shapes: object = None
        self._count = 0
        self._encoders: list[tuple[str, subprocess.Popen[str]]] = []

    def add(self, step: int, sections: Sequence[Section], controls: Controls, total: int) -> None:
        if not self._folder.is_local:  # FFmpeg needs files, and an upload for each frame would cost too much
            self._folder = open_logdir(tempfile.mkdtemp(prefix="beholder-"))
        shapes = [(section.name, section.shape) for section in sections]
        if shapes != self._shapes or not (self._folder / str(self._name)).exists():
            self.stop()
        if self._name is None:
            self._name = f"{time.strftime('%Y%m%dT%H%M%SZ', time.gmtime())}-step{step}-{secrets.token_hex(2)}"
            self._shapes, self._count = shapes, 0
        image = sheet.draw(step, sections, controls, total)
        self._folder.write(f"{self._name}/{self._count:06d}.png", images.png(image))
        self._count += 1

    def stop(self) -> None:
        name, self._name = self._name, None
        try:
            if name is not None and shutil.which("ffmpeg") and (self._folder / name).exists():
                self._start_encoder(name)
        except Exception as error:
            self._tell(Problem.of("encode a recording", "", error))

    def tend(self, recording: bool) -> None:
        """Ends the recording if it was switched off, and reports encoders that failed."""
        if not recording:
            self.stop()
        for name, encoder in list(self._encoders):
            if encoder.poll() is not None:
                self._encoders.remove((name, encoder))
                assert encoder.stderr is not None
                with encoder.stderr:
                    if encoder.returncode:
                        why = OSError(f"{encoder.stderr.read().strip()}; its frames are in {self._folder / name}")
                        self._tell(Problem.of("encode a recording", "", why))
        if self._folder is not self._destination and self._name is None and not self._encoders:
            self._upload()

    def wait(self) -> None:
        """For a bounded time; an encoder that needs longer goes on without us."""
        deadline = time.monotonic() + ENCODE_WAIT
        for _, encoder in self._encoders:
            with suppress(subprocess.TimeoutExpired):
                encoder.wait(max(deadline - time.monotonic(), 0))
        self.tend(recording=False)

    def _upload(self) -> None:
        """The spool stays until all of it has arrived."""
        for directory in self._folder.walk():
            for path in (f"{directory}/{name}" for name in self._folder.files(directory)):
                self._destination.write(path, self._folder.read(path, sys.maxsize))
                self._folder.remove(path)
        shutil.rmtree(str(self._folder), ignore_errors=True)
        self._folder = self._destination

    def _start_encoder(self, name: str) -> None:
        if len(self._encoders) >= 4:  # a frame whose shape changes at every step must not flood the machine
            with suppress(subprocess.TimeoutExpired):
                self._encoders[0][1].wait(1)
            self.tend(recording=True)
        if len(self._encoders) < 4:
            command = [sys.executable, "-I", encode.__file__, str(self._folder / name)]
            null = subprocess.DEVNULL
            encoder = subprocess.Popen(
                command, stdin=null, stdout=null, stderr=subprocess.PIPE, text=True, start_new_session=True
            )
            self._encoders.append((name, encoder))
