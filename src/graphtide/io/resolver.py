"""Column resolution: maps the columns that a caller needs to their indices in a table's header."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from graphtide.errors import InputError, format_option
from graphtide.io.names import format_names, is_position, normalize_name
from graphtide.io.table import Table

_PART_PREFIX = "part "
"""If a spec names several columns, as "Date,Time" does, their keys are `time`, `part 1 time` and so on."""


class ColumnSpec(NamedTuple):
    description: str
    """What the column contains, for error messages."""
    option: str
    """The parameter that selects the column."""
    name: str | None
    default_names: Sequence[str]
    required: bool = True
    exclusive: bool = True
    """Two exclusive specs cannot name the same column."""


def resolve_columns(table: Table, specs: Mapping[str, ColumnSpec], *, from_schema: bool = False) -> dict[str, int]:
    """Find each spec's column by `name`, or else among the unused columns by `default_names`.

    A name that the user passed must exist. With `from_schema` the names are stored ones that no option can
    override, so a missing name falls back to `default_names`.
    """
    indices: dict[str, int] = {}
    for key, spec in specs.items():
        if spec.name is None:
            continue
        if parts := find_column_parts(table, spec.name):
            index: int | None = parts[0]
            indices |= {f"{_PART_PREFIX}{number} {key}": part for number, part in enumerate(parts) if number}
        elif from_schema:
            index = find_column(table, spec.name)
        else:
            index = require_column(table, spec.name, f"Select one of them with {format_option(spec.option)}.")
        for other in (specs[other_key] for other_key in specs if not parts and indices.get(other_key, -1) == index):
            if spec.exclusive and other.exclusive:
                options = f"{format_option(other.option)} and {format_option(spec.option)}"
                raise InputError(f"{table.name}: {options} are both {spec.name!r}. Select different columns.")
        if index is not None:
            indices[key] = index
    for key, spec in specs.items():
        if key in indices:
            continue
        candidates = [index for index in find_columns(table, spec.default_names) if index not in indices.values()]
        if len(candidates) == 1:
            indices[key] = candidates[0]
        elif candidates or spec.required:
            raise _build_resolution_error(table, spec, candidates, from_schema)
    return indices


def find_column_parts(table: Table, name: str) -> list[int]:
    """The indices of a comma-separated list of columns. Empty if one is absent, or if `name` is a column itself."""
    if "," in name and find_column(table, name) is None:
        with suppress(InputError):
            return [require_column(table, part) for part in name.split(",")]
    return []


def group_key_parts(indices: Mapping[str, int]) -> dict[str, list[int]]:
    """The indices of each spec's columns, given the result of `resolve_columns`."""
    groups = {key: [index] for key, index in indices.items() if not key.startswith(_PART_PREFIX)}
    for key in (key for key in indices if key not in groups):
        groups[key.split(" ", 2)[2]].append(indices[key])
    return groups


def get_key_names(table: Table, indices: Mapping[str, int]) -> dict[str, str]:
    """The `name` that selects each spec's columns."""
    return {key: ",".join(table.header[index] for index in parts) for key, parts in group_key_parts(indices).items()}


def find_columns(table: Table, names: Collection[str]) -> list[int]:
    """The indices of all columns that match one of `names` after normalization."""
    normalized = set(map(normalize_name, names))
    return [index for index, name in enumerate(table.header) if normalize_name(name) in normalized]


def find_column(table: Table, name: str) -> int | None:
    """The index of the column `name`. An exact match has priority over a normalized one."""
    indices = [index for index, other in enumerate(table.header) if other == name] or find_columns(table, [name])
    if len(indices) > 1:
        raise InputError(f"{table.name} has {len(indices)} columns called {name!r}. Rename all but one.")
    return indices[0] if indices else None


def require_column(table: Table, name: str, advice: str = "Check the spelling.") -> int:
    """Like `find_column`, but raises if there is no match. A number that matches no name is a 1-based position."""
    index = find_column(table, name)
    if index is None and is_position(name) and int(name) <= len(table.header):
        return int(name) - 1
    if index is None:
        raise InputError(f"{table.name} has no column {name!r}. {_describe_header(table)} {advice}")
    return index


def _build_resolution_error(table: Table, spec: ColumnSpec, candidates: list[int], from_schema: bool) -> InputError:
    name, option = spec.name or spec.default_names[0], format_option(spec.option)
    if from_schema:
        advice = f"Name the column {name!r}."
    elif table.has_header:
        advice = f"Select the column with {option}, or name it {name!r}."
    else:
        advice = f"Pass its 1-based position with {option}, pass {format_option('format')}, or add a header."
    if candidates:
        names = format_names(table.header[index] for index in candidates)
        if not from_schema and spec.description == "time":
            joined = format_option(spec.option, ",".join(table.header[index] for index in candidates))
            advice += f" If they are a date and a time of day, pass {joined}."
        return InputError(f"{table.name}: each of {names} could be the {spec.description}. {advice}")
    column = f"column {name!r}" if spec.name else "column"
    return InputError(f"{table.name} has no {column} for the {spec.description}. {_describe_header(table)} {advice}")


def _describe_header(table: Table) -> str:
    if not table.has_header:
        return f"It has no header, and its first row is {format_names(table.sample_rows[0], 8)}."
    return f"Its columns are {format_names(table.header)}." if table.header else "It has no columns."
