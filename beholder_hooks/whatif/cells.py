"""Decides what a table's cells mean: whole numbers, decimals in either notation, or text."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from typing import Any

from beholder_hooks.plugin.fields import InputError
from beholder_hooks.whatif.examples import feature

Cell = tuple[int, str]  # its line, and its text
_MISSING = ("", "na", "n/a", "#n/a", "nan", "null", "none", "?", "-")
_NUMBER = r"[+-]?(([1-9]\d{0,2}([G ']\d{3})+|0|[1-9]\d*)([M]\d*)?|[M]\d+)(e[+-]?\d+)?|[+-]?inf(inity)?"
# By decimal mark, M. The other one groups the thousands, G.
_NOTATIONS = {m: re.compile(_NUMBER.replace("M", m).replace("G", g), re.I | re.A) for m, g in (".,", ",.")}


def _plain(text: str) -> str:
    text = text if text.isascii() else unicodedata.normalize("NFKC", text).replace("\N{MINUS SIGN}", "-")
    if text.endswith((")", "-")):  # as accountants write negatives
        return re.sub(r"^\((.+)\)$|^(.+)-$", r"-\1\2", text)
    return text


def marks_of(text: str) -> set[str]:
    """The decimal marks under which this is a number."""
    return {mark for mark, notation in _NOTATIONS.items() if notation.fullmatch(_plain(text))}


def _only_marks(texts: Iterable[str]) -> set[str]:
    return {min(marks) for text in set(texts) if len(marks := marks_of(text)) == 1}


def decimal_mark(columns: Iterable[Sequence[Cell]], delimiter: str) -> str | None:
    """The file's own, if its unmistakable numbers agree. `1,234` and `1.234` could be either."""
    marks = _only_marks(text for column in columns for _, text in column)
    return min(marks) if len(marks) == 1 else "." if delimiter == "," else None


def features(name: str, cells: Sequence[Cell], file_mark: str | None, file: str) -> list[dict[str, Any] | None]:
    """A feature for each cell of a column; None where it is missing."""
    present = [(line, text) for line, text in cells if text.lower() not in _MISSING]
    is_number = {text: bool(marks_of(text)) for text in {text for _, text in present}}
    words = [(line, text) for line, text in present if not is_number[text]]
    if 0 < 5 * len(words) <= len(present) and not all(text.isdigit() for _, text in words):  # 007 is a code
        raise InputError(
            f"{file}, line {words[0][0]}: {words[0][1]!r:.60} is no number, but most of {name!r} is; fix or empty it"
        )
    if words:
        return [feature("bytes", [text.encode(errors="replace")]) if text else None for _, text in cells]
    marks = _only_marks(is_number)
    mark = min(marks) if len(marks) == 1 else None if marks else file_mark
    doubtful = [(line, text) for line, text in present if "," in text or "." in text]
    if doubtful and mark is None:
        raise InputError(
            f"{file}, line {doubtful[0][0]}: it is unclear whether {doubtful[0][1]!r} in {name!r} has a decimal "
            "mark or a thousands separator; save the file with commas between cells and decimal points"
        )
    plain = {
        text: re.sub(r"[ ']", "", _plain(text)).replace("." if mark == "," else ",", "").replace(",", ".")
        for text in is_number
    }
    whole = all(re.fullmatch(r"[+-]?\d{1,19}", text) and abs(int(text)) < 2**63 for text in plain.values())
    made = {
        text: feature("int64", [int(each)]) if whole else feature("float", [float(each)])
        for text, each in plain.items()
    }
    return [made.get(text) for _, text in cells]
