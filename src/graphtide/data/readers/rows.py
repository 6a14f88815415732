"""Loading of selected columns from one or more tables, without blank rows and totals."""

from bisect import bisect_left
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from graphtide.data.readers.keys import join_ids, join_times
from graphtide.errors import InputError
from graphtide.io.arrays import Mask, concat_columns, filter_column, normalize_column, to_mask, to_strings, try_cast
from graphtide.io.blocks import get_index_dtype, map_blocks, release_unused_memory, split_blocks
from graphtide.io.column import Column, RowProvenance
from graphtide.io.formats.header import TOTAL_LABEL
from graphtide.io.resolver import get_key_names, group_key_parts
from graphtide.io.table import DecimalHint, Table
from graphtide.runtime.mapped_arrays import concatenate_chunks
from graphtide.runtime.mapped_columns import ColumnBuilder

WIDE_KEY_PREFIX = "column "


class NestedColumnError(InputError):
    """A column's values are not scalars."""


@dataclass
class RowSet:
    """Columns of concatenated tables, by key. Strings dominate memory use, so rows and columns are removed in place."""

    names: Mapping[str, str]
    values: dict[str, pa.ChunkedArray]
    provenance: RowProvenance
    decimal_hint: DecimalHint
    left_out: int = 0
    """The number of rows dropped because of a null cell, or as a total."""

    def __len__(self) -> int:
        return len(self.provenance.rows)

    def __contains__(self, key: str) -> bool:
        return key in self.values

    def __getitem__(self, key: str) -> Column:
        boundaries = [bisect_left(self.provenance.rows, offset) for offset in self.provenance.table_offsets[1:]]
        return Column(self.names[key], self.values[key], self.provenance.locate_row, self.decimal_hint, boundaries)

    def pop_column(self, key: str) -> Column:
        column = self[key]
        del self.values[key]
        return column

    def drop_rows(self, mask: Mask) -> int:
        """Return the number of dropped rows."""
        if count := int(np.count_nonzero(mask)):
            is_kept, dtype = map_blocks(np.logical_not, mask), get_index_dtype(len(mask))
            for key in self.values:
                self.values[key] = filter_column(self.values[key], is_kept)
                release_unused_memory(len(mask))
            indices = (np.arange(span.start, span.stop, dtype=dtype)[is_kept[span]] for span in split_blocks(len(mask)))
            self.provenance = self.provenance.select_rows(concatenate_chunks(indices))
        return count

    def drop_nulls(self, *keys: str) -> None:
        if masks := [self[key].is_null for key in keys if self.values[key].null_count]:
            self.left_out += self.drop_rows(map_blocks(lambda *blocks: np.logical_or.reduce(blocks), *masks))


def load_rows(
    tables: Sequence[Table],
    indices: Sequence[Mapping[str, int]],
    preloaded: Sequence[Sequence[pa.ChunkedArray]] | None = None,
) -> RowSet:
    """Load the columns at `indices` from each table.

    `preloaded` has all columns of tables whose rows are returned to the user, so no row is dropped as a total.
    """
    names, dropped, offsets, total_count = get_key_names(tables[0], indices[0]), [], [0], 0
    builders = {key: ColumnBuilder() for key in names} if len(tables) > 1 else {}
    for table_index, (table, mapping) in enumerate(zip(tables, indices, strict=True)):
        columns = _load_columns(table, sorted(set(mapping.values())), preloaded[table_index] if preloaded else None)
        blank, length = _find_blank_rows(table, columns), len(next(iter(columns.values())))
        values = {key: _join_parts(table, key, group, columns) for key, group in group_key_parts(mapping).items()}
        if table.ends_in_total and not preloaded and len(blank) < length:
            last_row = int(np.setdiff1d(np.arange(length - len(blank) - 1, length), blank)[-1])
            if _is_total_row(values, last_row):
                blank, total_count = np.append(blank, last_row), total_count + 1
        dropped.append(blank + offsets[-1])
        offsets.append(offsets[-1] + length)
        del columns
        for key, builder in builders.items():
            builder.append(values.pop(key))
    provenance = RowProvenance(tuple(table.locate_row for table in tables), tuple(offsets[:-1]), range(offsets[-1]))
    values = {key: concat_columns(builders[key].build()) if builders else values.pop(key) for key in names}
    rows = RowSet(names, values, provenance, _merge_decimal_hints(tables), total_count)
    if any(map(len, dropped)):
        mask = np.zeros(len(rows), bool)
        mask[np.concatenate(dropped)] = True
        rows.drop_rows(mask)
    return rows


def load_aligned_column(provenance: RowProvenance, tables: Sequence[Table], indices: Sequence[int]) -> Column:
    """Load one more column for the rows of a `RowSet`."""
    values = concat_columns([_load_columns(table, [indices[i]])[indices[i]] for i, table in enumerate(tables)])
    if len(values) != len(provenance.rows):
        values = values.take(provenance.rows)
    return Column(tables[0].header[indices[0]], values, provenance.locate_row, _merge_decimal_hints(tables))


def join_table_names(tables: Sequence[Table]) -> str:
    return ", ".join(table.name for table in tables)


def _load_columns(
    table: Table, indices: Sequence[int], preloaded: Sequence[pa.ChunkedArray] | None = None
) -> dict[int, pa.ChunkedArray]:
    raw = table.read_columns(indices) if preloaded is None else [preloaded[index] for index in indices]
    for index, dtype in zip(indices, [values.type for values in raw], strict=True):
        if pa.types.is_nested(dtype):
            problem = "has lists or records, or text that is not valid Unicode. Use scalar values."
            raise NestedColumnError(f"{table.name}, column {table.header[index]!r} {problem}")
    return {index: normalize_column(raw.pop(0)) for index in indices}


def _join_parts(table: Table, key: str, indices: list[int], columns: Mapping[int, pa.ChunkedArray]) -> pa.ChunkedArray:
    parts = [columns[index] for index in indices]
    if len(parts) == 1:
        return parts[0]
    return join_times([table.header[index] for index in indices], parts) if key.endswith("time") else join_ids(parts)


def _find_blank_rows(table: Table, columns: Mapping[int, pa.ChunkedArray]) -> NDArray[np.intp]:
    """The rows that are null in every column of `table`, including the unused columns."""
    if not all(column.null_count for column in columns.values()):
        return np.empty(0, np.intp)
    is_blank = map_blocks(
        lambda *blocks: np.logical_and.reduce([to_mask(pc.is_null(block)) for block in blocks]), *columns.values()
    )
    blank = np.flatnonzero(is_blank)
    is_null = np.ones(len(blank), bool)
    unused = [index for index in range(len(table.header)) if index not in columns]
    for column in table.read_columns(unused) if len(blank) and unused else ():
        is_null &= to_mask(pc.is_null(normalize_column(filter_column(column, is_blank))))
    return blank[is_null]


def _is_total_row(columns: Mapping[str, pa.ChunkedArray], row: int) -> bool:
    """Whether a last row that starts with a word such as Total is a total. It could also be a company's name."""
    for key in columns.keys() & {"src", "dst", "node", "time", "edge_time", "weight"}:
        strings = to_strings(columns[key])
        cell = strings[row].as_py()
        if cell is None or (key not in ("src", "dst", "node") and TOTAL_LABEL.fullmatch(cell)):
            return True
        if row > 1 and (total := _try_sum(strings)) is not None and np.isclose(total, 2 * float(cell), rtol=1e-9):
            return True
    return any(key.startswith(WIDE_KEY_PREFIX) for key in columns)  # In a wide table, the word is the only evidence.


def _try_sum(strings: pa.ChunkedArray) -> float | None:
    """None if some value is not a number."""
    total = 0.0
    for span in split_blocks(len(strings)):
        if (numbers := try_cast(strings[span], pa.float64())) is None:
            return None
        total += pc.sum(numbers, min_count=0).as_py()
    return total


def _merge_decimal_hints(tables: Sequence[Table]) -> DecimalHint:
    has_decimal_commas = any(table.decimal_hint.has_decimal_commas for table in tables)
    return DecimalHint(tables[0].decimal_hint.explicit_mark, has_decimal_commas)
