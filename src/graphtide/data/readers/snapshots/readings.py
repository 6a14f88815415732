"""Pivoting of a long table of readings (time, node, values) to an array of shape (snapshots, nodes, columns)."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from graphtide.data.node_index import check_id_spellings, union_node_indexes
from graphtide.data.readers.ids import encode_ids, index_nodes, normalize_ids
from graphtide.data.readers.roles import get_candidate_names, get_column_names, resolve_roles
from graphtide.data.readers.rows import NestedColumnError, join_table_names, load_aligned_column, load_rows
from graphtide.data.readers.snapshots.array_sources import is_array_source, open_array_readings
from graphtide.data.readers.snapshots.wide import is_wide_table, melt_table
from graphtide.data.readers.sources import Source
from graphtide.data.schema import SnapshotColumns
from graphtide.data.snapshots import Readings, Values
from graphtide.data.time_grid import TimeGrid
from graphtide.errors import InputError, format_option
from graphtide.io.arrays import Codes, Ticks
from graphtide.io.column import Column, RowProvenance
from graphtide.io.formats.header import HeaderHint
from graphtide.io.names import format_names
from graphtide.io.numbers import parse_numbers, try_parse_numbers
from graphtide.io.resolver import require_column
from graphtide.io.sources import open_table, split_sources
from graphtide.io.table import Table


@dataclass(frozen=True)
class ReadingsTable:
    """Encoded times and nodes. Value columns are loaded one at a time, because as strings they are much larger."""

    name: str
    tables: list[Table]
    columns: SnapshotColumns
    column_names: Mapping[str, str]
    """The names of the node and time columns."""
    provenance: RowProvenance
    nodes: pd.MultiIndex
    node_codes: Codes
    times: Column
    """The unique times, unparsed."""
    time_codes: Codes
    left_out: int

    def pivot_values(
        self, ticks: Ticks, grid: TimeGrid, names: Sequence[str] | None, *, from_schema: bool = False
    ) -> Readings:
        """`ticks` is `times`, parsed. With `every`, readings are averaged per step; otherwise duplicates are errors."""
        average, duration = self.columns.every is not None, grid.format_duration()
        every = format_option("every", "1d" if grid.weekmask else duration)
        advice = f"{'train again with' if from_schema else 'pass'} {every} to average"
        if average:
            steps = grid.to_steps(ticks)
        else:
            steps, on_grid = grid.snap_to_steps(ticks)
            problem = f"falls between the steps of {duration} of the other readings. Correct it, or {advice} each step."
            self.times.raise_if_any(~on_grid, problem)
        start, stop, node_count = int(steps.min()), int(steps.max()) + 1, len(self.nodes)
        names = tuple(self._find_numeric_columns() if names is None else names)
        grid.check_size(start, stop, node_count * len(names))
        cells = (steps - start)[self.time_codes] * node_count + self.node_codes
        duplicate = _find_first_duplicate(cells)
        if duplicate is not None and not average:
            node, time = self.nodes[self.node_codes[duplicate]][1], grid.format_step(steps[self.time_codes[duplicate]])
            problem = f"node {node!r} has a second reading at {time}. Remove one, or {advice} them."
            if not from_schema:
                options = f"{format_option('node', 'A,B')} or {format_option('time', 'A,B')}"
                problem += f" If the node or the time spans the columns A and B, pass {options}."
            raise InputError(f"{self.provenance.locate_row(duplicate)}: {problem}")
        values = np.full(((stop - start) * node_count, len(names)), np.nan)
        for index, name in enumerate(names):
            numbers = parse_numbers(self._load_column(name))
            if self.columns.missing is not None:
                numbers = np.where(numbers == self.columns.missing, np.nan, numbers)
            if duplicate is None:
                values[cells, index] = numbers
            else:
                values[:, index] = _compute_group_means(cells, numbers, len(values))
        return Readings(self.nodes, start, values.reshape(stop - start, node_count, len(names)), names)

    def _load_column(self, name: str) -> Column:
        return load_aligned_column(self.provenance, self.tables, [require_column(table, name) for table in self.tables])

    def _find_numeric_columns(self) -> list[str]:
        header, names = self.tables[0].header, []
        keys = [part for key in self.column_names.values() for part in (key, *key.split(","))]
        for name in header:
            if name.strip() and name not in keys:  # An unnamed column is an exported index.
                try:
                    column = self._load_column(name)
                except NestedColumnError:
                    continue
                numbers = try_parse_numbers(column, " or leave it empty, or name the columns to read")
                if numbers is not None and not np.isnan(numbers).all():
                    names.append(name)
        if not names:
            raise InputError(f"{self.name} has no numeric column of readings. Its columns are {format_names(header)}.")
        return names


def open_readings(
    source: Source,
    columns: SnapshotColumns,
    value_names: Sequence[str],
    *,
    decimal_ids: bool | None,
    from_schema: bool = False,
) -> ReadingsTable:
    names = get_column_names(columns, ("node", "time"))
    expected_names = [*get_candidate_names(names), *value_names]

    def open_long_table(item: Any) -> Table:
        if is_array_source(item):
            return open_array_readings(item, columns, from_schema=from_schema)
        table = open_table(item, HeaderHint(expected_names), columns)
        if not is_wide_table(table, columns, from_schema=from_schema):
            return table
        if not table.has_header:  # The ids or dates in its header were mistaken for a data row.
            table = open_table(item, HeaderHint(expected_names, has_header=True), columns)
        return melt_table(table, columns, value_names, from_schema=from_schema)

    tables, indices = list(map(open_long_table, split_sources(source))), []
    if not from_schema and columns.start is not None and tables[0].defaults.get("has_times", True):
        raise InputError(f"{tables[0].name} has times of its own. Remove {format_option('start')}.")
    for table in tables:
        try:
            roles = {role: table.defaults.get(role, name) for role, name in names.items()}
            indices.append(resolve_roles(table, roles, from_schema=from_schema))
        except InputError as error:
            advice = f" If it has one column per node, pass {format_option('format', 'wide')}." * (not from_schema)
            raise InputError(f"{error}{advice}") from None
        used = list(indices[-1].values())
        for name in value_names:
            if (index := require_column(table, name, "It is required as a reading.")) in used:
                raise InputError(f"{table.name}: column {name!r} is already the time, the node or a reading.")
            used.append(index)
    rows = load_rows(tables, indices)
    normalize_ids(rows, columns, "node")
    rows.drop_nulls("node")
    unsorted_nodes, (codes,) = index_nodes([encode_ids(rows["node"], columns, decimal_ids)])
    check_id_spellings(unsorted_nodes, columns, join_table_names(tables))
    nodes = union_node_indexes([unsorted_nodes])
    codes = nodes.get_indexer(unsorted_nodes).astype(np.int32)[codes]
    rows["time"].require_values("time")
    time_codes, times = rows["time"].factorize_values()
    name, left_out = join_table_names(tables), rows.left_out + sum(t.defaults.get("left_out", 0) for t in tables)
    return ReadingsTable(name, tables, columns, rows.names, rows.provenance, nodes, codes, times, time_codes, left_out)


def _find_first_duplicate(keys: NDArray[np.int64]) -> int | None:
    sorted_keys = np.sort(keys)  # In the common case of no duplicates, this needs less memory than a hash table.
    return None if (sorted_keys[1:] != sorted_keys[:-1]).all() else int(pd.Index(keys).duplicated().argmax())


def _compute_group_means(groups: NDArray[np.int64], numbers: Values, size: int) -> Values:
    # Summing in order of value makes the rounding independent of the row order. NaN sorts last.
    order = np.argsort(numbers)[: np.count_nonzero(~np.isnan(numbers))]
    sums, counts = np.bincount(groups[order], numbers[order], size), np.bincount(groups[order], minlength=size)
    return np.asarray(np.divide(sums, counts, out=np.full(size, np.nan), where=counts > 0))
