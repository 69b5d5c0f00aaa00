"""JAX arrays, as Keras holds them on that back end."""

from typing import Any

import jax.numpy as jnp
import numpy as np

from beholder_hooks.tf.device import DeviceBackend


class JaxBackend(DeviceBackend):
    xp = jnp

    def prepare(self, array: Any) -> Any:
        if len(array.devices()) > 1:
            array = array.addressable_data(0)  # any operation on the whole may be a collective
        # On the CPU this is a view, and slicing it needs no compilation.
        return np.asarray(array) if next(iter(array.devices())).platform == "cpu" else array

    def shard_note(self, array: Any) -> str:
        return "" if array.is_fully_replicated else f"the first device's shard of {list(array.shape)}"


BACKEND = JaxBackend()
