"""Writing a table as an `.xlsx` workbook, in which text is never a formula, a number or a link."""

import math
from collections.abc import Iterator
from datetime import date
from itertools import chain
from typing import IO, Any

import pyarrow as pa
import pyarrow.compute as pc
lazy import xlsxwriter

from graphtide.errors import InputError
from graphtide.io.arrays import to_strings

MAX_ROWS, MAX_COLUMNS, MAX_CELL_CHARACTERS = 1_048_576, 16_384, 32_767
_EXACT_INTEGER_LIMIT = 10**15
_FIRST_DATE = date(1900, 3, 1)  # Earlier serial dates differ between spreadsheets.
_ADVICE = "Write CSV or Parquet instead."


def write_workbook(table: pa.Table, stream: IO[bytes]) -> None:
    if len(table) >= MAX_ROWS or table.num_columns > MAX_COLUMNS:
        raise InputError(
            f"The table has {len(table):,} rows and {table.num_columns:,} columns, but an .xlsx sheet holds at most "
            f"{MAX_ROWS - 1:,} rows below its header and {MAX_COLUMNS:,} columns. {_ADVICE}"
        )
    table = pa.table(list(map(_convert_column, table.columns)), names=table.column_names)
    options = {"constant_memory": True, "use_zip64": table.nbytes > 1 << 28}
    try:
        with xlsxwriter.Workbook(stream, options) as workbook:
            _write_sheet(workbook, table)
    except xlsxwriter.exceptions.FileCreateError as error:
        raise error.args[0] from None  # The OSError that it wraps.


def _write_sheet(workbook: Any, table: pa.Table) -> None:
    sheet, text_format = workbook.add_worksheet(), workbook.add_format({"num_format": "@"})
    formats = [workbook.add_format({"num_format": _get_number_format(dtype)}) for dtype in table.schema.types]
    sheet.freeze_panes(1, 0)
    sheet.set_column(0, table.num_columns - 1, 20)  # At the default width, a date is displayed as ####.
    for row, cells in enumerate(chain([table.column_names], _iter_rows(table))):
        for column, cell in enumerate(cells):
            if isinstance(cell, float) and not math.isfinite(cell):
                cell = None if math.isnan(cell) else str(cell)
            if not isinstance(cell, str):
                sheet.write(row, column, cell, None if cell is None else formats[column])
            elif len(cell) > MAX_CELL_CHARACTERS:
                raise InputError(
                    f"Row {row + 1}, column {table.column_names[column]!r} has {len(cell):,} characters, "
                    f"but an .xlsx cell holds at most {MAX_CELL_CHARACTERS:,}. {_ADVICE}"
                )
            elif cell.startswith("<r>"):  # XlsxWriter would copy such text into the sheet as XML.
                sheet.write_rich_string(row, column, cell[0], cell[1], cell[2:], text_format)
            else:
                sheet.write_string(row, column, cell, text_format)


def _iter_rows(table: pa.Table) -> Iterator[tuple[Any, ...]]:
    for batch in table.to_batches(max_chunksize=10_000):
        yield from zip(*(column.to_pylist() for column in batch.columns), strict=True)


def _convert_column(values: pa.ChunkedArray) -> pa.ChunkedArray:
    """A column becomes text unless a spreadsheet stores all of its values exactly."""
    dtype = values.type
    if pa.types.is_floating(dtype):  # Through text, the float32 0.1 is 0.1 and not 0.10000000149.
        return pc.cast(pc.cast(values, pa.string()), pa.float64())
    if pa.types.is_integer(dtype):
        is_exact = all(abs(limit or 0) < _EXACT_INTEGER_LIMIT for limit in pc.min_max(values).as_py().values())
    elif dtype in (pa.date32(), pa.timestamp("s")):
        is_exact = (pc.min(values).cast(pa.date32()).as_py() or _FIRST_DATE) >= _FIRST_DATE
    else:
        is_exact = pa.types.is_boolean(dtype)
    return values if is_exact else to_strings(values)


def _get_number_format(dtype: pa.DataType) -> str:
    if pa.types.is_temporal(dtype):
        return "yyyy-mm-dd" if dtype == pa.date32() else "yyyy-mm-dd hh:mm:ss"
    return "0" if pa.types.is_integer(dtype) else "General"
