"""A Keras 3 or tf-keras model's tensors. This module imports neither."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from beholder_hooks.core import layout
from beholder_hooks.core.layout import Axes, Shape
from beholder_hooks.core.subjects import Subject, Tensor


class KerasModel(Subject):
    def __init__(self, model: Any) -> None:
        self.model = model
        self._places: dict[int, tuple[str, int]] = {}

    def tensors(self, source: str) -> Iterator[Tensor]:
        if source != "weights":
            return
        self._places = {}
        for layer, variable in self.weights():
            yield Tensor(getattr(variable, "path", variable.name), partial(self.value, variable), _axes(layer))

    def weights(self) -> Iterator[tuple[Any, Any]]:
        """Each weight once, with its layer. `model.weights` would raise while a tf-keras model is unbuilt."""
        seen = set()
        for layer in self.model._flatten_layers():
            if any(base.__name__ == "Metric" for base in type(layer).__mro__):
                continue
            if hasattr(layer, "_trainable_variables"):
                own = (*layer._trainable_variables, *layer._non_trainable_variables)
            else:
                own = (*layer._trainable_weights, *layer._non_trainable_weights)
            for variable in own:
                if id(variable) not in seen and hasattr(variable, "shape"):
                    seen.add(id(variable))
                    yield layer, variable

    def value(self, variable: Any) -> Any:
        if not hasattr(variable, "path"):
            return variable
        if variable._value is not None:
            return variable._value
        # During fit() on JAX the variables are empty. Syncing them would cost the next step a pass over them all.
        state = getattr(self.model, "_jax_state", None)
        if not state:
            return None
        if not self._places:
            for group in ("trainable_variables", "non_trainable_variables"):
                self._places.update({id(each): (group, at) for at, each in enumerate(getattr(self.model, group))})
        group, at = self._places[id(variable)]
        return state[group][at]


def _axes(layer: Any) -> Callable[[Shape], Axes]:
    kinds = " ".join(base.__name__ for base in type(layer).__mro__)
    if "Conv" in kinds:
        return layout.kernel_last_transposed if "Transpose" in kinds else layout.kernel_last
    return _other_axes


def _other_axes(shape: Shape) -> Axes:
    # In three dimensions this is an attention kernel, [in, heads, size] or [heads, size, out].
    if len(shape) == 3:
        return Axes((0,), (1, 2)) if shape[0] >= shape[2] else layout.plain(shape)
    return layout.kernel_last(shape)
