"""Quick ways to known leaves, for a tree that comes anew at every step. They raise for one that is built otherwise."""

from collections.abc import Callable, Hashable, Iterable, Iterator
from functools import partial
from operator import attrgetter, itemgetter
from typing import Any

from beholder_hooks.core.measure.trees import WRAPPED, Branch, Move, Path, branch_of


def finder(tree: Any, path: Path) -> Callable[[Any], Any]:
    """Of the leaf at that path."""
    moves = [move for _, move in _moves(tree, path)]
    if len(moves) == 1:
        return moves[0]

    def find(node: Any) -> Any:
        for move in moves:
            node = move(node)
        return node

    return find


def gatherer(tree: Any, paths: Iterable[Path]) -> Callable[[Any], list[Any]]:
    """Of the leaves at those paths. It opens each node once, however many of them are below it."""
    program: list[tuple[int, Move]] = []  # each entry starts from a node that has been reached, and adds one
    places: dict[Hashable, int] = {}
    ends = []
    for path in paths:
        at = 0
        for key, move in _moves(tree, path):
            if (at, key) not in places:
                program.append((at, move))
                places[at, key] = len(program)
            at = places[at, key]
        ends.append(at)

    def gather(root: Any) -> list[Any]:
        nodes = [root]
        for start, move in program:
            nodes.append(move(nodes[start]))
        return [*map(nodes.__getitem__, ends)]

    return gather


def _moves(tree: Any, path: Path) -> Iterator[tuple[Hashable, Move]]:
    """Each with what tells it from the other moves that start at its node."""
    while (branch := branch_of(tree)) is not None and (path or branch.is_object):
        children = dict(branch.children(tree))
        key, path = (WRAPPED, path) if WRAPPED in children else (path[0], path[1:])
        if type(tree) in (dict, list, tuple):
            yield key, itemgetter(key)
        elif branch.inside:
            yield WRAPPED, branch.inside
            if key is not WRAPPED:
                yield key, itemgetter(key)
        elif isinstance(key, str) and "." not in key and getattr(tree, "__dict__", {}).get(key) is children[key]:
            yield key, attrgetter(key)
        else:
            yield key, partial(_child, branch, key)
        tree = children[key]


def _child(branch: Branch, key: Any, node: Any) -> Any:
    return dict(branch.children(node))[key]
