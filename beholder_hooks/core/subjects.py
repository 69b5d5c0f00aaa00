"""What we watch: named tensors, and the models and arguments that offer them."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from importlib import import_module
from typing import Any

from beholder_hooks.core import layout
from beholder_hooks.core.backends import packages_of
from beholder_hooks.core.layout import Axes, Shape


@dataclass(frozen=True)
class Tensor:
    name: str  # without its source until the catalog adds that
    read: Callable[[], Any]  # the array as it is now, or None if there is none
    axes: Callable[[Shape], Axes] = layout.guess
    note: str = ""


def holding(array: Any) -> Callable[[], Any]:
    return lambda: array


class Subject:
    """A model, as its adapter presents it. This one has nothing to show."""

    def tensors(self, source: str) -> Iterable[Tensor]:
        """The tensors that exist now. It is called again from time to time, so a model may be built late."""
        return ()


class Group(Subject):
    """Several models, each under its own name."""

    def __init__(self, members: Mapping[str, Subject]) -> None:
        self._members = members

    def tensors(self, source: str) -> Iterator[Tensor]:
        for key, member in self._members.items():
            yield from map(partial(_within, key), member.tensors(source))


def _within(key: str, tensor: Tensor) -> Tensor:
    return replace(tensor, name=f"{key}/{tensor.name}")


def subject_of(model: Any) -> Subject:
    if model is None:
        return Subject()
    if isinstance(model, Subject):
        return model
    packages = packages_of(type(model))
    # Keras first: on the torch back end a Keras model is a torch module too.
    if {"keras", "tf_keras"} & set(packages) and hasattr(type(model), "weights"):
        return import_module("beholder_hooks.tf.keras_model").KerasModel(model)
    if "torch" in packages and hasattr(model, "named_modules"):
        return import_module("beholder_hooks.torch.model").TorchModel(model)
    if "tensorflow" in packages and hasattr(type(model), "submodules"):
        return import_module("beholder_hooks.tf.variables").Module(model)
    if isinstance(model, Mapping):
        return Group({str(key): subject_of(member) for key, member in model.items()})
    raise TypeError(
        f"model is a {type(model).__name__}; give a torch.nn.Module, a Keras model, a tf.Module or a mapping of "
        "names to them. Plain arrays go to update(arrays=...)"
    )


def session_tensors(session: Any) -> Iterable[Tensor]:
    if not hasattr(session, "run") or not hasattr(session, "graph"):
        raise TypeError(f"session is a {type(session).__name__}, not a TensorFlow session; for arrays write arrays=")
    return import_module("beholder_hooks.tf.variables").Session(session).tensors("weights")


def array_tensors(arrays: Any) -> list[Tensor]:
    """`arrays` as update() takes it. A lone array is a list of one."""
    arrays = arrays() if callable(arrays) else arrays
    if arrays is None:
        return []
    if isinstance(arrays, Iterator):
        raise TypeError("arrays is an iterator, which reading would use up; give a list, a mapping or a function")
    if hasattr(arrays, "shape"):
        arrays = [arrays]
    items = arrays.items() if isinstance(arrays, Mapping) else enumerate(arrays)
    return [Tensor(str(key), holding(array)) for key, array in items]


def frame_tensor(frame: Any) -> Tensor:
    return Tensor("frame", frame if callable(frame) else holding(frame), layout.image)


def named(source: str, tensors: Iterable[Tensor]) -> Iterator[Tensor]:
    """Full names. Tensors that share a name become `name`, `name#2`, ..."""
    seen: Counter[str] = Counter()
    for tensor in tensors:
        name = tensor.name
        while seen[name]:
            seen[tensor.name] += 1
            name = f"{tensor.name}#{seen[tensor.name]}"
        seen[name] += 1
        yield replace(tensor, name=name if source == "frame" else f"{source}/{name}")
