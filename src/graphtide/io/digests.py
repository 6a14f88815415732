"""Hashes of a table's content, which do not depend on its name or location."""

import hashlib
import json
from pathlib import Path

import pyarrow as pa

from graphtide.io.compression import open_raw, resolve_file
from graphtide.io.formats.database import QueryTable
from graphtide.io.formats.parquet_directory import ParquetDirectoryTable


def compute_digest(source: Path | QueryTable) -> str:
    """The SHA-256 of a file, of a directory's files and partition values, or of a query's result."""
    if isinstance(source, QueryTable):
        sink = pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, source.result.schema) as writer:
            writer.write_table(source.result)
        return hashlib.sha256(sink.getvalue()).hexdigest()
    if (path := source.expanduser()).is_dir():
        parts = [(compute_digest(file.path), partitions) for file, partitions in ParquetDirectoryTable(path).parts]
        return hashlib.sha256(json.dumps(parts).encode()).hexdigest()
    with open_raw(resolve_file(path)) as (stream, _):
        return hashlib.file_digest(stream, "sha256").hexdigest()
