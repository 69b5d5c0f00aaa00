"""Opens a log directory, local or remote."""

import os
from pathlib import Path

from beholder_hooks.core.files.folder import Folder


def open_logdir(logdir: str | os.PathLike[str], *, fenced: bool = False, cached: bool = False) -> Folder:
    """Touches no file unless `fenced`, which readers ask for. A `cached` remote store may be seconds behind."""
    if not isinstance(logdir, str | os.PathLike) or not isinstance(text := os.fspath(logdir), str):
        raise TypeError(f"logdir is a {type(logdir).__name__}, not a string or path")
    if not text or "\0" in text:
        raise ValueError(f"logdir={text!r} is not a directory's name")
    if "://" in (text := text.removeprefix("file://")):
        from beholder_hooks.core.files.remote import RemoteFolder  # a local run does not pay for this import

        return RemoteFolder.at(text, cached)
    root = Path(text).expanduser().absolute()  # the script may change its working directory later
    return Folder(root, Path(os.path.realpath(root)) if fenced else None)
