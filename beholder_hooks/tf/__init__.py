"""Entry points for Keras, on any back end, and for TensorFlow's MonitoredSession."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from beholder_hooks.tf.callback import BeholderCallback
    from beholder_hooks.tf.hook import BeholderHook

__all__ = ["BeholderCallback", "BeholderHook"]
_MODULES = {"BeholderCallback": "callback", "BeholderHook": "hook"}


def __getattr__(name: str) -> Any:
    # On demand: the Keras callback must import without TensorFlow.
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
