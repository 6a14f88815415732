"""Dispatch from a path, a query or an in-memory object to its `Table` implementation."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa

from graphtide.errors import InputError
from graphtide.io.compression import get_uncompressed_name, resolve_file
from graphtide.io.formats.arrow import IPC_SUFFIXES, ArrowSource, open_arrow_source, read_ipc_file
from graphtide.io.formats.database import QueryTable
from graphtide.io.formats.delimited import CsvTable
from graphtide.io.formats.documents import read_json, read_workbook
from graphtide.io.formats.header import HeaderHint
from graphtide.io.formats.parquet import ParquetTable, is_parquet_path
from graphtide.io.formats.parquet_directory import ParquetDirectoryTable
from graphtide.io.formulas import unescape_formulas
from graphtide.io.options import TextOptions
from graphtide.io.sql_query import SqlQuery, is_url
from graphtide.io.table import DecimalHint, ObjectTable, PandasTable, Table, name_index_column

type TableSource = str | os.PathLike[str] | SqlQuery | pd.DataFrame | Mapping[str, Any] | Table | ArrowSource


class UnescapedCsvTable(CsvTable):
    """A text file without the formula escapes that `write_table` adds."""

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self.header = unescape_formulas([pa.chunked_array([self.header], pa.string())])[0].to_pylist()

    def read_columns(self, indices: Sequence[int]) -> list[pa.ChunkedArray]:
        return unescape_formulas(super().read_columns(indices))


def split_sources(source: object) -> Sequence[Any]:
    """A list is several tables, unless its items are records."""
    if not isinstance(source, list | tuple):
        return [source]
    if not source:
        raise InputError("The list of tables is empty. Pass a path, a list of paths, a data frame or records.")
    return [ObjectTable.from_records(source)] if all(isinstance(item, Mapping) for item in source) else source


def is_table_source(source: object) -> bool:
    return isinstance(source, str | os.PathLike | pd.DataFrame | Mapping | Table | SqlQuery | ArrowSource)


def open_table(source: object, hint: HeaderHint, options: TextOptions | None) -> Table:
    table: Table
    if isinstance(source, Table):
        table = source
    elif isinstance(source, pd.DataFrame):
        table = PandasTable(source)
    elif isinstance(source, Mapping):
        table = ObjectTable.from_columns(source)
    elif isinstance(source, SqlQuery) or is_url(source):
        table = QueryTable(source if isinstance(source, SqlQuery) else SqlQuery(str(source)))
    elif isinstance(source, str | os.PathLike):
        table = _open_file(source, hint, options or TextOptions())
    elif isinstance(source, ArrowSource):
        table = open_arrow_source(source)
    else:
        raise InputError(
            f"Cannot read a table from a {type(source).__name__}. "
            "Pass a path, a query, a list of those or of records, or a pandas, Polars, DuckDB or Arrow table."
        )
    table = name_index_column(table)
    if options and options.decimal:
        table.decimal_hint = DecimalHint(options.decimal)
    return table


def _open_file(source: str | os.PathLike[str], hint: HeaderHint, options: TextOptions) -> Table:
    path = Path(source).expanduser()
    if path.is_dir():
        return ParquetDirectoryTable(path)
    path = resolve_file(path)
    name = get_uncompressed_name(path)
    if name.endswith(IPC_SUFFIXES):
        return read_ipc_file(path)
    if name.endswith((".sqlite", ".sqlite3", ".db")):
        raise InputError(
            f"{path} is a database. For SQLite, pass a query such as sqlite:///{path}#SELECT * FROM events."
        )
    if is_parquet_path(path):
        return ParquetTable(path)
    if name.endswith((".xlsx", ".xlsm", ".xls", ".ods")):
        return read_workbook(path, hint)
    if name.endswith((".npz", ".npy", ".zip", ".7z", ".tar", ".tgz")):
        raise InputError(f"{path} has an unsupported format. Extract it, or save it as CSV or Parquet.")
    if name.endswith((".jsonl", ".ndjson", ".json")):
        return read_json(path, options.encoding)
    return UnescapedCsvTable(path, hint, options)
