"""What the framework callbacks share: an Engine for each fit, and nothing that stands in the way of pickling."""

import os
import weakref
from dataclasses import fields
from typing import Any

from beholder_hooks.core.data.options import Options
from beholder_hooks.core.files.folder import Folder
from beholder_hooks.core.files.logdir import open_logdir
from beholder_hooks.core.measure.adapters import ModelAdapter
from beholder_hooks.core.training.engine import Engine
from beholder_hooks.core.training.guard import Guard


class EngineHolder:
    engine: Engine | None
    _close: "weakref.finalize[[], EngineHolder] | None"

    def __init__(self, options: dict[str, Any]) -> None:
        valid = [field.name for field in fields(Options)]
        if unknown := [name for name in options if name not in valid]:
            raise TypeError(f"{unknown[0]!r} is not one of the options {', '.join(valid)}")
        self.options = Options(**options)
        self._reset()

    def start(self, logdir: str | os.PathLike[str] | Folder, adapter: ModelAdapter, rank: int | None = None) -> Engine:
        self.stop()  # an earlier fit may have ended in an exception, of which not every framework tells us
        folder = logdir if isinstance(logdir, Folder) else open_logdir(logdir)
        self.engine = engine = Engine(folder, adapter, self.options, rank)
        self.guard = engine.guard
        self._close = weakref.finalize(self, engine.close)  # also runs at exit
        return engine

    def stop(self) -> None:
        close = self._close
        self._reset()
        if close is not None:
            close()

    def _reset(self) -> None:
        self.engine = None
        self.guard = Guard(self.options.strict)
        self._close = None

    def __getstate__(self) -> dict[str, Any]:
        return {"options": self.options}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.options = state["options"]
        self._reset()
