"""Text from a log directory, made safe to print, and the ways in which the commands spell things."""

from collections.abc import Sequence


def printable(text: str) -> str:
    """Control characters are spelled out, so that a name cannot give orders to the terminal."""
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)


def print_table(rows: Sequence[Sequence[str]]) -> None:
    cells = [list(map(printable, row)) for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        print("  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip())


def megabytes(size: int) -> str:
    return f"{size / 1e6:.2f} MB"
