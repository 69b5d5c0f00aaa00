"""Eager TensorFlow tensors and variables."""

from typing import Any

import numpy as np
import tensorflow as tf

from beholder_hooks.core.backends import NUMPY, Backend, Slices


class TensorFlowBackend(Backend):
    """Never `tf.gather` a variable: that switches it to copy-on-read, which slows training for good."""

    def prepare(self, array: Any) -> Any:
        if isinstance(array, tf.distribute.DistributedValues) or hasattr(array, "_primary"):
            array = array.values[0]  # this replica's copy: reading the whole may be a collective
        if isinstance(array, tf.SparseTensor):
            array = tf.sparse.to_dense(tf.sparse.reorder(array))
        # A Keras AutoCastVariable would round itself to the compute type.
        tensor = tf.convert_to_tensor(getattr(array, "_variable", array))
        if tf.is_symbolic_tensor(tensor):
            raise TypeError("it is a graph tensor, which has no value; pass what session.run or tf.function returned")
        if "CPU" in tensor.device and tensor.dtype != tf.string:
            return np.asarray(tensor._numpy())  # a view: an eager slice costs a hundred times more than NumPy's
        return NUMPY.prepare(tensor.numpy()) if tensor.dtype == tf.string else tensor

    def copy(self, array: Any, slices: Slices) -> np.ndarray:
        return np.array(array[slices] if slices else array)


BACKEND = TensorFlowBackend()
