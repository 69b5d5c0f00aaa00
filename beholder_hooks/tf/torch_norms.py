"""The gradient norm on the torch back end, where Keras's own step leaves its gradients on the weights, unclipped."""

import sys
from collections.abc import Mapping, Sequence
from math import hypot
from time import thread_time
from typing import Any

from beholder_hooks.core.data.sources import GRADIENTS
from beholder_hooks.core.measure import backends, losses
from beholder_hooks.core.measure.vitals import Figure
from beholder_hooks.tf import optimizer
from beholder_hooks.tf.train_step import has_own, is_distributed, is_eager_torch
from beholder_hooks.tf.variables import name_of

_UNRATIONED_STEPS = 1024
_SHARE = 0.003  # of the training thread's time, after those
_JUMP = 1.5  # times the loss's recent peak: such a step is always measured
_FADING = 0.99  # of that peak, from step to step


class Measured:
    """Implements `vitals.Norms`."""

    estimated = False

    def __init__(self, names: Sequence[str], norms: Any, scale: Figure | None) -> None:
        self._names, self._norms, self._scale = names, norms, scale or 1.0
        self._whole = hypot(*norms.tolist()) if norms.is_cpu else losses.figure_of(norms.norm())

    def done(self) -> bool:
        return losses.is_done(self._whole) and losses.is_done(self._scale)

    def result(self, timeout: float | None = None) -> float:
        return self._unscaled(self._whole if isinstance(self._whole, float) else self._whole.result(timeout))

    def by_tensor(self) -> Mapping[str, float]:
        backend, array = backends.resolve(self._norms)
        norms = backend.copy(array, ()).tolist()
        return {f"{GRADIENTS}/{name}": self._unscaled(norm) for name, norm in zip(self._names, norms, strict=True)}

    def _unscaled(self, norm: float) -> float:
        return norm / ((self._scale if isinstance(self._scale, float) else self._scale.result()) or 1.0)


def are_at_hand(model: Any) -> bool:
    """Under accumulation they are only the last batch's. A step of one's own may clip or clear them."""
    is_plain = is_eager_torch(model) and not has_own(model, "train_step") and not is_distributed(model)
    return is_plain and optimizer.accumulation(model) == 1


class TorchNorms:
    def __init__(self, model: Any) -> None:
        # A float8 layer passes its new statistics in the place of a gradient.
        variables = [each for each in model.trainable_weights if not getattr(each, "overwrite_with_gradient", False)]
        self._names, self._parameters = [name_of(each) for each in variables], [each._value for each in variables]
        self._unrationed, self._next_at, self._peak = _UNRATIONED_STEPS, 0.0, 0.0

    def measure(self, loss: Figure | None, scale: Figure | None) -> Measured | None:
        started, peak, size = thread_time(), self._peak, abs(loss) if isinstance(loss, float) else 0.0
        self._peak, self._unrationed = max(size, peak * _FADING), self._unrationed - 1
        if self._unrationed < 0 and started < self._next_at and size <= _JUMP * peak:
            return None
        torch, names, gradients = sys.modules["torch"], self._names, [each.grad for each in self._parameters]
        if len(present := [each for each in gradients if each is not None]) < len(gradients):
            names = [name for name, each in zip(names, gradients, strict=True) if each is not None]
        if not present or any(each.is_sparse or each.is_complex() for each in present):
            return None
        is_half = any(each.element_size() < 4 for each in present)  # a half's norm would overflow
        norms = torch._foreach_norm(present, 2, torch.float32) if is_half else torch._foreach_norm(present)
        measured = Measured(names, torch.stack(norms), scale)
        self._next_at = started + (thread_time() - started) / _SHARE
        return measured
