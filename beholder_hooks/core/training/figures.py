"""Gathers a step's figures for the trace, from what `update()` was given and from what the adapter has seen."""

from collections.abc import Callable, Mapping
from typing import Any

from beholder_hooks.core.data.options import Options
from beholder_hooks.core.data.sources import GRADIENTS, LOSS, WEIGHTS
from beholder_hooks.core.measure import losses
from beholder_hooks.core.measure.trees import is_function
from beholder_hooks.core.measure.vitals import Figure, Norms
from beholder_hooks.core.training.catalog import Catalog
from beholder_hooks.core.training.guard import Guard
from beholder_hooks.core.training.handed_meter import HandedMeter
from beholder_hooks.core.training.norm_meter import NormMeter
from beholder_hooks.core.training.take_state import TakeState

# The step, its seconds, its loss, rate and weight canary, and its gradients.
QueuedStep = tuple[int, float, Figure | None, Figure | None, Figure | None, list[Any] | None]


class StepFigures:
    def __init__(
        self,
        catalog: Catalog,
        options: Options,
        now: Callable[[], float],
        guard: Guard,
        is_stored: Callable[[int], bool],
    ) -> None:
        """`is_stored` tells whether a step is about to be."""
        self._guard, self._checks, self._is_stored = guard, options.health != "off", is_stored
        self.vitals, self._handed = catalog.adapter.vitals, catalog.handed
        self.meter = NormMeter(self.vitals, options.overhead, now, guard) if self.vitals and self._checks else None
        self.handed_meter = HandedMeter(catalog, options.overhead, now, guard) if self._checks else None
        self.has_parts = False  # the latest loss was a mapping
        self._losses: list[Figure] = []  # of the step's earlier batches
        self._loss_type: type = float  # one that is known to be no mapping; asking that takes microseconds

    def start(self) -> None:
        if self.vitals:
            self.vitals.start(self._checks)

    def stop(self) -> None:
        """From now on only the loss and a given rate are read."""
        vitals, self.vitals, self.meter, self.handed_meter = self.vitals, None, None, None
        if vitals:
            vitals.stop()

    def note_loss(self, take: TakeState, step: int, loss: Any) -> None:
        if loss is not None and (figure := self._read_loss(take, step, loss)) is not None:
            self._losses.append(figure)

    def trace(self, take: TakeState, step: int, loss: Any, given_rate: Any, seconds: float | None) -> Any:
        """Returns the whole loss, if it was given in parts."""
        parts = rate = scale = norms = None
        if type(loss) is not self._loss_type:
            loss, parts = self._split(loss)
        self.has_parts = parts is not None
        figure = None if loss is None else self._read_loss(take, step, loss)
        try:
            if self._losses:
                batches, self._losses = [*self._losses, *([] if figure is None else [figure])], []
                figure = losses.summed(batches, len(batches))
            if self.vitals:
                rate, scale, norms = self.vitals.end_step(step)
            estimate: Norms | float | None = self.meter.end_step(norms, seconds) if self.meter else None
            if GRADIENTS in self._handed.trees and self.handed_meter and not (norms or estimate):
                estimate = self.handed_meter.trace(step, seconds, self._is_stored)
                take.canaries.note(GRADIENTS, step, estimate)
            rate, examiner = rate if given_rate is None else self._read_rate(given_rate), take.examiner
            examiner.tracer.add(step, figure, rate, norms or estimate, scale, seconds, parts)
            if examiner.tracer.began is not None:
                examiner.note_spike()
        except Exception as error:
            self._guard.fail("trace the", "step", error)
        return loss

    def trace_late(self, take: TakeState, queued: QueuedStep) -> None:
        """With its canaries, whose figures were asked for at the time."""
        (step, seconds, loss, rate, weight, held), canaries = queued, take.canaries
        try:
            canaries.note(LOSS, step, loss)
            norm = self.handed_meter.trace_late(step, seconds, held) if held and self.handed_meter else None
            canaries.note(GRADIENTS, step, norm)
            canaries.note(WEIGHTS, step, weight)
            take.examiner.tracer.add(step, loss, rate, norm, None, seconds, None)
        except Exception as error:
            self._guard.fail("trace the", "step", error)

    def collect(self, take: TakeState) -> None:
        """The figures that have arrived."""
        try:
            if take.canaries.pending:
                take.canaries.collect()
            take.examiner.tracer.collect()
            take.examiner.note_spike()
        except Exception as error:
            self._guard.fail("trace the", "step", error)

    def _split(self, loss: Any) -> tuple[Any, Mapping[str, Figure] | None]:
        if not isinstance(loss, Mapping):
            self._loss_type = type(loss)
            return loss, None
        with self._guard("check the", LOSS):
            return losses.split(loss)
        return None, None

    def _read_loss(self, take: TakeState, step: int, loss: Any) -> Figure | None:
        if self._checks:
            return take.canaries.check(LOSS, step, loss)
        with self._guard("check the", LOSS):
            return losses.figure_of(loss)
        return None

    def _read_rate(self, rate: Any) -> Figure | None:
        try:
            if type(rate) is not float and is_function(rate):
                raise TypeError("it is a function; pass its value at this step")
            return losses.figure_of(rate)
        except Exception as error:
            self._guard.fail("read the", "learning rate", error)
        return None
