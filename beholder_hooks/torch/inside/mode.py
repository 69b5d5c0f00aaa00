"""A torch function mode that only listens, and can be switched off wherever torch would behave differently under it."""

import sys
from collections.abc import Callable
from typing import Any

import torch
from torch._C import _len_torch_function_stack, _pop_torch_function_stack, _push_on_torch_function_stack
from torch.compiler import is_compiling
from torch.overrides import TorchFunctionMode, _get_current_function_mode_stack
from torch.utils._device import DeviceContext

from beholder_hooks.torch import dynamo

Hear = Callable[[Any, tuple[Any, ...], dict[str, Any], Any], None]
_L1_LOSS = torch.nn.functional.l1_loss
_ENTRY = "_callback_from_stance"  # dynamo calls it on the way into each compiled function, before any guard is checked


class Mode(TorchFunctionMode):
    """While it is on, `hear(function, args, kwargs, result)` is called after each torch function of this thread."""

    def __init__(self, hear: Hear) -> None:
        self._hear = hear
        self._on = False
        self._dynamo: Any = None  # the module in which we stand in for `_ENTRY`
        self._entry: Any = None

    @dynamo.never_compiled
    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if function is _L1_LOSS:
            kwargs = _with_weight(kwargs)
        result = function(*args, **kwargs)
        if not is_compiling() and self._on:
            self._hear(function, args, kwargs, result)
        return result

    def switch_on(self) -> None:
        """Not among other modes: their owners pop whichever is on top."""
        if self._on or _is_within_compiled_code():
            return
        if _len_torch_function_stack() and not all(
            isinstance(mode, Mode | DeviceContext) for mode in _get_current_function_mode_stack()
        ):
            return
        if (frames := sys.modules.get("torch._dynamo.eval_frame")) is not None:
            if (entry := getattr(frames, _ENTRY, None)) is None:
                return
            if not isinstance(getattr(entry, "__self__", None), Mode):
                self._dynamo, self._entry = frames, entry
                setattr(frames, _ENTRY, self._make_way)
        self._on = True
        _push_on_torch_function_stack(self)

    def switch_off(self) -> None:
        if not self._on:
            return
        self._on, others = False, []
        while _len_torch_function_stack() and (mode := _pop_torch_function_stack()) is not self:
            others.append(mode)
        for mode in reversed(others):
            _push_on_torch_function_stack(mode)
        frames, self._dynamo = self._dynamo, None
        if frames is not None:
            setattr(frames, _ENTRY, self._entry)

    def _make_way(self, callback: Any) -> Any:
        """Compiled code is compiled again under a mode. None is for a function that the compiler is to leave alone."""
        if callback is not None:
            for mode in _get_current_function_mode_stack():
                if isinstance(mode, Mode):
                    mode.switch_off()
        return self._entry(callback)


def _with_weight(kwargs: dict[str, Any]) -> dict[str, Any]:
    """`l1_loss` forgets its `weight` when it hands over to a mode."""
    frame: Any = sys._getframe()
    while frame is not None and frame.f_code is not _L1_LOSS.__code__:
        frame = frame.f_back
    weight = frame and frame.f_locals.get("weight")
    return kwargs if weight is None else {"weight": weight, **kwargs}


def _is_within_compiled_code() -> bool:
    """A module may run eagerly between two compiled graphs, and what it calls may be compiled in turn."""
    compiled = getattr(sys.modules.get("torch._dynamo.convert_frame"), "input_codes", None)
    frame: Any = sys._getframe() if getattr(compiled, "seen", None) else None
    while frame is not None and frame.f_code.co_name != "compile_wrapper":
        frame = frame.f_back
    return frame is not None
