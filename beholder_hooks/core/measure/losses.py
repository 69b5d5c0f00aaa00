"""A step's loss as figures. It may be a scalar, an array, or a mapping of names to them."""

from collections.abc import Mapping, Sequence
from itertools import islice
from numbers import Real
from typing import Any

from beholder_hooks.core.measure import backends
from beholder_hooks.core.measure.trees import shape_of
from beholder_hooks.core.measure.vitals import Figure

_TOTALS = ("loss", "total", "total_loss")
_MOST_PARTS = 32


class Sum(backends.Deferred):
    """Of figures that may have yet to arrive."""

    def __init__(self, figures: Sequence[Figure], divisor: int = 1) -> None:
        self._figures, self._divisor = figures, divisor

    def done(self) -> bool:
        return all(map(is_done, self._figures))

    def result(self, timeout: float | None = None) -> float:
        return sum(each if isinstance(each, float) else each.result(timeout) for each in self._figures) / self._divisor


def is_loss(given: Any) -> bool:
    """A single number in any form, or a mapping of names to them."""
    each = list(given.values()) if isinstance(given, Mapping) else [given]
    return bool(each) and all(isinstance(one, Real) or shape_of(one) in ((), (1,)) for one in each)


def is_done(figure: Figure | None) -> bool:
    return figure is None or isinstance(figure, float) or figure.done()


def figure_of(loss: Any) -> Figure:
    shortcut = backends.shortcut_for(loss, signed=True)
    return shortcut(loss) if shortcut else backends.figure_of(loss, signed=True)


def summed(figures: Sequence[Figure], divisor: int = 1) -> Figure:
    total = Sum(figures, divisor)
    return total.result() if all(isinstance(each, float) for each in figures) else total


def split(losses: Mapping[Any, Any]) -> tuple[Any, dict[str, Figure]]:
    """The whole loss, and its parts. The whole is their sum, unless one of them is called `loss` or `total`."""
    given = {str(name): loss for name, loss in losses.items() if loss is not None}
    figures = {name: figure_of(loss) for name, loss in given.items()}
    parts = dict(islice(figures.items(), _MOST_PARTS))
    if total := next((name for name in _TOTALS if name in given), None):
        return given[total], parts
    return summed(list(figures.values())) if figures else None, parts
