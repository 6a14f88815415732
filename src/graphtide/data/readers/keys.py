"""Ids and times that span several columns."""

import re
from collections.abc import Sequence
from itertools import takewhile

import pyarrow as pa
import pyarrow.compute as pc

from graphtide.io.arrays import match_regex, to_strings
from graphtide.io.blocks import map_column_blocks
from graphtide.io.names import normalize_name
from graphtide.io.resolver import find_column_parts, find_columns
from graphtide.io.table import Table

TIME_FIELDS = ("year", "date", "quarter", "month", "week", "period", "day", "time", "hour", "minute", "second")
"""The names of columns that contain part of a time, in the order in which they are joined."""
# A bare number in a column called period could be a quarter or a month, so its prefix makes it invalid.
_FIELD_PREFIXES = {"quarter": "Q", "qtr": "Q", "week": "W", "period": "period "}
_TIME_OF_DAY = re.compile(r"\d\d?:\d\d")


def infer_time_name(table: Table, default_names: Sequence[str], *, use_fields: bool) -> str | None:
    """The columns that form the time, or None if it is left to `default_names`.

    With `use_fields`, a table that has none of `default_names` may have columns such as Year and Month.
    """
    dates, times = find_columns(table, ["date"]), find_columns(table, ["time", "time_of_day", "hour"])
    defaults = find_columns(table, default_names)
    if len(dates) == 1 and times and set(defaults) <= {dates[0], times[0]}:
        row = next((row for row in table.read_sample() if len(row) > max(dates[0], times[0]) and row[times[0]]), None)
        if row and _TIME_OF_DAY.match(row[times[0]].strip()) and not re.search(r":.*[1-9]|[1-9]\d?:", row[dates[0]]):
            return f"{table.header[dates[0]]},{table.header[times[0]]}"
    if defaults:
        return None
    fields = {name: table.header[index] for name in TIME_FIELDS * use_fields for index in find_columns(table, [name])}
    if {"year", "month"} <= fields.keys():
        names = list(takewhile(fields.__contains__, ("year", "month", "day", "hour", "minute", "second")))
    else:
        period = [name for name in ("day", "week", "month", "quarter", "period") if name in fields][:1]
        names = [name for name in ("year", *period) if name in fields]
    composite = next((name for name in default_names if find_column_parts(table, name)), None)
    return ",".join(fields[name] for name in names) or composite


def join_ids(parts: Sequence[pa.ChunkedArray]) -> pa.ChunkedArray:
    """Join the non-empty parts, as in "Ontario, Canada"."""
    return map_column_blocks(_join_id_block, *map(to_strings, parts))


def _join_id_block(*parts: pa.ChunkedArray) -> pa.ChunkedArray:
    joined, *others = parts
    for part in others:
        joined = pc.coalesce(pc.binary_join_element_wise(joined, part, ", "), joined, part)
    return joined


def join_times(names: Sequence[str], parts: Sequence[pa.ChunkedArray]) -> pa.ChunkedArray:
    """Join a date and a time of day, or a year and smaller fields, to one string. It is null if any part is."""
    fields = list(zip(map(normalize_name, names), map(to_strings, parts), strict=True))
    if all(name in TIME_FIELDS for name, _ in fields):
        fields.sort(key=lambda field: TIME_FIELDS.index(field[0]))
    sample = fields[0][1][:100]
    is_year = bool(match_regex(sample.drop_null(), r"\d{4}").all())
    has_midnight = bool(pc.any(pc.match_substring(sample, "00:00")).as_py())
    names, parts = zip(*fields, strict=True)
    return map_column_blocks(lambda *blocks: _join_time_block(names, blocks, is_year, has_midnight), *parts)


def _join_time_block(
    names: Sequence[str], parts: Sequence[pa.ChunkedArray], is_year: bool, has_midnight: bool
) -> pa.ChunkedArray:
    (_, joined), *others = zip(names, parts, strict=True)
    if has_midnight:  # A spreadsheet stores a date as its midnight.
        joined = pc.replace_substring_regex(joined, r"[ T]00:00(:00(\.0+)?)?$", "")
    for position, (name, part) in enumerate(others, 0 if is_year else 2):
        if (position, name) == (0, "day"):  # The day of the year, which must not pass for a month.
            part = pc.utf8_lpad(part, 3, "0")
        if prefix := _FIELD_PREFIXES.get(name):
            part = pc.replace_substring_regex(part, r"^\d", rf"{prefix}\0")
        part = pc.utf8_lpad(part, 2, "0")
        if name in ("hour", "hr") and name == others[-1][0]:
            part = pc.replace_substring_regex(part, r"^\d\d$", r"\0:00")
        joined = pc.binary_join_element_wise(joined, part, "-- :"[min(position, 3)])
    return joined
