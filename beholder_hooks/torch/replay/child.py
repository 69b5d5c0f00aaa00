"""Runs the user's code in a forked copy of this process, from which nothing but its result comes back.

A fork leaves some things shared: open files and sockets, shared memory and the file system. The child gives them up.
"""

import ctypes
import gc
import mmap
import os
import signal
import sys
import warnings
from collections.abc import Callable
from contextlib import suppress
from multiprocessing import Pipe
from pathlib import Path
from typing import Any, TypeVar

import torch

from beholder_hooks.torch.replay.origins import TOO_LONG, ObstacleError

_T = TypeVar("_T")
# Of Python's audit events.
_REFUSED = frozenset({
    "os.remove", "os.rename", "os.rmdir", "os.mkdir", "os.truncate", "os.link", "os.symlink", "os.system", "os.exec",
    "os.fork", "os.posix_spawn", "os.kill", "os.killpg", "subprocess.Popen", "socket.connect", "socket.sendto",
})  # fmt: skip
IS_POSSIBLE = sys.platform == "linux"  # Windows has no fork, and macOS's own libraries do not survive one


def in_a_child(work: Callable[[], _T], seconds: float) -> _T:
    """Returns or raises what `work` does."""
    ours, theirs = Pipe(duplex=False)
    with ours, theirs, warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Python and JAX warn of any fork in a process that has threads
        if not (child := os.fork()):
            try:
                _cut_off(theirs.fileno(), seconds)
                theirs.send(_outcome(work))
            finally:
                os._exit(0)
        try:
            theirs.close()
            if not ours.poll(seconds):
                raise ObstacleError(TOO_LONG)
            result, error = ours.recv()
        except EOFError:
            raise ObstacleError("the copy of this process that was to run the step again has died") from None
        finally:
            with suppress(ProcessLookupError, ChildProcessError):  # the script may collect all its children itself
                os.kill(child, signal.SIGKILL)
                os.waitpid(child, 0)
    if error is not None:
        raise error
    return result


def _outcome(work: Callable[[], Any]) -> tuple[Any, Exception | None]:
    try:
        return work(), None
    except Exception as error:
        return None, ObstacleError.of(error)


def _cut_off(pipe: int, seconds: float) -> None:
    import resource  # which Windows lacks

    gc.disable()  # the garbage is the parent's, and so are the files that its finalizers would delete
    sys.settrace(None)
    # No handler of the script's runs here. The alarm ends a child whose parent has been killed.
    signal.pthread_sigmask(signal.SIG_SETMASK, signal.valid_signals() - {signal.SIGALRM})
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    signal.alarm(int(seconds) + 1)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    with suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("1000")  # if memory runs out, it is this process that goes
    null = os.open(os.devnull, os.O_RDWR)
    for descriptor in {int(each.name) for each in Path("/proc/self/fd").iterdir()} - {pipe, null}:
        os.dup2(null, descriptor)
    _lock_shared_memory()
    sys.addaudithook(_refuse_changes)
    torch.set_num_threads(1)  # OpenMP would wait for threads that only the parent has


def _lock_shared_memory() -> None:
    """A write to it now ends this process."""
    protect = ctypes.CDLL(None).mprotect
    for line in Path("/proc/self/maps").read_bytes().splitlines():
        addresses, permissions, *_ = line.split()
        if permissions[1::2] == b"ws":
            start, end = (int(each, 16) for each in addresses.split(b"-"))
            protect(ctypes.c_void_p(start), ctypes.c_size_t(end - start), mmap.PROT_READ)


def _refuse_changes(event: str, arguments: tuple[Any, ...]) -> None:
    if event in _REFUSED or (event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)):
        raise PermissionError("a replay may change nothing outside its own memory")
