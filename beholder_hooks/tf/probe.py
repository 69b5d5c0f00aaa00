"""Gradients and activations of a Keras model on a probe batch, since a callback cannot see those of training.

The probe leaves no trace. Dropout is off, batch normalisation uses the batch's statistics as it does in training, and
whatever state a layer or a loss updates is discarded or put back.
"""

import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from importlib import import_module
from typing import Any

import numpy as np

Value = Callable[[Any], Any]  # a variable's present array


@dataclass
class Probed:
    outputs: list[tuple[Any, Any]] = field(default_factory=list)  # each layer that ran, and what it returned
    gradients: dict[int, Any] = field(default_factory=dict)  # by the id of the variable


def unpack(probe: Any) -> tuple[Any, Any, Any]:
    """Inputs, targets and sample weights. As in `fit()`, only a tuple is taken apart."""
    parts = probe if isinstance(probe, tuple) else (probe,)
    if not 1 <= len(parts) <= 3 or isinstance(parts[0], str | Iterator) or hasattr(parts[0], "element_spec"):
        raise TypeError("probe is not one batch; give x, (x, y) or (x, y, sample_weight), such as next(iter(dataset))")
    x, y, weight, *_ = *parts, None, None
    return x, y, weight


def run(model: Any, probe: Any, value: Value, gradients: bool) -> Probed:
    x, y, weight = unpack(probe)
    run_on = _on_keras_3 if hasattr(model, "stateless_call") else _on_tf_keras
    with _random_state_kept():
        return run_on(model, (x, y, weight), value, gradients and y is not None)


def _on_keras_3(model: Any, batch: tuple[Any, Any, Any], value: Value, gradients: bool) -> Probed:
    keras = import_module("keras")
    batch = keras.tree.map_structure(lambda part: part if part is None else _tensor(keras, part), batch)
    trainable, backend = model.trainable_variables, keras.backend.backend()
    # On JAX the variables are empty during fit(); elsewhere the scope reads them itself.
    others = [*model.non_trainable_variables, *model.metrics_variables] if backend == "jax" else []
    layers: list[Any] = []

    def forward(values: list[Any]) -> tuple[Any, list[Any]]:
        state = [*zip(trainable, values, strict=False), *((variable, value(variable)) for variable in others)]
        with keras.StatelessScope(state, collect_losses=True, initialize_variables=False):
            loss, outputs = _forward(model, batch, gradients)
        layers[:] = [layer for layer, _ in outputs]
        return loss, [output for _, output in outputs]

    arrays, found = [value(variable) for variable in trainable], []
    if not gradients:
        outputs = forward(arrays if backend == "jax" else [])[1]
    elif backend == "jax":
        found, outputs = import_module("jax").grad(forward, has_aux=True)(arrays)
    elif backend == "torch":
        torch = import_module("torch")
        with torch.enable_grad():
            loss, outputs = forward([])
        found = torch.autograd.grad(loss, arrays, allow_unused=True)  # which leaves .grad alone
    else:
        with import_module("tensorflow").GradientTape() as tape:
            loss, outputs = forward([])
        found = tape.gradient(loss, arrays)
    return Probed(list(zip(layers, outputs, strict=True)), dict(zip(map(id, trainable), found, strict=False)))


def _tensor(keras: Any, part: Any) -> Any:
    """As fit() would convert it."""
    is_wide = isinstance(part, np.ndarray) and part.dtype == np.float64
    return keras.ops.convert_to_tensor(part.astype(keras.config.floatx()) if is_wide else part)


def _on_tf_keras(model: Any, batch: tuple[Any, Any, Any], value: Value, gradients: bool) -> Probed:
    tf = import_module("tensorflow")
    batch = tf.nest.map_structure(lambda part: part if part is None else tf.convert_to_tensor(part), batch)
    metrics = [variable for metric in model.metrics for variable in metric.variables]
    # Batch normalisation updates its statistics only while it is trainable, and metrics are not.
    kept = [(v, tf.identity(getattr(v, "_variable", v))) for v in (*model.non_trainable_variables, *metrics)]
    try:
        with tf.GradientTape(watch_accessed_variables=gradients) as tape:
            loss, outputs = _forward(model, batch, gradients)
        found = tape.gradient(loss, model.trainable_variables) if gradients else []
    finally:
        for variable, before in kept:
            variable.assign(before)
    # A Sequential that meets a new batch size first runs its layers on graph tensors.
    outputs = [each for each in outputs if not any(map(tf.is_symbolic_tensor, tf.nest.flatten(each[1])))]
    return Probed(outputs, dict(zip(map(id, model.trainable_variables), found, strict=False)))


def _forward(model: Any, batch: tuple[Any, Any, Any], with_loss: bool) -> tuple[Any, list[tuple[Any, Any]]]:
    x, y, weight = batch
    outputs: list[tuple[Any, Any]] = []
    with ExitStack() as stack:
        for layer in model._flatten_layers(include_self=False):
            if hasattr(layer, "call") and not hasattr(layer, "layers"):
                stack.enter_context(_recording(layer, outputs))
        predicted = model(x, training=False)
    return (model.compute_loss(x, y, predicted, weight) if with_loss else None), outputs


@contextmanager
def _recording(layer: Any, outputs: list[tuple[Any, Any]]) -> Iterator[None]:
    call, own = layer.call, vars(layer).get("call")
    is_norm = any(kind.__name__ == "BatchNormalization" for kind in type(layer).__mro__)

    def recorded(*arguments: Any, **keywords: Any) -> Any:
        if is_norm and len(arguments) <= 1:
            keywords["training"] = layer.trainable
        output = call(*arguments, **keywords)
        outputs.append((layer, output))
        return output

    vars(layer)["call"] = recorded
    try:
        yield
    finally:
        if own is None:
            del vars(layer)["call"]
        else:
            vars(layer)["call"] = own


@contextmanager
def _random_state_kept() -> Iterator[None]:
    """For layers that draw from a framework's global generator even outside training."""
    with ExitStack() as stack:
        if torch := sys.modules.get("torch"):
            devices = [torch.cuda.current_device()] if torch.cuda.is_initialized() else []
            stack.enter_context(torch.random.fork_rng(devices))
        context = sys.modules.get("tensorflow.python.eager.context")
        if seeds := context and getattr(context.context(), "_rng", None):
            stack.callback(seeds.setstate, seeds.getstate())
        yield
