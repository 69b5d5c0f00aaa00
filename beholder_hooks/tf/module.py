"""A `tf.Module`'s variables."""

from collections.abc import Iterator
from typing import Any

from beholder_hooks.core.data import layout
from beholder_hooks.core.data.sources import WEIGHTS
from beholder_hooks.core.measure.adapters import ModelAdapter
from beholder_hooks.core.measure.tensors import Tensor, holding
from beholder_hooks.tf.variables import name_of


class Module(ModelAdapter):
    def __init__(self, module: Any) -> None:
        self._module = module

    def tensors(self, source: str) -> Iterator[Tensor]:
        if source == WEIGHTS:
            for variable in self._module.variables:
                name, trainable = name_of(variable), bool(variable.trainable)
                yield Tensor(
                    name, holding(variable), layout.kernel_last, trainable=trainable and "float" in str(variable.dtype)
                )
