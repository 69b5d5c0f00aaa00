"""Where a Hugging Face Trainer's run is stored, so that `push_to_hub` uploads none of it.

The Trainer uploads `output_dir` except for what begins with `_` or `checkpoint-` at its top, and it uploads each
checkpoint whole. Further down, `_` hides nothing. There only huggingface_hub's own `.cache/huggingface` is left out.
"""

import os
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

from beholder_hooks.core.files.folder import STORE, Folder
from beholder_hooks.core.store import histograms
from beholder_hooks.core.store.paths import UNPUBLISHED
from beholder_hooks.torch.mirrored_folder import MirroredFolder

_NEVER_UPLOADED = ".cache/huggingface"
_HIDDEN = f"{_NEVER_UPLOADED}/beholder_hooks"
_DEFAULT_LOGGING_DIR = re.compile(r"runs/\w+\d\d_\d\d-\d\d-\d\d_[^/]*")  # of transformers 4


def is_uploaded(logdir: str | os.PathLike[str], output_dir: str) -> bool:
    """Whether `push_to_hub` would upload what we write there."""
    inside = None if "://" in str(logdir).removeprefix("file://") else _within(output_dir, logdir)
    if inside is None or f"/{_NEVER_UPLOADED}/" in f"/{inside}/":
        return False
    return not re.match(r"_|checkpoint-(?!\d+(/|$))", inside)


def default_folder(args: Any) -> tuple[Folder, list[str]]:
    """`_beholder` in `output_dir`, also seen from the Trainer's logging directory. And what could not be arranged."""
    output_dir = _resolved(args.output_dir)
    folder, problems = Folder(output_dir / UNPUBLISHED), []
    if args.process_index == 0:
        try:
            _adopt_earlier_run(output_dir, folder.root)
        except OSError as error:
            problems.append(f"could not move an earlier run into {folder}, so push_to_hub may upload it: {error}")
    if logging_dir := _logging_dir(args):
        try:
            mirror = _mirror_in(logging_dir, args)
        except OSError as error:
            problems.append(f"does not appear under {logging_dir}: {error}. Point TensorBoard at {output_dir}")
        else:
            folder = folder if mirror is None else MirroredFolder(folder, Folder(mirror))
    return folder, problems


def _logging_dir(args: Any) -> str | None:
    """One that the user chose. Under the default, `output_dir` is what they point TensorBoard at."""
    given = getattr(args, "logging_dir", None)
    if given and not _DEFAULT_LOGGING_DIR.fullmatch(_within(args.output_dir, given) or ""):
        return str(given)
    return os.environ.get("TENSORBOARD_LOGGING_DIR")


def _mirror_in(logging_dir: str, args: Any) -> Path | None:
    if "://" in logging_dir.removeprefix("file://"):
        raise OSError("we write to a remote directory only if it is given as logdir")
    directory = _resolved(logging_dir)
    if _within(directory, _resolved(args.output_dir) / UNPUBLISHED) is not None:
        return None
    if not is_uploaded(directory, args.output_dir):
        return directory
    # The tab does not search hidden folders, but it reads through a link, which an upload does not follow.
    link, target = directory / STORE, directory / _HIDDEN / STORE
    if args.process_index == 0 and link.resolve() != target:
        target.mkdir(parents=True, exist_ok=True)
        link.parent.mkdir(exist_ok=True)
        link.symlink_to(os.path.relpath(target, link.parent), target_is_directory=True)
    return directory / _HIDDEN


def _adopt_earlier_run(output_dir: Path, home: Path) -> None:
    """From the top of `output_dir`, where it would be uploaded, and where a resumed run would not look for its past."""
    store, events = output_dir / STORE, output_dir / histograms.RUN
    if store.is_symlink() or not store.is_dir():
        return
    for path in list(events.glob("events.out.tfevents.*")):
        _move(path, home / histograms.RUN / path.name)
    _move(store, home / STORE)
    for emptied in (events, store.parent):
        with suppress(OSError):  # it holds something that is not ours
            emptied.rmdir()


def _move(source: Path, target: Path) -> None:
    if source.is_dir() and not source.is_symlink() and target.is_dir():
        for child in list(source.iterdir()):
            _move(child, target / child.name)
        source.rmdir()
    else:
        target.parent.mkdir(parents=True, exist_ok=True)
        source.replace(target)


def _within(outer: str | os.PathLike[str], inner: str | os.PathLike[str]) -> str | None:
    above, path = _resolved(outer), _resolved(inner)
    return path.relative_to(above).as_posix() if path.is_relative_to(above) else None


def _resolved(path: str | os.PathLike[str]) -> Path:
    return Path(os.fspath(path).removeprefix("file://")).expanduser().resolve()
