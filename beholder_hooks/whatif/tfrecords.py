"""The records of a TFRecord file, plain or gzipped, read only as far as they are wanted."""

import gzip
import struct
import zlib
from collections.abc import Iterator
from itertools import count
from pathlib import Path

from beholder_hooks.events.records import HEADER, checksum

_LARGEST = 256_000_000


def read(path: Path) -> Iterator[bytes]:
    with path.open("rb") as file:
        start = file.read(HEADER)
    # A plain file may begin with gzip's two bytes by chance, but then its checksum fits.
    with (gzip.open if start[:2] == b"\x1f\x8b" and _length(start) is None else open)(path, "rb") as file:
        try:
            for number in count(1):
                if not (header := file.read(HEADER)):
                    return
                length = _length(header)
                if length is None and number == 1:
                    raise ValueError(f"{path.name} is not a TFRecord file; a table's name ends in .csv, .tsv or .jsonl")
                if length is None or length > _LARGEST:
                    raise ValueError(f"record {number} of {path.name} has a damaged or too large length")
                data = file.read(length)
                if file.read(4) != checksum(data):
                    raise ValueError(f"record {number} of {path.name} is cut off or fails its checksum")
                yield data
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise ValueError(f"{path.name} is a damaged gzip file: {error}") from None


def _length(header: bytes) -> int | None:
    return struct.unpack("<Q", header[:8])[0] if header[8:] == checksum(header[:8]) else None
