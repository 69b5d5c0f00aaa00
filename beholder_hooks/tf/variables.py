"""TensorFlow variables outside Keras: those of a `tf.Module`, and those of a TF1 session."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar

import numpy as np
import tensorflow as tf

from beholder_hooks.core import layout
from beholder_hooks.core.backends import Backend, Slices
from beholder_hooks.core.layout import Shape
from beholder_hooks.core.subjects import Subject, Tensor, holding

_BUNDLE_VALUES = 1_000_000


class Module(Subject):
    def __init__(self, module: Any) -> None:
        self._module = module

    def tensors(self, source: str) -> Iterator[Tensor]:
        if source == "weights":
            for variable in self._module.variables:
                yield Tensor(getattr(variable, "path", variable.name), holding(variable), layout.kernel_last)


class Slicer:
    """Graph operations that fetch part of a variable. They must be added before the graph is finalized."""

    def __init__(self, variable: Any) -> None:
        self._bounds = tf.compat.v1.placeholder(tf.int64, [3, variable.shape.rank])
        with tf.device(variable.device):
            self._sample = tf.strided_slice(tf.convert_to_tensor(variable), *tf.unstack(self._bounds))

    def fetch(self, session: Any, slices: Slices) -> np.ndarray:
        return session.run(self._sample, {self._bounds: np.transpose([(s.start, s.stop, s.step) for s in slices])})


def add_slicers() -> dict[str, Slicer]:
    with tf.name_scope("beholder"):
        return {v.name: Slicer(v) for v in tf.compat.v1.trainable_variables() if _size(v) > _BUNDLE_VALUES}


class Session(Subject):
    """Adds nothing to the graph: it may be finalized, and one more operation would shift the seeds of later ones.

    TensorFlow prepares the whole graph anew for each distinct list of fetches, so variables are fetched in fixed
    bundles, and only the last bundle is held.
    """

    def __init__(self, session: Any, slicers: dict[str, Slicer] | None = None) -> None:
        # Past a MonitoredSession's wrappers, so that our fetches do not run the user's hooks.
        while getattr(session, "_sess", None) is not None:
            session = session._sess
        self._session = session
        self._slicers = slicers or {}
        self._bundles: dict[str, dict[str, Any]] = {}
        self._fetched: dict[str, np.ndarray] = {}

    def tensors(self, source: str) -> Iterator[Tensor]:
        if source != "weights":
            return
        bundle: dict[str, Any] = {}
        room = _BUNDLE_VALUES
        for variable in self._session.graph.get_collection(tf.compat.v1.GraphKeys.TRAINABLE_VARIABLES):
            if _size(variable) > room:
                bundle, room = {}, _BUNDLE_VALUES
            room -= _size(variable)
            bundle[variable.name] = variable
            self._bundles[variable.name] = bundle
            yield Tensor(variable.name, partial(self._read, variable), layout.kernel_last)

    def fetch(self, variable: Any, slices: Slices) -> np.ndarray:
        if variable.name in self._slicers:
            return self._slicers[variable.name].fetch(self._session, slices)
        if variable.name not in self._fetched:
            try:
                self._fetched = self._session.run(self._bundles[variable.name])
            except tf.errors.FailedPreconditionError:  # another of the bundle may be uninitialized
                self._fetched = self._session.run({variable.name: variable})
        return np.array(self._fetched[variable.name][slices])

    def _read(self, variable: Any) -> "_InSession":
        self._fetched = {}
        return _InSession(self, variable)


def _size(variable: Any) -> int:
    return variable.shape.num_elements() or 0


class _SessionBackend(Backend):
    def prepare(self, array: Any) -> Any:
        return array

    def shape(self, array: Any) -> Shape:
        return tuple(array.variable.shape.as_list())

    def dtype(self, array: Any) -> str:
        return array.variable.dtype.base_dtype.name

    def copy(self, array: Any, slices: Slices) -> np.ndarray:
        return array.session.fetch(array.variable, slices)


@dataclass(frozen=True)
class _InSession:
    _backend: ClassVar[Backend] = _SessionBackend()
    session: Session
    variable: Any
