"""Frozen dataclasses that are quick to define.

`@dataclass(frozen=True)` compiles six methods for each class. For our hundred classes that would be half of the import,
which a training script pays for. These share their methods. `fields`, `replace` and `asdict` work as usual.
"""

from collections.abc import Callable
from dataclasses import MISSING, FrozenInstanceError, dataclass, field, fields
from operator import attrgetter
from typing import Any, ClassVar, NamedTuple

from typing_extensions import dataclass_transform


class _Layout(NamedTuple):
    names: tuple[str, ...]
    positional: tuple[str, ...]
    keywords: list[frozenset[str]]  # that may follow so many positional arguments
    defaults: dict[str, Any]
    factories: tuple[tuple[str, Callable[[], Any]], ...]
    key: Callable[[Any], object]  # for `==` and `hash`


@dataclass_transform(frozen_default=True, field_specifiers=(field,))
class Frozen:
    """A subclass may say `kw_only=True`, and `eq=False` to be equal to itself alone. No `__post_init__` is called."""

    _layout: ClassVar[_Layout]

    def __init_subclass__(cls, *, kw_only: bool = False, eq: bool = True) -> None:
        cls.__doc__ = cls.__doc__ or cls.__name__  # or `dataclass` works one out, slowly
        own = fields(dataclass(init=False, repr=False, eq=False, kw_only=kw_only)(cls))  # type: ignore[arg-type]
        names, positional = tuple(each.name for each in own), tuple(each.name for each in own if not each.kw_only)
        cls._layout = _Layout(
            names,
            positional,
            keywords=[frozenset(names).difference(positional[:count]) for count in range(len(positional) + 1)],
            defaults={each.name: each.default for each in own if each.default is not MISSING},
            factories=tuple((each.name, each.default_factory) for each in own if each.default_factory is not MISSING),
            key=attrgetter("__class__", *names) if eq else id,
        )

    def __init__(self, /, *given: Any, **named: Any) -> None:
        names, positional, keywords, defaults, factories, _ = self._layout
        values = defaults | named
        for at, value in enumerate(given[: len(positional)]):
            values[positional[at]] = value
        for name, make in factories:
            if name not in values:
                values[name] = make()
        if len(given) > len(positional) or len(values) != len(names) or not keywords[len(given)].issuperset(named):
            raise TypeError(f"{type(self).__name__} has the fields {[*names]}, and got {len(given)} and {[*named]}")
        object.__setattr__(self, "__dict__", values)

    def __eq__(self, other: object) -> bool:
        key = self._layout.key
        return key(self) == key(other) if type(other) is type(self) else NotImplemented

    def __hash__(self) -> int:
        return hash(self._layout.key(self))

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(f'{name}={getattr(self, name)!r}' for name in self._layout.names)})"

    def _refuse(self, name: str, *_: object) -> None:
        raise FrozenInstanceError(f"{type(self).__name__} is frozen, so its {name} cannot change")

    __setattr__ = __delattr__ = _refuse
