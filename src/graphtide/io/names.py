"""Normalization and formatting of column names."""

import re
from collections.abc import Iterable
from functools import lru_cache

TIME_NAMES = ["time", "timestamp", "date", "datetime"]


@lru_cache(maxsize=4096)
def normalize_name(name: str) -> str:
    """Remove case, whitespace, hyphens and underscores."""
    return re.sub(r"[\s_-]+", "", name).casefold()


def is_position(name: str | None) -> bool:
    """Whether `name` is a 1-based column position."""
    return name is not None and name.isascii() and name.isdecimal() and not name.startswith("0")


def format_names(names: Iterable[str], limit: int = 20) -> str:
    """Quote up to `limit` names for a message."""
    quoted = [repr(name[:60]) for name in names]
    return ", ".join(quoted[:limit]) + (f" and {len(quoted) - limit} more" if len(quoted) > limit else "")
