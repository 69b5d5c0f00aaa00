"""Puts the scores of a model that names its classes in one order, the same in every batch and for both models."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

Entry = Sequence[tuple[str, float]]  # one example's labels, each with its score


@dataclass(frozen=True)
class Scores:
    rows: list[list[float]]
    classes: list[str]  # of each column; empty if the model names none
    named: list[str]  # those that this answer named
    partial: bool = False  # whether it names only its best classes


def name_of(label: Any) -> str:
    """As the page spells that value of a ground truth."""
    return str(label).removesuffix(".0") if isinstance(label, float) else str(label)


def arranged(
    entries: Sequence[Entry], known: Sequence[str], dictionary: Sequence[str], ordered: bool = False
) -> Scores:
    """`known` are the classes of earlier batches, to which new ones are appended. `ordered` vouches for the order."""
    labels = list(dict.fromkeys(label for entry in entries for label, _ in entry))
    if set(labels) <= {""}:
        return Scores([[score for _, score in entry] for entry in entries], list(known), [])
    partial = len(labels) == 1 or any(len(entry) < len(labels) for entry in entries)
    classes = list(known) or _from_dictionary(labels, dictionary, partial)
    spellings = _spellings(labels, classes)
    classes += _in_order([label for label in labels if label not in spellings], entries, ordered)
    tables = [{spellings.get(label, label): score for label, score in entry} for entry in entries]
    rows = [[table.get(name, 0.0) for name in classes] for table in tables]
    return Scores(rows, classes, [spellings.get(label, label) for label in labels], partial)


def _spellings(labels: Sequence[str], names: Sequence[str]) -> dict[str, str]:
    """Each label that is among `names`, as it is spelled there. Case counts only where it tells two apart."""
    exact, used = set(names), set(labels)
    folded = {name.casefold(): name for name in names if name not in used}
    found = {label: label if label in exact else folded.get(label.casefold()) for label in labels}
    return {label: name for label, name in found.items() if name is not None}


def _from_dictionary(labels: list[str], dictionary: Sequence[str], partial: bool) -> list[str]:
    """Every class, in the dictionary's order, if the labels are its names or its numbers."""
    if not partial and len(dictionary) != len(labels):
        return []
    count = len(dictionary)
    choices = [list(dictionary), *(list(map(str, range(first, first + count))) for first in (0, 1))]
    return next((names for names in choices if len(_spellings(labels, names)) == len(labels)), [])


def _in_order(labels: list[str], entries: Sequence[Entry], ordered: bool) -> list[str]:
    """Numbers by size, and names in the model's own order. One that gives its best first has none: those are sorted."""
    if all(re.fullmatch(r"-?\d{1,18}", label) for label in labels):
        return sorted(labels, key=int)
    fixed = len({tuple(label for label, _ in entry) for entry in entries}) == 1
    best_first = all(a[1] >= b[1] for entry in entries for a, b in pairwise(entry))
    return labels if ordered or (fixed and not best_first) else sorted(labels)
