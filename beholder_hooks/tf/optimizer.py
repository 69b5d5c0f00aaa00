"""Reads a Keras 3 or tf-keras optimizer's state and changes none of it. Each read waits for the device."""

from typing import Any

from beholder_hooks.core.measure import backends
from beholder_hooks.tf.variables import is_keras_3


def batches_applied(model: Any) -> int:
    """`iterations`, before Keras 3 divides it by the number of batches that it accumulates."""
    inner = _inner(model)
    counter = getattr(inner, "_iterations", None)
    return int(_number(model, getattr(inner, "iterations", 0) if counter is None else counter))


def accumulation(model: Any) -> int:
    return getattr(_inner(model), "gradient_accumulation_steps", None) or 1


def may_skip_batches(model: Any) -> bool:
    """When gradients overflow, Keras 3's LossScaleOptimizer leaves `iterations` as it was. tf-keras's counts on."""
    return hasattr(model, "stateless_call") and _inner(model) is not getattr(model, "optimizer", None)


def loss_scale(model: Any) -> float | None:
    """What the optimizer would multiply the loss by, if anything. tf-keras's `get_scaled_loss` would set a flag."""
    optimizer = getattr(model, "optimizer", None)
    for name in ("dynamic_scale", "loss_scale", "initial_scale", "loss_scale_factor"):
        if (scale := getattr(optimizer, name, None)) is not None:
            return float(_number(model, scale))
    return None


def _inner(model: Any) -> Any:
    optimizer = getattr(model, "optimizer", None)
    return getattr(optimizer, "inner_optimizer", optimizer)


def _number(model: Any, scalar: Any) -> Any:
    if is_keras_3(scalar) and scalar._value is None:  # during fit() on JAX
        at = next(at for at, each in enumerate(model.optimizer.variables) if each is scalar)
        scalar = model._jax_state["optimizer_variables"][at]
    backend, array = backends.resolve(scalar)
    return backend.copy(array, ()).item()
