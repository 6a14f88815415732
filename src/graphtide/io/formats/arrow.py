"""Arrow streams, datasets and IPC files. Polars and DuckDB objects are recognized without importing their libraries."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

import pyarrow as pa

from graphtide.errors import InputError
from graphtide.io.compression import estimate_data_bytes, open_binary
from graphtide.io.table import SAMPLE_ROWS, ArrayTable, Table
from graphtide.runtime.memory import require_memory

IPC_SUFFIXES = ".arrow", ".arrows", ".feather", ".ipc"


@runtime_checkable
class ArrowStream(Protocol):
    def __arrow_c_stream__(self, requested_schema: Any = None) -> Any: ...


@runtime_checkable
class ArrowDataset(Protocol):
    def scanner(self) -> Any: ...


@runtime_checkable
class ArrowScanner(Protocol):
    def to_reader(self) -> Any: ...


@runtime_checkable
class PolarsLazyFrame(Protocol):
    def collect_schema(self) -> Any: ...


@runtime_checkable
class DuckDbResult(Protocol):
    def to_arrow_reader(self) -> Any: ...


ArrowSource = ArrowStream | ArrowDataset | ArrowScanner | PolarsLazyFrame | DuckDbResult


def open_arrow_source(source: Any) -> Table:
    """Anything but a dataset is read once and whole: a second evaluation may have no rows, or another row order."""
    type_name = type(source).__name__
    try:
        if not isinstance(source, ArrowStream):
            if isinstance(source, ArrowDataset):
                return DatasetTable(source)
            if isinstance(source, PolarsLazyFrame):
                source = source.collect()  # type: ignore[attr-defined]
            else:
                source = source.to_reader() if isinstance(source, ArrowScanner) else source.to_arrow_reader()
        if isinstance(source, PolarsLazyFrame):  # Also an eager frame. Arrow has no 128-bit integers.
            dtypes = source.collect_schema().items()
            source = source.cast({name: str for name, dtype in dtypes if str(dtype).endswith("Int128")})  # type: ignore[attr-defined]
        table = source if isinstance(source, pa.Table) else pa.table(source)
    except MemoryError:
        raise
    except Exception as error:  # Each library has its own exception types.
        raise InputError(f"Cannot read this {type_name} as a table of columns: {error}") from None
    return ArrayTable(table.column_names, table.columns)


def read_ipc_file(path: Path) -> Table:
    """Read the IPC file format, which is Feather 2, or the IPC stream format."""
    require_memory(estimate_data_bytes(path), f"Reading {path}", "Save it as Parquet, which is read by column.")
    with open_binary(path) as stream:
        data = stream.read()
    try:
        table = (pa.ipc.open_file if data.startswith(b"ARROW1") else pa.ipc.open_stream)(data).read_all()
        table.validate(full=True)  # Arrow does not check the offsets of a corrupt file.
    except (OSError, pa.ArrowException) as error:
        raise InputError(f"Cannot read {path} as Arrow IPC: {error}") from None
    return ArrayTable(table.column_names, table.columns, str(path))


class DatasetTable(Table):
    """A `pyarrow.dataset.Dataset`, of which only the requested columns are scanned."""

    name = "the dataset"

    def __init__(self, dataset: Any) -> None:
        self.header, self._dataset = dataset.schema.names, dataset

    def read_columns(self, indices: Sequence[int]) -> list[pa.ChunkedArray]:
        try:
            return list(self._dataset.to_table(columns=[self.header[index] for index in indices]).columns)
        except (OSError, pa.ArrowException) as error:
            raise InputError(f"Cannot read {self.name}: {error}") from None

    def _read_first_batch(self) -> list[pa.ChunkedArray]:
        return list(self._dataset.head(SAMPLE_ROWS).columns)
