"""The output of `inspect`, as JSON fields and as text."""

from pydantic import BaseModel

from graphtide.data.statistics import TRAIN_FRACTION, EventStatistics
from graphtide.reporting.tables import format_skipped_rows, format_table, quote_unprintable
from graphtide.runtime.memory import format_bytes

_BARS = " ▁▂▃▄▅▆▇█"
_MAX_COLUMNS, _MAX_TYPES, _MAX_CHARACTERS = 20, 8, 24


class ColumnSummary(BaseModel, frozen=True):
    name: str
    role: str | None
    examples: list[str]


class MemoryEstimate(BaseModel, frozen=True):
    training_bytes: int
    """With the default settings and one worker."""
    available_bytes: int


class Suggestion(BaseModel, frozen=True):
    purpose: str
    command: str


class TableSummary(BaseModel, frozen=True):
    columns: list[ColumnSummary]
    format: str | None = None
    stream: EventStatistics | None = None
    memory: MemoryEstimate | None = None
    problem: str | None = None
    """Why the table could not be read as events."""
    next: list[Suggestion] = []

    def __str__(self) -> str:
        parts = [_format_columns(self.columns)] if self.columns else []
        if self.stream and self.memory:
            parts.append(_format_stream(self.stream, self.memory, self.format))
        if self.problem and self.next:  # Without a suggestion, the command raises the problem as its error.
            parts.append(quote_unprintable(self.problem))
        return "\n\n".join([*parts, *(f"{suggestion.purpose}:\n  {suggestion.command}" for suggestion in self.next)])


def _format_columns(columns: list[ColumnSummary]) -> str:
    rows = [
        [column.name, column.role, ", ".join(map(_truncate_text, column.examples))]
        for index, column in enumerate(columns)
        if index < _MAX_COLUMNS or column.role not in (None, "numeric feature")
    ]
    footer = f"\nand {len(columns) - len(rows):,} more columns" * (len(columns) > len(rows))
    return format_table(["Column", "Role", "Examples"], rows, justify="left") + footer


def _format_stream(stream: EventStatistics, memory: MemoryEstimate, file_format: str | None) -> str:
    required, available = format_bytes(memory.training_bytes), format_bytes(memory.available_bytes)
    warning, peak = ": not enough" * (memory.training_bytes > memory.available_bytes), max(stream.activity)
    rows = [
        ["Events", f"{stream.events:,}{_format_type_counts(stream.event_types)}{format_skipped_rows(stream.left_out)}"],
        ["Nodes", f"{stream.nodes:,}{_format_type_counts(stream.node_types)}"],
        ["Time", f"{stream.first_time} to {stream.last_time} ({stream.times})"],
        # Rounded up, so that only a bin without events is blank.
        ["Activity", "".join(_BARS[-(-count * (len(_BARS) - 1) // peak)] for count in stream.activity)],
        ["Ties", f"{stream.ties:.1%} of events share their timestamp with another"],
        ["Repeats", f"{stream.repeats:.1%} of events repeat a pair"],
        ["New nodes", f"{stream.new_nodes:.1%} of later events have a node absent from the first {TRAIN_FRACTION:.0%}"],
        ["Memory", f"about {required} to train; {available} is available{warning}"],
    ]
    rows = [["Format", file_format], *rows] if file_format else rows
    return format_table(rows[0], rows[1:], justify="left")


def _format_type_counts(counts: dict[str, int]) -> str:
    items = [f"{_truncate_text(name)} {count:,}" for name, count in list(counts.items())[:_MAX_TYPES]]
    suffix = f" and {len(counts) - len(items):,} more types" * (len(counts) > len(items))
    return f": {', '.join(items)}{suffix}" if len(counts) > 1 else ""


def _truncate_text(text: str) -> str:
    return quote_unprintable(text[:_MAX_CHARACTERS]) + "..." * (len(text) > _MAX_CHARACTERS)
