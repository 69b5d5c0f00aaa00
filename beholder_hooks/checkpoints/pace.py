"""How a whole model changed between two checkpoints. One tensor's change is judged against that."""

from collections.abc import Mapping
from dataclasses import dataclass
from statistics import median, median_low

from beholder_hooks.checkpoints import comparing, roles
from beholder_hooks.checkpoints.measuring import Measured
from beholder_hooks.checkpoints.series import Reading

_CALM, _FEWEST_FOR_CALM, _GROWING = 0.25, 3, 2


@dataclass(frozen=True)
class Pace:
    usual: float  # the root mean square of its median matrix, before
    is_calm: bool  # most matrices moved little
    is_growing: bool  # most of them grew a lot


def pace_of(reading: Reading, before: Mapping[str, Measured]) -> Pace:
    """Frozen layers do not count as calm, or a head that learns on top of them would seem to jump."""
    pairs = [(each, before[each.name]) for each in reading.learnt if each.is_matrix and each.name in before]
    sized = [(now, then) for now, then in pairs if then.rms and not roles.starts_at_zero(now.name)]
    moves = [move for pair in pairs if (move := comparing.moved(*pair)) > 0]
    return Pace(
        usual=median([then.rms for _, then in sized] or [0.0]),
        is_calm=len(moves) >= _FEWEST_FOR_CALM and median(moves) < _CALM,
        is_growing=len(sized) > 1 and median_low(now.rms / then.rms for now, then in sized) > _GROWING,
    )
