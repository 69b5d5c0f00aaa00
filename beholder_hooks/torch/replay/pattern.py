"""A call of the model that later steps repeat with other tensors. Of those steps, only what differs need be kept."""

from collections.abc import Callable
from operator import attrgetter
from sys import _getframe
from types import FrameType
from typing import Any

from torch import Tensor, default_generator, is_grad_enabled
from torch._C._autograd import _get_sequence_nr
from torch.compiler import is_dynamo_compiling

from beholder_hooks.torch import dynamo
from beholder_hooks.torch.global_hook import DirectObserver
from beholder_hooks.torch.replay.calls import Call

MODULE_CALL = 3  # frames up from a hook: torch's `inner`, `_call_impl` and `_wrapped_call_impl`
Record = Callable[[Any, tuple[Any, ...], FrameType], None]
_version = attrgetter("_version")


class Pattern:
    """Of a call on the CPU. It only holds references, so no tracer can see it."""

    def __init__(self, call: Call, caller: FrameType, observer: DirectObserver, record: Record) -> None:
        """`record` is for any other call."""
        # The arguments, the keyword arguments, the versions of all those, autograd's next node, and the random state.
        self.repeat: tuple[tuple[Any, ...], dict[str, Any], list[int], int, Any] | None = None
        self._module, self._draws = call.module, call.random is not None
        self._code, self._place = caller.f_code, caller.f_lasti
        self._table, self._key, self._record = observer.table, observer.key, record
        self._device, self._site, self._autocast = call.device, call.site, call.autocast
        self.hook = self._see

    @classmethod
    def of(cls, call: Call, frame: FrameType, observer: DirectObserver, record: Record) -> "Pattern | None":
        """`frame` is that of the module's `__call__`. None unless the user's code passed it nothing but data."""
        values, caller = (*call.args, *call.kwargs.values()), frame.f_back
        if caller is None or call.site != (caller.f_code.co_filename, caller.f_lineno) or call.computed:
            return None
        return cls(call, caller, observer, record) if all(type(each) is Tensor for each in values) else None

    def pop_call(self) -> Call:
        assert self.repeat is not None
        (args, kwargs, versions, first_node, random), self.repeat = self.repeat, None
        call = Call()
        call.module, call.device, call.site, call.autocast = self._module, self._device, self._site, self._autocast
        call.first_node, call.random = first_node, None if random is None else (random, None)
        call.versions, call.returned = [], {}
        call.args, call.kwargs = tuple(map(call.keep, args)), {name: call.keep(each) for name, each in kwargs.items()}
        call.versions = list(zip((*call.args, *call.kwargs.values()), versions, strict=True))
        return call

    @dynamo.never_compiled
    def _see(self, module: Any, args: tuple[Any, ...]) -> None:
        if is_dynamo_compiling():
            return
        frame: Any = _getframe(MODULE_CALL)
        try:
            caller = frame.f_back
            if module is self._module and caller.f_lasti == self._place and caller.f_code is self._code:
                if is_grad_enabled():
                    kwargs = frame.f_locals["kwargs"]  # which torch gives to no global hook
                    versions = [*map(_version, (*args, *kwargs.values()) if kwargs else args)]
                    random = default_generator.get_state() if self._draws else None
                    self.repeat = args, kwargs, versions, _get_sequence_nr(), random
                    del self._table[self._key]
                return
        except Exception:  # something is no tensor now, and we are inside the user's forward pass
            pass
        self._record(module, args, frame)
