"""Reading a table as far as possible, and choosing the commands to suggest."""

from collections.abc import Mapping, Sequence

from graphtide.cli.arguments.options import TableArgument
from graphtide.cli.inspection.shell import format_command
from graphtide.cli.inspection.summary import ColumnSummary, MemoryEstimate, Suggestion, TableSummary
from graphtide.data.readers.events import read_events
from graphtide.data.readers.ids import SharedIdsError
from graphtide.data.readers.layouts import apply_layout_defaults, open_event_tables
from graphtide.data.readers.preview import TablePreview
from graphtide.data.readers.roles import ROLE_DESCRIPTIONS, get_expected_names
from graphtide.data.readers.snapshots.array_sources import is_array_source, open_array_readings
from graphtide.data.schema import DATE_CLOCK, EventColumns, SnapshotColumns
from graphtide.data.statistics import compute_event_statistics
from graphtide.data.times import format_time
from graphtide.errors import InputError
from graphtide.io.options import TextOptions
from graphtide.io.resolver import find_column
from graphtide.links.data.memory_estimate import DatasetSize
from graphtide.links.settings import LinkSettings
from graphtide.runtime.memory import get_available_bytes

_EXAMPLES_PER_COLUMN = 3


def summarize_tables(
    paths: list[TableArgument],
    columns: EventColumns,
    node_table: TableArgument | None,
    node_features: tuple[str, ...],
    *,
    in_utc: bool,
) -> TableSummary:
    """With `in_utc`, dates that had UTC offsets are given in UTC, for programs to compare."""
    if is_array_source(paths[0]):
        table = open_array_readings(paths[0], SnapshotColumns(), from_schema=False)
        return _summarize_readings(TablePreview(table, columns), paths, columns, {"target": table.header[2]})
    table = open_event_tables(paths, get_expected_names(columns), columns)[0]
    options = dict(columns) | {"node_table": node_table, "node_features": node_features}
    try:
        events = read_events(paths, node_table=node_table, node_features=node_features, **dict(columns))
    except InputError as error:
        preview = TablePreview(table, apply_layout_defaults(columns, table))
        if reading_options := preview.suggest_readings_options():
            return _summarize_readings(preview, paths, columns, reading_options)
        roles = {index: ROLE_DESCRIPTIONS[role] for role, parts in preview.roles.items() for index in parts}
        suggestions = _suggest_fixes(error, preview, paths, options)
        return TableSummary(columns=_summarize_columns(preview, roles), problem=str(error), next=suggestions)

    schema = events.schema
    preview = TablePreview(table, schema.columns)
    roles = {
        i: ROLE_DESCRIPTIONS[role]
        for role, parts in preview.roles.items()
        for i in parts
        if getattr(schema.columns, role)
    }
    for dtype, names in (("numeric", schema.numeric_features), ("categorical", schema.categorical_features)):
        indices = (find_column(table, name) for name in names)
        roles = {index: f"{dtype} feature" for index in indices if index is not None} | roles
    suggestions = [_suggest_training("To train", "links", paths, options)]
    if schema.columns.type is None:
        suggestions += [
            _suggest_training(f"If {name!r} is the event type", "links", paths, options | {"type": name})
            for name in (table.header[index] for index in preview.guess_type_columns() if index not in roles)
        ]
    stream = compute_event_statistics(events)
    if in_utc and schema.clock.offsets == "required":
        first_time, last_time = (format_time(ticks, DATE_CLOCK) for ticks in events.time[[0, -1]])
        stream = stream.model_copy(update={"first_time": first_time, "last_time": last_time})
    training_bytes = DatasetSize.from_events(events).estimate_training_bytes(LinkSettings())
    return TableSummary(
        columns=_summarize_columns(preview, roles),
        format=schema.columns.format,
        stream=stream,
        memory=MemoryEstimate(training_bytes=training_bytes, available_bytes=get_available_bytes()),
        next=suggestions,
    )


def _suggest_training(
    purpose: str, task: str, paths: Sequence[TableArgument], options: Mapping[str, object]
) -> Suggestion:
    return Suggestion(purpose=purpose, command=format_command(f"train {task}", paths, {**options, "output": "model"}))


def _suggest_fixes(
    error: InputError, preview: TablePreview, paths: Sequence[TableArgument], options: dict[str, object]
) -> list[Suggestion]:
    if isinstance(error, SharedIdsError):
        node_types = {
            "If an id in both columns is one node": {"src_type": "node", "dst_type": "node"},
            "If an id in both columns is two nodes": {"src_type": "source", "dst_type": "destination"},
        }
        return [_suggest_training(purpose, "links", paths, options | types) for purpose, types in node_types.items()]
    missing = {role: "COLUMN" for role in ("src", "dst", "time") if role not in preview.roles}
    if not missing:
        return []
    if "time" in missing:
        missing["time"] = preview.guess_time_column() or "COLUMN"
    purpose = "Replace each COLUMN with a column's name or position" if "COLUMN" in missing.values() else "Try"
    return [Suggestion(purpose=purpose, command=format_command("inspect", paths, options | missing))]


def _summarize_readings(
    preview: TablePreview, paths: Sequence[TableArgument], columns: EventColumns, reading_options: Mapping[str, str]
) -> TableSummary:
    options = {name: getattr(columns, name) for name in (*TextOptions.model_fields, "time", "time_format", "time_zone")}
    options |= {**reading_options, "window": 12}
    return TableSummary(
        columns=_summarize_columns(preview, dict.fromkeys(preview.roles.get("time", ()), "time")),
        problem="The table appears to contain node readings, not events.",
        next=[_suggest_training("To forecast them (add their graph with --edges)", "nodes", paths, options)],
    )


def _summarize_columns(preview: TablePreview, roles: Mapping[int, str]) -> list[ColumnSummary]:
    return [
        ColumnSummary(name=name, role=roles.get(index), examples=preview.values[index][:_EXAMPLES_PER_COLUMN])
        for index, name in enumerate(preview.table.header)
    ]
