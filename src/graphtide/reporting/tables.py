"""Plain text tables, and escaping for user-supplied text."""

from collections.abc import Sequence
from io import StringIO
from typing import Literal

lazy from rich.console import Console
lazy from rich.table import Column, Table
lazy from rich.text import Text

type Cell = str | int | float | None
_UNLIMITED_WIDTH = 1 << 20


def format_table(
    header: Sequence[str], rows: Sequence[Sequence[Cell]], *, justify: Literal["left", "right"] = "right"
) -> str:
    """Format a table without color or wrapping, whatever the terminal. `justify` applies after the first column."""
    # rich parses markup and emoji codes in a `str`, but not in a `Text`.
    columns = [
        Column(Text(format_cell(name)), justify=justify if index else "left") for index, name in enumerate(header)
    ]
    table, buffer = Table(*columns, box=None, pad_edge=False), StringIO()
    for row in rows:
        table.add_row(*(Text(format_cell(cell)) for cell in row))
    Console(file=buffer, width=_UNLIMITED_WIDTH, force_terminal=False, force_jupyter=False).print(table)
    return "\n".join(line.rstrip() for line in buffer.getvalue().splitlines())


def format_cell(cell: Cell) -> str:
    if isinstance(cell, str):
        return quote_unprintable(cell)
    if cell is None:
        return "-"
    return f"{cell:,}" if isinstance(cell, int) else f"{cell:.4f}"


def format_skipped_rows(row_count: int) -> str:
    return f" ({row_count:,} {'row' if row_count == 1 else 'rows'} skipped)" if row_count else ""


def quote_unprintable(text: str) -> str:
    """Quote a user-supplied name if it contains a line break or a terminal control character."""
    return text if text.isprintable() else repr(text)


def escape_unprintable(message: str) -> str:
    """Escape control characters other than newlines, since a message may contain file and column names."""
    return "".join(char if char.isprintable() or char == "\n" else repr(char)[1:-1] for char in message)
