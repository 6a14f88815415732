"""Text files, optionally compressed."""

import codecs
import io
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from graphtide.errors import InputError, format_option
from graphtide.io.compression import open_binary


@contextmanager
def open_text(path: Path, encoding: str | None) -> Iterator[IO[str]]:
    """Line endings are preserved, and a UTF-8 BOM is skipped."""
    codec = "utf-8-sig" if codecs.lookup(encoding or "utf-8").name == "utf-8" else encoding
    try:
        with open_binary(path) as binary, io.TextIOWrapper(binary, codec, newline="") as stream:
            yield stream
    except UnicodeError:
        raise build_encoding_error(path, encoding) from None


def build_encoding_error(path: Path, encoding: str | None, problem: str = "is not") -> InputError:
    return InputError(
        f"{path} {problem} {encoding or 'UTF-8'} text. Convert it, or train with {format_option('encoding')} "
        "set to its encoding, such as cp1252 or utf-16."
    )
