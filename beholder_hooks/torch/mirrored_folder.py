"""One log directory in two places, so that a TensorBoard that was pointed at either shows and controls the run."""

import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from beholder_hooks.core.files.folder import Folder, Log, Stamp
from beholder_hooks.core.files.formats import Pieces


class MirroredFolder(Folder):
    """What we write goes to both places. Of a file that viewers wrote to both, we read the newer."""

    is_local = False  # another program, such as FFmpeg, would write to only one of them

    def __init__(self, first: Folder, second: Folder) -> None:
        super().__init__(first.root)
        self._first, self._second = first, second

    def __truediv__(self, path: str) -> Folder:
        return MirroredFolder(self._first / path, self._second / path)

    def write(self, path: str, data: bytes | Pieces) -> None:
        self._first.write(path, data)
        try:
            _link(self._first.root / path, self._second.root / path)
        except OSError:  # another file system, or a folder that is yet to be made
            self._second.write(path, data)

    def log(self, stem: str, header: bytes) -> Log:
        return _Logs(self._first.log(stem, header), self._second.log(stem, header))

    def remove(self, path: str) -> None:
        self._first.remove(path)
        self._second.remove(path)

    def remove_folder(self) -> None:
        self._first.remove_folder()
        self._second.remove_folder()

    def open(self, path: str) -> BinaryIO:
        return self._holder(path).open(path)

    def stamp(self, path: str) -> Stamp | None:
        return self._holder(path).stamp(path)

    def stamps(self, path: str, wanted: Callable[[str], object]) -> dict[str, Stamp]:
        return self._second.stamps(path, wanted) | self._first.stamps(path, wanted)

    def _holder(self, path: str) -> Folder:
        return max(self._first, self._second, key=lambda folder: _modified(folder, path))


class _Logs(Log):
    def __init__(self, *logs: Log) -> None:
        self._logs = logs

    def append(self, data: bytes) -> None:
        for log in self._logs:
            log.append(data)


def _modified(folder: Folder, path: str) -> int:
    with suppress(OSError):
        if folder.stamp(path):  # which brings NFS up to date
            return (folder.root / path).stat().st_mtime_ns
    return -1


def _link(source: Path, target: Path) -> None:
    """A second name takes no more room. It is safe because our files are replaced whole, and never changed."""
    beside = target.with_name(f".{os.getpid()}-{os.urandom(8).hex()}.tmp")
    os.link(source, beside)
    try:
        beside.replace(target)
    except OSError:
        beside.unlink()
        raise
