"""Compressed files and members of zip archives, as binary streams. A member's path is `archive.zip/member`."""

import bz2
import gzip
import lzma
import zipfile
import zlib
from collections.abc import Callable, Iterator
from compression import zstd
from contextlib import contextmanager, nullcontext
from functools import partial
from pathlib import Path
from typing import IO, Any

from graphtide.errors import InputError
from graphtide.io.names import format_names
from graphtide.io.sql_query import redact_passwords

CODECS: dict[str, Callable[..., Any]] = {
    ".gz": partial(gzip.open, compresslevel=3),
    ".zst": zstd.open,
    ".zstd": zstd.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
}
# zipfile raises RuntimeError for an encrypted member or an unsupported compression method.
_READ_ERRORS = OSError, EOFError, RuntimeError, zlib.error, zstd.ZstdError, lzma.LZMAError, zipfile.BadZipFile


def get_uncompressed_name(path: Path) -> str:
    """The lowercase file name without a compression suffix."""
    return (path.stem if path.suffix.lower() in CODECS else path.name).lower()


def resolve_file(path: Path) -> Path:
    """Check that `path` is a file or an archive's member. An archive with one member resolves to that member."""
    if (archive_path := _find_archive(path)) is None:
        if not path.is_file():
            problem = "is not a regular file" if path.exists() else "does not exist"
            raise InputError(f"{redact_passwords(str(path))} {problem}. Pass the path of a local file.")
        return path
    with _convert_read_errors(archive_path), zipfile.ZipFile(archive_path) as archive:
        names = [name for name in archive.namelist() if not name.endswith("/") and not Path(name).name.startswith(".")]
    # Concatenation, unlike joining, keeps a member with an absolute name below the archive.
    members = [Path(f"{archive_path}/{name}") for name in names]
    if path in members or (path == archive_path and len(members) == 1):
        return path if path in members else members[0]
    if not members:
        raise InputError(f"{archive_path} contains no file. Pass an archive with a table.")
    raise InputError(f"{archive_path} contains {format_names(names)}. Pass one of them, as in {members[0]}.")


@contextmanager
def open_binary(path: Path) -> Iterator[IO[bytes]]:
    """Open `path` for reading, and decompress it according to its suffix."""
    with open_raw(path) as (raw, _), wrap_codec(raw, path, "rb") as stream:
        yield stream


def wrap_codec(raw: IO[bytes], path: Path, mode: str) -> Any:
    """A context manager for `raw`, compressed or decompressed according to the suffix of `path`."""
    codec = CODECS.get(path.suffix.lower())
    return codec(raw, mode) if codec else nullcontext(raw)


def estimate_data_bytes(path: Path) -> float:
    """The uncompressed size. For a compressed file it is extrapolated from the first 4 MB."""
    with open_raw(path) as (raw, size), wrap_codec(raw, path, "rb") as stream:
        return size if stream is raw else len(stream.read(1 << 22)) * size / max(raw.tell(), 1)


@contextmanager
def open_raw(path: Path) -> Iterator[tuple[Any, int]]:
    """Yield the stream and the size of a file or an archive's member, without applying the codec of its suffix."""
    with _convert_read_errors(path):
        if (archive_path := _find_archive(path.parent)) is None:
            with path.open("rb") as raw:
                yield raw, path.stat().st_size
            return
        with zipfile.ZipFile(archive_path) as archive:
            members = {Path(f"{archive_path}/{member.filename}"): member for member in archive.infolist()}
            if path not in members:
                raise FileNotFoundError("the archive has no such member")
            with archive.open(members[path]) as member_stream:
                yield member_stream, members[path].file_size


def _find_archive(path: Path) -> Path | None:
    return next((item for item in (path, *path.parents) if item.suffix.lower() == ".zip" and item.is_file()), None)


@contextmanager
def _convert_read_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except _READ_ERRORS as error:
        raise InputError(f"Cannot read {path}: {error}. Check that the file is complete and readable.") from None
