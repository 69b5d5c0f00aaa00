"""Steps between two captures, through which we go with as few lines as we can.

After a training step the caches are cold, and each function or object that we touch costs microseconds. The long way
through `Engine.step` touches dozens. A stretch has what it needs at hand, and tells the others only when it ends.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from math import inf
from typing import Any, NamedTuple

from beholder_hooks.core.data.sources import GRADIENTS, LOSS, WEIGHTS
from beholder_hooks.core.measure.handed import NO_TREES, Trees
from beholder_hooks.core.measure.vitals import Figure
from beholder_hooks.core.training.backward import BackwardPasses
from beholder_hooks.core.training.canary_ration import CanaryRation
from beholder_hooks.core.training.catalog import NOTHING, Catalog, Given
from beholder_hooks.core.training.figures import StepFigures
from beholder_hooks.core.training.guard import Guard
from beholder_hooks.core.training.messages import Channel
from beholder_hooks.core.training.steps import Steps
from beholder_hooks.core.training.take_state import TakeState


class Setting(NamedTuple):
    """The engine's parts, as the step before the stretch has left them."""

    take: TakeState
    steps: Steps
    catalog: Catalog
    figures: StepFigures
    ration: CanaryRation
    backward: BackwardPasses | None
    channel: Channel
    guard: Guard
    now: Callable[[], float]
    on_end: Callable[[], None]  # for a stretch that has run out


class Bounds(NamedTuple):
    began_at: float
    until: float
    steps: int  # at most


class Stretch(ABC):
    """Its steps are like the one before it: their numbers go up evenly, and `update()` gets the same kinds of thing."""

    def __init__(self, setting: Setting, bounds: Bounds, loss: Any) -> None:
        take, steps, catalog = setting.take, setting.steps, setting.catalog
        self.stepped_at, self._until, self._spare = bounds
        self._setting, self._now, self._demand = setting, setting.now, setting.channel.demand
        self._number, self._step, self._stride = take.number, steps.last, steps.next - steps.last
        self._offset, self._unnumbered = steps.offset, self._stride == 1
        self._given, self._trees = catalog.given, catalog.handed.trees
        catalog.given, catalog.handed.trees = NOTHING, NO_TREES  # or they would keep old arrays alive
        self._loss_type, self._tree_type = type(loss), type(self._trees.get(GRADIENTS))
        self._read_loss: Any = None if loss is None else take.canaries[LOSS].gauge
        self._weights_at = 0.0 if take.canaries[WEIGHTS].read else inf

    @property
    def is_past_backward(self) -> bool:
        """In the step that is under way."""
        return False

    def gradients(self) -> bool:
        """A backward pass has left them. Returns whether it has dealt with them."""
        return False

    @abstractmethod
    def step(self, number: Any, given: Given, loss: Any, rate: Any, stride: int, trees: Trees) -> bool:
        """As `Engine.step`. If it returns False, the step is yet to take the long way."""

    def end(self) -> None:
        """Leaves the engine's parts as if its steps had taken the long way."""
        take, steps, catalog = self._setting.take, self._setting.steps, self._setting.catalog
        take.updates += (self._step - steps.last) // self._stride
        take.last_step = steps.last = self._step
        steps.next = self._step + self._stride
        catalog.given, catalog.handed.trees = self._given, self._trees

    def _rationed_weights(self, trees: Trees, now: float, is_only_canary: bool) -> Figure | None:
        """Their canary's figure."""
        take, catalog, ration = self._setting.take, self._setting.catalog, self._setting.ration
        catalog.handed.trees = trees
        try:
            canary, has_gradients = take.canaries[WEIGHTS], GRADIENTS in trees or self.is_past_backward
            return canary.figure(None) if is_only_canary else ration.figure(canary, now, has_gradients)
        finally:
            catalog.handed.trees, self._weights_at = NO_TREES, 0.0 if is_only_canary else ration.solvent_at

    def _is_disturbed(self) -> bool:
        channel = self._setting.channel
        return bool(channel.replies or channel.demand) or self._setting.take.has_news
