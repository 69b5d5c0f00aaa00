"""Keeps what it takes to call the model again: its arguments, the random state, and the gradient that came back.

Only outermost calls are kept, by reference. While one runs, its layers run with no hook of ours.
"""

import sys
from collections import deque
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch
from torch import nn
from torch.utils._pytree import tree_map_only

from beholder_hooks.core.measure.tensors import parts
from beholder_hooks.torch import dynamo
from beholder_hooks.torch.global_hook import Observer
from beholder_hooks.torch.replay import source_lines
from beholder_hooks.torch.replay.source_lines import Line
from beholder_hooks.torch.tracing import is_tracing
from beholder_hooks.torch.tree import places, unwrapped

_MOST_CALLS_IN_A_PASS, _MOST_CALLS, _MOST_BYTES = 24, 128, 64_000_000
MOST_VALUES = 4_000_000  # of an output whose gradient is kept: a language model's logits can be gigabytes
_PLAIN = (int, float, bool, str, type(None))
_KEY = "beholder"  # in a module's table of hooks, for the length of one call
_sequence_number = torch._C._autograd._get_sequence_nr


@dataclass(eq=False)
class Call:
    module: Any
    is_loss: bool  # a loss module, outside the model
    site: Line | None
    device: Any
    random: tuple[Any, Any]  # the states of the CPU's generator and the device's
    autocast: Any  # its dtype, if it is on
    first_node: int  # autograd numbers its nodes in order
    batch: Any  # all that a trainer gave to this step
    last_node: int = 0
    args: tuple[Any, ...] = ()
    kwargs: dict[str, Any] = field(default_factory=dict)
    versions: list[tuple[Any, int]] = field(default_factory=list)  # of the tensors among them
    computed: set[int] = field(default_factory=set)  # the ids of those that were part of a graph
    outputs: list[Any] = field(default_factory=list)  # those that are not too large
    arrived: dict[str, Any] = field(default_factory=dict)  # the gradient of each output, by its suffix
    loss: Any = None  # if a trainer has told us
    size: int = 0  # bytes

    def keep(self, value: Any) -> Any:
        if isinstance(value, torch.Tensor):
            if value.requires_grad:
                value = value.detach()  # or its graph would outlive the backward pass
                self.computed.add(id(value))
            if value.layout == torch.strided and not value.is_inference():
                self.versions.append((value, value._version))
                self.size += value.nbytes
            return value
        return value if type(value) in _PLAIN else tree_map_only(torch.Tensor, self.keep, value)


def outputs_of(output: Any) -> list[tuple[str, Any]]:
    """The tensors that a loss may be computed from. A model that returns its `loss` has done that itself."""
    if isinstance(output, torch.Tensor):
        return [("", output)]
    if isinstance(output, Mapping) and isinstance(output.get("loss"), torch.Tensor):
        return [("[loss]", output["loss"])]
    return list(parts(output, torch.is_tensor))


class CallRecorder:
    def __init__(self, roots: list[Any], on_call: Callable[[], None]) -> None:
        self.calls: deque[Call] = deque(maxlen=_MOST_CALLS)
        self.batch: Any = None
        self._roots, self._on_call = roots, on_call
        self._watched: set[int] = set()
        self._device = torch.device("cpu")
        self._running: Call | None = None
        self._signal: Any = None
        self._steps = self._calls_in_pass = self._bytes = 0
        self._finish = _Transient(self._after)
        self._survey()
        self._observer = Observer(self._before, before=True)
        self._may_return = not self._observer.gave_way

    @property
    def gave_way(self) -> bool:
        return self._observer.gave_way

    def pop_signal(self) -> Any:
        signal, self._signal = self._signal, None
        return signal

    def note_loss(self, loss: Any) -> None:
        for call in self.calls:
            call.loss = loss if call.loss is None else call.loss
        self._add_to_signal(loss.detach())

    def pause(self) -> None:
        self._observer.pause(True)

    def forget(self) -> None:
        self.calls.clear()
        self.batch = self._signal = None
        self._calls_in_pass = self._bytes = 0
        self._steps += 1
        if self._running is not None:  # it was interrupted
            self._detach(self._running.module)
        if not self._steps & (self._steps - 1):
            self._survey()
        if self._observer.gave_way and self._may_return:  # the compiler has finished; see whether its code minds us
            self._observer = Observer(self._before, before=True)
            self._may_return = not self._observer.gave_way
        elif self._observer.paused:
            self._observer.pause(False)

    def stop(self) -> None:
        self._may_return = False
        self.forget()
        self._observer.leave()

    def _survey(self) -> None:
        self._watched = {id(place.module) for root in self._roots for place in places(root)}
        with suppress(StopIteration):
            self._device = next(each for root in self._roots for each in root.parameters()).device

    def _before(self, module: Any, args: tuple[Any, ...]) -> None:
        try:
            if not torch.is_grad_enabled() or torch._C._current_graph_task_id() != -1:
                return
            is_loss = id(module) not in self._watched and id(unwrapped(module)) not in self._watched
            if not is_loss or (self.calls and _is_a_loss(module, args)):
                self._begin(module, args, is_loss)
        except Exception:  # we are inside the user's forward pass, and can do without this call
            self._detach(module)

    def _begin(self, module: Any, args: tuple[Any, ...], is_loss: bool) -> None:
        if isinstance(module, torch.jit.ScriptModule) or (_may_be_fused(module) and not module.training):
            return
        self._on_call()
        if not self._steps:  # the model may have been moved since we first saw it
            self._survey()
        device = self._device
        random = torch.default_generator.get_state(), _device_state(device)
        autocast = torch.get_autocast_dtype(device.type) if torch.is_autocast_enabled(device.type) else None
        site = source_lines.innermost(sys._getframe(3))[0]
        self._running = call = Call(module, is_loss, site, device, random, autocast, _sequence_number(), self.batch)
        call.args = tuple(map(call.keep, args))
        # Torch reads these tables after the forward method has returned.
        module._forward_hooks[_KEY] = self._finish
        module._forward_hooks_with_kwargs[_KEY] = module._forward_hooks_always_called[_KEY] = True
        self._observer.pause(True)

    @dynamo.never_compiled
    def _after(self, module: Any, args: Any, kwargs: dict[str, Any], output: Any) -> None:
        call = self._running
        if is_tracing() or call is None or call.module is not module:
            return
        self._detach(module)
        self._calls_in_pass += 1
        self._observer.pause(self._calls_in_pass >= _MOST_CALLS_IN_A_PASS)
        try:
            if output is not None:
                self._record(call, kwargs, output)
        except Exception:  # as above
            return

    def _record(self, call: Call, kwargs: dict[str, Any], output: Any) -> None:
        call.last_node = _sequence_number()
        if kwargs:
            call.kwargs = {name: call.keep(value) for name, value in kwargs.items()}
        for suffix, tensor in outputs_of(output):
            if tensor.grad_fn is not None and tensor.numel() <= MOST_VALUES and type(tensor) is torch.Tensor:
                tensor.register_hook(partial(self._arrive, call.arrived, suffix))
                call.outputs.append(output := tensor.detach())
                call.size += 2 * output.nbytes
                if not output.ndim:
                    self._add_to_signal(output)
        self.calls.append(call)
        self._bytes += call.size
        while self._bytes > _MOST_BYTES and len(self.calls) > 1 and self.calls[0].arrived:
            self._bytes -= self.calls.popleft().size

    @dynamo.never_compiled
    def _arrive(self, arrived: dict[str, Any], suffix: str, gradient: Any) -> None:
        if gradient is None or is_tracing():
            return
        with suppress(Exception):
            arrived[suffix] = gradient = gradient.detach()
            self._add_to_signal(gradient.sum(dtype=torch.float32))
            if self._calls_in_pass >= _MOST_CALLS_IN_A_PASS:
                self._observer.pause(False)
            self._calls_in_pass = 0

    def _add_to_signal(self, scalar: Any) -> None:
        signal = self._signal
        self._signal = scalar if signal is None or signal.device != scalar.device else signal.float() + scalar

    def _detach(self, module: Any) -> None:
        self._running = None
        for table in (module._forward_hooks, module._forward_hooks_with_kwargs, module._forward_hooks_always_called):
            table.pop(_KEY, None)


class _Transient:
    """A hook that does nothing in a copy or a pickle, should one be made during a call, or after Ctrl-C in one."""

    def __init__(self, hook: Callable[..., None] | None = None) -> None:
        self._hook = hook

    @dynamo.never_compiled
    def __call__(self, *arguments: Any) -> None:
        if not torch.compiler.is_compiling() and self._hook is not None:
            self._hook(*arguments)

    def __reduce__(self) -> tuple[Any, ...]:
        return _Transient, ()


def _device_state(device: Any) -> Any:
    return None if device.type == "cpu" else torch.get_device_module(device).get_rng_state(device)


def _may_be_fused(module: Any) -> bool:
    """Its fast path, which gives other bits, is taken only if it has no hook."""
    return isinstance(module, nn.TransformerEncoderLayer)


def _is_a_loss(module: Any, args: tuple[Any, ...]) -> bool:
    named = isinstance(module, nn.modules.loss._Loss) or type(module).__name__.endswith("Loss")
    return named and all(each.numel() <= MOST_VALUES for each in args if isinstance(each, torch.Tensor))
