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
_TIME = "%Y%m%dT%H%M%S.%fZ"


def take_names(store: Folder) -> list[str]:
    """Oldest first."""
    return [name for name in store.folders("takes") if TAKE_NAME.fullmatch(name)]


def new_take_name(earlier: list[str]) -> str:
    moment = datetime.now(timezone.utc).replace(tzinfo=None)
    with suppress(ValueError, OverflowError):
        # The newest take sorts last even if this host's clock is behind.
        for name in earlier[-1:]:
            moment = max(moment, datetime.strptime(name.partition("-")[0], _TIME) + timedelta(microseconds=1))
    return f"{moment.strftime(_TIME)}-{secrets.token_hex(3)}"
