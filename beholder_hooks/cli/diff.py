"""Say at which step two runs part, which layers part first and most, and what differs in their set-up."""

import argparse
import json
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import asdict
from math import isfinite
from typing import Any

from beholder_hooks.cli.terminal import print_table, print_wrapped, printable
from beholder_hooks.core.data.compare import ratios
from beholder_hooks.core.data.compare.comparison import EXACT, METHODS, ROUNDING, Comparison, compare
from beholder_hooks.core.data.compare.record import Parting
from beholder_hooks.core.data.layer_table import COLUMNS, SIGNS
from beholder_hooks.core.data.layers import layer_name
from beholder_hooks.core.data.wording import counted, figure, listed, step_range
from beholder_hooks.core.store.layers import read_layers
from beholder_hooks.core.store.paths import take_names
from beholder_hooks.core.store.record import read_record
from beholder_hooks.core.store.run import locate
from beholder_hooks.core.store.timeline import Timeline

_MOST_LAYERS, _MOST_SETTINGS = 10, 30


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("a", metavar="A", help="one run's log directory")
    parser.add_argument("b", metavar="B", nargs="?", help="the other's (default: compare A's last two runs)")
    parser.add_argument("--json", action="store_true", help="print a JSON object, with first_step and tensors")
    parser.add_argument("--method", choices=METHODS, help="default: exact if the runs began alike")
    parser.add_argument(
        "--tolerance", metavar="SHARE", type=float, default=0, help="an exact comparison passes this much, such as 1e-3"
    )
    parser.add_argument("--take-a", metavar="TAKE", help="a take of A that `info` lists (default: the newest)")
    parser.add_argument("--take-b", metavar="TAKE", help="the same for B")
    parser.add_argument("--all", action="store_true", help="list every tensor, layer and setting")
    parser.add_argument("--exit-code", action="store_true", help="exit with 1 if the runs part")


def run(arguments: argparse.Namespace) -> int:
    if not 0 <= arguments.tolerance < 1:
        raise ValueError(f"--tolerance {arguments.tolerance} is not a share from 0 up to, but not including, 1")
    a, b = _takes(arguments)
    comparison = compare(read_record(a), read_record(b), arguments.method, arguments.tolerance)
    gaps = [
        f"In {label}, {gap}." for label, take in (("A", a), ("B", b)) if (gap := take.past.damaged or take.past.deleted)
    ]
    notes = [*gaps, *comparison.notes, *["A and B are the same take."] * (a.name == b.name)]
    if arguments.json:
        print(json.dumps(_as_json(comparison, a, b, notes), indent=2, allow_nan=False))
    else:
        print(
            printable(f"A: {arguments.a}, take {a.name}"),
            printable(f"B: {arguments.b or arguments.a}, take {b.name}"),
            "",
            sep="\n",
        )
        for sentence in _verdict(comparison, arguments.tolerance):
            print_wrapped(sentence)
        _print_tensors(comparison, arguments.all)
        _print_ratios(comparison, a, b, arguments.all)
        _print_setup(comparison, arguments.all)
        for note in notes:
            print_wrapped(note)
    return int(arguments.exit_code and comparison.parting is not None)


def _takes(arguments: argparse.Namespace) -> tuple[Timeline, Timeline]:
    b = Timeline(*locate(arguments.a if arguments.b is None else arguments.b, arguments.take_b))
    if arguments.b is not None or arguments.take_a:
        return Timeline(*locate(arguments.a, arguments.take_a)), b
    store, own = locate(arguments.a, b.name)[0], {take.name for take in b.past.takes}
    if not (earlier := [name for name in take_names(store) if name < b.name and name not in own]):
        raise FileNotFoundError(f"{arguments.a} holds no earlier run; name a second log directory")
    return Timeline(store, earlier[-1]), b


def _as_json(comparison: Comparison, a: Timeline, b: Timeline, notes: list[str]) -> dict[str, Any]:
    def described(parting: Parting | None) -> dict[str, Any] | None:
        return asdict(parting) | {"size": parting.size if isfinite(parting.size) else None} if parting else None

    return {
        "first_step": comparison.parting and comparison.parting.first_step,
        "tensors": list(map(described, comparison.tensors)),
        "method": comparison.method,
        "why": comparison.why,
        "steps": comparison.span,
        "first": described(comparison.parting),
        "last_alike": comparison.last_alike,
        "beyond_rounding": described(comparison.beyond_rounding),
        "beyond_noise": described(comparison.beyond_noise),
        "setup": list(map(asdict, comparison.setup)),
        "only_in_a": comparison.only[0],
        "only_in_b": comparison.only[1],
        "takes": [a.name, b.name],
        "notes": notes,
    }


def _verdict(comparison: Comparison, tolerance: float) -> Iterator[str]:
    parting, is_exact, steps = comparison.parting, comparison.method == EXACT, step_range(*comparison.span)
    if parting is None:
        within = f" within {tolerance:g}" * bool(tolerance)
        yield f"The runs do not part in {steps}: " + (
            f"all that both stored is the same{within}." if is_exact else "they differ no more than two seeds may."
        )
    elif not is_exact:
        yield f"The runs part at about {_told(parting)}"
    elif comparison.last_alike in (None, parting.first_step - 1):
        yield f"The runs part at {_told(parting)}"
    else:
        yield f"The runs were alike at step {comparison.last_alike}, and had parted by {_told(parting)}"
    if is_exact and parting is not None:
        if later := comparison.beyond_rounding:
            yield f"That may be rounding. They first differ by {1000 * ROUNDING:g}% at {_told(later)}"
            yield f"With --tolerance {10 * ROUNDING:g}, the tensors are ranked from there."
        elif parting.size < ROUNDING:
            yield "That may be rounding."
        beyond = comparison.beyond_noise
        yield (
            f"They differ more than two seeds may from about {_told(beyond)}"
            if beyond
            else "They never differ more than two seeds may."
        )
    yield f"Compared {'value by value' if is_exact else 'by statistics'}, because {comparison.why}."


def _told(parting: Parting) -> str:
    what = parting.name if "/" in parting.name else f"the {parting.name.replace('_', ' ')}"
    return f"step {parting.first_step}, in {what}: {parting.reason}."


def _print_tensors(comparison: Comparison, everything: bool) -> None:
    """The first of each layer."""
    first = {layer_name(each.name): each for each in reversed(comparison.tensors)}
    shown = [each for each in comparison.tensors if everything or first[layer_name(each.name)] is each]
    if shown := shown[: None if everything else _MOST_LAYERS]:
        print()
        print_table([("TENSOR", "BY STEP", "DIFFERENCE"), *((t.name, str(t.first_step), t.reason) for t in shown)])
        _print_rest(len(comparison.tensors) - len(shown), "more tensor")


def _print_ratios(comparison: Comparison, a: Timeline, b: Timeline, everything: bool) -> None:
    """Of the layers that part first, or of all."""
    first = list(dict.fromkeys(layer_name(each.name) for each in comparison.tensors))[:_MOST_LAYERS]
    if not (first or everything):
        return
    one, other = (read_layers(take, comparison.span[1]) for take in (a, b))
    rows = {
        one.layers[mine].name: ratios.ratios(one.cells(mine), other.cells(theirs))
        for mine, theirs in ratios.matched_rows(one, other, comparison.matched).items()
        if everything or one.layers[mine].name in first
    }
    if not (columns := [key for key in COLUMNS if any(key in cells for cells in rows.values())]):
        return
    print(f"\nB over A, as last measured up to step {comparison.span[1]}:")
    texts = [
        (name, *(figure(cells[key].value) + cells[key].signs if key in cells else "" for key in columns))
        for name, cells in rows.items()
    ]
    print_table([("LAYER", *(COLUMNS[key].title.upper() for key in columns)), *texts])
    used = "".join(cell.signs for cells in rows.values() for cell in cells.values())
    print(end="".join(f"{sign} {meaning}\n" for sign, meaning in SIGNS.items() if sign in used))


def _print_setup(comparison: Comparison, everything: bool) -> None:
    names: defaultdict[tuple[str, str, str], list[str]] = defaultdict(list)
    for each in comparison.setup:
        names[each.topic, each.a, each.b].append(each.name)
    most = len(comparison.setup) + sum(map(len, comparison.only)) if everything else 2
    rows = [(topic, listed(same, most), a, b) for (topic, a, b), same in names.items()]
    print()
    if shown := rows[: None if everything else _MOST_SETTINGS]:
        print_table([("SET-UP", "OF", "A", "B"), *shown])
        _print_rest(len(rows) - len(shown), "more difference")
    elif not any(comparison.only):
        print("No difference is stored in their set-up.")
    for label, only in zip("AB", comparison.only, strict=True):
        if only:
            print_wrapped(f"Only in {label}: {listed(only, max(most, 6))}.")


def _print_rest(count: int, noun: str) -> None:
    if count:
        print(f"{counted(count, noun)} left out; --all prints them.")
