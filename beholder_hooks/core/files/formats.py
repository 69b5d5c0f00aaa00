"""JSON as the store uses it, and its errors. Readers trust nothing: a log directory may come from a stranger."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

FORMAT = 1
MOST_JSON_BYTES = 4_000_000

Pieces = list[bytes | memoryview]  # a file's content


class StoreError(ValueError):
    """A file in the log directory is damaged, too large, out of bounds or from a newer release."""


@contextmanager
def parsing(path: str) -> Iterator[None]:
    """Whatever goes wrong while a file's content is taken apart, the file is to blame."""
    try:
        yield
    except StoreError:
        raise
    except Exception as error:
        raise StoreError(f"{path} is damaged ({type(error).__name__}: {error!s:.200})") from error


def dump_json(content: Mapping[str, Any]) -> bytes:
    return json.dumps({"format": FORMAT, **content}, separators=(",", ":")).encode()


def parse_json(data: bytes, path: str) -> dict[str, Any]:
    with parsing(path):
        content = json.loads(data)  # from bytes, this accepts a byte order mark and UTF-16
    if not isinstance(content, dict):
        raise StoreError(f"{path} holds a {type(content).__name__}, not a JSON object")
    version = content.get("format", FORMAT)
    if version != FORMAT:
        raise StoreError(f"{path} has format {version!r:.20} and this release reads {FORMAT}; upgrade beholder-hooks")
    return content
