"""A forward hook on every module, of which no compiled, traced or exported program holds a trace.

Hooks on the modules themselves would be copied by `deepcopy` and `torch.save`, would be compiled by `jit.script`, and
would switch off the fast path of `TransformerEncoderLayer`, changing its results.
"""

import re
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from torch.nn.modules.module import _global_forward_hooks, register_module_forward_hook

from beholder_hooks.torch import dynamo
from beholder_hooks.torch.tracing import is_tracing

_WARNING = re.escape("Using `torch.compile(module)` when there are global hooks")


class Observer:
    """Has `see(module, inputs, output)` called after each module that runs eagerly, until `leave()`."""

    def __init__(self, see: Callable[[Any, Any, Any], None]) -> None:
        self.see = see
        self.gave_way = dynamo.minds_global_hooks()  # to torch.compile
        if not self.gave_way:
            _HOOK.add(self)

    def leave(self) -> None:
        _HOOK.discard(self)


class _Hook:
    """It exists only while it has observers."""

    def __init__(self) -> None:
        self._observers: tuple[Observer, ...] = ()
        self._handle: Any = None
        self._watch: dynamo.Watch | None = None

    def add(self, observer: Observer) -> None:
        self._observers += (observer,)
        if not any(getattr(entry[1], "pattern", None) == _WARNING for entry in warnings.filters):
            warnings.filterwarnings("ignore", _WARNING)
        if self._watch is None:
            self._watch = dynamo.Watch(before_compiling=self._give_way, around_export=self._hidden)
        if self._handle is None:
            self._handle = register_module_forward_hook(self._on_forward)

    def discard(self, observer: Observer) -> None:
        self._observers = tuple(each for each in self._observers if each is not observer)
        if not self._observers:
            self._detach()
            watch, self._watch = self._watch, None
            if watch is not None:
                watch.close()

    def _give_way(self) -> None:
        """Code that is compiled while a hook exists is compiled again when it goes, so ours goes first."""
        for observer in self._observers:
            observer.gave_way = True
        self._observers = ()
        self._detach()

    @contextmanager
    def _hidden(self) -> Iterator[None]:
        """The hook comes back under its old key and in its old place, on which the export may have put a guard."""
        handle, before = self._handle, _global_forward_hooks.copy()
        if handle is not None:
            handle.remove()
        try:
            yield
        finally:
            if handle is not None and handle is self._handle:
                _global_forward_hooks.clear()
                _global_forward_hooks.update(before)

    @dynamo.never_compiled
    def _on_forward(self, module: Any, inputs: Any, output: Any) -> None:
        if not is_tracing():
            for observer in self._observers:
                observer.see(module, inputs, output)

    def _detach(self) -> None:
        handle, self._handle = self._handle, None
        if handle is not None:
            handle.remove()


_HOOK = _Hook()
