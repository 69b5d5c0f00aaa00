"""The norm of each of a step's gradients, in one call to torch and with no wait for a device."""

from collections.abc import Collection, Mapping, Sequence
from math import hypot, sqrt
from typing import Any

import torch

from beholder_hooks.core.data.sources import GRADIENTS
from beholder_hooks.torch.backend import HostCopy
from beholder_hooks.torch.tree import is_flat_shard


class Measured:
    """Implements `vitals.Norms`."""

    __slots__ = ("_copy", "_factors", "_names", "_values", "estimated")

    def __init__(self, names: Sequence[str], norms: Sequence[Any], factors: Sequence[float] | None, scale: Any) -> None:
        """Each norm is to be multiplied by its factor, and divided by the `scale`."""
        self.estimated, self._names, self._factors = factors is not None, names, factors
        self._copy: HostCopy | None = None
        self._values: list[float] = []
        if scale is None and norms[0].is_cpu and norms[-1].is_cpu:
            self._values = [each.item() for each in norms]
            return
        device = next((each.device for each in norms if not each.is_cpu), norms[0].device)
        if any(each.device != device for each in (norms[0], norms[-1])):
            norms = [each.to(device, non_blocking=True) for each in norms]
        stacked = torch.stack(list(norms)) if scale is None else torch.stack(list(norms)) / scale.to(device)
        if stacked.is_cpu:
            self._values = stacked.tolist()
        else:
            self._copy = HostCopy(stacked)

    def done(self) -> bool:
        return self._copy is None or self._copy.done()

    def result(self, timeout: float | None = None) -> float:
        return hypot(*(self._values if self._copy is None and self._factors is None else self._norms()))

    def by_tensor(self) -> Mapping[str, float]:
        return {f"{GRADIENTS}/{name}": norm for name, norm in zip(self._names, self._norms(), strict=True)}

    def _norms(self) -> list[float]:
        if self._copy is not None:
            self._copy.wait()
            self._values, self._copy = self._copy.host.tolist(), None
        factors = self._factors
        return self._values if factors is None else [a * b for a, b in zip(self._values, factors, strict=True)]


class Applied:
    """Implements `vitals.Norms` for several optimizers: each one's gradients, from the pass before its step."""

    def __init__(self, parts: Sequence[tuple[Measured, Collection[str]]]) -> None:
        self.estimated, self._parts = any(norms.estimated for norms, _ in parts), parts

    def done(self) -> bool:
        return all(norms.done() for norms, _ in self._parts)

    def result(self, timeout: float | None = None) -> float:
        return hypot(*self.by_tensor().values())

    def by_tensor(self) -> Mapping[str, float]:
        every = ((name, norm, held) for norms, held in self._parts for name, norm in norms.by_tensor().items())
        return {name: norm for name, norm, held in every if name.partition("/")[2] in held}


class Told:
    """Implements `vitals.Norms` for a trainer that has the global norm. Ours still tells the layers apart."""

    estimated = False

    def __init__(self, norm: Any, own: Any) -> None:
        self._norm, self._own = norm, own

    def done(self) -> bool:
        return (isinstance(self._norm, float) or self._norm.done()) and (self._own is None or self._own.done())

    def result(self, timeout: float | None = None) -> float:
        return self._norm if isinstance(self._norm, float) else self._norm.result(timeout)

    def by_tensor(self) -> Mapping[str, float]:
        return {} if self._own is None else self._own.by_tensor()


class GradientNorms:
    """Of one listing of the model's parameters."""

    def __init__(self, parameters: Mapping[str, Any]) -> None:
        self._names, self._parameters = tuple(parameters), tuple(parameters.values())
        self._count = 0  # of the gradients for which the rest was worked out
        self._is_whole = False  # each is dense, and no shard
        self._dtype: Any = None

    def measure(self, scale: Any) -> Measured | None:
        names, gradients = self._names, [each.grad for each in self._parameters]
        present = [each for each in gradients if each is not None]
        if len(present) < len(gradients):
            names = tuple(name for name, each in zip(names, gradients, strict=True) if each is not None)
        if not present or present[0].is_xla or present[0].is_meta:
            return None
        if len(present) != self._count:
            self._size_up(present)
        factors = None
        if not self._is_whole:
            pairs = zip(self._parameters, gradients, strict=True)
            parts = [_part(parameter, gradient) for parameter, gradient in pairs if gradient is not None]
            present, factors = [part for part, _ in parts], [factor for _, factor in parts]
        norms = torch._foreach_norm(present) if self._dtype is None else torch._foreach_norm(present, 2, self._dtype)
        return Measured(names, norms, factors if factors and max(factors) > 1 else None, scale)

    def _size_up(self, gradients: list[Any]) -> None:
        self._count = len(gradients)
        dense = all(type(each) is torch.Tensor and each.layout == torch.strided for each in gradients)
        self._is_whole = dense and not any(map(is_flat_shard, self._parameters))
        sizes = {8 if each.is_complex() else each.element_size() for each in gradients}
        self._dtype = torch.float32 if min(sizes) < 4 and max(sizes) <= 4 else None  # a half's norm would overflow


def _part(parameter: Any, gradient: Any) -> tuple[Any, float]:
    """What this rank has of a gradient, and how many times larger the whole one's norm is likely to be."""
    whole = gradient.numel() * (torch.distributed.get_world_size() if is_flat_shard(parameter) else 1)
    values = getattr(gradient, "_local_tensor", gradient)
    if values.layout != torch.strided:
        return values.coalesce()._values() if values.is_sparse else values.values(), 1.0
    return values, sqrt(whole / values.numel()) if values.numel() else 1.0
