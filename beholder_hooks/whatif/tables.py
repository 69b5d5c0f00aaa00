"""CSV, JSON Lines and label dictionaries, as people really save them."""

import csv
import io
import json
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from itertools import dropwhile, islice
from typing import Any

from beholder_hooks.plugin.fields import InputError
from beholder_hooks.whatif import cells
from beholder_hooks.whatif.examples import Example, feature

Choose = Callable[[Iterable[Any]], list[Any]]  # applies the maximum and the sampling ratio
Row = tuple[int, list[str]]  # its line, and its cells
_DELIMITERS = "\t;|,"  # on a tie the earlier wins: commas may be decimal marks
_GLANCE = 200  # rows


def _rows(text: str, delimiter: str, file: str) -> Iterator[Row]:
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=False)
    try:
        for row in reader:
            if any(stripped := [cell.strip() for cell in row]):
                yield reader.line_num, stripped
    except csv.Error as error:
        raise InputError(f"{file}, line {reader.line_num}: {error}") from None


def _filled(row: list[str]) -> int:
    return max(at for at, cell in enumerate(row) if cell) + 1


def _regular_rows(rows: list[Row]) -> int:
    """How many have the commonest width above 1."""
    return max(Counter(len(row) for _, row in rows if len(row) > 1).values(), default=0)


def from_csv(text: str, file: str, choose: Choose, notices: list[str]) -> list[Example]:
    text = re.sub(r'\A"?sep=."?\n', "\n", text)  # Excel's hint
    starts = {each: list(islice(_rows(text, each, file), _GLANCE)) for each in _DELIMITERS}
    regular = {each: _regular_rows(rows) for each, rows in starts.items()}
    delimiter = max(regular, key=regular.__getitem__)
    start = starts[delimiter]
    if start and 2 * regular[delimiter] <= len(start):
        delimiter = "\x1f"  # one column
        start = list(islice(_rows(text, delimiter, file), _GLANCE))
    if not start:
        return []
    line, header = _header(start, file)
    if line != start[0][0]:
        notices.append(f"{file}: what stands above the header on line {line} was skipped.")
    rows = choose(
        row for row in dropwhile(lambda row: row[0] <= line, _rows(text, delimiter, file)) if row[1] != header
    )
    if len(rows) > 1 and rows[-1][1][0].lower().rstrip(":") in ("total", "totals", "sum"):
        notices.append(f"{file}: line {rows[-1][0]} looks like a total, but is loaded as an example. Delete it if so.")
    for number, row in rows:
        if _filled(row) > len(header) or len(row) < _filled(header):
            raise InputError(
                f"{file}, line {number} has {len(row)} cells, but the header on line {line} has {len(header)}"
            )
    columns = {}
    for at, name in enumerate(header):
        column = [(number, row[at] if at < len(row) else "") for number, row in rows]
        if name in columns:
            raise InputError(f"{file} has two columns named {name!r}")
        if name:
            columns[name] = column
        elif any(cell for _, cell in column):
            notices.append(f"{file}: column {at + 1} has no name and was left out.")
    mark = cells.decimal_mark(columns.values(), delimiter)
    return _by_row({name: cells.features(name, column, mark, file) for name, column in columns.items()}, len(rows))


def _header(rows: list[Row], file: str) -> Row:
    """The first row that names most columns. A title may be padded with empty cells, or hold a delimiter itself."""
    width = Counter(_filled(row) for _, row in rows).most_common(1)[0][0]
    wide = ((line, row) for line, row in rows if _filled(row) >= width and sum(map(bool, row)) > width / 2)
    line, header = next((each for each in wide if not re.match(r"# ", each[1][0])), rows[0])
    if 2 * sum(bool(cells.marks_of(cell)) for cell in header) >= _filled(header):
        raise InputError(f"{file}, line {line} holds numbers where the names of the columns should be; add a header")
    return line, header


def _by_row(columns: dict[str, list[Any]], count: int) -> list[Example]:
    return [{name: column[at] for name, column in columns.items() if column[at] is not None} for at in range(count)]


def from_json_lines(text: str, file: str, choose: Choose, notices: list[str]) -> list[Example]:
    lines = [(number, line.strip()) for number, line in enumerate(text.split("\n"), 1) if line.strip()]
    first = next((at for at, (_, line) in enumerate(lines) if line.startswith(("{", "["))), 0)
    if first:
        notices.append(f"{file}: what stands above line {lines[first][0]} was skipped.")
    objects = [(number, _object(line, f"{file}, line {number}")) for number, line in choose(lines[first:])]
    names = dict.fromkeys(name for _, each in objects for name in each)
    columns = {name: _json_column(name, [(number, each.get(name)) for number, each in objects], file) for name in names}
    for name in names:
        texts = [each[name] for _, each in objects if isinstance(each.get(name), str)]
        if texts and all(map(cells.marks_of, texts)) and any(f and f["kind"] == "bytes" for f in columns[name]):
            notices.append(f"{file}: the numbers of {name!r} are in quotes, so they are loaded as text.")
    return _by_row(columns, len(objects))


def _object(line: str, where: str) -> dict[str, Any]:
    try:
        found = json.loads(line.removesuffix(","))
    except (ValueError, RecursionError) as error:
        raise InputError(f"{where} is not JSON ({error}); each line must be one whole object") from None
    if not isinstance(found, dict):
        raise InputError(f"{where} is a {type(found).__name__}; each line must be one object")
    return found


def _json_column(name: str, values: list[tuple[int, Any]], file: str) -> list[dict[str, Any] | None]:
    lists = [(line, value if isinstance(value, list) else [value]) for line, value in values if value is not None]
    kinds = {type(item) for _, items in lists for item in items}
    if kinds - {int, bool, float, str}:
        line = next(line for line, items in lists if any(type(item) not in (int, bool, float, str) for item in items))
        raise InputError(
            f"{file}, line {line}: {name!r} is nested; a feature is a number, a text or a flat list of them"
        )
    texts = [value for _, value in values if isinstance(value, str)]
    quoted = texts and (len(kinds) > 1 or (all(map(cells.marks_of, texts)) and any("," in each for each in texts)))
    if quoted and not any(isinstance(value, list) for _, value in values):  # numbers that a spreadsheet made text
        column = [(line, "" if value is None else str(value).strip()) for line, value in values]
        return cells.features(name, column, cells.decimal_mark([column], ""), file)
    if str in kinds and len(kinds) > 1:
        raise InputError(f"{file}: {name!r} mixes numbers and text")
    kind = "bytes" if str in kinds else "float" if float in kinds else "int64"
    convert: Any = {"bytes": str.encode, "float": float, "int64": int}[kind]
    try:
        made = {line: feature(kind, map(convert, items)) for line, items in lists}
    except (OverflowError, UnicodeEncodeError) as error:
        raise InputError(f"{file}: {name!r} has a value that is no {kind}: {error}") from None
    return [made.get(line) for line, _ in values]


def labels(text: str, file: str) -> list[str]:
    """One name on each line. The page checks their number against the model's classes, which catches a title."""
    names = [line.strip().rstrip(",;").strip() for line in text.split("\n")]
    names = [name[1:-1].replace('""', '"') if re.fullmatch(r'".*"', name) else name for name in names if name]
    numbered = [re.fullmatch(rf"{at}\s*[,;:\t]\s*(.+)", name) for at, name in enumerate(names)]
    if not names:
        raise InputError(f"{file} holds no class names")
    return [found[1] for found in numbered if found] if all(numbered) else names
