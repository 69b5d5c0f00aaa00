"""A torch module's tensors, under their own names and with their axes known."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from torch import nn

from beholder_hooks.core import layout
from beholder_hooks.core.layout import Axes, Shape
from beholder_hooks.core.subjects import Subject, Tensor

_OUT_IN = (nn.Linear, nn.modules.conv._ConvNd, nn.RNNBase, nn.RNNCellBase, nn.MultiheadAttention)
_WRAPPED = {"DistributedDataParallel": "module", "DataParallel": "module", "OptimizedModule": "_orig_mod"}
_WRAPPER_ATTRIBUTES = ("_fsdp_wrapped_module", "_checkpoint_wrapped_module")

Path = tuple[str, ...]


class TorchModel(Subject):
    def __init__(self, root: Any) -> None:
        self.root = root

    def tensors(self, source: str) -> Iterator[Tensor]:
        if source != "weights":
            return
        seen = set()
        for name, path, module, owner in modules(self.root):
            for key, parameter in module._parameters.items():
                if parameter is not None and id(parameter) not in seen:  # tied weights appear once
                    seen.add(id(parameter))
                    full = f"{name}.{key}" if name else key
                    yield Tensor(full, partial(_parameter, self.root, path, key), _axes(owner, full))


def modules(root: Any) -> Iterator[tuple[str, Path, Any, Any]]:
    """Each module once: its name without wrappers, its path, itself, and the layer that gives its weights meaning."""
    seen = set()

    def walk(name: str, path: Path, module: Any, owner: Any) -> Iterator[tuple[str, Path, Any, Any]]:
        seen.add(id(module))
        yield name, path, module, owner
        wrapped = next((_WRAPPED[kind.__name__] for kind in type(module).__mro__ if kind.__name__ in _WRAPPED), None)
        for key, child in module._modules.items():
            if child is not None and id(child) not in seen:
                hidden = key == wrapped or key in _WRAPPER_ATTRIBUTES
                child_name = name if hidden else f"{name}.{key}" if name else key
                parametrized = "parametrizations" in (*path[-1:], key)
                yield from walk(child_name, (*path, key), child, owner if parametrized else child)

    return walk("", (), root, root)


def _parameter(module: Any, path: Path, key: str) -> Any:
    # Looked up afresh, because a script may replace a layer or a parameter at any step.
    for part in path:
        module = module._modules.get(part)
        if module is None:
            return None
    parameter = module._parameters.get(key)
    return None if nn.parameter.is_lazy(parameter) else parameter


def _axes(layer: Any, name: str) -> Callable[[Shape], Axes]:
    if isinstance(layer, _OUT_IN) and "weight" in ".".join(name.split(".")[-2:]):
        return layout.kernel_first_transposed if getattr(layer, "transposed", False) is True else layout.kernel_first
    return _unknown_axes


def _unknown_axes(shape: Shape) -> Axes:
    return layout.kernel_first(shape) if len(shape) > 3 else layout.plain(shape)
