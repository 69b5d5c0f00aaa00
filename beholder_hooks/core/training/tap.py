"""Hands an adapter's activations to a capture."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from time import perf_counter

from beholder_hooks.core.data.options import Options
from beholder_hooks.core.data.sources import ACTIVATIONS
from beholder_hooks.core.measure.tensors import Tensor
from beholder_hooks.core.training.capture import Capture
from beholder_hooks.core.training.guard import Guard


class CaptureTap:
    """Implements `adapters.Tap`."""

    def __init__(self, capture: Capture, options: Options, guard: Guard, prefix: str = f"{ACTIVATIONS}/") -> None:
        self._capture, self._options, self._guard, self._prefix = capture, options, guard, prefix

    def within(self, key: str) -> "CaptureTap":
        return CaptureTap(self._capture, self._options, self._guard, f"{self._prefix}{key}/")

    @contextmanager
    def taking(self, name: str) -> Iterator[None]:
        started = perf_counter()
        with self._guard("show the activations of", name):
            yield
        self._capture.seconds["all"] += perf_counter() - started

    def take(self, tensor: Tensor, among: int) -> None:
        name = self._prefix + tensor.name
        if self._options.includes(name):
            self._capture.add(ACTIVATIONS, {name: replace(tensor, name=name)}, among)

    def amend(self, name: str, *, note: str = "", role: str = "") -> None:
        self._capture.amend(self._prefix + name, note=note, role=role)

    def extent(self, name: str) -> float:
        measure = self._capture.measures.get(self._prefix + name)
        return max(-measure.health.min, measure.health.max) if measure else 0.0
