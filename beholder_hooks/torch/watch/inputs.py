"""Sees what goes into the first layer that has weights."""

from typing import Any

import torch
from torch import nn

from beholder_hooks.core.data.signs import Input
from beholder_hooks.core.data.sources import ACTIVATIONS
from beholder_hooks.core.measure.backends import HOST_PIECE, pieces

_EXPECTS_UNIT_SCALE = (nn.Linear, nn.modules.conv._ConvNd)
_TINY = 0.1


class FirstInput:
    """Of one step. A model that begins with an embedding or a normalisation has no sign."""

    def __init__(self) -> None:
        self.done = False
        self._name = ""
        self._figures: tuple[float, float] | None = None
        self._variation: float | None = None

    def see(self, name: str, module: Any, inputs: tuple[Any, ...], output: Any) -> None:
        """Of a module with weights or buffers of its own."""
        is_weighted = isinstance(module, _EXPECTS_UNIT_SCALE)
        if self._figures is not None:
            if is_weighted and _is_plain(output):
                self.done = True
                if output.ndim > 1 and len(output) > 1:
                    self._variation = _start(output.transpose(0, -1)).float().std(-1).mean().item()
        elif is_weighted and inputs and _is_plain(inputs[0]):
            values = _start(inputs[0]).double() if inputs[0].is_cpu else _start(inputs[0]).float()
            self._name = name or "output"
            self._figures = values.square().mean().sqrt().item(), values.abs().max().item()
            self.done = not self._figures[1] < _TINY
        else:
            self.done = True

    def sign(self) -> Input | None:
        if self._figures is None:
            return None
        rms, largest = self._figures
        return Input(tensor=f"{ACTIVATIONS}/{self._name}", rms=rms, largest=largest, variation=self._variation)


def _is_plain(values: Any) -> bool:
    is_dense = type(values) is torch.Tensor and values.layout == torch.strided and not values.is_nested
    return is_dense and values.is_floating_point() and values.numel() > 0 and not (values.is_meta or values.is_xla)


def _start(values: Any) -> Any:
    return next(pieces(values.detach(), HOST_PIECE))
