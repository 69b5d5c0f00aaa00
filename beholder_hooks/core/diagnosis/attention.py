"""Attention whose logits have grown until each query sees one key, so that no gradient passes the softmax.

Sharpness alone is no fault: pretrained heads have it, and healthy ones learn it. A lead of 20 already makes a head as
sharp as it can be, so the loss has no use for a lead many times that.
"""

from dataclasses import dataclass, field

import numpy as np

from beholder_hooks.core.data.census import Census
from beholder_hooks.core.data.choices import Heads, chooser_of
from beholder_hooks.core.data.wording import figure
from beholder_hooks.core.diagnosis import wording
from beholder_hooks.core.diagnosis.rule import Evidence, Verdict

LEAD, GROWTH, ENTROPY_SHARE = 100.0, 10.0, 0.1
CENSUSES, EARLY_CENSUSES = 2, 3


@dataclass(frozen=True, kw_only=True)
class CollapsedHead(Evidence):
    head: int
    entropy: tuple[float, float]  # at the start, and now
    largest_logit: tuple[float, float]
    other_heads: int  # of all layers
    sampled: bool

    def message(self) -> str:
        (was, entropy), (small, large) = self.entropy, self.largest_logit
        return (
            f"Attention collapsed in head {self.head} of {chooser_of(self.tensor)}"
            f"{wording.others(self.other_heads, 'head')} {wording.steps(self.first_step, self.last_step)}: its largest "
            f"logit has grown from {figure(small)} at the start to {figure(large)}, and its entropy has fallen from "
            f"{was:.2f} to {entropy:.2f} nats{', in a sample of the queries' * self.sampled}. Each query sees one key, "
            "and almost no gradient passes the softmax. Normalise the queries and keys before their product (QK-norm)."
        )


@dataclass
class _Layer:
    since: int  # the step after the last at which it was well
    early: list[Heads] = field(default_factory=list)
    censuses: int = 0  # in a row, with a collapsed head
    calm: int = 0  # in a row, with no head near a collapse

    def at_start(self, name: str) -> np.ndarray:
        return np.median([getattr(heads, name) for heads in self.early], axis=0)

    def observe(self, heads: Heads, step: int) -> np.ndarray:
        """Which heads are collapsed."""
        if self.early and self.early[0].lead.shape != heads.lead.shape:
            self.early.clear()
        if len(self.early) < EARLY_CENSUSES:
            self.early.append(heads)
        excess = heads.lead / np.maximum(LEAD, GROWTH * self.at_start("lead"))
        collapsed = (excess >= 1) & (heads.entropy <= ENTROPY_SHARE * heads.possible)
        self.censuses = self.censuses + 1 if collapsed.any() else 0
        self.calm = self.calm + 1 if (excess < 0.5).all() else 0
        self.since = self.since if self.censuses else step + 1
        return collapsed


class AttentionCollapse:
    def __init__(self) -> None:
        self._layers: dict[str, _Layer] = {}
        self._suspected = False

    def observe(self, census: Census, standing: tuple[Evidence, ...]) -> Verdict:
        signs = [heads for heads in census.signs_of(Heads) if np.isfinite(heads.lead).all()]
        if not signs:
            return Verdict(standing, present=self._suspected or bool(standing), obstacle="no attention was seen")
        seen = []
        for heads in signs:
            layer = self._layers.setdefault(heads.tensor, _Layer(census.step))
            seen.append((heads, layer, layer.observe(heads, census.step)))
        self._suspected = any(layer.censuses for _, layer, _ in seen)
        if all(layer.calm >= CENSUSES for _, layer, _ in seen):
            standing = ()
        if not standing and (sure := [each for each in seen if each[1].censuses >= CENSUSES]):
            heads, layer, collapsed = max(sure, key=lambda each: each[0].lead[each[2]].max())
            head = int(np.where(collapsed, heads.lead, 0).argmax())
            evidence = CollapsedHead(
                tensor=heads.tensor,
                first_step=layer.since,
                last_step=census.step,
                head=head,
                entropy=(float(layer.at_start("entropy")[head]), float(heads.entropy[head])),
                largest_logit=(float(layer.at_start("largest_logit")[head]), float(heads.largest_logit[head])),
                other_heads=sum(int(each[2].sum()) for each in seen) - 1,
                sampled=heads.sampled,
            )
            standing = (evidence,)
        return Verdict(standing, self._suspected or bool(standing), look_again=self._suspected and not standing)
