"""The table of rules, and the table of which finding explains which."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from beholder_hooks.core.data.finding import DEAD, EXPLODING, NON_FINITE, NOT_LEARNING, SATURATED, VANISHING
from beholder_hooks.core.diagnosis.gradients import Exploding, Vanishing
from beholder_hooks.core.diagnosis.learning import FAINT, UNKNOWN, NotLearning
from beholder_hooks.core.diagnosis.non_finite import NonFinite
from beholder_hooks.core.diagnosis.rule import Rule
from beholder_hooks.core.diagnosis.units import Dead, Saturated

# By the kind of finding that each makes. A cause comes before its effects.
RULES: Mapping[str, Callable[[], Rule]] = {
    NON_FINITE: NonFinite,
    EXPLODING: Exploding,
    DEAD: Dead,
    SATURATED: Saturated,
    VANISHING: Vanishing,
    NOT_LEARNING: NotLearning,
}


@dataclass(frozen=True)
class Explains:
    """While one of `causes` is present, `effects` make no new finding."""

    causes: tuple[str, ...]
    effects: tuple[str, ...]
    cases: tuple[str, ...] = ()  # of the effects; by default, all
    absorbs_within: int = 0  # updates: an effect that began this recently is withdrawn, and told with the cause


EXPLAINS = (
    Explains((NON_FINITE,), (EXPLODING,), absorbs_within=300),
    Explains((NON_FINITE, EXPLODING), (DEAD, SATURATED, VANISHING, NOT_LEARNING)),
    Explains((DEAD, SATURATED), (VANISHING,)),
    Explains((DEAD, SATURATED, VANISHING), (NOT_LEARNING,), cases=(FAINT, UNKNOWN)),
)
