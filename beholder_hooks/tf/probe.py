"""Gradients and activations of a Keras model on a probe batch, since a callback cannot see those of training.

The probe leaves no trace. Dropout is off, batch normalisation uses the batch's statistics as it does in training, and
whatever state a layer or a loss updates is discarded or put back.
"""

import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from importlib import import_module
from math import isfinite
from typing import Any

import numpy as np

from beholder_hooks.core.measure import backends
from beholder_hooks.tf import optimizer

_SCALE_DIVISORS = (1, 16, 256, 4096, 65536)

Value = Callable[[Any], Any]  # a variable's present array
Batch = tuple[Any, Any, Any]  # inputs, targets and sample weights


@dataclass
class Probed:
    outputs: list[tuple[Any, Any]] = field(default_factory=list)  # each layer that ran, and what it returned
    gradients: dict[int, Any] = field(default_factory=dict)  # by the id of the variable
    loss: Any = None  # unscaled
    scale: float = 1.0  # the gradients are this many times too large
    overflowed: bool = False  # at the optimizer's loss scale, so `scale` is a lower one


def unpack(probe: Any) -> Batch:
    """As in `fit()`, only a tuple is taken apart."""
    parts = probe if isinstance(probe, tuple) else (probe,)
    if not 1 <= len(parts) <= 3 or isinstance(parts[0], str | Iterator) or hasattr(parts[0], "element_spec"):
        raise TypeError("probe is not one batch; give x, (x, y) or (x, y, sample_weight), such as next(iter(dataset))")
    x, y, weight, *_ = *parts, None, None
    return x, y, weight


def run(model: Any, probe: Any, value: Value, gradients: bool) -> Probed:
    """The loss is scaled as in training, or small float16 gradients would show as zero.

    The optimizer keeps its scale just below overflow on the training batches, so the probe batch may need a lower one.
    """
    batch = unpack(probe)
    if not gradients or batch[1] is None:
        return _run_once(model, batch, value, None)
    scale = optimizer.loss_scale(model)
    if scale is None:
        return _run_once(model, batch, value, 1.0)
    for divisor in _SCALE_DIVISORS:
        probed = _run_once(model, batch, value, max(scale, 1.0) / divisor)  # lasting NaNs drive a scale down to 0
        if not _is_finite(probed.loss) or all(map(_is_finite, probed.gradients.values())):
            probed.overflowed = divisor > 1
            break
    return probed


def _run_once(model: Any, batch: Batch, value: Value, scale: float | None) -> Probed:
    """Without a scale, there is no loss and there are no gradients."""
    run_on = _on_keras_3 if hasattr(model, "stateless_call") else _on_tf_keras
    with _random_state_kept():
        return run_on(model, batch, value, scale)


def _is_finite(array: Any) -> bool:
    if array is None:
        return True
    backend, prepared = backends.resolve(array)
    mean = backend.mean(prepared) if 0 not in backend.shape(prepared) else 0.0
    return isfinite(mean if isinstance(mean, float) else mean.result())


def _on_keras_3(model: Any, batch: Batch, value: Value, scale: float | None) -> Probed:
    keras = import_module("keras")
    batch = keras.tree.map_structure(lambda part: part if part is None else _tensor(keras, part), batch)
    trainable, backend = model.trainable_variables, keras.backend.backend()
    # On JAX the variables are empty during fit(); elsewhere the scope reads them itself.
    others = [*model.non_trainable_variables, *model.metrics_variables] if backend == "jax" else []
    layers: list[Any] = []

    def forward(values: list[Any]) -> tuple[Any, list[Any]]:
        state = [*zip(trainable, values, strict=False), *((variable, value(variable)) for variable in others)]
        with keras.StatelessScope(state, collect_losses=True, initialize_variables=False):
            loss, outputs = _forward(model, batch, scale is not None)
        layers[:] = [layer for layer, _ in outputs]
        return loss, [output for _, output in outputs]

    arrays, found = [value(variable) for variable in trainable], []
    if scale is None:
        loss, outputs = forward(arrays if backend == "jax" else [])
    elif backend == "jax":
        loss, backward, outputs = import_module("jax").vjp(forward, arrays, has_aux=True)
        (found,) = backward(np.full(loss.shape, scale, loss.dtype))
    elif backend == "torch":
        torch = import_module("torch")
        with torch.enable_grad():
            loss, outputs = forward([])
            found = torch.autograd.grad(loss * scale, arrays, allow_unused=True)  # which leaves .grad alone
    else:
        with import_module("tensorflow").GradientTape() as tape:
            loss, outputs = forward([])
            scaled = loss * scale
        found = tape.gradient(scaled, arrays)
    gradients = dict(zip(map(id, trainable), found, strict=False))
    return Probed(list(zip(layers, outputs, strict=True)), gradients, loss, scale or 1.0)


def _tensor(keras: Any, part: Any) -> Any:
    """As fit() would convert it."""
    is_wide = isinstance(part, np.ndarray) and part.dtype == np.float64
    return keras.ops.convert_to_tensor(part.astype(keras.config.floatx()) if is_wide else part)


def _on_tf_keras(model: Any, batch: Batch, value: Value, scale: float | None) -> Probed:
    tf = import_module("tensorflow")
    batch = tf.nest.map_structure(lambda part: part if part is None else tf.convert_to_tensor(part), batch)
    metrics = [variable for metric in model.metrics for variable in metric.variables]
    # Batch normalisation updates its statistics only while it is trainable, and metrics are not.
    kept = [(v, tf.identity(getattr(v, "_variable", v))) for v in (*model.non_trainable_variables, *metrics)]
    try:
        with tf.GradientTape(watch_accessed_variables=scale is not None) as tape:
            loss, outputs = _forward(model, batch, scale is not None)
            scaled = None if scale is None else loss * scale
        found = [] if scaled is None else tape.gradient(scaled, model.trainable_variables)
    finally:
        for variable, before in kept:
            variable.assign(before)
    # A Sequential that meets a new batch size first runs its layers on graph tensors.
    outputs = [each for each in outputs if not any(map(tf.is_symbolic_tensor, tf.nest.flatten(each[1])))]
    return Probed(outputs, dict(zip(map(id, model.trainable_variables), found, strict=False)), loss, scale or 1.0)


def _forward(model: Any, batch: Batch, with_loss: bool) -> tuple[Any, list[tuple[Any, Any]]]:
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
