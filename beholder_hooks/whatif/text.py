"""Text files in whatever encoding they were saved in."""

import codecs
from pathlib import Path

import charset_normalizer

from beholder_hooks.plugin.fields import InputError
from beholder_hooks.whatif.compression import opened

_LARGEST = 512_000_000
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}


def read(path: Path, notices: list[str]) -> str:
    """With plain newlines. An encoding that had to be guessed is named in `notices`."""
    with opened(path, path.suffix.lower() == ".gz") as file:
        data = file.read(_LARGEST + 1)
    if len(data) > _LARGEST:
        raise InputError(f"{path.name} is over the limit of {_LARGEST:,} bytes; give a part of it")
    encoding = next((name for mark, name in _MARKS.items() if data.startswith(mark)), "utf-8")
    if encoding == "utf-8" and 0 in data[:200]:
        encoding = "utf-16-be" if data[:200:2].count(0) > data[1:200:2].count(0) else "utf-16-le"
    try:
        decoded = data.decode(encoding)
    except UnicodeDecodeError:
        guesses = charset_normalizer.from_bytes(data)
        # Short texts fit many code pages, and Western Windows is the likeliest.
        guess = next((each for each in guesses if "cp1252" in each.could_be_from_charset), guesses.best())
        if guess is None or data.startswith(b"PK"):
            raise InputError(f"{path.name} is not text in a known encoding; save it as UTF-8 CSV") from None
        decoded = str(guess)
        notices.append(
            f"{path.name} is not UTF-8, so its encoding was guessed. If letters look wrong, save it as UTF-8."
        )
    return (
        decoded.replace("\ufeff", "").rstrip("\x1a").replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")
    )
