"""Sends a JAX array on the CPU down the path for accelerators."""

from dataclasses import dataclass
from typing import Any

from beholder_hooks.tf import jax_backend


class _Backend(jax_backend.JaxBackend):
    def prepare(self, array):
        return array.array

    def shard_note(self, array):
        return ""


@dataclass
class OnJaxAccelerator:
    array: Any
    _backend = _Backend(jax_backend.BACKEND.default)
