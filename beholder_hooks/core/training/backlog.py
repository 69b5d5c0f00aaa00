"""A stretch of steps that a device has yet to compute. It goes through several at once, when the caches are warm."""

from collections import deque
from contextlib import suppress
from math import inf
from typing import Any

from beholder_hooks.core.data.sources import GRADIENTS, WEIGHTS
from beholder_hooks.core.data.trace import Row
from beholder_hooks.core.measure.handed import Trees
from beholder_hooks.core.measure.losses import figure_of, is_done
from beholder_hooks.core.measure.vitals import Figure
from beholder_hooks.core.training import ordinary
from beholder_hooks.core.training.catalog import Given
from beholder_hooks.core.training.figures import QueuedStep
from beholder_hooks.core.training.handed_meter import MOST_HELD_STEPS
from beholder_hooks.core.training.stretch import Bounds, Setting, Stretch

_SECONDS = 0.3  # between two looks, at most
_MOST_STEPS = 128


class Backlog(Stretch):
    """It holds the arrays that `update()` was given. So the loop must have been seen not to donate them."""

    def __init__(self, setting: Setting, bounds: Bounds, loss: Any) -> None:
        super().__init__(setting, bounds, loss)
        self._handed = setting.figures.handed_meter if GRADIENTS in self._trees else None
        self._holds_loss = getattr(self._read_loss, "may_be_late", False) or loss is None
        self._queued: deque[QueuedStep] = deque()
        self._progress, self._rows = setting.channel.progress, setting.channel.trace.rows
        self._left, self._look_at = 0, 0.0
        self._look_ahead()

    def step(self, number: Any, given: Given, loss: Any, rate: Any, stride: int, trees: Trees) -> bool:
        step, now, tree = self._step + self._stride, self._now(), trees.get(GRADIENTS)
        if not (self._unnumbered if number is None else type(number) is int and number + self._offset == step):
            return False
        if type(loss) is not self._loss_type or type(tree) is not self._tree_type or given[1] is not None:
            return False
        if (not self._left or now >= self._look_at) and not self._catch_up():
            return False
        try:
            held = self._handed.hold(tree) if self._handed and tree is not None else None
            loss = loss if self._holds_loss else self._read_loss(loss)
            rate = rate if rate is None or type(rate) is float else figure_of(rate)
            weight = self._rationed_weights(trees, now, loss is None) if now >= self._weights_at else None
        except Exception:  # the long way will say what is wrong
            return False
        self._queued.append((step, (now - self.stepped_at) / stride, loss, rate, weight, held))
        self._progress.append((self._number, step))
        self._step, self.stepped_at, self._given, self._trees = step, now, given, trees
        self._left -= 1
        if now >= self._until or self._demand or not (self._left or self._spare):
            self._setting.on_end()
        return True

    def end(self) -> None:
        super().end()
        self._pass_on(most_left=0)

    def _catch_up(self) -> bool:
        """Returns whether the steps that have been computed were ordinary."""
        if self._handed:
            self._handed.make_room()
        self._pass_on(_MOST_STEPS)
        self._look_ahead()
        return not self._is_disturbed() and (self._handed is None or self._handed.holds)

    def _look_ahead(self) -> None:
        self._spare += self._left
        steps = self._handed.most_held if self._handed else MOST_HELD_STEPS
        self._left, self._look_at = min(steps, self._spare), self._now() + _SECONDS
        self._spare -= self._left

    def _pass_on(self, most_left: int) -> None:
        """The steps that have been computed, and more if too many are left."""
        take, figures, queued = self._setting.take, self._setting.figures, self._queued
        while queued:
            try:
                if self._pass_ordinary():
                    continue
            except Exception as error:
                self._setting.guard.fail("trace the", "step", error)
            if not queued:
                break
            step, seconds, given, rate, weight, held = queued[0]
            loss = _arrived(self._figure_of(given) if self._holds_loss else given)
            if len(queued) <= most_left and not (is_done(loss) and (loss is not None or self._is_computed(held))):
                break
            queued.popleft()
            figures.trace_late(take, (step, seconds, loss, _arrived(rate), _arrived(weight), held))
        figures.collect(take)

    def _pass_ordinary(self) -> bool:
        """The next steps that are computed and no news, without the calls of `trace_late`. Returns whether any were."""
        take, queued, handed = self._setting.take, self._queued, self._handed
        canaries, tracer, meter = take.canaries, take.examiner.tracer, handed.meter if handed else None
        if not (self._holds_loss and self._read_loss) or (meter and self._now() >= meter.due_at):
            return False
        if canaries.pending:
            self._setting.figures.collect(take)
        if canaries.pending or tracer.waiting or tracer.watch.spike or not canaries.are_finite:
            return False
        most_steps, least_loss, most_loss, most_size, factor, is_reliable = ordinary.limits(take, meter, True)
        rows: list[tuple[Row, None]] = []
        with suppress(Exception):  # `trace_late` will deal with it
            while queued and len(rows) < most_steps:
                step, seconds, given, rate, weight, held = queued[0]
                if type(loss := self._read_loss(given)) is not float or not least_loss <= loss < most_loss:
                    break
                size = handed and held and handed.size_of_held(held)
                if handed and not (size and size < most_size):
                    break
                if not (rate is None or type(rate) is float or type(rate := _arrived(rate)) is float):
                    break
                if weight is not None:
                    if type(weight := _arrived(weight)) is not float or not weight < inf:
                        break
                    canaries.note(WEIGHTS, step, weight)
                row = step, loss, rate, size * factor if size else None, None, seconds, bool(size), None
                self._rows.append((self._number, row if is_reliable else ordinary.without_estimate(row)))
                rows.append((row, None))
                queued.popleft()
        ordinary.note(take, meter, True, rows)
        return bool(rows)

    def _figure_of(self, loss: Any) -> Figure | None:
        try:
            return None if loss is None else self._read_loss(loss)
        except Exception:  # the loop has begun to donate it, which the next stretch will know
            self._spare, self._left, self._until = 0, 0, 0.0
        return None

    def _is_computed(self, held: list[Any] | None) -> bool:
        handed = self._handed
        with suppress(Exception):  # they have been donated
            return not (held and handed and handed.is_computed) or handed.is_computed(held[:1])
        return True


def _arrived(figure: Figure | None) -> Figure | None:
    """As a number, if it has."""
    if figure is not None and not isinstance(figure, float) and figure.done():
        with suppress(Exception):  # whoever reads it next will hear of that
            return figure.result()
    return figure
