"""The quick ways to a tree's leaves, against JAX's own flattening."""

from collections import namedtuple

import jax
import jax.numpy as jnp
import pytest
from flax import nnx
from flax.core import FrozenDict

from beholder_hooks.core.measure import routes, trees

Pair = namedtuple("Pair", "left right")


def plain(start):
    a, b, c, d, e = (jnp.full(2, start + at) for at in range(5))
    return {"a": [a, Pair(b, (c,))], "b": FrozenDict({"x": {"y": d, "z": e}})}


def state(start):
    rngs = nnx.Rngs(start)
    return nnx.state(nnx.Sequential(nnx.Linear(2, 3, rngs=rngs), nnx.Linear(3, 1, rngs=rngs)), nnx.Param)


@pytest.mark.parametrize("make", [plain, state, lambda start: jnp.full(2, start)], ids=["plain", "nnx", "lone"])
def test_they_find_the_leaves_of_the_next_tree(make):
    first, second = make(0), make(10)
    paths, wanted = [leaf.path for leaf in trees.leaves(first)], list(map(id, jax.tree.leaves(second)))
    assert [id(routes.finder(first, path)(second)) for path in paths] == wanted
    assert list(map(id, routes.gatherer(first, paths)(second))) == wanted
    assert list(map(id, routes.gatherer(first, paths[::-1])(second))) == wanted[::-1]


def test_they_raise_for_a_tree_that_has_lost_a_leaf():
    gather = routes.gatherer({"a": {"x": 1, "y": 2}}, [("a", "x"), ("a", "y")])
    with pytest.raises(KeyError, match="y"):
        gather({"a": {"x": 1}})
