"""The little that we need from an array library, and NumPy's version of it.

A framework's backend is imported only when one of its arrays or models turns up, so the framework is loaded already.
"""

from functools import cache
from importlib import import_module
from typing import Any

import numpy as np

from beholder_hooks.core.layout import Shape

Slices = tuple[slice, ...]

_BACKENDS = {
    "torch": "beholder_hooks.torch.backend",
    "tensorflow": "beholder_hooks.tf.backend",
    "jax": "beholder_hooks.tf.jax_backend",
    "jaxlib": "beholder_hooks.tf.jax_backend",
}


class Backend:
    """NumPy's backend. The others override what their arrays do differently."""

    def prepare(self, array: Any) -> Any:
        """The array in the form that the other methods take, without a copy where possible."""
        if isinstance(array, np.ma.MaskedArray):
            return np.ma.filled(array.astype(np.result_type(array.dtype, np.float32)), np.nan)
        prepared = np.asarray(array)
        if prepared.dtype.kind in "OSUMm" or prepared.dtype.names:
            raise TypeError(f"a {type(array).__name__} of dtype {prepared.dtype} is not an array of numbers")
        return prepared

    def shape(self, array: Any) -> Shape:
        return tuple(array.shape)

    def dtype(self, array: Any) -> str:
        return _dtype_name(array.dtype)

    def copy(self, array: Any, slices: Slices) -> np.ndarray:
        """These values, in memory that training cannot change."""
        return np.array(array[slices])


NUMPY = Backend()


def packages_of(kind: type) -> list[str]:
    """The top-level packages that define a class and its bases, nearest first."""
    return [base.__module__.partition(".")[0] for base in kind.__mro__]


def resolve(array: Any) -> tuple[Backend, Any]:
    """An array's backend, and the array prepared for it."""
    backend = _backend_of(type(array))  # type: ignore[arg-type]
    if backend is None:
        return resolve(array.value)
    prepared = backend.prepare(array)
    return (NUMPY if type(prepared) is np.ndarray else backend), prepared


def real(values: np.ndarray) -> np.ndarray:
    """The values in a standard real type that holds them exactly; complex values by their magnitude."""
    kind, size = values.dtype.kind, values.dtype.itemsize
    if kind == "c":
        return real(np.asarray(np.abs(values)))
    if kind in "iu":
        return values.astype(values.dtype.newbyteorder("="), copy=False)
    if kind == "b":
        return values.astype(np.uint8)
    return values.astype(np.float64 if size > 4 else np.float32, copy=False)


@cache
def _dtype_name(dtype: Any) -> str:
    return str(dtype.name)


@cache
def _backend_of(kind: type) -> Backend | None:
    """None for a Keras variable, which wraps a framework's own array."""
    if hasattr(kind, "_backend"):
        return kind._backend
    packages = packages_of(kind)
    if "keras" in packages:
        return None
    package = next((package for package in packages if package in _BACKENDS), None)
    return NUMPY if package is None else import_module(_BACKENDS[package]).BACKEND
