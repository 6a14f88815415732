"""Column roles, such as source, destination and time, and their default column names."""

from collections.abc import Collection, Iterable, Mapping, Sequence

from graphtide.data.readers.keys import infer_time_name
from graphtide.data.schema import EventColumns, SnapshotColumns
from graphtide.errors import InputError, format_option
from graphtide.io.names import TIME_NAMES, is_position, normalize_name
from graphtide.io.resolver import ColumnSpec, find_columns, resolve_columns
from graphtide.io.table import Table

# These names give the direction of an event but no node type, so both endpoints share one id space.
UNTYPED_ENDPOINTS = [("src", "dst"), ("source", "target"), ("from", "to"), ("sender", "receiver")]
UNTYPED_ENDPOINTS += [("source", "destination"), ("sender", "recipient")]
UNTYPED_ENDPOINTS += [(f"{src}_id", f"{dst}_id") for src, dst in UNTYPED_ENDPOINTS]
ENDPOINT_NAMES = [*UNTYPED_ENDPOINTS, ("user", "item"), ("user_id", "item_id")]

_ROLES = {
    "src": ("source", [src for src, _ in UNTYPED_ENDPOINTS]),
    "dst": ("destination", [dst for _, dst in UNTYPED_ENDPOINTS]),
    "time": ("time", TIME_NAMES),
    "type": ("event type", ["type", "event_type"]),
    "src_type_column": ("source's node type", ["src_type"]),
    "dst_type_column": ("destination's node type", ["dst_type"]),
    "node": ("node", ["node", "node_id", "id"]),
    "weight": ("weight", ["weight"]),
    "edge_time": ("time", TIME_NAMES),
}
ROLE_DESCRIPTIONS = {role: description for role, (description, _) in _ROLES.items()}
DEFAULT_NAMES = {role: names for role, (_, names) in _ROLES.items()}
TYPE_ROLES = ("type", "src_type_column", "dst_type_column")
EVENT_ROLES = ("src", "dst", "time", *TYPE_ROLES)


def get_column_names(columns: EventColumns | SnapshotColumns, roles: Iterable[str]) -> dict[str, str | None]:
    return {role: getattr(columns, role) for role in roles}


def get_candidate_names(names: Mapping[str, str | None]) -> list[str]:
    """The explicit and the default column names of the roles in `names`, which identify a header row."""
    parts = [part for name in names.values() if name and "," in name for part in name.split(",")]
    return [name for role, explicit in names.items() for name in (explicit, *DEFAULT_NAMES[role]) if name] + parts


def get_expected_names(columns: EventColumns) -> list[str]:
    """The names that identify the header row of an event table."""
    endpoints = [name for pair in ENDPOINT_NAMES for name in pair]
    return [*get_candidate_names(get_column_names(columns, EVENT_ROLES)), *columns.features, *endpoints]


def resolve_roles(
    table: Table,
    names: Mapping[str, str | None],
    *,
    optional: Collection[str] = (),
    defaults: Mapping[str, Sequence[str]] = DEFAULT_NAMES,
    from_schema: bool = False,
) -> dict[str, int]:
    """The column index of each role in `names`. See `resolve_columns`."""
    for role in names.keys() & {"time", "edge_time"} if not from_schema else ():
        names = {**names, role: names[role] or infer_time_name(table, defaults[role], use_fields=role == "time")}
    specs = {
        role: ColumnSpec(
            ROLE_DESCRIPTIONS[role], role, name, defaults[role], role not in optional, role not in TYPE_ROLES
        )
        for role, name in names.items()
    }
    return resolve_columns(table, specs, from_schema=from_schema)


def infer_event_roles(table: Table, columns: EventColumns) -> dict[str, int]:
    """The column index of each role in an event table that has no schema yet."""
    features = set(map(normalize_name, columns.features))
    defaults = DEFAULT_NAMES | {
        role: [name for name in DEFAULT_NAMES[role] if normalize_name(name) not in features] for role in TYPE_ROLES
    }
    # A complete pair has priority, so that a `source` column is ignored if there are also `user` and `item`.
    pairs = [pair for pair in ENDPOINT_NAMES if all(find_columns(table, [name]) for name in pair)] or ENDPOINT_NAMES
    for side, endpoint in enumerate(("src", "dst")):
        constant, column = f"{endpoint}_type", f"{endpoint}_type_column"
        defaults[endpoint] = [pair[side] for pair in pairs]
        if getattr(columns, constant) is not None:
            if getattr(columns, column) is not None:
                raise InputError(f"Pass either {format_option(constant)} or {format_option(column)}, not both.")
            defaults[column] = []
    return resolve_roles(table, get_column_names(columns, EVENT_ROLES), optional=TYPE_ROLES, defaults=defaults)


def resolve_event_roles(table: Table, columns: EventColumns, optional: Collection[str] = ()) -> dict[str, int]:
    """The column index of each role that the schema's `columns` use."""
    names = {role: name for role in EVENT_ROLES if (name := getattr(columns, role)) is not None}
    if not table.has_header and len(table.header) > 2:  # The extra columns would otherwise be ignored silently.
        optional = [role for role in optional if not is_position(names.get(role))]
    return resolve_roles(table, names, optional=optional, from_schema=True)
