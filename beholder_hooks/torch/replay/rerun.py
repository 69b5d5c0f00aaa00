"""Runs one recorded call again, forwards and then backwards."""

import copy
import inspect
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch.utils._pytree import keystr, tree_leaves_with_path, tree_map

from beholder_hooks.core.data.incident import NAN, Incident, Reason, Stage
from beholder_hooks.core.data.sources import ACTIVATIONS, LOSS, WEIGHTS
from beholder_hooks.core.measure.adapters import Tap
from beholder_hooks.core.measure.tensors import parts
from beholder_hooks.torch.activations import ForwardPass
from beholder_hooks.torch.replay import source_lines, values
from beholder_hooks.torch.replay.calls import MOST_VALUES, Call, outputs_of
from beholder_hooks.torch.replay.sandbox import Sandbox
from beholder_hooks.torch.replay.tracker import ObstacleError, Taint, Tracker
from beholder_hooks.torch.tree import joined, unwrapped

_TARGET_WORDS = ("label", "target")
_IGNORED_LABEL = -100
_WHATEVER_THE_GRADIENT = (Reason.STEEP_AT_ZERO, Reason.STEEP_AT_ONE, Reason.DIVISION_BY_ZERO)


def named_tensors(arguments: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    for name, argument in arguments.items():
        yield from (
            (name + keystr(path), leaf) for path, leaf in tree_leaves_with_path(argument) if values.is_plain(leaf)
        )


def inputs_of(call: Call, args: tuple[Any, ...] | None = None, kwargs: Any = None) -> dict[str, Any]:
    """Its tensors, by the names of the forward method's parameters."""
    args, kwargs = (call.args, call.kwargs) if args is None else (args, kwargs)
    names: list[str] = []
    with suppress(TypeError, ValueError):
        parameters = inspect.signature(unwrapped(call.module).forward).parameters.values()
        names = [each.name for each in parameters if each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD)]
    positional = {names[at] if at < len(names) else f"args[{at}]": each for at, each in enumerate(args)}
    return dict(named_tensors(positional | kwargs))


def batch_size_of(call: Call) -> int | None:
    return next((len(tensor) for tensor in inputs_of(call).values() if tensor.ndim), None)


def about_input(call: Call, name: str, computed: bool) -> Incident:
    """`computed`: from something that is trained. So it is not `certain` to be data."""
    is_target = not computed and (call.is_loss or name == "y" or any(word in name for word in _TARGET_WORDS))
    stage = Stage.TARGET if is_target else Stage.INPUT
    return Incident(stage, tensor=LOSS, location=source_lines.text(call.site), argument=name, certain=not computed)


class Rerun:
    def __init__(
        self, call: Call, names: Mapping[int, str], roots: Mapping[str, str], tap: Tap, deadline: float
    ) -> None:
        """`names` are the modules', by id. `roots` gives, for the name of a whole model, the name of its output."""
        self._call, self._names, self._roots = call, names, roots
        self._module = unwrapped(call.module)
        self._sandbox = Sandbox(self._module, call)
        self._tracker = Tracker(self._sandbox, call.site, _call_model.__code__, batch_size_of(call), deadline)
        self._pass = ForwardPass(dict(names), tap)
        self._ends: list[Any] = []  # inputs through which a gradient would go on to another model
        self._shown: dict[str, bool] = {}  # whether what was taken of a module is non-finite

    def run(self, backward: bool) -> Incident | None:
        """None if all stayed finite."""
        call, tracker = self._call, self._tracker
        with self._sandbox.entered():
            args, kwargs = tree_map(self._copy, (call.args, call.kwargs))
            inputs = inputs_of(call, args, kwargs)
            self._prepare(inputs)
            enabled = call.autocast is not None
            first_node = torch._C._autograd._get_sequence_nr()
            with tracker, torch.autocast(call.device.type, call.autocast, enabled, cache_enabled=False):
                outputs = outputs_of(_call_model(self._module, args, kwargs))
            call.last_node = call.last_node or call.first_node + torch._C._autograd._get_sequence_nr() - first_node
            used = [(suffix, each) for suffix, each in outputs if suffix in call.arrived or each.numel() > MOST_VALUES]
            taint = tracker.cause_of([each for _, each in used or outputs])
            if taint is None and backward:
                taint = self._backward(used or outputs)
        return self._incident(taint) if taint else None

    def _copy(self, value: Any) -> Any:
        if isinstance(value, torch.Tensor):
            if id(value) not in self._call.computed:
                return value.clone()
            self._ends.append(value.detach().requires_grad_())
            return self._ends[-1].clone()
        with suppress(Exception):
            return copy.copy(value) if hasattr(value, "__dict__") and not callable(value) else value
        return value

    def _prepare(self, inputs: Mapping[str, Any]) -> None:
        for name, tensor in inputs.items():
            self._tracker.give(tensor, about_input(self._call, name, tensor.requires_grad))
        for module in self._module.modules():
            name = self._names.get(id(module), type(module).__name__)
            if isinstance(module, torch.jit.ScriptModule):
                continue
            for table in (module._parameters, module._buffers):
                for key, tensor in table.items():
                    # A buffer's infinity is a mask.
                    if tensor is not None and (table is module._parameters or values.bad_value(tensor) == NAN):
                        own = f"{WEIGHTS}/{name + key if name.endswith('/') else joined(name, key)}"
                        self._tracker.give(tensor, Incident(Stage.WEIGHT, tensor=own, module=name))
            module.register_forward_pre_hook(partial(self._enter, name), prepend=True)
            module.register_forward_hook(partial(self._leave, name), always_call=True)

    def _enter(self, name: str, module: Any, inputs: Any) -> None:
        self._tracker.modules.append(name)

    def _leave(self, name: str, module: Any, inputs: Any, output: Any) -> None:
        self._tracker.modules.pop()
        if self._tracker.in_backward or id(module) not in self._names or self._shown.get(name):
            return
        with torch._C._DisableTorchDispatch():
            is_bad = any(values.bad_value(each) for _, each in parts(output, torch.is_tensor))
        if is_bad or name not in self._shown:
            self._shown[name] = is_bad
            self._pass.take(self._roots.get(name, name), module, inputs, output, named=True)

    def _backward(self, outputs: list[tuple[str, Any]]) -> Taint | None:
        arrived, tracker = self._call.arrived, self._tracker
        pairs = [
            (output, arrived[suffix] if suffix in arrived else output.new_ones(()).expand_as(output))
            for suffix, output in outputs
            if output.requires_grad and not values.bad_value(arrived.get(suffix))
        ]
        leaves = [each for each in self._sandbox.stand_ins.values() if each.requires_grad] + self._ends
        found: list[Taint | None] = []

        def check(gradient: Any) -> None:
            with torch._C._DisableTorchDispatch():
                found.append(tracker.cause_of([gradient]))

        for leaf in leaves:
            leaf.register_hook(check)
            leaf.register_post_accumulate_grad_hook(lambda done: setattr(done, "grad", None))
        if pairs and leaves:
            tracker.in_backward = True
            with tracker:
                torch.autograd.backward(*map(list, zip(*pairs, strict=True)), inputs=leaves)
        taint = min(filter(None, found), key=lambda each: each.order, default=None)
        made_up = any(suffix not in arrived and output.ndim for suffix, output in outputs)
        if made_up and taint and taint.incident and taint.incident.reason not in _WHATEVER_THE_GRADIENT:
            return replace(taint, incident=replace(taint.incident, certain=False))
        return taint

    def _incident(self, taint: Taint) -> Incident:
        incident, call = taint.incident, self._call
        assert incident is not None
        if incident.stage is Stage.INPUT and not incident.certain:
            where = source_lines.text(call.site)
            raise ObstacleError(f"it was made outside the model's modules, before the call at {where}")
        first = incident.module if incident.stage in (Stage.FORWARD, Stage.BACKWARD) else None
        if incident.stage is Stage.INPUT and incident.chain:
            first = incident.chain[0].module
        if first is not None:
            known = first in self._names.values() and not call.is_loss
            incident = replace(incident, tensor=f"{ACTIVATIONS}/{self._roots.get(first, first)}" if known else LOSS)
        labels = (each for name, each in inputs_of(call).items() if "label" in name and not each.is_floating_point())
        if incident.reason is Reason.ZERO_BY_ZERO and any(bool((each == _IGNORED_LABEL).all()) for each in labels):
            incident = replace(incident, reason=Reason.LABELS_IGNORED)
        chain = tuple(replace(link, module=link.module.rstrip("/")) for link in incident.chain)
        examples = () if incident.stage is Stage.WEIGHT else values.worst(taint.rows)
        return replace(incident, module=incident.module.rstrip("/"), examples=examples, chain=chain)


def _call_model(module: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    return module(*args, **kwargs)
