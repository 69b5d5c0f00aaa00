"""A torch module in the user's own loop, where nobody tells us about the scaler or the optimizer."""

import gc
import weakref
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import torch
from torch.optim.optimizer import register_optimizer_step_post_hook

from beholder_hooks.core.data.sources import ACTIVATIONS
from beholder_hooks.torch.model import TorchModel
from beholder_hooks.torch.scaling import Scaling


class LoopModel(TorchModel):
    in_step_sources = frozenset({ACTIVATIONS})
    no_gradients = "No gradients: update() found none. Call it after backward() and before zero_grad()."

    def __init__(self, root: Any) -> None:
        super().__init__(root, _FoundScaling(root))


class _FoundScaling(Scaling):
    """Looks for a scaler once, among Python's objects, when the first gradient is read.

    It may be another model's. The first optimizer step settles that, and each step tells us that the gradients
    which it used have been unscaled, as fused optimizers do too.
    """

    def __init__(self, root: Any) -> None:
        super().__init__()
        self._root = root
        self._candidates: list[Any] | None = None
        self._hook: Any = None
        self._stepped: dict[int, tuple[weakref.ref[Any], int]] = {}  # by optimizer: one gradient, and its version
        self._optimizer_of: dict[int, int] = {}
        self._met: set[int] = set()

    def factor(self, parameter: Callable[[], Any]) -> float:
        if self._candidates is None:
            self._candidates = _scalers_in_use()
            if self._candidates:
                self.scaler = max(self._candidates, key=lambda s: (bool(s._per_optimizer_states), _is_fresh(s)))
                self._hook = register_optimizer_step_post_hook(torch.compiler.disable(self._after_step))
        return super().factor(parameter)

    def release(self) -> None:
        super().release()
        self._candidates = []
        if self._hook is not None:
            self._hook.remove()

    def _after_step(self, optimizer: Any, *_: Any) -> None:
        with suppress(Exception):  # we are inside the user's optimizer.step()
            parameters = [each for group in optimizer.param_groups for each in group["params"]]
            if id(optimizer) not in self._met:
                self._meet(optimizer, set(map(id, parameters)))
            gradient = next(each.grad for each in parameters if each.grad is not None)
            self._stepped[id(optimizer)] = weakref.ref(gradient), gradient._version

    def _meet(self, optimizer: Any, parameters: set[int]) -> None:
        self._met.add(id(optimizer))
        if not parameters.isdisjoint(map(id, self._root.parameters())):
            self._optimizer_of.update(dict.fromkeys(parameters, id(optimizer)))
            self.scaler = next((s for s in self._candidates or () if id(optimizer) in s._per_optimizer_states), None)

    def _is_unscaled(self, parameter: Any) -> bool:
        if super()._is_unscaled(parameter):
            return True
        if id(parameter) not in self._optimizer_of:
            # No step seen yet. If the scaler has been updated, then update() comes after the optimizer.
            return not _is_fresh(self.scaler)
        reference, version = self._stepped.get(self._optimizer_of[id(parameter)], (lambda: None, 0))
        gradient = reference()
        return gradient is not None and gradient._version == version


def _is_fresh(scaler: Any) -> bool:
    return (scaler.get_scale(), scaler._get_growth_tracker()) == (scaler._init_scale, scaler._init_growth_tracker)


def _scalers_in_use() -> list[Any]:
    kinds = [torch.amp.GradScaler]
    for kind in kinds:
        kinds += kind.__subclasses__()

    def search() -> list[Any]:
        return [
            each
            for each in gc.get_referrers(*kinds)
            if type(each) in kinds and getattr(each, "_scale", None) is not None
        ]

    if not search():
        return []
    gc.collect()  # that of a notebook cell's last run may be garbage by now
    return search()
