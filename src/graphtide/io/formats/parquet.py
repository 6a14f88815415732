"""Parquet files."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import islice
from pathlib import Path
from typing import Any

import pyarrow as pa
lazy import pyarrow.parquet as pq

from graphtide.errors import InputError
from graphtide.io.compression import get_uncompressed_name, open_binary
from graphtide.io.table import SAMPLE_ROWS, Table
from graphtide.runtime.mapped_columns import concatenate_rows

BATCH_ROWS = 1 << 17


def is_parquet_path(path: Path) -> bool:
    return get_uncompressed_name(path).endswith((".parquet", ".pq", ".parquet.gzip"))


def _is_plain_parquet(path: Path) -> bool:
    """A name such as `a.parquet.gz` may also denote the codec of the pages within the file."""
    with suppress(OSError), path.open("rb") as stream:
        return stream.read(4) == b"PAR1"
    return False


class ParquetTable(Table):
    def __init__(self, path: Path) -> None:
        self.name, self.path, self._buffer = str(path), path, None
        if not _is_plain_parquet(path):  # Parquet needs random access, which a compressed stream lacks.
            with open_binary(path) as stream:
                self._buffer = stream.read()
        with self._open_file() as file:
            self.header, self.row_count = file.schema_arrow.names, file.metadata.num_rows

    def read_columns(self, indices: Sequence[int]) -> list[pa.ChunkedArray]:
        names = [self.header[index] for index in indices]
        with self._open_file() as file:
            columns = concatenate_rows(self._iter_batches(file, names), len(names))
            if all(columns):
                return [parts[0] for parts in columns]
            return list(file.schema_arrow.empty_table().select(names).columns)

    def _iter_batches(self, file: Any, names: list[str]) -> Iterator[list[pa.ChunkedArray]]:
        for index, batch in enumerate(file.iter_batches(BATCH_ROWS, columns=names)):
            if not index:
                self.check_memory(self.row_count, batch.nbytes * self.row_count / max(len(batch), 1), len(names))
            yield [pa.chunked_array([column]) for column in batch.select(names).columns]

    def _read_first_batch(self) -> list[pa.ChunkedArray]:
        with self._open_file() as file:
            return list(pa.Table.from_batches(islice(file.iter_batches(SAMPLE_ROWS), 1), file.schema_arrow).columns)

    @contextmanager
    def _open_file(self) -> Iterator[Any]:
        try:
            if self._buffer is None:
                with pa.OSFile(str(self.path)) as stream:
                    yield pq.ParquetFile(stream, pre_buffer=False)
            else:
                yield pq.ParquetFile(pa.BufferReader(self._buffer), pre_buffer=False)
        except (OSError, KeyError, pa.ArrowException) as error:
            raise InputError(f"Cannot read {self.name} as Parquet: {error}") from None
