"""A finding is a diagnosis."""

from dataclasses import dataclass

from beholder_hooks.core.data.sources import SOURCES, source_of


@dataclass(frozen=True)
class Finding:
    """What went wrong, in which tensor, and between which steps. `message` gives the evidence and what to try."""

    kind: str
    tensor: str
    first_step: int
    last_step: int
    message: str


NON_FINITE, EXPLODING, VANISHING = "non_finite", "exploding_gradients", "vanishing_gradients"
DEAD, SATURATED, NOT_LEARNING = "dead_units", "saturated_units", "not_learning"


def is_local(finding: Finding) -> bool:
    """Whether it began in something that ranks do not share. Gradients and weights are averaged over all of them."""
    source = SOURCES.get(source_of(finding.tensor))
    return finding.kind == NON_FINITE and not (source and source.same_on_all_ranks)
