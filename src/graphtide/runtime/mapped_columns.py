"""Arrow columns that are written in chunks and, if large, kept in a temporary file instead of in memory."""

import mmap
from collections.abc import Iterable, Iterator
from itertools import groupby, pairwise
from threading import Lock
from typing import IO, Any
from weakref import WeakSet

import pyarrow as pa

from graphtide.runtime import mapped_arrays

_EVICTION_INTERVAL = 16
_mappings: WeakSet[mmap.mmap] = WeakSet()
_mappings_lock = Lock()


class ColumnBuilder:
    """Concatenates the parts of a column. Over MAX_IN_MEMORY_BYTES, it writes them to an unnamed Arrow IPC file."""

    def __init__(self) -> None:
        self._parts: list[pa.ChunkedArray] = []
        self._byte_count = 0
        self._file: IO[bytes] | None = None
        self._writer: Any = None
        self._schema: pa.Schema | None = None
        self._stream_offsets: list[int] = []

    def append(self, part: pa.ChunkedArray) -> None:
        self._parts.append(part)
        self._byte_count += part.get_total_buffer_size()
        if self._byte_count <= mapped_arrays.MAX_IN_MEMORY_BYTES:
            return
        with mapped_arrays.convert_write_errors():
            self._file = self._file or mapped_arrays.open_temporary_file(self)
            for table in (pa.table([values], [""]) for values in self._parts):
                if self._schema is None or table.schema != self._schema:  # An IPC stream has one schema.
                    self._stream_offsets.append(self._file.tell())
                    self._writer, self._schema = pa.ipc.new_stream(self._file, table.schema), table.schema
                for batch in iterate_with_eviction(table.to_batches() or [pa.record_batch([[]], table.schema)]):
                    self._writer.write_batch(batch)
            self._file.flush()
        self._parts.clear()

    def build(self) -> list[pa.ChunkedArray]:
        """One column for each run of parts that have the same type. Call it once."""
        if self._file is None:
            parts, self._parts = self._parts, []
            if len(parts) == 1:
                return parts
            runs = groupby(parts, lambda part: part.type)
            return [pa.chunked_array([chunk for part in run for chunk in part.chunks], dtype) for dtype, run in runs]
        with self._file:
            mapping = mmap.mmap(self._file.fileno(), 0, access=mmap.ACCESS_READ)
        with _mappings_lock:
            _mappings.add(mapping)
        buffer, spans = pa.py_buffer(mapping), pairwise([*self._stream_offsets, len(mapping)])
        streams = (pa.ipc.open_stream(buffer[start:stop]) for start, stop in spans)
        return [
            pa.chunked_array([batch[0] for batch in iterate_with_eviction(stream)], stream.schema[0].type)
            for stream in streams
        ]


def concatenate_rows(batches: Iterable[Iterable[pa.ChunkedArray]], column_count: int) -> list[list[pa.ChunkedArray]]:
    """The result of `ColumnBuilder.build` for each column. A batch has one part of every column."""
    builders = [ColumnBuilder() for _ in range(column_count)]
    for batch in batches:
        for builder, part in zip(builders, batch, strict=True):
            builder.append(part)
    return [builder.build() for builder in builders]


def evict_column_pages() -> None:
    """Remove all mapped columns from the resident set. They are read-only, so an access maps the same data again."""
    if hasattr(mmap, "MADV_DONTNEED"):
        with _mappings_lock:
            mappings = list(_mappings)
        for mapping in mappings:
            mapping.madvise(mmap.MADV_DONTNEED)


def iterate_with_eviction[T](chunks: Iterable[T]) -> Iterator[T]:
    """Yield `chunks`, and call `evict_column_pages` periodically, so that a scan keeps few of them resident."""
    for count, chunk in enumerate(chunks, 1):
        yield chunk
        if count % _EVICTION_INTERVAL == 0:
            evict_column_pages()
