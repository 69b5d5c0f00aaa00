"""Looks through a Keras batch for what would make the loss non-finite."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from beholder_hooks.core.data.incident import NAN, Stage
from beholder_hooks.tf.faults import Fault, fault_at, fault_in, on_host
from beholder_hooks.tf.probe import Batch

_ARGUMENTS = ("x", "y", "sample_weight")


@dataclass(frozen=True)
class BadArgument:
    name: str
    fault: Fault

    @property
    def stage(self) -> Stage:
        return Stage.INPUT if self.name.startswith("x") else Stage.TARGET


class HostBatch:
    def __init__(self, batch: Batch) -> None:
        self.arrays: dict[str, np.ndarray] = {}
        self.is_complete = True  # nothing that could hold a non-finite value is missing from `arrays`
        for argument, data in zip(_ARGUMENTS, batch, strict=True):
            for name, leaf in leaves(argument, data):
                if (values := on_host(leaf)) is not None:
                    self.arrays[name] = values
                elif "float" in str(getattr(leaf, "dtype", "float")):
                    self.is_complete = False
        self.size = next((len(values) for values in self.arrays.values() if values.ndim), 0)

    def non_finite(self) -> list[BadArgument]:
        """Inputs first."""
        return [BadArgument(name, fault) for name, values in self.arrays.items() if (fault := fault_in(values))]

    def label_out_of_range(self, model: Any) -> BadArgument | None:
        """For a model with one output and Keras's own sparse cross-entropy."""
        loss, labels = getattr(model, "loss", None), self.arrays.get("y")
        name = loss if isinstance(loss, str) else getattr(loss, "__name__", type(loss).__name__)
        if labels is None or name.replace("_", "").lower() != "sparsecategoricalcrossentropy":
            return None
        outputs: list[Any] = getattr(model, "outputs", None) or []
        if len(outputs) != 1:
            return None
        settings = getattr(loss, "_fn_kwargs", {})
        if (classes := outputs[0].shape[settings.get("axis", -1)]) is None:
            return None
        bad = ((labels < 0) | (labels >= classes)) & (labels != settings.get("ignore_class"))
        return BadArgument("y", fault_at(bad, NAN)) if bad.any() else None

    def rows(self, examples: tuple[int, ...]) -> dict[str, np.ndarray]:
        by_example = {name: each for name, each in self.arrays.items() if each.ndim and len(each) == self.size}
        # NumPy's files cannot hold bfloat16, whose kind is "V".
        picked = {name: values[list(examples)] for name, values in by_example.items() if examples}
        return {name: rows.astype(np.float32) if rows.dtype.kind == "V" else rows for name, rows in picked.items()}


def unpacked(data: Any) -> Batch:
    """As Keras's own step does it."""
    parts = list(data) if isinstance(data, tuple | list) else [data]
    x, y, weight, *_ = [*parts, None, None]
    return x, y, weight


def leaves(name: str, data: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(data, Mapping | tuple | list):
        for key, item in data.items() if isinstance(data, Mapping) else enumerate(data):
            yield from leaves(f"{name}[{key}]", item)
    elif data is not None:
        yield name, data
