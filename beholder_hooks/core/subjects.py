"""What we watch: named tensors, and the models and arguments that offer them."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from importlib import import_module
from itertools import islice
from typing import TYPE_CHECKING, Any

from beholder_hooks.core import layout
from beholder_hooks.core.backends import packages_of
from beholder_hooks.core.layout import Axes, Shape

if TYPE_CHECKING:
    from beholder_hooks.core.tap import Tap


@dataclass(frozen=True)
class Tensor:
    name: str  # without its source until the catalog adds that
    read: Callable[[], Any]  # the array as it is now, or None if there is none
    axes: Callable[[Shape], Axes] = layout.guess
    note: str = ""
    trainable: bool = False
    shown: bool = True  # or else it has a health pill but no picture
    role: str = ""  # of an activation: "rectifier", "tanh", "sigmoid", or "weighted" for a layer with a kernel
    scale: Callable[[], float] | None = None  # what a gradient is to be divided by
    owner: Callable[[], Any] | None = None  # a gradient's parameter


def holding(array: Any) -> Callable[[], Any]:
    return lambda: array


def parts(output: Any, is_array: Callable[[Any], bool], suffix: str = "", depth: int = 2) -> Iterator[tuple[str, Any]]:
    """The arrays in a layer's output, each with a suffix such as `[0]` for its name."""
    if is_array(output):
        yield suffix, output
    elif depth and isinstance(output, Mapping | tuple | list):
        for key, item in islice(output.items() if isinstance(output, Mapping) else enumerate(output), 8):
            yield from parts(item, is_array, f"{suffix}[{key}]", depth - 1)


class Subject:
    """A model, as its adapter presents it. This one has nothing to show."""

    fleeting: frozenset[str] = frozenset()  # the sources that must be taken while a step runs
    probed = False  # gradients and activations come from a probe batch

    def tensors(self, source: str) -> Iterable[Tensor]:
        """The tensors that exist now. It is called again from time to time, so a model may be built late."""
        return ()

    def arm(self, tap: "Tap") -> None:
        """Sends the next forward pass's activations to `tap`."""

    def disarm(self) -> None:
        pass

    def scaled(self) -> bool:
        """Whether a loss scaler is at work, so that gradients overflow now and then by design."""
        return False

    def remark(self, source: str, offered: bool) -> str:
        """What the page should say about a source: above all, why it is missing."""
        return ""

    def release(self) -> None:
        """The run is over: undo whatever was registered with the framework."""


class Group(Subject):
    """Several models, each under its own name."""

    def __init__(self, members: Mapping[str, Subject]) -> None:
        self._members = members
        self.fleeting = frozenset().union(*(member.fleeting for member in members.values()))

    def tensors(self, source: str) -> Iterator[Tensor]:
        for key, member in self._members.items():
            yield from map(partial(_within, key), member.tensors(source))

    def arm(self, tap: "Tap") -> None:
        for key, member in self._members.items():
            member.arm(tap.within(key))

    def disarm(self) -> None:
        for member in self._members.values():
            member.disarm()

    def scaled(self) -> bool:
        return any(member.scaled() for member in self._members.values())

    def remark(self, source: str, offered: bool) -> str:
        return next(filter(None, (member.remark(source, offered) for member in self._members.values())), "")

    def release(self) -> None:
        for member in self._members.values():
            member.release()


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
        return import_module("beholder_hooks.torch.loop").LoopModel(model)
    if "tensorflow" in packages and hasattr(type(model), "submodules"):
        return import_module("beholder_hooks.tf.module").Module(model)
    if isinstance(model, Mapping):
        return Group({str(key): subject_of(member) for key, member in model.items()})
    raise TypeError(
        f"model is a {type(model).__name__}; give a torch.nn.Module, a Keras model, a tf.Module or a mapping of "
        "names to them. Plain arrays go to update(arrays=...)"
    )


def session_subject(session: Any) -> Subject:
    if not hasattr(session, "run") or not hasattr(session, "graph"):
        raise TypeError(f"session is a {type(session).__name__}, not a TensorFlow session; for arrays write arrays=")
    return import_module("beholder_hooks.tf.session").Session(session)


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
