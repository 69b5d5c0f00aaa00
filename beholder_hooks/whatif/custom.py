"""The user's own prediction function. Only the command line can name its file."""

import importlib
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from types import ModuleType
from typing import Any

from beholder_hooks.whatif.functions import Function, blamed

_MODULE = "whatif_custom_prediction"


class FunctionFile:
    """Run on first use, so that a fault in the file is a message on the page and TensorBoard still starts."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._function: Function | None = None
        self._stamps: dict[Path, Any] = {}  # of the file and of the modules beside it, as they were when they ran
        self._foreign = {name.partition(".")[0] for name in list(sys.modules)}  # never run twice
        self._lock = threading.Lock()

    def function(self, again: bool) -> Function:
        """Runs the file again if it has changed, or if asked: it may load a model that has been trained again."""
        with self._lock, blamed(self.path.name):
            changed = [path for path, stamp in self._stamps.items() if _stamp(path) != stamp]
            if again or changed or self._function is None:
                self._function = None
                self._forget(changed)
                try:
                    self._function = self._load()
                finally:
                    self._stamps |= {path: _stamp(path) for path in self._neighbours().values()}
            return self._function

    @property
    def revision(self) -> str:
        """Changes with the code that answers."""
        return str(max((stamp[0] for stamp in self._stamps.values() if stamp), default=0))

    def _neighbours(self) -> dict[str, Path]:
        """The modules that were imported from beside the file."""
        found = {}
        for name, module in list(sys.modules.items()):
            top, file = name.partition(".")[0], getattr(module, "__dict__", {}).get("__file__")
            if top not in self._foreign and isinstance(file, str) and file.endswith(".py"):
                start = self.path.parent / top
                if file == f"{start}.py" or Path(file).is_relative_to(start):
                    found[name] = Path(file)
        return found

    def _forget(self, changed: list[Path]) -> None:
        for name, path in self._neighbours().items():
            cached = getattr(sys.modules.pop(name), "__cached__", None)
            if cached and path in changed:
                with suppress(OSError):
                    Path(cached).unlink()  # Python would trust it if the size and the second are the same
        importlib.invalidate_caches()

    def _load(self) -> Function:
        self._stamps = {self.path: _stamp(self.path)}
        module = sys.modules[_MODULE] = ModuleType(_MODULE)
        module.__file__ = str(self.path)
        if str(self.path.parent) not in sys.path:
            sys.path.append(str(self.path.parent))  # for the modules beside it
        exec(compile(self.path.read_bytes(), self.path, "exec"), vars(module))
        found: Callable[..., Any] | None
        for name in ("custom_predict_fn", "predict"):
            if callable(found := getattr(module, name, None)):
                return Function(found, self.path.name, takes_protos=name == "custom_predict_fn")
        raise AttributeError(
            "it defines no custom_predict_fn(examples, serving_bundle) and no predict(table, model_name)"
        )


def _stamp(path: Path) -> tuple[int, int] | None:
    with suppress(OSError):
        status = path.stat()
        return status.st_mtime_ns, status.st_size
    return None
