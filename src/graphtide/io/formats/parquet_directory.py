"""A directory of Parquet files as one table, with a column for each Hive partition key.

`pyarrow.dataset` would read the partition `user=007` as 7, and drop the columns that the first file lacks.
"""

import re
from collections.abc import Iterator, Sequence
from itertools import accumulate
from pathlib import Path
from urllib.parse import unquote

import pyarrow as pa

from graphtide.errors import InputError
from graphtide.io.arrays import concat_columns
from graphtide.io.column import RowProvenance
from graphtide.io.formats.parquet import ParquetTable, is_parquet_path
from graphtide.io.table import Table
from graphtide.runtime.mapped_columns import concatenate_rows

_NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"


class ParquetDirectoryTable(Table):
    def __init__(self, directory: Path) -> None:
        try:
            paths = list(_iter_data_files(directory))
        except OSError as error:
            raise InputError(f"Cannot read {error.filename}: {error.strerror}.") from None
        if not paths:
            raise InputError(f"{directory} contains no Parquet file. Pass a table, or a directory of Parquet files.")
        self.name = str(directory)
        self.parts = [(_open_part(path), _parse_partitions(path.relative_to(directory))) for path in paths]
        self.header = list({name: None for file, partitions in self.parts for name in (*file.header, *partitions)})
        offsets = list(accumulate((file.row_count for file, _ in self.parts), initial=0))
        locators = tuple(file.locate_row for file, _ in self.parts)
        self._provenance = RowProvenance(locators, tuple(offsets[:-1]), range(offsets[-1]))

    def read_columns(self, indices: Sequence[int]) -> list[pa.ChunkedArray]:
        names = [self.header[index] for index in indices]
        return [_concat_parts(parts) for parts in concatenate_rows(self._iter_parts(names), len(names))]

    def _iter_parts(self, names: Sequence[str]) -> Iterator[list[pa.ChunkedArray]]:
        row_count = len(self._provenance.rows)
        for index, (file, partitions) in enumerate(self._get_nonempty_parts()):
            columns = _read_part(file, partitions, names)
            if not index:
                row_bytes = sum(column.nbytes for column in columns) / max(file.row_count, 1)
                self.check_memory(row_count, row_count * row_bytes, len(names))
            yield columns

    def locate_row(self, row: int) -> str:
        return self._provenance.locate_row(row)

    def _read_first_batch(self) -> list[pa.ChunkedArray]:
        return _read_part(*self._get_nonempty_parts()[0], self.header)

    def _get_nonempty_parts(self) -> list[tuple[ParquetTable, dict[str, str | None]]]:
        return [part for part in self.parts if part[0].row_count] or self.parts[:1]


def _iter_data_files(directory: Path) -> Iterator[Path]:
    """Yield files in natural order, part-2 before part-10, without metadata such as _SUCCESS and .crc files."""
    for path in sorted(directory.iterdir(), key=lambda path: re.sub(r"\d+", lambda m: m[0].zfill(20), path.name)):
        if path.name in ("_delta_log", ".hoodie"):
            raise InputError(
                f"{directory} has the transaction log {path.name}, so its files may contain deleted rows. "
                "Open it with its own library and pass the Arrow dataset, or export it as Parquet."
            )
        if "=" not in path.name and path.name.startswith((".", "_", "README")):
            continue
        if path.is_dir():
            yield from _iter_data_files(path)
        elif path.is_file():
            yield path
        else:
            raise InputError(f"{path} is not a regular file. Remove it from the directory.")


def _open_part(path: Path) -> ParquetTable:
    """Hive and Athena write files without a suffix."""
    if path.suffix and not is_parquet_path(path):
        raise InputError(f"{path} is not named as a Parquet file. Move it out of the directory, or pass the files.")
    return ParquetTable(path)


def _parse_partitions(relative_path: Path) -> dict[str, str | None]:
    pairs = (name.split("=", 1) for name in relative_path.parent.parts if "=" in name)
    return {unquote(key): None if value == _NULL_PARTITION else unquote(value) for key, value in pairs}


def _read_part(file: ParquetTable, partitions: dict[str, str | None], names: Sequence[str]) -> list[pa.ChunkedArray]:
    """A column that is neither in the file nor a partition key is null."""
    stored_names = [name for name in names if name in file.header]
    stored = dict(zip(stored_names, file.read_columns(list(map(file.header.index, stored_names))), strict=True))
    return [
        stored[name] if name in stored else pa.chunked_array([pa.repeat(partitions.get(name), file.row_count)])
        for name in names
    ]


def _concat_parts(parts: Sequence[pa.ChunkedArray]) -> pa.ChunkedArray:
    """A part without values takes the type of the others."""
    dtype = next((part.type for part in parts if part.null_count < len(part)), parts[0].type)
    return concat_columns(
        [part if part.null_count < len(part) else pa.chunked_array([pa.nulls(len(part), dtype)]) for part in parts]
    )
