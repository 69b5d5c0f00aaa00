"""What it takes to call the model again: its arguments, the random state, and the gradient that came back."""

from collections.abc import Mapping
from typing import Any

import torch
from torch.utils._pytree import tree_map_only

from beholder_hooks.core.measure.tensors import parts
from beholder_hooks.torch.replay.source_lines import Line

MOST_VALUES = 4_000_000  # of an output that is kept, with its gradient: a language model's logits can be gigabytes
_PLAIN = (int, float, bool, str, type(None))


class Call:
    """One is made at every step, so what is usually missing is left to these defaults."""

    module: Any
    device: Any
    args: tuple[Any, ...]
    versions: list[tuple[Any, int]]  # of the tensors among the arguments
    first_node: int  # autograd numbers its nodes in order
    last_node: int | None = None  # None if only its inputs were kept
    returned: dict[tuple[str, int], tuple[Any, ...]]  # by an output's suffix and its place in its node: the gradients
    outputs: tuple[Any, ...] = ()  # those that are not too large
    kwargs: Mapping[str, Any] = {}
    is_loss = False  # a loss module, outside the model
    site: Line | None = None
    random: tuple[Any, Any] | None = None  # the states of the CPU's generator and the device's
    autocast: Any = None  # its dtype, if it is on
    computed: frozenset[int] = frozenset()  # the ids of the arguments that were part of a graph
    batch: Any = None  # all that a trainer gave to this step
    loss: Any = None  # if a trainer has told us

    @property
    def arrived(self) -> dict[str, Any]:
        """The gradient that came back to each output, by its suffix."""
        return {suffix: each[at].detach() for (suffix, at), each in self.returned.items() if each[at] is not None}

    @property
    def inputs_changed(self) -> bool:
        """In place, since the call began."""
        return any(tensor._version != version for tensor, version in self.versions)

    @property
    def size(self) -> int:
        return sum(tensor.nbytes for tensor, _ in self.versions) + 2 * sum(each.nbytes for each in self.outputs)

    def inputs_only(self) -> "Call":
        self.returned, self.outputs, self.loss, self.random = {}, (), None, None
        return self

    def keep(self, value: Any) -> Any:
        if isinstance(value, torch.Tensor):
            if value.requires_grad:
                value = value.detach()  # or its graph would outlive the backward pass
                self.computed |= {id(value)}
            if value.layout == torch.strided and not value.is_inference():
                self.versions.append((value, value._version))
            return value
        return value if type(value) in _PLAIN else tree_map_only(torch.Tensor, self.keep, value)


def random_state(device: Any) -> tuple[Any, Any]:
    on_device = None if device.type == "cpu" else torch.get_device_module(device).get_rng_state(device)
    return torch.default_generator.get_state(), on_device


def outputs_of(output: Any) -> list[tuple[str, Any]]:
    """The tensors that a loss may be computed from. A model that returns its `loss` has done that itself."""
    if isinstance(output, Mapping) and isinstance(output.get("loss"), torch.Tensor):
        return [("[loss]", output["loss"])]
    return list(parts(output, torch.is_tensor))
