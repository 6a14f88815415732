"""Options for parsing text. The command line imports this module, so it depends only on pydantic."""

from typing import Literal

from pydantic import Field, field_validator

from graphtide.settings import Settings

DateOrder = Literal["dmy", "mdy", "ymd", "ydm"]


class TextOptions(Settings):
    """How text files are parsed."""

    encoding: str | None = None
    """The encoding of text files, such as cp1252 or utf-16. Default: UTF-8."""
    decimal: Literal[".", ","] | None = None
    """The decimal mark, for ambiguous numbers such as 1,234."""
    delimiter: str | None = Field(default=None, pattern=r'^[^"\r\n]+$')
    """The field delimiter of text files, such as :: or \\t. A space means any whitespace. Default: detected."""
    skip_rows: int | None = Field(default=None, ge=0)
    """The number of lines above the table in text files. Default: detected within the first 50 lines."""
    quoting: bool | None = None
    """Whether double quotes enclose fields. Default: true, except in a tab-delimited file with unbalanced quotes."""
    id_format: Literal["text", "number"] | None = None
    """`text` keeps 007 distinct from 7, and NA as an id. `number` merges 007 with 7. Default: reject such ambiguity."""
    missing_ids: tuple[str, ...] = ()
    """Values that mean a missing id, such as NA or -1."""

    @field_validator("missing_ids", mode="before")
    @classmethod
    def _stringify_ids(cls, ids: object) -> object:
        return tuple(map(str, ids if isinstance(ids, list | tuple | set) else [] if ids is None else [ids]))

    @field_validator("encoding")
    @classmethod
    def _validate_encoding(cls, encoding: str | None) -> str | None:
        try:
            "a".encode(encoding or "utf-8")
        except LookupError:
            raise ValueError("there is no such encoding") from None
        return encoding
