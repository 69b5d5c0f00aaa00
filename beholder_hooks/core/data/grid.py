"""Stored steps lie on multiples of powers of two, so that two runs share steps however fast each ran."""

from collections.abc import Sequence
from math import inf


def roundness(step: int) -> float:
    """The largest power of two that divides it."""
    return step & -step or inf


def halved(steps: Sequence[int]) -> list[int]:
    """The first, and the rounder of each two after it."""
    return [*steps[:1], *(max(steps[at : at + 2], key=roundness) for at in range(1, len(steps), 2))]
