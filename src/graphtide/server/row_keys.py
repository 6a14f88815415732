"""Validating the keys of a request's rows. The library reads an absent key as null, which would hide a typo."""

from collections.abc import Iterable, Mapping, Sequence
from difflib import get_close_matches
from itertools import chain

from graphtide.data.readers.roles import DEFAULT_NAMES, EVENT_ROLES
from graphtide.data.schema import EventColumns
from graphtide.errors import InputError
from graphtide.io.names import normalize_name
from graphtide.server.responses import Record

# Each column that the model reads, with the default names that may replace it. The key None is ignored.
type ColumnAliases = Mapping[str | None, Sequence[str]]

# The similarity of two four-letter names that differ by one typo.
_MIN_SIMILARITY = 0.75


def get_event_columns(columns: EventColumns) -> ColumnAliases:
    roles = {getattr(columns, role): DEFAULT_NAMES[role] for role in EVENT_ROLES}
    return roles | {name: () for name in columns.features if name not in roles}


def check_row_keys(field: str, rows: list[Record] | None, columns: ColumnAliases) -> None:
    """Raise if only some rows have the key of a column, or if none has it and another key resembles it.

    If a column is simply absent, the library decides whether it is required.
    """
    keys = dict.fromkeys(chain.from_iterable(rows or ()))
    spellings = {normalize_name(key): key for key in keys}
    resolved = {
        name: name if name in keys else _find_key(spellings, (name, *aliases))
        for name, aliases in columns.items()
        if name is not None
    }
    unused_keys = keys.keys() - resolved.values()
    for name, key in resolved.items():
        if key is None and not _find_misspelling(name, unused_keys):
            continue
        for number, row in enumerate(rows or (), 1):
            if key not in row:
                misspelling = _find_misspelling(key or name, unused_keys & row.keys())
                advice = f"Rename {misspelling!r}." if misspelling else "Add it, with null if the value is missing."
                raise InputError(f"{field}, row {number}: the key {key or name!r} is missing. {advice}")


def _find_key(spellings: Mapping[str, str], names: Iterable[str]) -> str | None:
    return next((spellings[name] for name in map(normalize_name, names) if name in spellings), None)


def _find_misspelling(name: str, keys: Iterable[str]) -> str | None:
    """The lengths must be close, since a key such as `action_id` is not a misspelling of `action`."""
    candidates = {key.casefold(): key for key in keys if abs(len(key) - len(name)) <= 1}
    matches = get_close_matches(name.casefold(), candidates, 1, _MIN_SIMILARITY)
    return candidates[matches[0]] if matches else None
