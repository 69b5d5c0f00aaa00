"""Entry points for Lightning and the Hugging Face Trainer. A plain torch loop needs only `beholder_hooks.Beholder`."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from beholder_hooks.torch.callback import BeholderCallback
    from beholder_hooks.torch.trainer_callback import BeholderTrainerCallback

__all__ = ["BeholderCallback", "BeholderTrainerCallback"]
_MODULES = {"BeholderCallback": "callback", "BeholderTrainerCallback": "trainer_callback"}


def __getattr__(name: str) -> Any:
    # On demand: each entry point needs a different package.
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
