"""What an adapter can tell of each step besides its tensors: the trace's figures, and signs for the rules."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from beholder_hooks.core.data.signs import Sign
from beholder_hooks.core.measure.backends import Pending
from beholder_hooks.core.measure.tensors import Tensor

Figure = float | Pending
UsualRate = Callable[[int], float | None]  # of a step. It raises `Unusual` if there is more to tell of that step.


class Unusual(Exception):
    pass


class Norms(Protocol):
    """Of one step's gradients, before clipping and without any loss scale. A device may have yet to deliver them."""

    @property
    def estimated(self) -> bool: ...

    def done(self) -> bool: ...

    def result(self, timeout: float | None = None) -> float:
        """The global norm."""

    def by_tensor(self) -> Mapping[str, float]:
        """By the gradients' full names."""


class Batch(NamedTuple):
    """A step's data."""

    size: int
    rows: tuple[int, ...]  # that `arrays` hold; without those, the culprits or else the first rows
    culprits: int  # how many of those, at the front, had most of the gradient
    arrays: Mapping[str, np.ndarray]


class Vitals:
    """This one knows nothing. What runs at every step must never wait for a device."""

    def start(self, checks: bool) -> None:
        """Without `checks`, no signs will be asked for."""

    def for_group(self, members: Mapping[str, "Vitals"]) -> "Vitals":
        """One for all of these that are of its own kind."""
        return self

    def sentinel(self) -> Tensor | None:
        """A gradient that a backward pass reaches last."""
        return None

    def with_branches(self, first: Tensor, second: Tensor) -> Callable[[], Any] | None:
        """Of the two gradient canaries: a `read` for the second that also shows a NaN which misses them both."""
        return None

    def size(self) -> tuple[int, int]:
        """About how many gradients there are, and how many values they have."""
        return 0, 0

    def passed(self, step: int) -> None:
        """A backward pass of that step is ending, or has ended."""

    def measure(self) -> None:
        """The gradients are complete and not yet clipped."""

    def end_step(self, step: int) -> tuple[Figure | None, Figure | None, Norms | None]:
        """The step's learning rate and loss scale, and its norms if they were measured."""
        return None, None, None

    def usual_rate(self, measured: bool) -> UsualRate | None:
        """What takes the place of `passed` and `end_step` until `end_routine`; None if nothing can.

        If the gradients are `measured`, `measure` may still be called, and then `pop_norms`.
        """
        return None

    def pop_norms(self) -> Norms | None:
        """At the end of a step that has a `usual_rate`."""
        return None

    def end_routine(self) -> None:
        """It may come in the middle of a step."""

    def inspect(self) -> None:
        """The coming step will have a census."""

    def signs(self) -> Sequence[Sign]:
        """At a census, when the step is over. It may wait for a device."""
        return ()

    def settings(self) -> Mapping[str, Any]:
        """The optimizer's, once they are known."""
        return {}

    def stop(self) -> None:
        pass
