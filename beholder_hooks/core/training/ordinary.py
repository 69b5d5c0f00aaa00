"""Steps whose figures are no news: the limits that tell them, and the little that is noted of them."""

from collections.abc import Iterable
from math import inf
from typing import NamedTuple

from beholder_hooks.core.data.sources import GRADIENTS, LOSS
from beholder_hooks.core.data.trace import Row
from beholder_hooks.core.measure.vitals import Norms
from beholder_hooks.core.training.norm_meter import NormMeter
from beholder_hooks.core.training.take_state import TakeState


class Limits(NamedTuple):
    steps: int  # for which they hold: then the loss watch may change its mind
    least_loss: float
    most_loss: float
    most_size: float  # of the gradients' canaries or sentinels
    factor: float  # from that size to the estimate of the norm
    is_reliable: bool  # or else that estimate is no figure for the trace


def limits(take: TakeState, meter: NormMeter | None, is_handed: bool) -> Limits:
    """`meter` is given if it estimates the norms. The norm of handed gradients is their canary."""
    watch, bound = take.examiner.tracer.watch, take.canaries[LOSS].bound
    most_size, factor = (meter.jump, meter.factor) if meter else (inf, 0.0)
    if meter and is_handed:
        most_size = min(most_size, take.canaries[GRADIENTS].bound / factor)
    return Limits(
        watch.steady_steps, -bound, min(watch.limit, bound), most_size, factor, not meter or meter.is_reliable
    )


def without_estimate(row: Row) -> Row:
    step, loss, rate, _, scale, seconds, _, parts = row
    return step, loss, rate, None, scale, seconds, False, parts


def note(take: TakeState, meter: NormMeter | None, is_handed: bool, steps: Iterable[tuple[Row, Norms | None]]) -> None:
    """Shows steps that were within the limits to the loss watch, the meter and the canaries."""
    tracer, canary, gradient = take.examiner.tracer, take.canaries[LOSS], take.canaries[GRADIENTS]
    for (step, loss, rate, norm, _, seconds, _, _), norms in steps:
        tracer.rate = rate
        if loss is not None:
            tracer.watch.add(step, loss, rate)
            canary.step, canary.value = step, loss
            canary.history.append(loss)
        if norms and meter:
            meter.end_step(norms, seconds)
            tracer.usual.append(norms)
        elif norm and meter:
            meter.follow(norm / meter.factor)
        if norm and is_handed:
            gradient.step, gradient.value = step, norm
