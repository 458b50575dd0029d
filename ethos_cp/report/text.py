"""Lays out text. A model's names come from a stranger, so they must never act as anything but text."""

import csv
import io
from collections.abc import Iterable, Mapping, Sequence

_FORMULA_STARTS = ("=", "+", "-", "@")


def printable(text: str) -> str:
    """Spells out control characters, which could otherwise drive a terminal or forge a line."""
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Whole numbers go to the right of their column, and the rest to the left."""
    body = list(rows)
    numeric = [any(isinstance(row[column], int) for row in body) for column in range(len(header))]
    cells = [[f"{v:,}" if isinstance(v, int) else printable(str(v)) for v in row] for row in (header, *body)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    aligners = [str.rjust if is_numeric else str.ljust for is_numeric in numeric]
    return "\n".join(
        "  ".join(align(cell, width) for cell, width, align in zip(row, widths, aligners, strict=True)).rstrip()
        for row in cells
    )


def csv_bytes(columns: Sequence[str], rows: Iterable[Mapping[str, object]]) -> bytes:
    output = io.StringIO()
    writer = csv.DictWriter(output, columns)
    writer.writeheader()
    writer.writerows({column: _csv_cell(value) for column, value in row.items()} for row in rows)
    return output.getvalue().encode()


def dimensions(extents: Iterable[int]) -> str:
    return "x".join(map(str, extents))


def _csv_cell(value: object) -> object:
    """An apostrophe keeps a spreadsheet from running a name as a formula."""
    if not isinstance(value, str):
        return value
    return printable(f"'{value}" if value.lstrip().startswith(_FORMULA_STARTS) else value)
