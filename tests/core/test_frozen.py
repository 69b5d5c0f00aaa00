"""`Frozen` against the standard library's frozen dataclasses."""

import copy
import pickle
from dataclasses import FrozenInstanceError, asdict, dataclass, field, replace

import pytest

from beholder_hooks.core.data.frozen import Frozen


class Ours(Frozen):
    name: str
    size: int = 3
    notes: list = field(default_factory=list)


class OurChild(Ours, kw_only=True):
    step: int


@dataclass(frozen=True)
class Theirs:
    name: str
    size: int = 3
    notes: list = field(default_factory=list)


@dataclass(frozen=True, kw_only=True)
class TheirChild(Theirs):
    step: int


def outcome(kind, given, named):
    try:
        made = kind(*given, **named)
    except TypeError:
        return TypeError
    return asdict(made), repr(made).partition("(")[2]


@pytest.mark.parametrize("kinds", [(Ours, Theirs), (OurChild, TheirChild)])
@pytest.mark.parametrize("given", [(), ("a",), ("a", 5), ("a", 5, [1]), ("a", 5, [1], 7)])
@pytest.mark.parametrize(
    "named", [{}, {"name": "b"}, {"size": 9}, {"step": 1}, {"step": 1, "notes": [2]}, {"self": 0}, {"step": 1, "x": 0}]
)
def test_it_takes_and_refuses_the_same_arguments(kinds, given, named):
    assert outcome(kinds[0], given, named) == outcome(kinds[1], given, named)


def test_a_field_cannot_change_but_in_a_copy():
    made = OurChild("a", step=1)
    with pytest.raises(FrozenInstanceError, match="size"):
        made.size = 4
    with pytest.raises(FrozenInstanceError, match="size"):
        del made.size
    assert (replace(made, size=4), made.size) == (OurChild("a", 4, step=1), 3)


def test_each_gets_a_default_of_its_own():
    assert Ours("a").notes is not Ours("a").notes


def test_equal_values_of_one_class_are_one_key():
    class Twin(Ours):
        pass

    assert len({Ours("a", 3, ()), Ours(notes=(), name="a"), Ours("b", 3, ()), Twin("a", 3, ())}) == 3
    assert Ours("a") != Twin("a") and Ours("a") != ("a", 3, [])


def test_without_eq_it_is_equal_to_itself_alone():
    class Alone(Ours, eq=False):
        pass

    one, other = Alone("a"), Alone("a")
    assert one != other and len({one, one, other}) == 2


def test_it_survives_a_copy_and_a_pickle():
    made = OurChild("a", notes=[1], step=1)
    assert copy.deepcopy(made) == pickle.loads(pickle.dumps(made)) == made
