"""A census: one step's measurements of every tensor, from which health, histograms and findings all come."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from beholder_hooks.core.data.health import Health
from beholder_hooks.core.data.layout import Shape
from beholder_hooks.core.data.sources import ACTIVATIONS, source_of


@dataclass(frozen=True)
class Units:
    """Which of a layer's units never fired in this batch."""

    silent: np.ndarray
    chances: int  # how many fairly independent inputs each unit saw


@dataclass(frozen=True)
class Measure:
    name: str
    shape: Shape
    dtype: str
    health: Health
    sample: np.ndarray  # spread evenly over the tensor; all of a small one
    first_bad: int  # the flat index of the first non-finite value, or -1
    trainable: bool
    role: str
    units: Units | None

    @property
    def layer(self) -> str:
        return layer_of(self.name)


@dataclass
class Census:
    step: int
    update: int  # counted from the start of the take
    measures: dict[str, Measure] = field(default_factory=dict)
    loss: float | None = None
    probed: bool = False  # gradients and activations are of a probe batch, not of the training step
    scaled: bool = False  # a loss scaler is at work, so an overflow of the gradients is routine

    def of(self, source: str) -> Iterator[Measure]:
        return (measure for name, measure in self.measures.items() if source_of(name) == source)


def layer_of(name: str) -> str:
    """`gradients/block.fc.weight` and `activations/block.fc` both belong to `block.fc`."""
    source, _, own = name.partition("/")
    return own if source == ACTIVATIONS else parent_of(own) or own


def parent_of(name: str) -> str:
    return name[: max(name.rfind("."), name.rfind("/"), 0)]


@dataclass(frozen=True)
class Trip:
    """A canary was finite at step `after` and is not at `step`."""

    name: str
    after: int | None
    step: int


def trip_of(trips: list[Trip], source: str) -> Trip | None:
    return next((trip for trip in trips if source_of(trip.name) == source), None)
