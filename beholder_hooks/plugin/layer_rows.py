"""The Overview's table of layers: sorted here, and sent a screenful at a time."""

import time
from collections.abc import Sequence
from typing import Any

import numpy as np

from beholder_hooks.core.data.layer_table import COLUMNS, LayerTable, heights, spelled
from beholder_hooks.core.data.name_filter import matches
from beholder_hooks.core.files.cache import Cache
from beholder_hooks.core.store.layers import read_layers
from beholder_hooks.core.store.take import Take
from beholder_hooks.plugin import labels
from beholder_hooks.plugin.fields import Fields

_MOST_ROWS, _MOST_MARKS = 200, 1000
_FRESH_SECONDS, _PATIENCE = 1.0, 20  # a table is kept for that long, and for that many times as long as it took


class LayerRows:
    def __init__(self) -> None:
        self._tables: Cache[tuple[float, LayerTable, str]] = Cache(8)

    def describe(self, take: Take, query: Fields) -> dict[str, Any]:
        sort, first, count = query.text("sort", ""), query.optional_integer("first"), query.optional_integer("count")
        if sort.removeprefix("-") not in ("", "name", *COLUMNS):
            raise query.refusal("sort", f"one of name, {', '.join(COLUMNS)}, with or without a - before it")
        (table, start), words = self._table(take, query.optional_integer("step")), query.text("filter", "")
        marked = set(table.marked)
        kept = [row for row, layer in enumerate(table.layers) if any(matches(each, words) for each in layer.tensors)]
        rows = _sorted(table, [row for row in kept if row in marked or not query.text("unusual", "")], sort)
        first = max(first or 0, 0)
        return {
            "step": table.step,
            "notes": table.notes,
            "columns": [
                {"key": key, "title": heading.title, "meaning": heading.meaning, "step": table.columns[key].step}
                for key, heading in COLUMNS.items()
            ],
            "total": len(rows),
            "first": first,
            "rows": [_row(table, row, start) for row in rows[first:][: min(max(count or _MOST_ROWS, 0), _MOST_ROWS)]],
            "unusual": len(marked.intersection(kept)),
            "marks": {table.layers[row].name: _reasons(table, row) for row in sorted(marked)[:_MOST_MARKS]},
        }

    def _table(self, take: Take, step: int | None) -> tuple[LayerTable, str]:
        """With the start that its names share."""
        key, started = (str(take.folder), step), time.monotonic()
        if (known := self._tables.get(key)) and started < known[0]:
            return known[1:]
        table = read_layers(take, step)
        start, now = labels.shared_start([layer.name for layer in table.layers]), time.monotonic()
        return self._tables.put(key, (now + max(_FRESH_SECONDS, _PATIENCE * (now - started)), table, start))[1:]


def _sorted(table: LayerTable, rows: Sequence[int], sort: str) -> list[int]:
    """A NaN counts as the largest figure, and layers without one come last either way."""
    key, descending, layers = sort.removeprefix("-"), sort.startswith("-"), table.layers
    if key == "name":
        return sorted(rows, key=lambda row: layers[row].name, reverse=descending)
    if not key:
        is_partly_frozen = any(layer.trains is False for layer in layers)
        return sorted(rows, key=lambda row: is_partly_frozen and not layers[row].trains)
    histories = table.columns[key].histories
    values = np.where(np.isnan(histories.values[:, -1]), np.inf, histories.values[:, -1]) * (-1 if descending else 1)
    return sorted(rows, key=lambda row: (not histories.known[row, -1], values[row]))


def _row(table: LayerTable, row: int, start: str) -> dict[str, Any]:
    layer = table.layers[row]
    cells = {
        key: {**vars(cell), "text": spelled(key, cell.value), "heights": heights(key, cell.values).round(3).tolist()}
        for key, cell in table.cells(row).items()
    }
    return {"name": layer.name, "label": labels.label(layer.name, start), "trains": layer.trains, "cells": cells}


def _reasons(table: LayerTable, row: int) -> str:
    return "; ".join(
        f"{COLUMNS[key].title}: {each.marks[row]}" for key, each in table.columns.items() if row in each.marks
    )
