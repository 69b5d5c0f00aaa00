"""A log directory behind an fsspec URL, such as `s3://` or `gs://`. An object appears whole or not at all."""

import posixpath
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from importlib import import_module
from typing import Any, BinaryIO

from beholder_hooks.core.files import intervals
from beholder_hooks.core.files.cache import Cache
from beholder_hooks.core.files.folder import Folder, Log, Stamp
from beholder_hooks.core.files.formats import Pieces, StoreError

_DRIVERS = {"s3": "s3fs", "s3a": "s3fs", "gs": "gcsfs", "gcs": "gcsfs", "az": "adlfs", "abfs": "adlfs"}
_VERSION_KEYS = ("ETag", "etag", "generation", "LastModified", "mtime", "updated", "last_modified", "created")
_LIVE_SECONDS, _LISTING_SECONDS = 1.0, 10.0  # how long TensorBoard's tabs share one answer
_MOST_CACHED, _MOST_CACHED_BYTES = 400, 300_000


class _Store:
    """The connection, made on first use, and what has been learned through it lately."""

    def __init__(self, url: str, cached: bool) -> None:
        protocol = url.partition("://")[0].rpartition("::")[2]
        try:
            self._fsspec = import_module("fsspec")
            self._fsspec.get_filesystem_class(protocol)
        except ImportError as error:
            package = _DRIVERS.get(protocol, "fsspec")
            raise ImportError(
                f"a {protocol}:// log directory needs a driver: pip install {package} ({error})"
            ) from None
        except ValueError:
            raise ValueError(f"logdir={url!r} has a protocol that fsspec does not know") from None
        self.url, self.cached = url.rstrip("/"), cached
        self.listings: Cache[tuple[float, dict[str, Stamp | None]]] = Cache(_MOST_CACHED)  # None marks a folder
        self.contents: Cache[bytes] = Cache(_MOST_CACHED)

    @cached_property
    def connection(self) -> tuple[Any, str]:
        return self._fsspec.core.url_to_fs(self.url, use_listings_cache=False)

    @contextmanager
    def request(self, path: str) -> Iterator[tuple[Any, str]]:
        """The file system and the full path. Whatever a driver raises becomes an OSError."""
        try:
            system, root = self.connection
            yield system, f"{root.rstrip('/')}/{path}".rstrip("/")
        except (OSError, StoreError):
            raise
        except Exception as error:
            raise OSError(f"{self.url}: {type(error).__name__}: {error}") from error


class RemoteFolder(Folder):
    intervals = intervals.REMOTE
    is_local = False

    def __init__(self, store: _Store, prefix: str = "") -> None:
        self._store, self._prefix = store, prefix

    @classmethod
    def at(cls, url: str, cached: bool) -> "RemoteFolder":
        return cls(_Store(url, cached))

    def __str__(self) -> str:
        return f"{self._store.url}/{self._prefix}".rstrip("/")

    def __truediv__(self, path: str) -> "RemoteFolder":
        return RemoteFolder(self._store, self._path(path))

    def open(self, path: str) -> BinaryIO:
        with self._store.request(self._path(path)) as (system, full):
            return system.open(full, "rb", block_size=1 << 22)

    def read(self, path: str, most: int) -> bytes:
        store, key = self._store, None
        if store.cached:
            if (stamp := self.stamp(path)) is None:
                raise FileNotFoundError(f"{self}/{path}")
            self._check_size(path, stamp.size, most)
            if (known := store.contents.get(key := (self._path(path), stamp))) is not None:
                return known
        try:
            with store.request(self._path(path)) as (system, full):
                data = b"" if key and not key[1].size else system.cat_file(full, start=0, end=most + 1)
        except FileNotFoundError:
            store.listings.discard(posixpath.dirname(self._path(path)))  # it is out of date
            raise
        self._check_size(path, len(data), most)
        if key and len(data) <= _MOST_CACHED_BYTES:
            store.contents.put(key, data)
        return data

    def write(self, path: str, data: bytes | Pieces) -> None:
        def put(system: Any, full: str) -> None:
            content = data if isinstance(data, bytes) else b"".join(data)
            try:
                system.pipe_file(full, content)
            except FileNotFoundError:
                if system.async_impl:  # an object store has no directories, so its bucket is missing
                    raise
                system.makedirs(posixpath.dirname(full), exist_ok=True)
                system.pipe_file(full, content)

        self._change(path, put)

    def remove(self, path: str) -> None:
        with suppress(FileNotFoundError):
            self._change(path, lambda system, full: system.rm_file(full))

    def remove_folder(self) -> None:
        # One by one: a driver's recursive delete would read `*` and `[` in the path as a pattern.
        for name in self.folders():
            (self / name).remove_folder()
        for name in self.files():
            self.remove(name)
        with suppress(OSError):  # an object store has no directories
            self._change("", lambda system, full: system.rmdir(full))

    def log(self, stem: str, header: bytes) -> Log:
        return _Objects(self, stem, header)

    def stamp(self, path: str) -> Stamp | None:
        parent, name = posixpath.split(path)
        return self._listing(parent).get(name)

    def files(self, path: str = "") -> dict[str, Stamp]:
        return {name: stamp for name, stamp in self._listing(path).items() if stamp}

    def stamps(self, path: str, wanted: Callable[[str], object]) -> dict[str, Stamp]:
        return {name: stamp for name, stamp in self.files(path).items() if wanted(name)}

    def names(self, path: str = "") -> list[str]:
        return list(self._listing(path))

    def folders(self, path: str = "", links: bool = False) -> list[str]:
        return sorted(name for name, stamp in self._listing(path).items() if not stamp)

    def exists(self) -> bool:
        return bool(self._listing(""))

    def why_unwritable(self) -> str | None:
        return None  # only a write can tell, and the page shows its error

    def _identity(self, path: str) -> str:
        return path

    def _change(self, path: str, action: Callable[[Any, str], object]) -> None:
        with self._store.request(self._path(path)) as (system, full):
            action(system, full)
        self._store.listings.discard(posixpath.dirname(self._path(path)))

    def _listing(self, path: str) -> dict[str, Stamp | None]:
        store, path, now = self._store, self._path(path), time.monotonic()
        is_take = posixpath.dirname(path).endswith("takes")
        when, listing = store.listings.get(path) or (-_LISTING_SECONDS, {})
        if store.cached and now - when < (_LIVE_SECONDS if is_take else _LISTING_SECONDS):
            return listing
        listing = {}
        with suppress(FileNotFoundError, NotADirectoryError), store.request(path) as (system, full):
            for entry in system.ls(full, detail=True):
                name = entry["name"].rstrip("/").rpartition("/")[2]
                if name and not name.startswith(".") and entry["name"].strip("/") != full.strip("/"):
                    version = str([entry.get(key) for key in _VERSION_KEYS])
                    listing[name] = None if entry["type"] == "directory" else Stamp(entry["size"], version)
        if store.cached:
            store.listings.put(path, (now, listing))
        return listing

    def _path(self, path: str) -> str:
        full = posixpath.normpath(posixpath.join(self._prefix, path))
        if full.startswith(("/", "../")) or full == "..":
            raise StoreError(f"{self}/{path} leads out of the log directory")
        return "" if full == "." else full


class _Objects(Log):
    """An object cannot grow, so each addition is a file of its own."""

    def append(self, data: bytes) -> None:
        self._folder.write(self._new_name(), [self._header, data])
