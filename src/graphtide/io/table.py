"""The `Table` interface, and its implementations for in-memory data."""

import re
from collections.abc import Callable, Mapping, Sequence
from itertools import chain
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from graphtide.errors import InputError
from graphtide.io.arrays import get_cached_index, to_arrow
from graphtide.io.names import TIME_NAMES, normalize_name
from graphtide.runtime import mapped_arrays
from graphtide.runtime.memory import require_memory

OVERHEAD_BYTES_PER_ROW = 20
"""Peak memory besides the cells: up to 12 bytes to sort, and the hash tables of ids, at one node per 24 rows."""
SAMPLE_ROWS = 50
MAX_STACKED_CELLS = 1 << 18
INDEX_NAMES = "", "__index_level_0__"
"""The name of an unnamed pandas index in text files, and in Arrow and Parquet."""

type RowLocator = Callable[[int], str]
"""Maps a row index to its location for error messages, such as "log.csv, row 17"."""
type ColumnReader = Callable[[Sequence[int]], list[pa.ChunkedArray]]


class DecimalHint(NamedTuple):
    """What is known about a table's decimal mark."""

    explicit_mark: str | None = None
    has_decimal_commas: bool = False
    """Whether the file is semicolon-delimited and contains numbers such as 1,5."""

    @property
    def may_be_comma(self) -> bool:
        return self.explicit_mark == "," or self.has_decimal_commas


class Table:
    """A header, and columns that are read on demand."""

    name = "the table"
    header: list[str]
    has_header = True
    """If False, the columns are named "1", "2" and so on."""
    ends_in_total = False
    """Whether the last row starts with a word such as Total. Set by `read_columns`."""
    sample_rows: Sequence[Sequence[str]] = ()
    """The cells of the first rows of a text file or a worksheet."""
    decimal_hint = DecimalHint()
    time_index: int | None = None
    """The column that `name_index_column` has named `time`."""
    defaults: Mapping[str, Any] = MappingProxyType({})
    """Option values that the source implies. Explicit options override them."""

    def read_columns(self, indices: Sequence[int]) -> list[pa.ChunkedArray]:
        raise NotImplementedError

    def read_stacked(self, indices: Sequence[int]) -> pa.ChunkedArray | None:
        """The columns end to end, if the table is small and converting them at once is faster. Otherwise None."""
        return None

    def read_all(self) -> list[pa.ChunkedArray]:
        return self.read_columns(range(len(self.header)))

    def read_sample(self) -> Sequence[Sequence[str]]:
        """The first rows as strings, for display. They may lack the columns that a `DerivedTable` adds."""
        if self.sample_rows:
            return self.sample_rows
        columns = (column[:SAMPLE_ROWS].to_pylist() for column in self._read_first_batch())
        return [["" if cell is None else str(cell) for cell in row] for row in zip(*columns, strict=True)]

    def _read_first_batch(self) -> list[pa.ChunkedArray]:
        return self.read_all()

    def locate_row(self, row: int) -> str:
        return f"{self.name}, row {row + 1}"

    def get_original_frame(self) -> pd.DataFrame | None:
        """The caller's own values, if conversion to Arrow would change them."""
        return None

    def check_memory(self, row_count: float, cell_bytes: float, column_count: int) -> None:
        """A column over MAX_IN_MEMORY_BYTES is moved to a temporary file, so it counts only up to that size."""
        require_memory(
            min(cell_bytes, column_count * mapped_arrays.MAX_IN_MEMORY_BYTES) + row_count * OVERHEAD_BYTES_PER_ROW,
            f"Reading {self.name} (about {float(f'{row_count:.2g}'):,.0f} rows)",
            "Read fewer rows or features, or use a machine with more memory.",
        )


class ArrayTable(Table):
    """Columns that are Arrow or NumPy arrays."""

    def __init__(
        self, header: Sequence[str], columns: Sequence[Any], name: str = Table.name, locator: RowLocator | None = None
    ) -> None:
        self.name, self.header, self._columns, self._locator = name, list(header), columns, locator

    def read_columns(self, indices: Sequence[int]) -> list[pa.ChunkedArray]:
        return [to_arrow(self._columns[index]) for index in indices]

    def read_stacked(self, indices: Sequence[int]) -> pa.ChunkedArray | None:
        columns = [self._columns[index] for index in indices]
        if len(columns[0]) * len(columns) > MAX_STACKED_CELLS:
            return None
        if all(isinstance(column, list | tuple) for column in columns):
            return to_arrow(list(chain.from_iterable(columns)))
        return stack_columns(self.read_columns(indices))

    def locate_row(self, row: int) -> str:
        return self._locator(row) if self._locator else super().locate_row(row)


class ObjectTable(ArrayTable):
    """Columns of Python objects, as in JSON: any mixture of strings, numbers and None."""

    @classmethod
    def from_records(
        cls, records: Sequence[Mapping[Any, Any]], name: str = Table.name, locator: RowLocator | None = None
    ) -> ObjectTable:
        keys = list({key: None for record in records for key in record})
        columns = [[record.get(key) for record in records] for key in keys]
        return cls([str(key) for key in keys], columns, name, locator)

    @classmethod
    def from_columns(cls, columns: Mapping[Any, Any]) -> ObjectTable:
        lengths = {len(values) if is_array_like(values) else None for values in columns.values()}
        if lengths == {None}:
            return cls.from_records([columns])
        if len(lengths) > 1:
            raise InputError("The table's columns differ in length. Pass each as a list with one value per row.")
        return cls([str(key) for key in columns], list(columns.values()))

    def get_original_frame(self) -> pd.DataFrame:
        # With dtype object, pandas does not upcast integer ids to float.
        cells = np.empty((len(self._columns), len(self._columns[0])), object)
        for index, values in enumerate(self._columns):
            cells[index] = np.fromiter(values, object, len(values))
        return pd.DataFrame(cells.T, columns=get_cached_index(self.header), dtype=object, copy=False)


class PandasTable(Table):
    def __init__(self, frame: pd.DataFrame) -> None:
        levels = [name for name in frame.index.names if name is not None and name not in frame.columns]
        self._frame = self._original = frame.reset_index(levels) if levels else frame.copy(deep=False)
        index = self._frame.index
        if index.name is None and (
            isinstance(index, pd.DatetimeIndex | pd.PeriodIndex) or index.inferred_type == "date"
        ):
            self._frame = self._frame.assign(**{INDEX_NAMES[1]: index})
        self.header = [str(name) for name in self._frame.columns.tolist()]

    def read_stacked(self, indices: Sequence[int]) -> pa.ChunkedArray | None:
        if self._frame.size > MAX_STACKED_CELLS:
            return None
        return to_arrow(self._frame.take(indices, axis=1).to_numpy().ravel("F"))

    def read_columns(self, indices: Sequence[int]) -> list[pa.ChunkedArray]:
        requested = set(indices)
        if 4 * len(requested) < len(self.header):
            return [to_arrow(self._frame.iloc[:, index].array) for index in indices]
        # Per column, `items` takes half the time of `iloc`, which matters for single-row calls.
        columns = {index: values for index, (_, values) in enumerate(self._frame.items()) if index in requested}
        return [to_arrow(columns[index].array) for index in indices]

    def get_original_frame(self) -> pd.DataFrame:
        return self._original


class DerivedTable(Table):
    """The rows of `base`, with columns that `reader` adds or modifies."""

    def __init__(self, base: Table, header: Sequence[str], reader: ColumnReader) -> None:
        self.name, self.header, self.has_header = base.name, list(header), base.has_header
        self.sample_rows, self.decimal_hint, self.defaults = base.sample_rows, base.decimal_hint, base.defaults
        self._base, self._reader = base, reader

    def read_columns(self, indices: Sequence[int]) -> list[pa.ChunkedArray]:
        columns = self._reader(indices)
        self.ends_in_total = self._base.ends_in_total
        return columns

    def locate_row(self, row: int) -> str:
        return self._base.locate_row(row)


def name_index_column(table: Table) -> Table:
    """Name an unnamed index `time` if it has dates and no other column has a time name. Otherwise its name is empty."""
    header = ["" if name in INDEX_NAMES else name for name in table.header]
    if "" not in header:
        return table
    index, has_dates = header.index(""), False
    if set(map(normalize_name, header)).isdisjoint(TIME_NAMES):
        if table.sample_rows:
            has_dates = index == 0 and all(re.match(r"\d{4}-\d\d-\d\d(T|\b)", row[0]) for row in table.sample_rows)
        else:
            has_dates = pa.types.is_temporal(table.read_columns([index])[0].type)
    header[index] = "time" if has_dates else ""
    if header != table.header and not (table.sample_rows or isinstance(table, PandasTable | ArrayTable)):
        table = DerivedTable(table, header, table.read_columns)  # Its reader selects columns by their stored names.
    table.header, table.time_index = header, index if has_dates else None
    return table


def stack_columns(columns: Sequence[pa.ChunkedArray]) -> pa.ChunkedArray | None:
    """The columns end to end, in one chunk. None if their types differ."""
    try:
        return pa.chunked_array([pa.concat_arrays([chunk for column in columns for chunk in column.chunks])])
    except pa.ArrowException:
        return None


def is_array_like(values: object) -> bool:
    return hasattr(values, "__len__") and not isinstance(values, str | bytes | Mapping)
