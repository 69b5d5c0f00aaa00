"""A stretch of steps whose figures are at hand. It takes those at which nothing is out of the ordinary."""

from collections.abc import Callable
from math import inf, sqrt
from typing import Any, NamedTuple

from beholder_hooks.core.data.sources import GRADIENTS, LOSS, WEIGHTS
from beholder_hooks.core.data.trace import Row
from beholder_hooks.core.measure.handed import Trees
from beholder_hooks.core.measure.losses import figure_of, split
from beholder_hooks.core.measure.vitals import Norms, Unusual, UsualRate
from beholder_hooks.core.training import ordinary
from beholder_hooks.core.training.canaries import SECOND_GRADIENT
from beholder_hooks.core.training.catalog import Given
from beholder_hooks.core.training.stretch import Bounds, Setting, Stretch


class Measuring(NamedTuple):
    """How a step's norms come about."""

    start: Callable[[], object]  # when a backward pass has reached the canaries
    finish: Callable[[Any], Norms | None]  # at the step's end, with the gradients that were handed over


class Routine(Stretch):
    """Until it has seen that a step is ordinary, it changes nothing. An error makes a step extraordinary."""

    def __init__(
        self,
        setting: Setting,
        bounds: Bounds,
        loss: Any,
        rate: UsualRate | None,
        forget: Callable[[], None] | None,
        measuring: Measuring | None,
    ) -> None:
        """`forget` is to be called after each step. Without `measuring`, the steps' norms are estimated."""
        super().__init__(setting, bounds, loss)
        canaries, figures, handed = setting.take.canaries, setting.figures, setting.figures.handed_meter
        self._usual_rate, self._forget, self._rows = rate, forget, setting.channel.trace.rows
        self._has_parts, self._whole_type = figures.has_parts, canaries[LOSS].type
        self._measuring = measuring
        self._unseen: list[tuple[Row, Norms | None]] = []  # by the loss watch, the meter and the canaries
        weights, first, second = canaries[WEIGHTS], canaries[GRADIENTS], canaries[SECOND_GRADIENT]
        self._weights: Any = (weights.read, weights.gauge) if weights.cheap and weights.read else None
        self._weight, self._weighed = weights.value, weights.step
        is_handed = handed is not None and GRADIENTS in self._trees
        self._meter = handed.meter if handed and is_handed else figures.meter
        self._sentinels = handed.sentinels if handed and is_handed else []
        self._is_computed = handed.is_computed if handed and is_handed else None
        self._canaries: Any = first.read and (first.read, first.gauge, second.read, second.gauge, first.type)
        self._gauged: tuple[float, float] | None = None  # the gradient canaries, when they were last read
        self._size: float | None = None  # of both, in this step
        self._most_gradient = first.bound
        self._left, self._most_loss, self._least_loss, self._most_size, self._factor = 0, inf, -inf, inf, 0.0
        self._is_reliable = True
        if self._meter and not measuring and (self._canaries or self._sentinels):
            self._until = min(self._until, self._meter.due_at)
        self._look_ahead()

    def gradients(self) -> bool:
        try:
            read_one, gauge_one, read_other, gauge_other, kind = self._canaries
            one, other = read_one(), read_other()
            if type(one) is kind is type(other):
                one, other = gauge_one(one), gauge_other(other)
                size = sqrt(one * other) if other else one
                if one <= self._most_gradient and 0 < size < self._most_size:
                    self._gauged, self._size = (one, other), size
                    if self._measuring:
                        self._measuring.start()
                    return True
        except Exception:
            pass
        return False

    def step(self, number: Any, given: Given, loss: Any, rate: Any, stride: int, trees: Trees) -> bool:
        step, now, size = self._step + self._stride, self._now(), self._size
        if not (self._unnumbered if number is None else type(number) is int and number + self._offset == step):
            return False
        if type(loss) is not self._loss_type or given[1] is not None:
            return False
        try:
            loss, parts = self._split(loss) if self._has_parts else (loss, None)
            if loss is not None and not self._least_loss <= (loss := self._read_loss(loss)) < self._most_loss:
                return False
            if trees or self._sentinels:
                if type(tree := trees.get(GRADIENTS)) is not self._tree_type:
                    return False
                size = size if tree is None else self._size_of(tree)
            if size is None and (self._canaries or self._sentinels):
                return False
            if self._weights:
                weight = self._weights[1](self._weights[0]())
            else:
                weight = self._rationed_weights(trees, now, loss is None) if now >= self._weights_at else None
            if weight is not None and not weight < inf:
                return False
            if rate is not None and type(rate) is not float and type(rate := figure_of(rate)) is not float:
                return False
            if self._usual_rate:
                usual = self._usual_rate(step)
                rate = usual if rate is None else rate
            norms, norm = None, size and size * self._factor
            if self._measuring:
                norms = self._measuring.finish(trees.get(GRADIENTS))
                norm = norms.result() if norms else None
                if self._sentinels and not (norm and norm <= self._most_gradient):
                    return False
        except Exception:
            return False
        if weight is not None:
            self._weight, self._weighed = weight, step
        is_estimate = norms.estimated if norms else bool(norm)
        row = step, loss, rate, norm, None, (now - self.stepped_at) / stride, is_estimate, parts
        self._rows.append((self._number, row if self._is_reliable else ordinary.without_estimate(row)))
        self._unseen.append((row, norms))
        self._step, self.stepped_at, self._size, self._given, self._trees = step, now, None, given, trees
        if self._forget:
            self._forget()
        self._left -= 1
        if now >= self._until or self._demand or not (self._left or self._goes_on()):
            self._setting.on_end()
        return True

    def end(self) -> None:
        super().end()
        self._show()
        canaries, figures = self._setting.take.canaries, self._setting.figures
        canaries[WEIGHTS].step, canaries[WEIGHTS].value = self._weighed, self._weight
        if self._gauged:
            first, second = canaries[GRADIENTS], canaries[SECOND_GRADIENT]
            first.step = second.step = self._step + self._stride * (self._size is not None)
            first.value, second.value = self._gauged
        if self._meter and self._size is not None:
            self._meter.note(self._size)
        if figures.vitals:
            figures.vitals.end_routine()

    @property
    def is_past_backward(self) -> bool:
        return self._size is not None

    def _split(self, named: Any) -> tuple[Any, Any]:
        whole, parts = split(named)
        if type(whole) is not self._whole_type or not all(type(each) is float for each in parts.values()):
            raise Unusual
        return whole, parts

    def _size_of(self, tree: Any) -> float | None:
        """Of handed gradients, from a sentinel near each end. None if that is out of the ordinary."""
        (find_one, gauge_one), (find_other, gauge_other) = self._sentinels[0], self._sentinels[-1]
        one, other = find_one(tree), find_other(tree)
        if self._is_computed and not self._is_computed((one, other)):
            return None
        size = sqrt(gauge_one(one) * gauge_other(other))
        return size if 0 < size < self._most_size else None

    def _goes_on(self) -> bool:
        try:
            self._show()
            return not self._is_disturbed() and self._look_ahead()
        except Exception as error:
            self._setting.guard.fail("trace the", "step", error)
        return False

    def _look_ahead(self) -> bool:
        """Works out what is ordinary until the loss watch next changes its mind. Returns whether any step is left."""
        limits = ordinary.limits(self._setting.take, None if self._measuring else self._meter, bool(self._sentinels))
        steps, self._least_loss, self._most_loss, self._most_size, self._factor, self._is_reliable = limits
        self._left = min(steps, self._spare)
        self._spare -= self._left
        return self._left > 0

    def _show(self) -> None:
        rows, self._unseen = self._unseen, []
        ordinary.note(self._setting.take, self._meter, bool(self._sentinels), rows)
