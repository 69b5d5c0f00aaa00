"""The boundary that keeps our errors out of training."""

import logging
import warnings
from contextlib import suppress
from types import TracebackType

log = logging.getLogger("beholder_hooks")
_MOST_ERRORS = 20


class BeholderWarning(UserWarning):
    """Something could not be shown or stored. Training goes on."""


class Guard:
    """Warns once for each cause and keeps the messages for the dashboard.

    `with guard("read the weights"): ...` swallows an exception, or lets it through if `strict`.
    """

    def __init__(self, strict: bool = False, quiet: bool = False) -> None:
        self.strict = strict
        self._quiet = quiet
        self._errors: dict[object, str] = {}
        self.deferred: Exception | None = None  # with `strict`: an error that the training thread has yet to raise

    @property
    def errors(self) -> list[str]:
        return list(self._errors.values())

    def __call__(self, doing: str, what: str = "", *, defer: bool = False) -> "_Attempt":
        """Failures of one `doing` and type are one cause, whatever `what` is. Other threads pass `defer`."""
        return _Attempt(self, doing, what, defer)

    def fail(self, doing: str, what: str, error: Exception, *, defer: bool = False) -> None:
        if self.strict and not defer:
            raise error
        cause = (doing, OSError if isinstance(error, OSError) else type(error))
        if self.strict and cause not in self._errors:
            self.deferred = error
        self.warn(cause, f"could not {doing}{' ' + what if what else ''}: {_text(error)}")

    def warn(self, cause: object, message: str) -> None:
        if cause in self._errors or len(self._errors) >= _MOST_ERRORS:
            return
        self._errors[cause] = message[:1000]
        if self._quiet:
            return
        try:
            warnings.warn(f"Beholder {message}. Training goes on.", BeholderWarning, stacklevel=2)
        except Exception:  # under `-W error` a warning is an exception
            log.warning("Beholder %s. Training goes on.", message)

    def raise_deferred(self) -> None:
        error, self.deferred = self.deferred, None
        if error is not None:
            raise error


def _text(error: Exception) -> str:
    with suppress(Exception):
        return f"{type(error).__name__}: {error}"
    return type(error).__name__


class _Attempt:
    __slots__ = ("_defer", "_doing", "_guard", "_what")

    def __init__(self, guard: Guard, doing: str, what: str, defer: bool) -> None:
        self._guard, self._doing, self._what, self._defer = guard, doing, what, defer

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: type | None, error: BaseException | None, trace: TracebackType | None) -> bool:
        if not isinstance(error, Exception):
            return False
        self._guard.fail(self._doing, self._what, error, defer=self._defer)
        return True
