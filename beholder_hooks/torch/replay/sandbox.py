"""Runs a module so that nothing of it is left afterwards: no weight, buffer, gradient, attribute or random state.

The module gets stand-ins for its parameters, which share their memory but not their gradients or hooks. Any other
tensor that it writes to is copied first, and put back.
"""

import random
import warnings
from collections import deque
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np
import torch
import torch.utils.checkpoint
from torch import nn
from torch.utils.weak import WeakIdKeyDictionary

from beholder_hooks.torch import dynamo
from beholder_hooks.torch.replay.calls import Call

_MOST_COPIED_VALUES = 1_000_000  # of a buffer. A copy is safe even from writes that torch does not declare.


class Sandbox:
    def __init__(self, module: Any, call: Call) -> None:
        self.stand_ins: dict[int, Any] = {}  # by the id of the parameter
        self._module, self._call = module, call
        self._own = WeakIdKeyDictionary()  # storages that were made in here
        self._undo = ExitStack()

    @contextmanager
    def entered(self) -> Iterator[None]:
        with self._undo as undo:
            undo.enter_context(warnings.catch_warnings())
            warnings.simplefilter("ignore")
            undo.enter_context(dynamo.eagerly())
            # The reentrant kind would add to the real gradients of whatever it reaches.
            reentrant = torch.utils.checkpoint.CheckpointFunction
            if "apply" not in vars(reentrant):  # or else someone has replaced it, and autograd will refuse
                reentrant.apply = _checkpoint
                undo.callback(delattr, reentrant, "apply")
            undo.enter_context(torch.autograd.set_multithreading_enabled(False))
            undo.enter_context(torch.enable_grad())
            self._rewind_random_state()
            for module in self._module.modules():
                self._isolate(module)
            yield

    def own(self, tensor: Any) -> None:
        self._own[tensor.untyped_storage()] = True

    def owns(self, tensor: Any) -> bool:
        return tensor.untyped_storage() in self._own

    def protect(self, written: Any) -> None:
        """Before an operation changes a tensor or draws from a generator."""
        if isinstance(written, torch.Generator):
            self._undo.callback(written.set_state, written.get_state())
        elif written.layout != torch.strided or not self.owns(written):
            self._undo.callback(_put_back, written.data, written.detach().clone())

    def _rewind_random_state(self) -> None:
        undo, device = self._undo, self._call.device
        undo.callback(random.setstate, random.getstate())
        undo.callback(np.random.set_state, np.random.get_state())
        undo.callback(torch.set_rng_state, torch.get_rng_state())
        generators = torch.get_device_module(device)
        if device.type != "cpu":
            for each in {device, *(p.device for p in self._module.parameters() if p.device.type == device.type)}:
                undo.callback(generators.set_rng_state, generators.get_rng_state(each), each)
        if self._call.random is not None:
            torch.set_rng_state(self._call.random[0])
            if device.type != "cpu":
                generators.set_rng_state(self._call.random[1], device)

    def _isolate(self, module: Any) -> None:
        attributes = vars(module)
        for container in (attributes, *attributes.values()):
            if isinstance(container, dict | list | set | deque):
                self._undo.callback(
                    _refill, container, list(container.items() if isinstance(container, dict) else container)
                )
        if isinstance(module, torch.jit.ScriptModule):
            return
        attributes.pop("_compiled_call_impl", None)
        if "_current_fx_name" in attributes:  # a LightningModule
            attributes["log"] = lambda *arguments, **keywords: None
        for name, parameter in module._parameters.items():
            if type(parameter) is nn.Parameter:
                stand_in = nn.Parameter(parameter.data, parameter.requires_grad)
                vars(stand_in).update(vars(parameter))
                module._parameters[name] = self.stand_ins.setdefault(id(parameter), stand_in)
        for name, buffer in module._buffers.items():
            if type(buffer) is torch.Tensor:
                module._buffers[name] = buffer.data.clone() if buffer.numel() <= _MOST_COPIED_VALUES else buffer.data


def _checkpoint(function: Any, preserve_rng_state: bool, *arguments: Any) -> Any:
    return torch.utils.checkpoint.checkpoint(
        function, *arguments, use_reentrant=False, preserve_rng_state=preserve_rng_state
    )


def _put_back(tensor: Any, values: Any) -> None:
    tensor.copy_(values)


def _refill(container: Any, items: list[Any]) -> None:
    now = list(container.items() if isinstance(container, dict) else container)
    pairs = zip(now, items, strict=False)
    if len(now) != len(items) or not all(_same(a, b, isinstance(container, dict)) for a, b in pairs):
        container.clear()
        if isinstance(container, dict):
            for key, value in items:
                container[key] = value
        else:
            (container.update if isinstance(container, set) else container.extend)(items)


def _same(a: Any, b: Any, are_pairs: bool) -> bool:
    return a[0] is b[0] and a[1] is b[1] if are_pairs else a is b
