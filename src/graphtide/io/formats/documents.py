"""JSON files and workbooks. Numbers are read as strings, so that no id is converted to a float."""

import json
from pathlib import Path
from typing import Any

import pyarrow as pa
lazy from python_calamine import CalamineError, CalamineWorkbook

from graphtide.errors import InputError
from graphtide.io.compression import estimate_data_bytes, open_binary
from graphtide.io.formats.header import HeaderHint, find_header, starts_with_total
from graphtide.io.formats.text import open_text
from graphtide.io.names import format_names
from graphtide.io.table import SAMPLE_ROWS, ArrayTable, ObjectTable, Table
from graphtide.runtime.memory import require_memory

# The measured size of the Python objects, relative to the JSON text or the compressed workbook.
JSON_MEMORY_FACTOR, WORKBOOK_MEMORY_FACTOR = 10, 25
_MEMORY_ADVICE = "Save it as CSV or Parquet, which need far less memory."


def read_json(path: Path, encoding: str | None) -> Table:
    """Read JSON Lines, or one array of objects."""
    require_memory(JSON_MEMORY_FACTOR * estimate_data_bytes(path), f"Reading {path}", _MEMORY_ADVICE)
    decoder = json.JSONDecoder(parse_int=str, parse_float=str)
    with open_text(path, encoding) as stream:
        lines = {number: line for number, line in enumerate(stream, 1) if line.strip()}
    if not lines:
        raise InputError(f"{path} is empty. It needs one JSON object per line.")

    def decode_json(text: str, location: str) -> Any:
        try:
            return decoder.decode(text)
        except (ValueError, RecursionError) as error:
            raise InputError(f"{location} is not JSON: {error}. Use one object per line, or one array.") from None

    row_numbers = list(lines)
    if lines[row_numbers[0]].lstrip().startswith("["):
        records = decode_json("".join(lines.values()), str(path))
        row_numbers = list(range(1, len(records) + 1))
    else:
        records = [decode_json(line, f"{path}, row {number}") for number, line in lines.items()]
    for number, record in zip(row_numbers, records, strict=True):
        if not isinstance(record, dict):
            raise InputError(f'{path}, row {number} is not an object. Write it like {{"column": "value"}}.')
    return ObjectTable.from_records(records, str(path), lambda row: f"{path}, row {row_numbers[row]}")


def read_workbook(path: Path, hint: HeaderHint) -> Table:
    """Read the worksheet whose header has the most expected names."""
    require_memory(WORKBOOK_MEMORY_FACTOR * estimate_data_bytes(path), f"Reading {path}", _MEMORY_ADVICE)
    try:
        with open_binary(path) as stream, CalamineWorkbook.from_filelike(stream) as workbook:
            sheets = {
                name: workbook.get_sheet_by_name(name, load_merged_cells=False).to_python(skip_empty_area=False)
                for name in workbook.sheet_names
            }
    except (OSError, CalamineError) as error:
        raise InputError(f"Cannot read {path} as a workbook: {error}. Save it again, or export it as CSV.") from None
    samples = {name: [list(map(_format_cell, row)) for row in rows[:SAMPLE_ROWS]] for name, rows in sheets.items()}
    matches = {name: match for name, sample in samples.items() if (match := find_header({"": sample}, hint))}
    if not matches:
        raise InputError(f"{path} is empty. It needs at least a header row.")
    best_count = max(match.matched_name_count for match in matches.values())
    best_sheets = [name for name, match in matches.items() if match.matched_name_count == best_count]
    if len(best_sheets) > 1:
        raise InputError(f"{path}: each of the sheets {format_names(best_sheets)} could be the table. Keep only one.")
    _, start, header, has_header, _ = matches[best_sheets[0]]
    rows = [list(map(_format_cell, row)) for row in sheets[best_sheets[0]][start:]]
    columns = [pa.array([row[index] or None for row in rows], pa.string()) for index in range(len(header))]
    table = ArrayTable(header, columns, str(path), lambda row: f"{path}, row {start + row + 1}")
    table.has_header, table.sample_rows = has_header, rows[:SAMPLE_ROWS]
    table.ends_in_total = starts_with_total(next(filter(any, reversed(rows)), []))
    return table


def _format_cell(cell: object) -> str:
    if isinstance(cell, float) and cell.is_integer():
        # Spreadsheets store 15 significant digits. A longer number gets an exponent, so it is rejected as an id.
        return str(int(cell)) if abs(cell) < 1e15 else f"{cell:.16e}"
    return str(cell)
