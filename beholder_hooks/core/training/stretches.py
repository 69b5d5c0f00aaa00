"""Decides whether the coming steps can be a stretch, and of which kind."""

from collections.abc import Callable
from functools import partial
from typing import Any

from beholder_hooks.core.data.sources import GRADIENTS, LOSS
from beholder_hooks.core.measure.vitals import Vitals
from beholder_hooks.core.training.backlog import Backlog
from beholder_hooks.core.training.canaries import SECOND_GRADIENT
from beholder_hooks.core.training.norm_meter import NormMeter
from beholder_hooks.core.training.routine import Measuring, Routine
from beholder_hooks.core.training.schedule import Schedule
from beholder_hooks.core.training.stretch import Bounds, Setting, Stretch

_LEAD = 1.2  # steps before a capture is due, at which a stretch ends: the capture may have to be opened ahead
_LONGEST_HELD_STEP = 0.1  # seconds: a backlog makes findings late
_TRANSFER_SECONDS = 0.1  # the longest stretch while a picture is on its way: only the long way passes one on


def bounds_of(
    setting: Setting, schedule: Schedule, stepped_at: float, seconds: float, awaits_transfers: bool
) -> Bounds | None:
    """After a step of so many seconds. None if a capture is near."""
    last, stride = setting.steps.last, setting.steps.next - setting.steps.last
    count = schedule.calm_steps(setting.take.updates - 1, last, stride) if stride > 0 else 0
    until = schedule.due_at - _LEAD * seconds
    if awaits_transfers:
        until = min(until, stepped_at + _TRANSFER_SECONDS)
    return Bounds(stepped_at, until, count) if count > 0 and setting.now() < until else None


def open_stretch(
    setting: Setting, bounds: Bounds, loss: Any, forget: Callable[[], None] | None, seconds: float
) -> Stretch | None:
    """After a step of so many seconds and with that loss, which took the long way."""
    take, figures, trees = setting.take, setting.figures, setting.catalog.handed.trees
    canaries, tracer, handed, vitals = take.canaries, take.examiner.tracer, figures.handed_meter, figures.vitals
    if handed is None or take.scaled or take.has_news or not canaries.are_finite or tracer.watch.spike is not None:
        return None
    is_familiar = loss is None or type(loss) is canaries[LOSS].type or (figures.has_parts and canaries[LOSS].type)
    if setting.catalog.given[1] is not None or not is_familiar:
        return None
    is_handed, first = GRADIENTS in trees, canaries[GRADIENTS]
    if is_handed and (vitals or not handed.sentinels):
        return None
    if canaries.were_late and not vitals:
        may_hold = first.read is None and not figures.has_parts and (handed.holds or not is_handed)
        return Backlog(setting, bounds, loss) if may_hold and seconds < _LONGEST_HELD_STEP else None
    if canaries.pending or tracer.waiting or not take.on_host:
        return None
    if first.read and not (first.type and canaries[SECOND_GRADIENT].type):  # one has not been read yet
        return None
    meter = handed.meter if is_handed else figures.meter if first.read else None
    measuring = None
    if meter and meter.due_at <= setting.now():
        if not meter.first_steps_left or (is_handed and handed.is_computed):
            return None
        bounds = bounds._replace(steps=min(bounds.steps, meter.first_steps_left))
        measuring = _measured_by(vitals, meter, setting) if vitals else Measuring(bool, handed.norms_of)
    rate = vitals.usual_rate(measured=bool(first.read)) if vitals else None
    return Routine(setting, bounds, loss, rate, forget, measuring) if rate or not vitals else None


def _measured_by(vitals: Vitals, meter: NormMeter, setting: Setting) -> Measuring:
    start = partial(setting.backward.when_complete, meter.measure) if setting.backward else meter.measure
    return Measuring(start, lambda _: vitals.pop_norms())
