"""Decides at which steps the global gradient norm is measured, and estimates it at the others.

Measuring even a small model's takes 0.1 ms, which a step of a few milliseconds cannot afford for ever. Such a step's
norm is the size of its gradient canaries, which are read anyway, times what the two were lately to each other.
Where that ratio has been seen to vary widely, the norm of such a step is left unknown.
"""

from collections import deque
from collections.abc import Callable
from math import inf
from statistics import median

import numpy as np

from beholder_hooks.core.measure.vitals import Norms, Vitals
from beholder_hooks.core.training.budget import NORM_SHARE, Account
from beholder_hooks.core.training.guard import Guard

# At first every step is measured: for about this long in all, reckoned from the model's size, and within these updates.
_FIRST_SECONDS, _FIRST_UPDATES = 0.04, (300, 2000)
_LARGE_MODEL, _FIRST_UPDATES_IF_LARGE = 2_000_000, 100  # values
_MOST_FIRST_VALUES = 4_000_000_000  # read in all, which takes about a second
_SECONDS_FOR_A_TENSOR, _SECONDS_FOR_A_VALUE = 3e-6, 1e-9
_LONG_WAY = 3e-4  # seconds: a step that is measured ends a `Routine`
_FACTORS, _TRIALS = 5, 32  # the latest ratios: that give the factor, and that tell how far to trust it
_MOST_SPREAD = 0.25  # the standard deviation of their logarithms; one estimate in 200 is then off by a factor of 2
_JUMP = 2.0  # times the canaries' recent peak: such a step is always measured
_FADING = 0.99  # of that peak, from step to step


class NormMeter:
    def __init__(self, vitals: Vitals, overhead: float, now: Callable[[], float], guard: Guard) -> None:
        self._vitals, self._now, self._guard = vitals, now, guard
        self._account = Account(NORM_SHARE * overhead, patience=1.0)
        self._measured, self._unrationed = 0, _FIRST_UPDATES[0]  # steps
        self._size: float | None = None  # of this step's canaries
        self._peak = self.factor = self._step_seconds = 0.0
        self._factors: deque[float] = deque(maxlen=_TRIALS)
        self.is_reliable = True

    @property
    def due_at(self) -> float:
        """Until this time only a jump is measured."""
        return self._account.solvent_at if self.factor and self._measured >= self._unrationed else 0.0

    @property
    def first_steps_left(self) -> int:
        """That are all measured, and tell nothing yet of the `factor`."""
        return max(self._unrationed - _TRIALS - self._measured, 0) if self._measured else 0

    @property
    def jump(self) -> float:
        """A size of the canaries that is always measured."""
        return _JUMP * self._peak

    def wants(self, step: int, size: float | None) -> bool:
        """At the end of each backward pass, with the size of its canaries: whether to `measure` it."""
        try:
            self._vitals.passed(step)
        except Exception as error:
            self._guard.fail("follow the", "backward pass", error)
        is_wanted = not size or not size < self.jump or self._now() >= self.due_at
        self.note(size)
        return is_wanted

    def note(self, size: float | None) -> None:
        """Of this step's canaries."""
        self._size = size
        if size and self.factor:
            self.follow(size)

    def follow(self, size: float) -> None:
        self._peak = size if self._peak < size < inf else self._peak * _FADING

    def measure(self) -> None:
        started = self._now()
        try:
            self._vitals.measure()
        except Exception as error:
            self._guard.fail("measure the", "gradient norm", error)
        if self._measured >= self._unrationed:
            self._account.spend(started, min(self._now() - started, self._step_seconds) + _LONG_WAY)  # more is a stall

    def end_step(self, norms: Norms | None, seconds: float | None) -> float | None:
        """The estimate for a step that has no `norms`."""
        size, self._size = self._size, None
        if norms is None:
            return size and size * self.factor if self.is_reliable else None
        self._measured += 1
        if self._measured == 1:
            tensors, values = self._vitals.size()
            affordable = int(_FIRST_SECONDS / (tensors * _SECONDS_FOR_A_TENSOR + values * _SECONDS_FOR_A_VALUE or 1))
            fewest, most = _FIRST_UPDATES
            if values > _LARGE_MODEL:
                fewest = max(min(_MOST_FIRST_VALUES // values, _FIRST_UPDATES_IF_LARGE), _TRIALS)
            self._unrationed = min(max(affordable, fewest), most)
        if seconds is not None:  # the least of late: an evaluation makes a step seem long
            self._step_seconds = min(seconds, 1.1 * self._step_seconds or seconds)
        if (
            size
            and self._measured > self._unrationed - _TRIALS
            and norms.done()
            and 0 < (factor := norms.result() / size) < inf
        ):
            self._factors.append(factor)
            self.factor, self._peak = median(list(self._factors)[-_FACTORS:]), self._peak or size
            self.is_reliable = bool(np.log(self._factors).std() <= _MOST_SPREAD)
        return None
