"""A directory of files that are read whole and replaced atomically."""

import os
import shutil
import stat
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from random import Random
from typing import BinaryIO, NamedTuple, TypeVar

from beholder_hooks.core.files import intervals, nfs
from beholder_hooks.core.files.formats import Pieces, StoreError
from beholder_hooks.core.files.windows import when_not_in_use

Result = TypeVar("Result")
STORE = "plugins/beholder"
_BINARY = getattr(os, "O_BINARY", 0)
_names = Random()  # our own, so that the script's random numbers stay as they are
_MOST_PIECES = 1024  # IOV_MAX
_write_some = getattr(os, "writev", lambda descriptor, pieces: os.write(descriptor, pieces[0]))


class Stamp(NamedTuple):
    """Tells whether a file has changed. Stamps are only ever compared for equality."""

    size: int
    version: str


class Folder:
    """Paths are relative and use `/`. With a `fence`, none may resolve to a place outside it."""

    intervals = intervals.LOCAL
    is_local = True  # its files have paths that other programs can open

    def __init__(self, root: Path, fence: Path | None = None) -> None:
        self.root = root
        self._fence = fence

    def __str__(self) -> str:
        return str(self.root)

    def __truediv__(self, path: str) -> "Folder":
        return Folder(self.root / path, self._fence)

    def open(self, path: str) -> BinaryIO:
        # Non-blocking, or a named pipe in the place of a file would hang us.
        flags = os.O_RDONLY | getattr(os, "O_NONBLOCK", 0) | _BINARY
        descriptor = when_not_in_use(lambda: self._afresh(lambda full: os.open(full, flags), path))
        try:
            if not stat.S_ISREG(os.fstat(descriptor).st_mode):
                raise StoreError(f"{self.root / path} is not a regular file")
        except (OSError, StoreError):
            os.close(descriptor)
            raise
        return os.fdopen(descriptor, "rb")

    def read(self, path: str, most: int) -> bytes:
        def whole() -> bytes:
            with self.open(path) as file:
                size = os.fstat(file.fileno()).st_size
                self._check_size(path, size, most)
                return file.read(size)

        return nfs.unless_replaced(whole)

    def write(self, path: str, data: bytes | Pieces) -> None:
        target = self._path(path)
        directory = os.path.dirname(target)
        # Without its name, or TensorBoard might read it as events. A forked process draws the same numbers.
        beside = f"{directory}/.{os.getpid()}-{_names.getrandbits(64):x}.tmp"
        try:
            try:
                _write(beside, data)
            except FileNotFoundError:
                os.makedirs(directory, exist_ok=True)
                _write(beside, data)
            when_not_in_use(lambda: os.replace(beside, target))
        except OSError:
            with suppress(OSError):
                os.unlink(beside)
            raise

    def log(self, stem: str, header: bytes) -> "Log":
        return Log(self, stem, header)

    def remove(self, path: str) -> None:
        with suppress(FileNotFoundError):
            when_not_in_use(lambda: os.unlink(self._path(path)))

    def remove_folder(self) -> None:
        """With all that is in it. Links are removed, and not followed."""
        with suppress(FileNotFoundError):
            when_not_in_use(lambda: shutil.rmtree(self._path("").rstrip("/")))

    def stamp(self, path: str) -> Stamp | None:
        """Up to date, even if another host wrote the file."""
        full = self._path(path)
        try:
            return _stamp(nfs.unless_replaced(lambda: nfs.stat(full)) if self._shared else os.stat(full))
        except (FileNotFoundError, NotADirectoryError):
            return None

    def stamps(self, path: str, wanted: Callable[[str], object]) -> dict[str, Stamp]:
        """Of the wanted files in a folder, each as up to date as `stamp`."""
        found = {name: stamp for name, stamp in self.files(path).items() if wanted(name)}
        for name in found if self._shared else ():
            with suppress(OSError, StoreError):  # whoever reads the file will hear of it
                found[name] = self.stamp(f"{path}/{name}") or found[name]
        return found

    def files(self, path: str = "") -> dict[str, Stamp]:
        """The names are up to date. On NFS their stamps may be a minute old."""
        found = {}
        for entry in self._entries(path):
            with suppress(OSError):  # removed since it was listed
                if entry.is_file():
                    found[entry.name] = _stamp(entry.stat())
        return found

    def names(self, path: str = "") -> list[str]:
        """Of files and folders alike: cheaper than `files`, which asks about each."""
        return [entry.name for entry in self._entries(path)]

    def folders(self, path: str = "", links: bool = False) -> list[str]:
        found = []
        for entry in self._entries(path):
            with suppress(OSError):  # a link that leads in a circle
                found += [entry.name] * entry.is_dir(follow_symlinks=links)
        return sorted(found)

    def walk(self, links: bool = False) -> Iterator[str]:
        """This folder, ".", and those below it, nearest first. Stores are not entered."""
        waiting: deque[tuple[str, tuple[str, ...]]] = deque([(".", ())])
        while waiting:
            name, above = waiting.popleft()
            with suppress(PermissionError, StoreError):
                real = self._identity(name) if links else name
                if real not in above:
                    children = [each if name == "." else f"{name}/{each}" for each in self.folders(name, links)]
                    waiting += ((child, (*above, real)) for child in children if not f"/{child}".endswith(f"/{STORE}"))
                    yield name

    def exists(self) -> bool:
        with suppress(OSError):
            return stat.S_ISDIR(self._afresh(os.stat, "").st_mode)
        return False

    def why_unwritable(self) -> str | None:
        try:
            nearest = next(path for path in (Path(self._path("")), *self.root.parents) if path.exists())
        except StoreError as error:
            return str(error)
        if not nearest.is_dir():
            return f"{nearest} is not a directory"
        return None if os.access(nearest, os.W_OK) else f"{nearest} is not writable"

    def _check_size(self, path: str, size: int, most: int) -> None:
        if size > most:
            raise StoreError(f"{self}/{path} is over the limit of {most:,} bytes")

    def _afresh(self, action: Callable[[str], Result], path: str) -> Result:
        return nfs.afresh(action, self._path(path)) if self._shared else action(self._path(path))

    @property
    def _shared(self) -> bool:
        return nfs.may_be_shared(self.root)

    def _identity(self, path: str) -> str:
        return os.path.realpath(self._path(path))

    def _entries(self, path: str) -> Iterator[os.DirEntry[str]]:
        with suppress(FileNotFoundError, NotADirectoryError), self._afresh(os.scandir, path) as entries:
            yield from (entry for entry in entries if not entry.name.startswith("."))

    def _path(self, path: str) -> str:
        full = f"{self.root}/{path}"
        if self._fence is not None and not Path(os.path.realpath(full)).is_relative_to(self._fence):
            raise StoreError(f"{full} leads out of the log directory")
        return full


class Log:
    """A file that grows, named `<stem>.<time>.<random>`. If it is deleted or a write fails, another one begins."""

    def __init__(self, folder: Folder, stem: str, header: bytes) -> None:
        self._folder, self._stem, self._header = folder, stem, header
        self._name: str | None = None

    def append(self, data: bytes) -> None:
        name, self._name = self._name, None
        if name is not None and self._folder.stamp(name):
            with open(self._folder._path(name), "ab") as file:
                file.write(data)
        else:
            name = self._new_name()
            self._folder.write(name, [self._header, data])
        self._name = name

    def _new_name(self) -> str:
        return f"{self._stem}.{time.time():017.6f}.{os.urandom(3).hex()}"


def _write(path: str, data: bytes | Pieces) -> None:
    """In as few calls as the system allows: after each, the thread must win the GIL back from training."""
    left = deque([data] if isinstance(data, bytes) else data)
    descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL | _BINARY, 0o666)
    try:
        while left:
            written = _write_some(descriptor, list(islice(left, _MOST_PIECES)))
            while left and written >= len(left[0]):
                written -= len(left.popleft())
            if written:
                left[0] = memoryview(left[0])[written:]
    finally:
        os.close(descriptor)


def _stamp(status: os.stat_result) -> Stamp:
    return Stamp(status.st_size, f"{status.st_mtime_ns}-{status.st_ino}")
