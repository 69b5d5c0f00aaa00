"""A folder in memory. Checkpoints become a store in one, which the tab reads like any other."""

import io
import posixpath
import secrets
from collections.abc import Mapping
from itertools import count
from pathlib import Path
from typing import Any, BinaryIO

from beholder_hooks.core.files.folder import Folder, Stamp
from beholder_hooks.core.files.formats import Pieces

_versions = count()


class MemoryFolder(Folder):
    is_local = False

    def __init__(self, owner: Any, files: dict[str, tuple[bytes, Stamp]] | None = None, root: str = "") -> None:
        self._root = root or f"/checkpoints-{secrets.token_hex(4)}"  # caches tell folders apart by name
        super().__init__(Path(self._root))
        self.owner = owner  # whatever fills it
        self._files = {} if files is None else files

    def __truediv__(self, path: str) -> "MemoryFolder":
        return MemoryFolder(self.owner, self._files, self._path(path))

    def open(self, path: str) -> BinaryIO:
        return io.BytesIO(self.read(path, 0))

    def read(self, path: str, most: int) -> bytes:
        if (known := self._files.get(self._path(path))) is None:
            raise FileNotFoundError(f"there is no {path}")
        return known[0]

    def write(self, path: str, data: bytes | Pieces) -> None:
        whole, known = data if isinstance(data, bytes) else b"".join(data), self._files.get(self._path(path))
        if known is None or known[0] != whole:
            self._files[self._path(path)] = whole, Stamp(len(whole), str(next(_versions)))

    def remove(self, path: str) -> None:
        self._files.pop(self._path(path), None)

    def remove_folder(self) -> None:
        for path in self._below(""):
            self.remove(path)

    def stamp(self, path: str) -> Stamp | None:
        return self._files.get(self._path(path), (b"", None))[1]

    def files(self, path: str = "") -> dict[str, Stamp]:
        return {name: stamp for name, stamp in self._below(path).items() if "/" not in name}

    def names(self, path: str = "") -> list[str]:
        return [*self.files(path), *self.folders(path)]

    def folders(self, path: str = "", links: bool = False) -> list[str]:
        return sorted({name.partition("/")[0] for name in self._below(path) if "/" in name})

    def exists(self) -> bool:
        return bool(self._below(""))

    def why_unwritable(self) -> str | None:
        return None

    @property
    def _shared(self) -> bool:
        return False

    def _below(self, path: str) -> Mapping[str, Stamp]:
        start = f"{self._path(path)}/"
        return {name[len(start) :]: stamp for name, (_, stamp) in self._files.copy().items() if name.startswith(start)}

    def _path(self, path: str) -> str:
        return posixpath.normpath(f"{self._root}/{path}")
