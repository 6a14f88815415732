"""Conversion of wide tables, with one column per node or per time, to long tables."""

import re
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from graphtide.data.readers.keys import TIME_FIELDS
from graphtide.data.readers.roles import DEFAULT_NAMES, get_column_names, resolve_roles
from graphtide.data.readers.rows import WIDE_KEY_PREFIX, load_rows
from graphtide.data.readers.times import infer_times, read_times
from graphtide.data.schema import DATE_CLOCK, SnapshotColumns
from graphtide.data.time_grid import Steps, TimeGrid
from graphtide.errors import InputError, format_option
from graphtide.io.arrays import concat_columns, match_regex, to_arrow, to_strings
from graphtide.io.column import Column
from graphtide.io.formats.header import TOTAL_LABEL
from graphtide.io.names import format_names, is_position
from graphtide.io.resolver import find_columns, get_key_names
from graphtide.io.table import ArrayTable, Table

_MONTH_NAMES = pd.date_range("2000", periods=12, freq="MS").month_name()
_YEAR, _MONTH = r"(1[89]|20)\d\d", f"({'|'.join(f'{name}|{name[:3]}' for name in _MONTH_NAMES)})"
_DATE = re.compile(
    r"\s*(\d{1,4}([-/. ])(\d\d?|[a-z]{3})\2\d{1,4}|[a-z]{3,9} \d\d?, \d{4})\b|\s*\d{4}-\d\d-\d\dT"
    rf"|\s*({_YEAR}([-/]\d\d|[-/ ]?([QHS][1-4]|[MW]\d\d?|{_MONTH}))|(Q[1-4]|\d\d?|{_MONTH})[-/ ]{_YEAR})\s*$"
    rf"|\s*{_MONTH}-\d\d\s*$",
    re.IGNORECASE,
)
# Such a label could also be a node id. R writes a year as X2020, the FAO as Y2020, and the World Bank adds [YR2020].
_NUMERIC_DATE = re.compile(rf"\s*[XY]?({_YEAR}([0-5]\d([0-3]\d)?)?)(\.0| \[YR\d+\])?\s*$")
_NUMBER = re.compile(r"\W*\d[\d\W]*(e[-+]?\d+)?", re.IGNORECASE)
_MISSING = re.compile(r"\W*|#?n/?a|nan|null|none|\\N", re.IGNORECASE)


def is_wide_table(table: Table, columns: SnapshotColumns, *, from_schema: bool) -> bool:
    if columns.format == "wide":
        return not (from_schema and {"node", "time"} <= _resolve_axes(table, columns, from_schema).keys())
    # A row of a long table has at most two dates. In the header of a wide table, most cells are dates.
    names = table.header if table.has_header else table.sample_rows[0]
    count = sum(bool(_DATE.match(name)) for name in names)
    if not count and (table.has_header or not is_position(columns.time)) and not _find_time_columns(table, columns):
        count = sum(bool(_NUMERIC_DATE.match(name)) for name in names) * (not any(map(_NUMERIC_DATE.match, names[:1])))
    return columns.format != "table" and count >= max(3, len(names) / 2)


def melt_table(table: Table, columns: SnapshotColumns, value_names: Sequence[str], *, from_schema: bool) -> Table:
    """A wide table does not name its values, so the value column is named `value_names[0]`, or "value"."""
    if len(value_names) > 1:
        raise InputError(f"{table.name} is wide, so it has one kind of reading, not {format_names(value_names)}.")
    header = table.header
    axes, indices = _find_layout(table, columns, from_schema)
    value_columns = {f"{WIDE_KEY_PREFIX}{index}": index for index in indices if header[index].strip()}
    if not value_columns:
        raise InputError(f"{table.name} has no columns of readings. It needs one per node, or one per time.")

    rows = load_rows([table], [axes | value_columns])
    if "node" in axes:
        rows.drop_nulls("node")
    row_count, column_names = len(rows), [header[index] for index in value_columns.values()]
    labels = [match[1] if (match := _NUMERIC_DATE.match(name)) else name for name in column_names]
    column_labels = pa.array(labels if "node" in axes else column_names).take(
        np.arange(len(column_names)).repeat(row_count)
    )
    row_indices = np.tile(np.arange(row_count), len(column_names))
    if axes:
        row_labels = rows.values["node" if "node" in axes else "time"].take(row_indices)
    else:  # A blank row between other rows is a step without readings.
        steps = np.asarray(rows.provenance.rows, np.int64)
        row_labels = assign_times(steps - steps[:1], columns, table.name, from_schema=from_schema)[row_indices]
    time, node = (column_labels, row_labels) if "node" in axes else (row_labels, column_labels)
    names = {"time": "time", "node": "node"} | {k: v.strip() or k for k, v in get_key_names(table, axes).items()}
    melted = ArrayTable(
        [names["time"], names["node"], value_names[0] if value_names else "value"],
        [time, node, concat_columns([rows.values[key] for key in value_columns])],
        table.name,
        lambda row: f"{rows.provenance.locate_row(row % row_count)}, under {column_names[row // row_count]!r}",
    )
    order = map(str, rows.values["node"].to_pylist()) if "node" in axes else map(str.strip, column_names)
    melted.defaults = {**names, "left_out": rows.left_out, "has_times": bool(axes), "node_order": list(order)}
    melted.decimal_hint = table.decimal_hint
    return melted


def _find_layout(table: Table, columns: SnapshotColumns, from_schema: bool) -> tuple[dict[str, int], list[int]]:
    """Return the columns that label the rows, by role, and the columns of readings."""
    header, sample = table.header, table.read_sample()
    cells = [[row[index].strip() for row in sample if index < len(row)] for index in range(len(header))]
    dates = [index for index, name in enumerate(header) if _DATE.match(name)]
    axes = _resolve_axes(table, columns, from_schema, ("node",) if len(dates) > 2 else ("node", "time"))
    if {"node", "time"} <= axes.keys():
        raise InputError(f"{table.name} is not wide: it has time and node columns. Remove {format_option('format')}.")
    timed = [index for index, values in enumerate(cells) if any(map(_DATE.match, values))]
    text = [index for index, values in enumerate(cells) if _is_text(values) and index not in timed]
    if not dates and "time" not in axes and (axes or (not timed and (text or columns.format != "wide"))):
        dates = [index for index, name in enumerate(header) if _NUMERIC_DATE.match(name)]
    others = [index for index, name in enumerate(header) if index not in dates and not TOTAL_LABEL.fullmatch(name)]
    if dates and not axes:
        candidates = [index for index in others if header[index].strip()] or others[:1]
        if len(candidates) != 1:
            key = _suggest_key([index for index in text if index in candidates] or candidates, cells)
            option = format_option("node", ",".join(header[index] for index in key) or None)
            raise InputError(f"{table.name} has one column per date. Select the node ids, for example with {option}.")
        axes = {"node": candidates[0]}
    if dates and "node" in axes:
        return axes, dates
    if header and not axes and (not header[0].strip() or (columns.start is None and _is_time_index(cells[0]))):
        axes = {"time": 0}  # An unnamed column is the exported index of a data frame.
    elif not axes and timed:
        axes = {"time": timed[0]}
    if text:  # A node's first rows may all be markers of missing readings.
        loaded = zip(text, table.read_columns(text), strict=True)
        text = [index for index, values in loaded if not match_regex(to_strings(values), _NUMBER.pattern).any()]
    excluded = [*axes.values(), *text, *timed, *find_columns(table, (*TIME_FIELDS, "weekday", "day_of_week"))]
    return axes, [index for index in others if index not in excluded]


def _is_text(cells: Sequence[str]) -> bool:
    """Whether a column is descriptive: it has words, and no number."""
    return not all(map(_MISSING.fullmatch, cells)) and not any(map(_NUMBER.fullmatch, cells))


def _is_time_index(cells: Sequence[str]) -> bool:
    """Whether the cells are increasing integers such as years or 201501, or Unix times, that advance by one step."""
    if len(cells) < 5 or not all(cell.isdecimal() and (_NUMERIC_DATE.match(cell) or len(cell) > 9) for cell in cells):
        return False
    gaps = [int(later) - int(earlier) for earlier, later in pairwise(cells)]
    return min(gaps) > 0 and gaps.count(min(gaps)) > len(gaps) / 2


def _suggest_key(indices: list[int], cells: Sequence[Sequence[str]]) -> list[int]:
    """The first column that identifies the sampled rows, or else the fewest leading columns that do."""
    keys = [[index] for index in indices if all(cells[index])] + [indices[:stop] for stop in range(2, len(indices))]
    return next((key for key in keys if pd.Index(list(zip(*(cells[i] for i in key), strict=False))).is_unique), indices)


def _find_time_columns(table: Table, columns: SnapshotColumns) -> list[int]:
    return find_columns(table, [*DEFAULT_NAMES["time"], *TIME_FIELDS, *filter(None, [columns.time])])


def assign_times(
    steps: Steps, columns: SnapshotColumns, table_name: str, *, from_schema: bool
) -> NDArray[Any] | pd.DatetimeIndex:
    """Times for data that has only an order: dates if `columns.start` is set, and otherwise `steps` itself."""
    start, every = format_option("start"), format_option("every")
    if from_schema:
        raise InputError(f"{table_name} has no times, so it cannot be aligned with the model's. Add a time column.")
    if columns.start is None:
        if columns.every is not None and columns.every.strip()[-1:].isalpha():
            raise InputError(f"{table_name} has no times, so {every} with a unit needs a first date. Pass {start}.")
        return steps
    if columns.every is None:
        raise InputError(f"{start} needs the interval between the steps of {table_name}. Pass {every}, such as 5min.")
    first = Column("", to_arrow([columns.start]), lambda _: start)
    ticks, clock = infer_times(first, None, columns.time_zone)
    if clock.kind == "number":
        clock = DATE_CLOCK.model_copy(update={"zone": clock.zone})
        ticks = read_times(first, clock)
    grid = TimeGrid.from_duration(columns.every, clock)
    return grid.to_time_values(grid.to_steps(ticks) + steps)


def _resolve_axes(
    table: Table, columns: SnapshotColumns, from_schema: bool, roles: Sequence[str] = ("node", "time")
) -> dict[str, int]:
    return resolve_roles(table, get_column_names(columns, roles), optional=roles, from_schema=from_schema)
