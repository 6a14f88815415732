"""Arrays that are written in chunks and, if large, kept in a temporary file instead of in memory."""

import mmap
import tempfile
import weakref
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from graphtide.errors import GraphtideError

MAX_IN_MEMORY_BYTES = 32 << 20
CHUNK_ROWS = 1 << 20


class ArrayBuilder:
    """Concatenates chunks of one dtype and row shape.

    A result over MAX_IN_MEMORY_BYTES maps an unnamed file copy-on-write. The operating system can evict its pages until
    they are written, and a forked process gets its own copy, as with any array.
    """

    def __init__(self, chunks: Iterable[NDArray[Any]] = ()) -> None:
        self._chunks: list[NDArray[Any]] = []  # Once there is a file, only an empty one, for the dtype and row shape.
        self._file: IO[bytes] | None = None
        self._byte_count = 0
        for chunk in chunks:
            self.append(chunk)

    def __reduce__(self) -> tuple[Any, ...]:
        return ArrayBuilder, ([self.build()],)

    def append(self, chunk: NDArray[Any]) -> None:
        self._chunks.append(chunk)
        self._byte_count += chunk.nbytes
        if self._byte_count <= MAX_IN_MEMORY_BYTES:
            return
        with convert_write_errors():
            self._file = self._file or open_temporary_file(self)
            self._file.writelines(np.ascontiguousarray(part).data for part in self._chunks if part.size)
            self._file.flush()
        self._chunks = [chunk[:0].copy()]

    def build(self) -> NDArray[Any]:
        """Each call returns an independent array. There must be at least one chunk."""
        if self._file is None:
            return np.concatenate(self._chunks)
        mapping, empty = mmap.mmap(self._file.fileno(), 0, access=mmap.ACCESS_COPY), self._chunks[0]
        return np.frombuffer(mapping, empty.dtype).reshape(-1, *empty.shape[1:])


def open_temporary_file(owner: object) -> IO[bytes]:
    """An unnamed file that is closed with `owner` at the latest, for a builder that is abandoned after an error."""
    file = tempfile.TemporaryFile(prefix="graphtide-")  # noqa: SIM115

    def close_file() -> None:
        with suppress(OSError):  # On a full disk, flushing fails again.
            file.close()

    weakref.finalize(owner, close_file)
    return file


@contextmanager
def convert_write_errors() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise GraphtideError(f"Cannot write a temporary file: {error}. Set TMPDIR to a disk with space.") from None


def concatenate_chunks(chunks: Iterable[NDArray[Any]]) -> NDArray[Any]:
    return ArrayBuilder(chunks).build()


def iterate_chunks(row_count: int, chunk_rows: int | None = None) -> Iterator[slice]:
    """At least one slice, which together cover `row_count` rows. Their size bounds NumPy's temporary arrays."""
    size = chunk_rows or CHUNK_ROWS
    return (slice(start, min(start + size, row_count)) for start in range(0, max(row_count, 1), size))
