"""Keeps a step's outermost calls of the model, by reference. While one runs, its layers run with no hook of ours.

This runs at every step, with cold caches, where each function call costs microseconds. So where steps are short, the
outputs and the gradient that returns to them are left out, and a call that is like the last is not even described.
"""

import sys
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from math import isfinite
from types import CodeType, FrameType
from typing import Any

import torch
from torch import Tensor, is_autocast_enabled, is_grad_enabled, nn
from torch._C import _current_graph_task_id
from torch._C._autograd import _get_sequence_nr
from torch.compiler import is_compiling, is_dynamo_compiling

from beholder_hooks.core.measure import source_lines
from beholder_hooks.torch import dynamo
from beholder_hooks.torch.global_hook import DirectObserver
from beholder_hooks.torch.replay import backward_start, values
from beholder_hooks.torch.replay.calls import MOST_VALUES, Call, Output, outputs_of, random_state
from beholder_hooks.torch.replay.graph import Graph
from beholder_hooks.torch.replay.pattern import MODULE_CALL, Pattern
from beholder_hooks.torch.tracing import is_tracing, is_tracing_on_host
from beholder_hooks.torch.tree import places, unwrapped

_MOST_CALLS, _MOST_BYTES = 64, 64_000_000
_STEPS_BETWEEN_SURVEYS, _EARLIER_STEPS = 256, 3
_KEY = "beholder"  # in a module's table of hooks, for the length of one call


class CallRecorder:
    def __init__(self, roots: list[Any], on_call: Callable[[], None], on_bad_loss: Callable[[Any], None]) -> None:
        self._calls: list[Call] = []
        self.earlier: deque[list[Call]] = deque(maxlen=_EARLIER_STEPS)  # on a device, whose losses arrive late
        self.batch: Any = None
        self.last_pass = 0  # autograd's next number when the latest backward pass began
        self._roots, self._on_call, self._on_bad_loss = roots, on_call, on_bad_loss
        self._watched: set[int] = set()
        self._device, self._device_type, self._on_device = torch.device("cpu"), "cpu", False
        self._users: set[CodeType] = set()  # functions that call the model and are the user's own
        self._draws = False  # the model has been seen to use random numbers
        self._surveying = True  # in this step, we find out whether it does
        self._one_call = True  # a step has never been seen to make more
        self._inputs_only = False  # in this step
        self._running: Call | None = None
        self._steps = self._count = 0
        self._sizes: list[int] = []  # of the calls, in a step that makes several
        self._finish = _Transient(self._after)
        self._pattern: Pattern | None = None  # of the last call, if only its inputs were kept
        self._loss: Any = None  # the first of this step
        self._is_inert = is_tracing
        self._observer = DirectObserver(self._before)
        self._may_return = not self._observer.gave_way
        self._survey()
        backward_start.listen(self._before_backward)

    @property
    def calls(self) -> list[Call]:
        if self._pattern and self._pattern.repeat:
            call = self._pattern.pop_call()
            call.batch, call.loss = self.batch, self._loss
            self._calls.append(call)
        return self._calls

    @property
    def gave_way(self) -> bool:
        return self._observer.gave_way

    def note_loss(self, loss: Any) -> None:
        if self._loss is None:
            self._loss = loss
        for call in self._calls:
            if call.loss is None:
                call.loss = loss

    def pause(self) -> None:
        self._observer.pause()

    def forget(self, thorough: bool) -> None:
        self._steps = steps = self._steps + 1
        pattern, observer = self._pattern, self._observer
        if pattern:
            self._calls = []
            pattern.repeat = self._loss = self.batch = None
            if steps % _STEPS_BETWEEN_SURVEYS and not (thorough or observer.gave_way):
                observer.table[observer.key] = pattern.hook
                return
        self._one_call &= self._count <= 1
        if self._on_device:
            self._keep_inputs_of(self.calls[-2:])
        self._calls, self._pattern, self._loss, self.batch, self._count = [], None, None, None, 0
        self._sizes = []
        self._surveying = not steps & (steps - 1) or not steps % _STEPS_BETWEEN_SURVEYS
        self._inputs_only = self._one_call and not thorough and not self._surveying
        if self._surveying:
            self._survey()
        if self._running is not None:  # it was interrupted
            self._detach(self._running.module)
        if self._observer.gave_way and self._may_return:  # the compiler has finished; see whether its code minds us
            self._observer = DirectObserver(self._before)
            self._may_return = not self._observer.gave_way
        else:
            self._observer.resume()

    def stop(self) -> None:
        self._may_return = self._on_device = False
        backward_start.stop_listening(self._before_backward)
        self.forget(thorough=True)
        self.earlier.clear()
        self._observer.leave()

    def _keep_inputs_of(self, calls: list[Call]) -> None:
        self.earlier.appendleft([call.inputs_only().compact() for call in calls])
        room = _MOST_BYTES
        for step in self.earlier:
            if (room := room - sum(call.size for call in step)) < 0:
                step.clear()

    def _before_backward(self, loss: Any) -> None:
        if self._is_inert() or _current_graph_task_id() != -1:
            return
        self.last_pass = _get_sequence_nr()
        try:
            if type(loss) is not Tensor and values.is_distributed(loss):
                return
            if not loss.is_cpu:
                self._keep_graph(loss)
                return
            if loss.numel() != 1 or isfinite(loss.item()):
                return
        except Exception:  # we are inside the user's backward(), and can do without this loss
            return
        self._on_bad_loss(loss)

    def _keep_graph(self, loss: Any) -> None:
        """Asking a device for the loss would be a wait. So we hold on to what the loss function has saved."""
        own = [call for call in self._calls if not call.is_loss]
        if own and own[-1].graph is None and own[-1].last_node is not None and loss.numel() == 1:
            graph = Graph(loss, lambda node: not any(call.made(node) for call in own), MOST_VALUES)
            for call in self._calls:
                if call.graph is None and any(map(call.made, graph.reached)):
                    call.graph, call.loss = graph, loss.detach() if call.loss is None else call.loss

    def _survey(self) -> None:
        modules = (place.module for root in self._roots for place in places(root))
        self._watched = {id(each) for each in modules if not isinstance(each, torch.jit.ScriptModule)}
        with suppress(StopIteration):
            first = next(each for root in self._roots for each in root.parameters())
            self._device, self._device_type, self._on_device = first.device, first.device.type, not first.is_cpu
        on_host = self._device_type == "cpu" and not torch.cuda.is_initialized()
        self._is_inert = is_tracing_on_host if on_host else is_tracing

    @dynamo.never_compiled
    def _before(self, module: Any, args: tuple[Any, ...]) -> None:
        if not is_dynamo_compiling():
            self._record(module, args, sys._getframe(MODULE_CALL))

    def _record(self, module: Any, args: tuple[Any, ...], frame: FrameType) -> None:
        if self._is_inert():
            return
        try:
            self._on_call()  # any module gives the device work, a frozen teacher too
            if not is_grad_enabled() or _current_graph_task_id() != -1:
                return
            inner = unwrapped(module)
            is_loss = id(inner) not in self._watched
            if is_loss and not (self.calls and _is_a_loss(module, args)):
                return
            if "forward" in inner.__dict__ and "_current_fx_name" in inner.__dict__:
                return  # under DDP, Lightning puts its whole training_step in the place of forward
            if not module.training and isinstance(module, nn.TransformerEncoderLayer):
                return  # its fast path, which gives other bits, is taken only if it has no hook
            if not self._steps:  # the model may have been moved since we first saw it
                self._survey()
            call = Call()
            call.module, call.device, call.first_node = module, self._device, _get_sequence_nr()
            call.versions, call.returned, call.is_loss, call.batch = [], {}, is_loss, self.batch
            call.args = tuple(map(call.keep, args))
            if kwargs := frame.f_locals["kwargs"]:  # which torch gives to no global hook
                call.kwargs = {name: call.keep(value) for name, value in kwargs.items()}
            if self._draws or self._surveying:
                call.random = random_state(self._device)
            if is_autocast_enabled(self._device_type):
                call.autocast = torch.get_autocast_dtype(self._device_type)
            if (caller := frame.f_back) and caller.f_code in self._users:
                call.site = caller.f_code.co_filename, caller.f_lineno
            else:
                self._find_site(call, caller)
            self._observer.pause()
            if self._inputs_only:
                self._calls.append(call)
                self._pattern = None if self._on_device else Pattern.of(call, frame, self._observer, self._record)
            else:  # torch reads these tables after the forward method has returned
                self._running = call
                module._forward_hooks[_KEY], module._forward_hooks_always_called[_KEY] = self._finish, True
        except Exception:  # we are inside the user's forward pass, and can do without this call
            self._detach(module)

    def _find_site(self, call: Call, caller: Any) -> None:
        call.site = source_lines.innermost(caller)[0]
        if call.site == (caller.f_code.co_filename, caller.f_lineno) and len(self._users) < _MOST_CALLS:
            self._users.add(caller.f_code)

    def _after(self, module: Any, args: Any, output: Any) -> None:
        call = self._running
        if call is None or call.module is not module:
            return
        self._detach(module)
        self._count += 1
        if self._count < _MOST_CALLS:
            self._observer.resume()
        try:
            call.last_node = _get_sequence_nr()
            call.outputs = outputs = {}
            for suffix, tensor in (("", output),) if type(output) is Tensor else outputs_of(output):
                if (node := tensor.grad_fn) is not None:
                    is_kept = tensor.numel() <= MOST_VALUES and (type(tensor) is Tensor or values.is_plain(tensor))
                    kept = tensor.detach() if is_kept else None
                    outputs[suffix] = Output(kept, tensor._version, node._sequence_nr())
                    if kept is not None:
                        node.register_prehook(partial(call.returned.__setitem__, (suffix, tensor.output_nr)))
            if self._surveying and not self._draws and call.random is not None:
                self._draws = not all(map(_is_same, call.random, random_state(self._device)))
            if output is not None:
                self.calls.append(call)
            if self._count > 1 or not (self._one_call and self._steps):
                self._trim()
        except Exception:  # as above
            return

    def _trim(self) -> None:
        """The earliest batches of a long accumulation go."""
        calls = self.calls
        # The call before is counted again, because its loss has come since.
        self._sizes[-1:] = [call.compact().size for call in calls[max(len(self._sizes) - 1, 0) :]]
        while sum(self._sizes) > _MOST_BYTES and len(calls) > 1 and calls[0].returned:
            del calls[0], self._sizes[0]
        if sum(self._sizes) > _MOST_BYTES and len(calls) > 1:  # as in an evaluation without no_grad()
            self._observer.pause()

    def _detach(self, module: Any) -> None:
        self._running = None
        module._forward_hooks.pop(_KEY, None)
        module._forward_hooks_always_called.pop(_KEY, None)


class _Transient:
    """A hook that does nothing in a copy or a pickle, should one be made during a call, or after Ctrl-C in one."""

    def __init__(self, hook: Callable[..., None] | None = None) -> None:
        self._hook = hook

    @dynamo.never_compiled
    def __call__(self, *arguments: Any) -> None:
        if not is_compiling() and self._hook is not None:
            self._hook(*arguments)

    def __reduce__(self) -> tuple[Any, ...]:
        return _Transient, ()


def _is_same(before: Any, after: Any) -> bool:
    return before is None or torch.equal(before, after)


def _is_a_loss(module: Any, args: tuple[Any, ...]) -> bool:
    named = isinstance(module, nn.modules.loss._Loss) or type(module).__name__.endswith("Loss")
    return named and all(each.numel() <= MOST_VALUES for each in args if isinstance(each, Tensor))
