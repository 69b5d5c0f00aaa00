"""How an adapter hands over activations, one by one, while the forward pass runs."""

from dataclasses import replace

from beholder_hooks.core.capture import Capture
from beholder_hooks.core.guard import Guard
from beholder_hooks.core.options import Options
from beholder_hooks.core.subjects import Tensor


class Tap:
    """Names are the layers' own, without `activations/`."""

    def __init__(self, capture: Capture, options: Options, guard: Guard, prefix: str = "activations/") -> None:
        self.guard = guard
        self._capture = capture
        self._options = options
        self._prefix = prefix

    def within(self, key: str) -> "Tap":
        return Tap(self._capture, self._options, self.guard, f"{self._prefix}{key}/")

    def take(self, tensor: Tensor, among: int) -> None:
        """Copies and measures it now: an in-place layer may overwrite it next."""
        name = self._prefix + tensor.name
        if self._options.includes(name):
            self._capture.add("activations", {name: replace(tensor, name=name)}, among)

    def amend(self, name: str, *, note: str = "", role: str = "") -> None:
        self._capture.amend(self._prefix + name, note=note, role=role)

    def extent(self, name: str) -> float:
        """The largest magnitude of an activation that this step's census has measured, or else 0."""
        measure = self._capture.measures.get(self._prefix + name)
        return max(-measure.health.min, measure.health.max) if measure else 0.0

    def charge(self, seconds: float) -> None:
        self._capture.seconds["all"] += seconds
