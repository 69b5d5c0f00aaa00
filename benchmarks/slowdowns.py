"""A slowdown, from pairs of short blocks of steps with and without Beholder.

Steps vary by far more than we cost, and a plain mean needs a quarter of an hour to tell 1% from 1.3%. A trimmed mean
is quicker, but would drop our rare, dear steps along with the noise. So those are timed, and only the rest is trimmed.
"""

import statistics
import time
from collections.abc import Callable, Sequence
from functools import wraps
from importlib import import_module
from typing import Any, NamedTuple

FEWEST_PAIRS = 20
_TRIMMED = 0.1  # of the pairs, at each end
# What we do at some steps only: a module of `core.training`, a class, and its methods.
_RARE = (
    ("engine", "Engine", "_go_the_long_way _end_stretch"),
    ("capturer", "Capturer", "before during"),
    ("backward", "BackwardPasses", "_read"),
    ("tap", "CaptureTap", "take"),
    ("norm_meter", "NormMeter", "measure"),
    ("stretch", "Stretch", "_rationed_weights"),
    ("routine", "Routine", "_goes_on"),
    ("backlog", "Backlog", "_catch_up"),
)


class Pair(NamedTuple):
    """In CPU seconds."""

    plain: float  # of the block without Beholder
    extra: float  # of the block with it, on all threads
    rare: float  # the part of that which was timed


class RareWork:
    def __init__(self) -> None:
        self.seconds, self._is_inside = 0.0, False

    def install(self) -> None:
        for module, name, methods in _RARE:
            owner = getattr(import_module(f"beholder_hooks.core.training.{module}"), name)
            for method in methods.split():
                setattr(owner, method, self._timed(getattr(owner, method)))

    def _timed(self, method: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(method)
        def call(*arguments: Any, **keywords: Any) -> Any:
            if self._is_inside:
                return method(*arguments, **keywords)
            self._is_inside, started = True, time.thread_time()
            try:
                return method(*arguments, **keywords)
            finally:
                self._is_inside, self.seconds = False, self.seconds + time.thread_time() - started

        return call


RARE = RareWork()


def slowdown(pairs: Sequence[Pair], fixed: float = 0.0) -> str:
    """With twice its standard error. `fixed` is for seconds outside the pairs."""
    rest, plain = sorted((each.extra - each.rare) / each.plain for each in pairs), sum(each.plain for each in pairs)
    cut = int(_TRIMMED * len(rest))
    kept = rest[cut : len(rest) - cut]
    error = statistics.stdev(kept[:1] * cut + kept + kept[-1:] * cut) * len(rest) ** 0.5 / len(kept)
    return f"{statistics.mean(kept) + (sum(each.rare for each in pairs) + fixed) / plain:+.1%} ± {200 * error:.1f}"


def skip_the_start(engine: Any) -> None:
    """The early censuses, and the steps whose norm is always measured, are a fixed cost."""
    engine._end_stretch()
    engine._take.updates, engine._schedule.due_update = 1 << 20, 1 << 62
    for meter in filter(None, (engine._figures.meter, engine._figures.handed_meter.meter)):
        meter._measured = meter._unrationed - 5
    # A large model has a census only once in minutes. Starting with one errs against us.
    for account in engine._schedule.accounts.values():
        account.forgive()
    engine._schedule._forecast()
