"""Eager TensorFlow tensors and variables."""

from types import SimpleNamespace
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.python.ops.gen_resource_variable_ops import read_variable_op

from beholder_hooks.core.measure.backends import NUMPY
from beholder_hooks.tf.device import DeviceBackend


class TensorFlowBackend(DeviceBackend):
    """Never `tf.gather` a variable: that switches it to copy-on-read, which slows training for good."""

    xp = SimpleNamespace(
        abs=tf.abs, asarray=tf.cast, count_nonzero=tf.math.count_nonzero, isfinite=tf.math.is_finite,
        isnan=tf.math.is_nan, max=tf.reduce_max, mean=tf.reduce_mean, min=tf.reduce_min, reshape=tf.reshape,
        sum=tf.reduce_sum, where=tf.where,
    )  # fmt: skip

    def prepare(self, array: Any) -> Any:
        tensor = array if isinstance(array, tf.Tensor) else _read(array)
        if tf.is_symbolic_tensor(tensor):
            raise TypeError("it is a graph tensor, which has no value; pass what session.run or tf.function returned")
        if tensor.dtype is tf.string:
            return NUMPY.prepare(tensor.numpy())
        # On the CPU, a view: an eager slice costs a hundred times more than NumPy's.
        return np.asarray(tensor._numpy()) if "CPU" in tensor.device else tensor


def _read(array: Any) -> Any:
    if type(array).__name__ == "ResourceVariable" and tf.executing_eagerly():  # past the bookkeeping for tapes
        return read_variable_op(array.handle, array.dtype)
    if isinstance(array, tf.SparseTensor):
        return tf.sparse.to_dense(tf.sparse.reorder(array))
    if "AutoCast" in type(array).__name__:  # it would round itself to the compute type
        array = array._variable
    if isinstance(array, tf.distribute.DistributedValues):
        array = array._values[0]  # the first local replica's copy: reading the whole may be a collective
    return tf.convert_to_tensor(array)


BACKEND = TensorFlowBackend()
