"""Gradients that explode, and gradients that vanish on their way to the early layers."""

from collections import deque
from itertools import pairwise
from math import hypot, isfinite, log
from statistics import median

from beholder_hooks.core.data.census import Census
from beholder_hooks.core.data.finding import Finding
from beholder_hooks.core.data.sources import GRADIENTS
from beholder_hooks.core.diagnosis import wording

EXPLOSION, EXPLOSION_WITH_LOSS, LOSS_GROWTH = 1000, 50, 10
VANISHED, FADED, VANISHED_UPDATES = 1e-5, 1e-3, 30


class Exploding:
    def __init__(self) -> None:
        self.suspicious = False
        self._norms: deque[float] = deque(maxlen=64)
        self._first_norm = self._first_loss = 0.0
        self._calm_step = 0

    def observe(self, census: Census) -> Finding | None:
        gradients = list(census.of(GRADIENTS))
        norm = hypot(*(measure.health.norm for measure in gradients))
        if not norm or not isfinite(norm):
            return None
        loss = census.loss or 0.0
        self._first_norm, self._first_loss = self._first_norm or norm, self._first_loss or abs(loss)
        # Never below the first: the gradient of a converged model may be tiny, and a return from there is no blow-up.
        usual = max(self._first_norm, median(self._norms or [0.0]))
        loss_grew = loss > LOSS_GROWTH * self._first_loss > 0
        was_suspicious = self.suspicious
        self.suspicious = norm > usual * (EXPLOSION_WITH_LOSS if loss_grew else EXPLOSION)
        if not self.suspicious:
            self._norms.append(norm)
            self._calm_step = census.step
        if not (self.suspicious and was_suspicious):  # one wild batch is not an explosion
            return None
        largest = max(gradients, key=lambda measure: measure.health.norm)
        first = min(self._calm_step + 1, census.step)
        message = (
            f"Gradients exploded {wording.steps(first, census.step)}: their norm went from about {usual:.3g} to "
            f"{norm:.3g}, most of all in {wording.tensor(largest.name)}"
            + (f", and the loss from {self._first_loss:.3g} to {loss:.3g}" if loss_grew else "")
            + ". Lower the learning rate, check its schedule, or clip the gradients."
        )
        return Finding("exploding_gradients", largest.name, first, census.step, message)


class Vanishing:
    def __init__(self) -> None:
        self._since: Census | None = None

    def observe(self, census: Census) -> Finding | None:
        # Matrices only: a bias before a normalisation, or an attention key's, has no gradient by design.
        matrices = [m for m in census.of(GRADIENTS) if len(m.shape) > 1 and m.health.norm > 0]
        if not matrices:
            return None
        norms = [measure.health.norm for measure in matrices]
        top = norms.index(max(norms))
        if not _fades(norms[: top + 1]):
            self._since = None
            return None
        self._since = since = self._since or Census(census.step, census.update)
        if census.update - since.update < VANISHED_UPDATES:
            return None
        message = (
            f"Gradients vanish on their way to {matrices[0].layer}: from step {since.step:,} to {census.step:,} they "
            f"shrank layer by layer, from a norm of {norms[top]:.2g} at {matrices[top].layer} to {norms[0]:.2g}. "
            "Try ReLU-like activations, normalisation, residual connections or a wider initialisation."
        )
        return Finding("vanishing_gradients", matrices[0].name, since.step, census.step, message)


def _fades(norms: list[float]) -> bool:
    """Steadily. A single cliff is a branch or head that starts at zero, which heals by itself."""
    if len(norms) < 4 or not isfinite(norms[-1]) or norms[0] > VANISHED * norms[-1] or norms[1] > FADED * norms[-1]:
        return False
    return max(log(b) - log(a) for a, b in pairwise(norms)) < (log(norms[-1]) - log(norms[0])) / 2
