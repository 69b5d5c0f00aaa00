"""Hooks on every module, of which no compiled, traced or exported program holds a trace.

Hooks on the modules themselves would be copied by `deepcopy` and `torch.save`, would be compiled by `jit.script`, and
would switch off the fast path of `TransformerEncoderLayer`, changing its results.
"""

import re
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from torch.compiler import is_compiling
from torch.nn.modules.module import (
    _global_forward_hooks,
    _global_forward_hooks_always_called,
    _global_forward_pre_hooks,
)
from torch.utils.hooks import RemovableHandle

from beholder_hooks.torch import dynamo
from beholder_hooks.torch.tracing import is_tracing

_WARNING = re.escape("Using `torch.compile(module)` when there are global hooks")


class Observer:
    """Has `see(module, inputs, output)` called after each module that runs eagerly, until `leave()`.

    If the module raised, `output` is None. With `before`, it is `see(module, inputs)`, before the module runs.
    With `steps`, a table of optimizers' hooks, it is `see(optimizer, args, kwargs)`, after each step.
    """

    def __init__(self, see: Callable[..., None], before: bool = False, steps: Any = None) -> None:
        self.see = see
        self.paused = False
        self.is_inert = is_tracing
        self.on_giving_way: Callable[[], None] = lambda: None
        table = "_global_forward_pre_hooks" if before else "_global_forward_hooks"
        self.gave_way = dynamo.minds_global_hooks(table if steps is None else "_global_optimizer_post_hooks")
        self._hook = _Hook(steps) if steps is not None else _HOOKS.before if before else _HOOKS.after
        if not self.gave_way:
            _HOOKS.add(self._hook, self)

    def pause(self, paused: bool) -> None:
        """While all observers are, there is no hook, and modules run at full speed."""
        self.paused = paused
        hook = self._hook
        if hook.observers != (self,):
            hook.refresh()
        elif paused:
            hook.table.pop(hook.key, None)
        else:
            hook.table[hook.key] = hook.function

    def leave(self) -> None:
        _HOOKS.discard(self._hook, self)


class _Hook:
    """One entry in one of torch's tables. It exists only while it has observers."""

    def __init__(self, table: Any) -> None:
        self.observers: tuple[Observer, ...] = ()
        self.table, self.key = table, RemovableHandle(table).id
        self.function = self._on_forward

    def refresh(self) -> None:
        for observer in self.observers:
            if not observer.paused:
                self.table[self.key] = self.function
                return
        self.table.pop(self.key, None)

    @dynamo.never_compiled
    def _on_forward(self, *arguments: Any) -> None:
        if not is_compiling():  # first, and alone: dynamo takes it for a constant and reads no further
            for observer in self.observers:
                if not observer.paused and not observer.is_inert():
                    observer.see(*arguments)


class _Hooks:
    def __init__(self) -> None:
        self.before, self.after = _Hook(_global_forward_pre_hooks), _Hook(_global_forward_hooks)
        self._in_use: set[_Hook] = set()
        self._watch: dynamo.Watch | None = None

    def add(self, hook: _Hook, observer: Observer) -> None:
        hook.observers += (observer,)
        self._in_use.add(hook)
        if hook is self.after:
            _global_forward_hooks_always_called[hook.key] = True
        if not any(getattr(entry[1], "pattern", None) == _WARNING for entry in warnings.filters):
            warnings.filterwarnings("ignore", _WARNING)
        if self._watch is None:
            self._watch = dynamo.Watch(before_compiling=self._give_way, around_export=self._hidden)
        hook.refresh()

    def discard(self, hook: _Hook, observer: Observer) -> None:
        hook.observers = tuple(each for each in hook.observers if each is not observer)
        hook.refresh()
        if not self.after.observers:
            _global_forward_hooks_always_called.pop(self.after.key, None)
        self._in_use = {each for each in self._in_use if each.observers}
        if not self._in_use:
            watch, self._watch = self._watch, None
            if watch is not None:
                watch.close()

    def _give_way(self) -> None:
        """Code that is compiled while a hook exists is compiled again when it goes, so ours go first."""
        for hook in self._in_use:
            for observer in hook.observers:
                observer.gave_way = True
                observer.on_giving_way()
            hook.observers = ()
            hook.refresh()

    @contextmanager
    def _hidden(self) -> Iterator[None]:
        """A hook comes back under its old key and in its old place, on which the export may have put a guard."""
        tables = {hook: hook.table.copy() for hook in (self.before, self.after) if hook.key in hook.table}
        for hook in tables:
            del hook.table[hook.key]
        try:
            yield
        finally:
            for hook, before in tables.items():
                if hook.observers:
                    hook.table.clear()
                    hook.table.update(before)


_HOOKS = _Hooks()
