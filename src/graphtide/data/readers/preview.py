"""Heuristics on the first rows of a table, which may not be readable as events."""

import re
from contextlib import suppress

from graphtide.data.readers.roles import DEFAULT_NAMES, ENDPOINT_NAMES, EVENT_ROLES, resolve_roles
from graphtide.data.readers.snapshots.wide import is_wide_table
from graphtide.data.schema import EventColumns, SnapshotColumns
from graphtide.errors import InputError
from graphtide.io.resolver import group_key_parts
from graphtide.io.table import Table

_MIN_WIDE_COLUMNS = 10  # With this many numeric columns and at most one other, the columns are nodes.
_MAX_EVENT_TYPES, _MIN_ROWS_PER_TYPE = 10, 4
_NUMBER = re.compile(r"[-+]?[\d.,]*\d([eE][-+]?\d+)?|NA|NaN|nan")
_TIME = re.compile(r"\d{1,4}([-/.])\d\d?\1\d{1,4}\b.*|1\d{9}(\d{3})?(\.\d+)?")
_DEFAULTS = DEFAULT_NAMES | {"src": [src for src, _ in ENDPOINT_NAMES], "dst": [dst for _, dst in ENDPOINT_NAMES]}


class TablePreview:
    def __init__(self, table: Table, columns: EventColumns) -> None:
        rows = table.read_sample()
        self.table, self._columns, self._row_count = table, columns, len(rows)
        self.values = [
            list(dict.fromkeys(row[index].strip() for row in rows if index < len(row) and row[index].strip()))
            for index in range(len(table.header))
        ]
        """Each column's unique values in the first rows."""
        indices = {role: self._find_role(role, getattr(columns, role)) for role in EVENT_ROLES}
        self.roles = {role: parts for role, parts in indices.items() if parts}
        """The column indices of each role that can be resolved."""

    def guess_time_column(self) -> str | None:
        """The column of dates or Unix times, if there is exactly one."""
        indices = self._find_matching_columns(_TIME)
        return self.table.header[indices[0]] if len(indices) == 1 else None

    def guess_type_columns(self) -> list[int]:
        """The text columns with few unique values, which could be event types."""
        limit = min(_MAX_EVENT_TYPES, self._row_count // _MIN_ROWS_PER_TYPE)
        excluded = self._find_matching_columns(_NUMBER) + self._find_matching_columns(_TIME)
        return [index for index, values in enumerate(self.values) if 1 < len(values) <= limit and index not in excluded]

    def suggest_readings_options(self) -> dict[str, str] | None:
        """The options that read the table for a node model, or None unless it clearly contains readings."""
        if {"src", "dst"} <= self.roles.keys() or self._columns.src or self._columns.dst:
            return None
        table, header, node = self.table, self.table.header, self._find_role("node", None)
        if (table.has_header or table.sample_rows) and is_wide_table(table, SnapshotColumns(), from_schema=False):
            return {"target": "value"}
        axes = [*node, *self.roles.get("time", ())]
        numeric = [index for index in self._find_matching_columns(_NUMBER) if index not in axes and header[index]]
        if not node:
            is_wide = len(numeric) >= max(_MIN_WIDE_COLUMNS, len(header) - 1)
            return {"format": "wide", "target": "value"} if is_wide else None
        # If there are other text columns, `id` may be the row id of an event log.
        is_node_id = header[node[0]].strip().lower() != "id" or len(numeric) == len(header) - len(axes) == 1
        return {"target": header[numeric[0]]} if is_node_id and numeric and "time" in self.roles else None

    def _find_matching_columns(self, pattern: re.Pattern[str]) -> list[int]:
        return [index for index, values in enumerate(self.values) if values and all(map(pattern.fullmatch, values))]

    def _find_role(self, role: str, name: str | None) -> list[int]:
        with suppress(InputError):
            return group_key_parts(resolve_roles(self.table, {role: name}, defaults=_DEFAULTS))[role]
        return []
