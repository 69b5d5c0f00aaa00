"""Entry points for PyTorch Lightning. A plain torch loop needs only `beholder_hooks.Beholder`."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from beholder_hooks.torch.callback import BeholderCallback

__all__ = ["BeholderCallback"]
_MODULES = {"BeholderCallback": "callback"}


def __getattr__(name: str) -> Any:
    # On demand: each entry point needs a different package.
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
