"""Makes the trace's row for each step, and shows it to the loss watch. A row waits until its figures have arrived."""

from collections import deque
from collections.abc import Callable, Mapping
from concurrent.futures import CancelledError
from concurrent.futures import TimeoutError as FutureTimeoutError
from dataclasses import replace
from math import isfinite, nan
from statistics import median
from typing import NamedTuple

from beholder_hooks.core.data.course import Spike
from beholder_hooks.core.data.trace import Row
from beholder_hooks.core.diagnosis.loss_watch import LossWatch
from beholder_hooks.core.measure.losses import is_done
from beholder_hooks.core.measure.vitals import Figure, Norms

_MOST_WAITING = 256  # rows; beyond that, what has not arrived is unknown
_WAIT = 1.0  # seconds, for a figure that a framework's thread may never report
_USUAL_NORMS, _MOST_JUMPS = 7, 16


class Figures(NamedTuple):
    step: int
    loss: Figure | None
    rate: Figure | None
    norm: Norms | float | None  # a float is an estimate
    scale: Figure | None
    seconds: float | None
    parts: Mapping[str, Figure] | None

    def done(self) -> bool:
        return all(map(is_done, (self.loss, self.rate, self.norm, self.scale, *(self.parts or {}).values())))


class Tracer:
    """One for each take."""

    def __init__(self, write: Callable[[Row], None], watches: bool) -> None:
        self.watch = LossWatch()
        self.rate: float | None = None  # the latest
        self.began: int | None = None  # a spike has, this many updates ago; the take resets it
        self.news = False  # of a spike; the take resets it
        self.write, self._watches = write, watches
        self.waiting: deque[Figures] = deque()
        self.usual: deque[Norms] = deque(maxlen=_USUAL_NORMS)  # of the latest calm steps that were measured

    def add(
        self,
        step: int,
        loss: Figure | None,
        rate: Figure | None,
        norm: Norms | float | None,
        scale: Figure | None,
        seconds: float | None,
        parts: Mapping[str, Figure] | None,
    ) -> None:
        is_plain = scale is None and parts is None and not self.waiting and (type(norm) is float or is_done(norm))
        if is_plain and (loss is None or type(loss) is float) and (rate is None or type(rate) is float):
            self._emit(step, loss, rate, norm, None, seconds, None)
        else:
            self.waiting.append(Figures(step, loss, rate, norm, scale, seconds, parts))
            self.collect()

    def collect(self, wait: bool = False) -> None:
        waiting, timeout = self.waiting, _WAIT
        while waiting and ((is_ready := waiting[0].done()) or wait or len(waiting) > _MOST_WAITING):
            step, loss, rate, norm, scale, seconds, parts = row = waiting.popleft()
            numbers = [_arrived(each, timeout if wait else None) for each in (loss, rate, scale, norm)]
            if not is_ready and not row.done():
                timeout = 0.0
            named = {name: nan if (n := _arrived(each, None)) is None else n for name, each in (parts or {}).items()}
            self._emit(step, numbers[0], numbers[1], None if numbers[3] is None else norm, numbers[2], seconds, named)

    def _emit(
        self,
        step: int,
        loss: float | None,
        rate: float | None,
        norms: Norms | float | None,
        scale: float | None,
        seconds: float | None,
        parts: Mapping[str, float] | None,
    ) -> None:
        if norms is None or isinstance(norms, float):
            norm, estimated, norms = norms, norms is not None, None
        else:
            norm, estimated = norms.result(), norms.estimated
        self.write((step, loss, rate, norm, scale, seconds, estimated, parts))
        self.rate, watch = rate, self.watch
        was_calm = watch.spike is None
        if self._watches and loss is not None and watch.add(step, loss, rate):
            self.news = True
            if was_calm and watch.spike is not None:
                self.began, watch.spike = len(self.waiting), self._with_gradients(watch.spike, norms)
        elif norms is not None and was_calm:
            self.usual.append(norms)

    def _with_gradients(self, spike: Spike, norms: Norms | None) -> Spike:
        usual = [each for each in self.usual if isfinite(each.result())]
        if norms is None or not usual or not isfinite(norms.result()):
            return spike
        now, earlier = norms.by_tensor(), [each.by_tensor() for each in usual]
        before = {name: median(each.get(name, 0.0) for each in earlier) for name in now}
        # Of those that make up the new norm: a gradient of next to nothing may grow by any factor.
        largest = sorted(now, key=lambda name: before[name] - now[name])[:_MOST_JUMPS]
        jumps = {name: now[name] / before[name] for name in largest if now[name] > 2 * before[name] > 0}
        return replace(spike, norms=(median(each.result() for each in usual), norms.result()), jumps=jumps)


def _arrived(figure: Figure | None, timeout: float | None) -> float | None:
    """Without a timeout it does not wait."""
    if figure is None or isinstance(figure, float):
        return figure
    try:
        return figure.result(timeout) if timeout is not None or figure.done() else None
    except (FutureTimeoutError, CancelledError):
        return None
