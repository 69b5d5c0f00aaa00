"""The user's own prediction function. Only the command line can name its file."""

import importlib.util
import logging
import sys
import threading
from importlib.machinery import SourceFileLoader
from pathlib import Path
from typing import Any

from beholder_hooks.plugin.fields import InputError
from beholder_hooks.whatif.bundle import ServingBundle

_MODULE = "whatif_custom_prediction"


class CustomFunction:
    """Loaded on first use, so that a fault in the file is a message on the page and TensorBoard still starts."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._function: Any = None
        self._lock = threading.Lock()  # few models are written for two threads

    def __call__(self, examples: list[Any], bundle: ServingBundle) -> Any:
        with self._lock:
            try:
                self._function = self._function or self._load()
                return self._function(examples, bundle)
            except (Exception, SystemExit) as error:
                logging.getLogger("beholder_hooks").exception("custom_predict_fn failed")
                raise InputError(f"{self.path.name} failed with {type(error).__name__}: {error}") from error

    def _load(self) -> Any:
        loader = SourceFileLoader(_MODULE, str(self.path))
        spec = importlib.util.spec_from_loader(_MODULE, loader)
        assert spec is not None
        module = sys.modules[_MODULE] = importlib.util.module_from_spec(spec)
        if str(self.path.parent) not in sys.path:
            sys.path.append(str(self.path.parent))  # for the modules beside it
        loader.exec_module(module)
        if not callable(getattr(module, "custom_predict_fn", None)):
            raise AttributeError("it defines no custom_predict_fn(examples, serving_bundle)")
        return module.custom_predict_fn
