"""Text files in whatever encoding they were saved in, read only as far as they are wanted."""

import codecs
import io
from collections.abc import Callable, Iterator
from itertools import count
from pathlib import Path
from typing import Any, TextIO, TypeVar

import charset_normalizer

from beholder_hooks.plugin.fields import InputError
from beholder_hooks.whatif.compression import opened
from beholder_hooks.whatif.reading import Reading

Result = TypeVar("Result")
LONGEST = 16_000_000  # characters in one record
_BLOCK = 256_000
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}


def read(path: Path, reading: Reading, parse: Callable[[TextIO, Reading], Result]) -> Result:
    """`parse` gets plain newlines. It starts again if the file turns out not to be UTF-8."""
    file: Any
    with opened(path, path.suffix.lower() == ".gz") as file:
        try:
            return _parsed(file, _declared(file.read(200)), "strict", parse, reading)
        except UnicodeError:
            encoding = _guessed(file, path.name)
        reading.notices[:] = [
            f"{path.name} is not UTF-8, so its encoding was guessed. If letters look wrong, save it as UTF-8."
        ]
        return _parsed(file, encoding, "replace", parse, reading)


def lines(stream: TextIO, reading: Reading) -> Iterator[str]:
    for number in count(1):
        if not (line := stream.readline(LONGEST)):
            return
        if len(line) == LONGEST:
            raise InputError(f"{reading.name}, line {number} is longer than {LONGEST:,} characters")
        yield line.replace("\ufeff", "").replace("\0", "").rstrip("\x1a")  # Python 3.10's csv refuses a NUL


def _parsed(
    file: Any, encoding: str, errors: str, parse: Callable[[TextIO, Reading], Result], reading: Reading
) -> Result:
    file.seek(0)
    stream = io.TextIOWrapper(file, encoding, errors)
    try:
        return parse(stream, reading)
    finally:
        stream.detach()  # or it would close the file


def _declared(start: bytes) -> str:
    encoding = next((name for mark, name in _MARKS.items() if start.startswith(mark)), "utf-8-sig")
    if encoding == "utf-8-sig" and start.count(0) > max(len(start) / 20, 1):
        return "utf-16-be" if start[::2].count(0) > start[1::2].count(0) else "utf-16-le"
    return encoding


def _guessed(file: Any, name: str) -> str:
    """From the first block that is not plain ASCII."""
    file.seek(0)
    is_archive = file.read(4) == b"PK\x03\x04"
    file.seek(0)
    while (block := file.read(_BLOCK) + file.readline(_BLOCK)) and block.isascii():
        pass
    guesses = charset_normalizer.from_bytes(block)
    # Short texts fit many code pages, and Western Windows is the likeliest.
    if not is_archive and any("cp1252" in each.could_be_from_charset for each in guesses):
        return "cp1252"
    if is_archive or (best := guesses.best()) is None:
        raise InputError(f"{name} is not text in a known encoding; save it as UTF-8 CSV")
    return best.encoding
