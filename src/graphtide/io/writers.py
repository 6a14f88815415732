"""Writing a data frame as CSV, TSV, Parquet, Arrow IPC or a workbook."""

import os
import sys
import uuid
from collections.abc import Iterator
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
lazy import pyarrow.parquet as pq

from graphtide.errors import InputError
from graphtide.io.compression import get_uncompressed_name, wrap_codec
from graphtide.io.formats.arrow import IPC_SUFFIXES
from graphtide.io.formats.parquet import is_parquet_path
from graphtide.io.formats.workbook_writer import write_workbook
from graphtide.io.formulas import FORMULA_START, escape_formulas
from graphtide.io.table import PandasTable


def write_table(frame: pd.DataFrame, path: str | os.PathLike[str] | None) -> None:
    """Replace `path` atomically, in the format of its suffix. If `path` is None or "-", write CSV to stdout."""
    source = PandasTable(frame.reset_index(drop=True))
    table = pa.table(source.read_all(), names=source.header)
    try:
        if path is None or str(path) == "-":
            _print_csv(table)
        else:
            _replace_file(table, Path(path).expanduser())
    except BrokenPipeError:
        raise  # The consumer closed the pipe, which is not an input error.
    except (OSError, pa.ArrowException) as error:
        reason = getattr(error, "strerror", None) or error
        raise InputError(f"Cannot write {path or 'the table'}: {reason}. Choose another output path.") from None


def _print_csv(table: pa.Table) -> None:
    blocks = _encode_csv(table, ",")
    if hasattr(sys.stdout, "buffer"):  # Write bytes, so that the locale cannot alter an id.
        sys.stdout.flush()
        sys.stdout.buffer.writelines(blocks)
    else:
        sys.stdout.writelines(block.decode() for block in blocks)
    sys.stdout.flush()


def _replace_file(table: pa.Table, path: Path) -> None:
    if path.exists() and not path.is_file():  # A pipe or a device must not be replaced.
        _write_file(table, path, final_path=path)
        return
    target = path.resolve()
    temporary_path = target.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        _write_file(table, temporary_path, final_path=path)
        if target.exists():
            temporary_path.chmod(target.stat().st_mode)
        temporary_path.replace(target)
    finally:
        temporary_path.unlink(missing_ok=True)


def _write_file(table: pa.Table, path: Path, *, final_path: Path) -> None:
    name = get_uncompressed_name(final_path)
    with path.open("wb") as raw, wrap_codec(raw, final_path, "wb") as stream:
        if is_parquet_path(final_path):
            pq.write_table(table, stream)
        elif name.endswith(IPC_SUFFIXES):
            with (pa.ipc.new_stream if name.endswith(".arrows") else pa.ipc.new_file)(stream, table.schema) as writer:
                writer.write_table(table)
        elif final_path.suffix.lower() == ".xlsx":
            write_workbook(_downcast_table(table), stream)
        else:
            stream.writelines(_encode_csv(table, "\t" if name.endswith(".tsv") else ","))


def _encode_csv(table: pa.Table, delimiter: str) -> Iterator[bytes]:
    """Arrow's CSV writer quotes either all strings or none, and would write the id 7 as "7"."""
    yield (delimiter.join(_format_cells(pa.array(table.column_names), delimiter).to_pylist()) + "\n").encode()
    for batch in _downcast_table(table).to_batches(max_chunksize=100_000):
        cells = [pc.fill_null(_format_cells(column, delimiter), "") for column in batch.columns]
        lines = pc.binary_join_element_wise(*cells, delimiter)
        if len(lines):
            block = pc.binary_join(pa.ListArray.from_arrays([0, len(lines)], lines), "\n")[0]
            yield block.as_buffer().to_pybytes() + b"\n"


def _downcast_table(table: pa.Table) -> pa.Table:
    return pa.table([_downcast_timestamps(column) for column in table.columns], names=table.column_names)


def _downcast_timestamps(values: pa.ChunkedArray) -> pa.ChunkedArray:
    """Arrow prints every digit of a timestamp's unit, so cast to the coarsest lossless type."""
    if pa.types.is_timestamp(values.type) and values.type.tz is None:
        for unit, dtype in (("day", pa.date32()), ("second", pa.timestamp("s"))):
            if pc.all(pc.equal(pc.floor_temporal(values, unit=unit), values)).as_py():
                return pc.cast(values, dtype)
    elif pa.types.is_timestamp(values.type) and values.type.tz != "UTC":  # A cast would write +0900 for +09:00.
        return pc.strftime(values, "%Y-%m-%d %H:%M:%S%Ez")
    return values


def _format_cells(values: pa.Array, delimiter: str) -> pa.Array:
    strings = pc.cast(values, pa.string())
    if pa.types.is_integer(values.type) or pa.types.is_floating(values.type):
        return strings
    strings = escape_formulas(strings)
    # A spreadsheet may also split at the other delimiters, and would then find a formula within a cell.
    needs_quotes = pc.match_substring_regex(strings, f'["\r\n{delimiter}]|[,;\t]{FORMULA_START}')
    if not pc.any(needs_quotes).as_py():
        return strings
    quoted = pc.binary_join_element_wise('"', pc.replace_substring(strings, '"', '""'), '"', "")
    return pc.if_else(needs_quotes, quoted, strings)
