"""JAX arrays, as Keras holds them on that back end."""

from typing import Any

import numpy as np

from beholder_hooks.core.backends import Backend


class JaxBackend(Backend):
    def prepare(self, array: Any) -> Any:
        if not array.is_fully_addressable:
            array = array.addressable_data(0)
        # On the CPU this is a view, and slicing it needs no compilation.
        return np.asarray(array) if next(iter(array.devices())).platform == "cpu" else array


BACKEND = JaxBackend()
