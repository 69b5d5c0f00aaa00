"""Hears of calls to one object's method, so that what rarely changes need not be read at every step."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any


class Listener:
    """Stands in for the method, past the tracking of attributes."""

    def __init__(
        self,
        owner: Any,
        name: str,
        *,
        before: Callable[[], None] | None = None,
        after: Callable[[Any], None] | None = None,
    ) -> None:
        """`after` is given what the method returned."""
        self._owner, self._name, self._before, self._after = owner, name, before, after
        self._method, self._own = getattr(owner, name), vars(owner).get(name)
        vars(owner)[name] = self

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        if self._before is not None:
            with suppress(Exception):  # we are inside the user's call
                self._before()
        result = self._method(*arguments, **keywords)
        if self._after is not None:
            with suppress(Exception):
                self._after(result)
        return result

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_before": None, "_after": None}  # a copy of the owner is none of our business

    def stop(self) -> None:
        self._before = self._after = None
        attributes = vars(self._owner)
        # Two callbacks may stop in either order.
        while isinstance(top := attributes.get(self._name), Listener) and not (top._before or top._after):
            if top._own is None:
                del attributes[self._name]
            else:
                attributes[self._name] = top._own


Listener.__call__.autograph_info__ = None  # type: ignore[attr-defined]  # as `tf.autograph`'s do_not_convert marks it
