"""A Keras 3 or tf-keras model's tensors. This module imports neither."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from beholder_hooks.core.data import layout
from beholder_hooks.core.data.census import parent_of
from beholder_hooks.core.data.layout import Axes, Shape
from beholder_hooks.core.data.sources import ACTIVATIONS, GRADIENTS, WEIGHTS
from beholder_hooks.core.measure.adapters import ModelAdapter
from beholder_hooks.core.measure.tensors import Tensor, holding, parts
from beholder_hooks.tf.probe import Probe, Probed
from beholder_hooks.tf.variables import is_keras_3, name_of

_NOTE = "from the probe batch"
_RECTIFIERS = ("relu", "relu6", "gelu", "silu", "swish", "mish", "hard_silu")


class KerasModel(ModelAdapter):
    def __init__(self, model: Any, batch: Any = None) -> None:
        self.model = model
        strategy = getattr(model, "distribute_strategy", None)
        # Outside the strategy's own step, a pass might start a collective.
        self._distributed = getattr(strategy, "num_replicas_in_sync", 1) > 1
        self._probe = None if batch is None or self._distributed else Probe(model, batch, self._value)
        self.probed = self._probe is not None
        self._places: dict[int, tuple[str, int]] = {}
        self._probed: Probed | None = None

    def tensors(self, source: str) -> Iterator[Tensor]:
        if source == WEIGHTS:
            self._places, trainable = {}, set(map(id, self._trainable()))
            for layer, variable in self._weights():
                learns = id(variable) in trainable
                read, note = partial(self._value, variable), "" if learns else "not trainable"
                yield Tensor(name_of(variable), read, _axes(layer), note, trainable=learns)
        elif self._probe is not None and source in (GRADIENTS, ACTIVATIONS):
            if self._probed is None:
                self._probed = Probed()
                try:
                    self._probed = self._probe.run(gradients=True)
                except Exception:  # a custom train_step may have no loss that we can compute
                    self._probed = self._probe.run(gradients=False)
                    raise
            yield from self._gradients(self._probed) if source == GRADIENTS else _activations(self._probed)

    def disarm(self) -> None:
        self._probed = None

    def remark(self, source: str, offered: bool) -> str:
        if offered or source not in (GRADIENTS, ACTIVATIONS):
            return ""
        if self._distributed:
            return f"No {source}: a probe batch cannot run safely under a distribution strategy."
        if source == ACTIVATIONS and not self.probed:
            return ""
        what = source if self.probed else "gradients or activations"
        return f"No {what}: Keras hides them. BeholderCallback(probe=(x, y)) computes them on a batch of yours."

    def _gradients(self, probed: Probed) -> Iterator[Tensor]:
        note = _NOTE
        if probed.overflowed:
            note += f", with the loss scale lowered to {probed.scale:g} to avoid an overflow"
        for layer, variable in self._weights():
            # A float8 layer passes its new statistics in the place of a gradient, and they are not scaled.
            is_scaled = not (is_keras_3(variable) and getattr(variable, "overwrite_with_gradient", False))
            read, scale = holding(probed.gradients.get(id(variable))), holding(probed.scale if is_scaled else 1.0)
            yield Tensor(name_of(variable), read, _axes(layer), note, scale=scale)

    def _trainable(self) -> list[Any]:
        try:
            return self.model.trainable_weights
        except ValueError:  # a tf-keras model that is not built yet
            return []

    def _weights(self) -> Iterator[tuple[Any, Any]]:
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

    def _value(self, variable: Any) -> Any:
        if not is_keras_3(variable):
            return variable
        if variable._value is not None:
            return variable._value
        # During fit() on JAX the variables are empty. Syncing them would cost the next step a pass over them all.
        state = getattr(self.model, "_jax_state", None)
        if not state:
            return None
        if not self._places:
            for group in ("trainable_variables", "non_trainable_variables", "metrics_variables"):
                self._places.update({id(each): (group, at) for at, each in enumerate(getattr(self.model, group))})
        group, at = self._places[id(variable)]
        return state[group][at]


def _activations(probed: Probed) -> Iterator[Tensor]:
    for layer, output in probed.outputs:
        is_first = getattr(layer, "data_format", None) == "channels_first"
        axes = layout.channels_first if is_first else layout.channels_last
        # Named as the layer's weights are, so that the rules can tell which belong together.
        own = [*getattr(layer, "_trainable_variables", ()), *getattr(layer, "_trainable_weights", ())]
        name = (parent_of(name_of(own[0])) if own else "") or getattr(layer, "path", None) or layer.name
        for suffix, array in parts(output, lambda part: hasattr(part, "shape")):
            yield Tensor(name + suffix, holding(array), axes, _NOTE, role=_role(layer))


def _role(layer: Any) -> str:
    activation = (
        "relu" if type(layer).__name__ == "ReLU" else getattr(getattr(layer, "activation", None), "__name__", "")
    )
    return "rectifier" if activation in _RECTIFIERS else activation if activation in ("tanh", "sigmoid") else ""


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
