"""Sees through an NFS client's caches, which hide what another host has written for 3 to 60 seconds.

`os.stat` is answered from the cache, and so is the fact that a name does not exist. Opening a file asks the server
about that file, and opening a directory asks about its names. On a disk of this host none of that is needed.
"""

import errno
import os
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import TypeVar

Result = TypeVar("Result")
MOUNT_TABLE = Path("/proc/self/mountinfo")
_UNSHARED = {"ext2", "ext3", "ext4", "xfs", "btrfs", "zfs", "f2fs", "tmpfs", "ramfs", "overlay"}
_ATTEMPTS = 4


@lru_cache(maxsize=4096)
def may_be_shared(directory: Path) -> bool:
    """Whether another host might write here. A file system that we do not know counts as shared."""
    if os.name == "nt":  # there an open file cannot be replaced, so opening more of them would do harm
        return False
    for nearest in (directory, *directory.parents):
        with suppress(OSError):
            return file_system(nearest.stat().st_dev) not in _UNSHARED
    return True


@lru_cache(maxsize=64)
def file_system(device: int) -> str | None:
    with suppress(OSError):
        for line in MOUNT_TABLE.read_text(errors="replace").splitlines():
            mount, _, kind = line.partition(" - ")
            if mount.split()[2:3] == [f"{os.major(device)}:{os.minor(device)}"]:
                return kind.partition(" ")[0]
    return None


def afresh(action: Callable[[str], Result], path: str) -> Result:
    """If `action` finds no such path, asks the server about its directory and tries once more."""
    try:
        return action(path)
    except FileNotFoundError:
        if (parent := Path(path).parent) == Path(path):
            raise
        with suppress(PermissionError):
            afresh(lambda each: os.close(os.open(each, os.O_RDONLY | os.O_DIRECTORY)), str(parent))
    return action(path)


def stat(path: str) -> os.stat_result:
    try:
        descriptor = afresh(lambda each: os.open(each, os.O_RDONLY | os.O_NONBLOCK), path)
    except (FileNotFoundError, NotADirectoryError):
        raise
    except OSError:  # it is there, but we may not open it
        return Path(path).stat()
    try:
        return os.fstat(descriptor)
    finally:
        os.close(descriptor)


def unless_replaced(action: Callable[[], Result]) -> Result:
    """An open file goes stale when another host replaces it. Then the action starts again, with the new one."""
    for _ in range(_ATTEMPTS - 1):
        try:
            return action()
        except OSError as error:
            if error.errno != errno.ESTALE:
                raise
    return action()
