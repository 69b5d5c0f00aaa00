"""The names of a store's files and takes, which the writer and the reader share."""

import re
import secrets
from contextlib import suppress
from datetime import datetime, timedelta, timezone

from beholder_hooks.core.files.folder import Folder

RECORDINGS = "recordings"
LIVE = "live.npz"
UNPUBLISHED = "_beholder"  # in a Hugging Face output_dir, whose `_*` folders push_to_hub leaves out
TAKE_NAME = re.compile(r"(\d{8}T\d{6}\.\d{6}Z)-[0-9a-f]{6}")
VERSION = re.compile(r"version_[0-9]{1,9}")  # Lightning's loggers make one for each start, and each resume
_TIME = "%Y%m%dT%H%M%S.%fZ"


def take_names(store: Folder) -> list[str]:
    """Oldest first."""
    return [name for name in store.folders("takes") if TAKE_NAME.fullmatch(name)]


def began_at(name: str) -> float:
    """In seconds since 1970."""
    return _moment(name).replace(tzinfo=timezone.utc).timestamp()


def _moment(name: str) -> datetime:
    return datetime.strptime(name.partition("-")[0], _TIME)


def new_take_name(earlier: list[str]) -> str:
    moment = datetime.now(timezone.utc).replace(tzinfo=None)
    with suppress(ValueError, OverflowError):
        # The newest take sorts last even if this host's clock is behind.
        for name in earlier[-1:]:
            moment = max(moment, _moment(name) + timedelta(microseconds=1))
    return f"{moment.strftime(_TIME)}-{secrets.token_hex(3)}"
