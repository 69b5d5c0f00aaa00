"""How counts, ranges of steps and figures are spelled, wherever people read them."""

from collections.abc import Sequence
from math import isinf, isnan


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def step_range(first: int, last: int) -> str:
    return f"step {first}" if first == last else f"steps {first} to {last}"


def figure(value: float) -> str:
    """Three significant digits, and no exponent from 0.001 to 99,999."""
    if isnan(value) or isinf(value):
        return "NaN" if isnan(value) else "Inf" if value > 0 else "-Inf"
    return f"{value:,.0f}" if 999.5 <= abs(value) < 99_999.5 else f"{value:.{3 if abs(value) >= 1e-3 else 2}g}"


def times(ratio: float) -> str:
    """Completes "... its usual level": `40 times` or `1/40 of`."""
    return f"{figure(float(f'{ratio:.2g}'))} times" if ratio >= 1 else f"1/{figure(float(f'{1 / ratio:.2g}'))} of"


def listed(names: Sequence[str], most: int = 3, total: int = 0) -> str:
    """`a, b and c`, or `a, b, c and 4 more`. `total` counts those that are not among `names` too."""
    shown = list(names[:most])
    if (rest := max(total, len(names)) - len(shown)) > 0:
        shown.append(f"{rest:,} more")
    return " and ".join(filter(None, [", ".join(shown[:-1]), *shown[-1:]]))
