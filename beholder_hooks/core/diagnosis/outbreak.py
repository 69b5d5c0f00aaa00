"""The evidence for a NaN or an infinity, and its wording."""

from dataclasses import dataclass

from beholder_hooks.core.data.finding import EXPLODING
from beholder_hooks.core.data.health import Health
from beholder_hooks.core.data.sources import LOSS
from beholder_hooks.core.diagnosis import wording
from beholder_hooks.core.diagnosis.rule import Evidence

# Where it began. UNTRACED: when it was noticed, a census showed nothing but the aftermath.
FORWARD, BACKWARD, WRITTEN = "forward", "backward", "written"
STATISTIC, ARRAY, UNTRACED = "statistic", "array", "untraced"
_ADVICE = {
    BACKWARD: "Look at what follows that layer for a sqrt, log, norm, power or division at 0.",
    FORWARD: "Check that step's batch for non-finite or huge values, then logs and divisions in the model and loss.",
    WRITTEN: "Look at what wrote to it: the optimizer's epsilon and learning rate, a bad gradient or a checkpoint.",
    STATISTIC: "Training does not use it, but evaluation does. Check those steps' batches for huge values.",
    ARRAY: "Look at how that array is computed.",
    UNTRACED: 'Run again with health="every_step" to find its layer.',
}
_AFTER_EXPLOSION = "The gradients had exploded before that: lower the learning rate, or clip them."


@dataclass(frozen=True, kw_only=True)
class Outbreak(Evidence):
    noticed: int  # the step of the census
    bad_tensors: int  # in that census
    health: Health | None = None  # of `tensor`, if that was measured
    first_bad: tuple[int, ...] | None = None  # an index into it; None if the loss is what tells
    loss_followed: int | None = None  # the step

    def message(self) -> str:
        what = "A non-finite value" if self.health is None else "NaN" if self.health.nan else "Infinity"
        return (
            f"{what} first appeared {wording.steps(self.first_step, self.last_step)} in {wording.tensor(self.tensor)}"
            + ("" if self.rank is None else f" on rank {self.rank}")
            + ("" if self.loss_followed is None else f"; the loss followed at step {self.loss_followed:,}")
            + ". "
            + (_AFTER_EXPLOSION if EXPLODING in self.preceded_by else f"{self._extent()} {_ADVICE[self.case]}")
        )

    def _extent(self) -> str:
        spread = f"{self.bad_tensors:,} tensor{' was' if self.bad_tensors == 1 else 's were'} non-finite"
        if self.case == UNTRACED:
            unknown = "Where it began" if self.tensor == LOSS else "In which layer"
            return f"{unknown} is unknown: by the time it was noticed, at step {self.noticed:,}, {spread}."
        if self.health is None or self.first_bad is None:
            dated = self.first_step == self.last_step
            where = "the forward pass" if dated else "this forward pass or in a step before it"
            return f"It began in {where}, and {spread} afterwards."
        return (
            f"{self.health.non_finite:,} of its {self.health.count:,} values are non-finite, the first at "
            f"{list(self.first_bad)}{wording.others(self.bad_tensors - 1, 'tensor')}."
        )
