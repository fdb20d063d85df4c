"""Plain-text tables."""

from __future__ import annotations

from typing import Iterable, Sequence


def printable(text: str) -> str:
    """Text from a file with its control characters spelled out, so that a terminal does not act on them."""
    return "".join(each if each.isprintable() or each == "\n" else ascii(each)[1:-1] for each in text)


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    cells = [list(header), *([printable(" ".join(str(cell).split())) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)
