"""Reading events with a column of labels, and tables of node labels."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from graphtide.data.events import Events
from graphtide.data.readers import roles
from graphtide.data.readers.events import read_events
from graphtide.data.readers.ids import encode_column
from graphtide.data.readers.layouts import apply_layout_defaults, open_event_tables
from graphtide.data.readers.node_tables import NODE_SPEC, TYPE_SPEC, index_node_rows
from graphtide.data.readers.rows import load_aligned_column, load_rows
from graphtide.data.readers.sources import Source
from graphtide.data.readers.times import read_times
from graphtide.data.schema import Clock, EventColumns, EventSchema
from graphtide.errors import InputError, format_option
from graphtide.io.arrays import to_mask, to_strings
from graphtide.io.column import Column
from graphtide.io.formats.header import HeaderHint
from graphtide.io.names import TIME_NAMES, format_names
from graphtide.io.numbers import NULL_MARKERS, parse_numbers, try_parse_numbers
from graphtide.io.resolver import ColumnSpec, find_column, find_columns, require_column, resolve_columns
from graphtide.io.sources import open_table, split_sources
from graphtide.io.table import Table
from graphtide.labels.data.encoding import BINARY_CLASSES, Target
from graphtide.labels.settings import LabelSettings
from graphtide.runtime.jit import FloatArray, IntArray

MAX_CLASSES = 1000
# A text column is an identifier if it has more distinct values than this fraction of the rows, and than the minimum.
_IDENTIFIER_FRACTION, _MIN_IDENTIFIER_VALUES = 0.5, 50


class LabelColumns(NamedTuple):
    """Unparsed labels, aligned with the events or nodes that they belong to."""

    values: Column
    known_time: Column | None


class NodeLabels(NamedTuple):
    nodes: pd.MultiIndex
    codes: IntArray  # into `nodes`
    time: IntArray
    columns: LabelColumns


class TrainingEvents(NamedTuple):
    events: Events
    labels: LabelColumns | None
    identifier_columns: list[str]  # those that were not made features


def read_training_events(
    source: Events | Source, settings: LabelSettings, has_event_labels: bool, options: dict[str, Any]
) -> TrainingEvents:
    """`options` are those of `read_events`. Without `features`, every column that has no other role is a feature."""
    label_names = [name for name in (settings.label, settings.label_time) if name and has_event_labels]
    if isinstance(source, Events):
        if options or settings.exclude or has_event_labels:
            option = format_option(next(iter(options), "exclude" if settings.exclude else "label"))
            raise InputError(f"{option} applies to a table, but these events have been read. Pass their table instead.")
        return TrainingEvents(source, None, [])
    column_options = {name: value for name, value in options.items() if name not in ("node_table", "node_features")}
    columns = EventColumns.from_values(**column_options)
    tables = open_event_tables(source, [*roles.get_expected_names(columns), *label_names], columns)
    header, reserved = tables[0].header, {require_column(tables[0], name) for name in (*label_names, *settings.exclude)}
    role_indices = set(roles.infer_event_roles(tables[0], apply_layout_defaults(columns, tables[0])).values())
    if conflicts := reserved & {*role_indices, *(require_column(tables[0], name) for name in columns.features)}:
        raise InputError(
            f"The column {header[min(conflicts)]!r} is a label or is excluded, so it cannot also be a feature, an "
            "endpoint, the time or the event type. Rename it, or change the options that name it."
        )
    features = columns.features or [name for i, name in enumerate(header) if name and i not in reserved | role_indices]
    if options.get("node_table") is not None and not options.get("node_features"):
        options = options | _open_node_table(options["node_table"], columns)
    options = options | {"features": features}
    events = read_events(tables, **options)
    identifiers = [] if columns.features else _find_identifiers(events, columns.categorical)
    labels = _load_event_labels(events, tables, settings.label, settings.label_time) if has_event_labels else None
    return TrainingEvents(_drop_features(events, identifiers), labels, identifiers)


def open_later_tables(source: Source, schema: EventSchema) -> list[Table]:
    """Open the tables once, so that reading them several times runs a query only once."""
    return open_event_tables(source, roles.get_expected_names(schema.columns), schema.columns, from_schema=True)


def load_later_labels(events: Events, tables: list[Table], target: Target) -> LabelColumns | None:
    """The labels of `events`, which were read from `tables`. None if no table has their column."""
    if target.subject == "events" and any(find_column(table, target.column) is not None for table in tables):
        return _load_event_labels(events, tables, target.column, target.time_column)
    return None


def read_node_labels(
    source: Source, schema: EventSchema, column: str | None, time_column: str | None, nodes: pd.MultiIndex | None = None
) -> NodeLabels:
    """Some of the labelled nodes must be among `nodes`, if given."""
    specs = {
        "node": NODE_SPEC._replace(default_names=[*roles.DEFAULT_NAMES["node"], str(schema.columns.src)]),
        "time": ColumnSpec("time of the label", "time", "time", [*TIME_NAMES, str(schema.columns.time)]),
    }
    hint = HeaderHint(["node", "id", "time", column or "label"])
    tables, indices = [open_table(item, hint, schema.columns) for item in split_sources(source)], []
    for table in tables:
        label_specs = {"label": ColumnSpec("label", "label", column, ["label", "class"])}
        label_specs |= {"known": ColumnSpec("label time", "label_time", time_column, ())} if time_column else {}
        # Without a type column, the nodes have the type of the sources.
        has_types = schema.columns.src_type is None or find_column(table, "type") is not None
        role_specs = specs | ({"type": TYPE_SPEC} if has_types and len(schema.node_types) > 1 else {})
        indices.append(resolve_columns(table, role_specs, from_schema=True) | resolve_columns(table, label_specs))
    if len({"type" in mapping for mapping in indices}) > 1:
        raise InputError("Only some tables of labels have a 'type' column. Add it to all of them.")
    rows = load_rows(tables, indices)
    if not len(rows):
        raise InputError(f"{tables[0].name} has no labels. Give rows with a node, a time and a label.")
    default_type = schema.columns.src_type or schema.node_types[0]
    index, codes = index_node_rows(rows, nodes, default_type, schema.decimal_ids, tables[0].name, schema.columns)
    if "type" in rows:
        problem = f"is not one of the node types {format_names(schema.node_types)}. Correct or remove the row."
        rows["type"].raise_if_any(~index.get_level_values("type").isin(schema.node_types)[codes], problem)
    time = read_times(rows["time"], schema.clock)
    is_repeated = pd.DataFrame({"node": codes, "time": time}).duplicated().to_numpy()
    rows["node"].raise_if_any(is_repeated, "has an earlier row with the same time. Keep one label per node and time.")
    return NodeLabels(index, codes, time, LabelColumns(rows["label"], rows["known"] if time_column else None))


def infer_classes(column: Column, task: str) -> tuple[str, ...]:
    """The classes of a training column, or none if its labels are numbers."""
    advice = " or leave it empty"
    numbers = try_parse_numbers(column, advice, allow_categorical=task != "regression")
    labels = pd.Series(_read_class_names(column) if numbers is None else numbers)
    counts = labels.value_counts().sort_index()
    if len(counts) < 2:
        content = f"only the label {_format_class(counts.index[0])!r}" if len(counts) else "no labels"
        raise InputError(
            f"The column {column.name!r} has {content}. Training needs at least two different labels. If an empty cell "
            "means a negative, fill it with 0."
        )
    if numbers is not None and (task == "regression" or (task == "auto" and len(counts) > 2)):
        return ()
    if len(counts) > MAX_CLASSES:
        raise InputError(
            f"The column {column.name!r} has {len(counts):,} classes, and the limit is {MAX_CLASSES:,}. Merge rare "
            "classes, or predict a destination with a link model."
        )
    classes = tuple(map(_format_class, counts.index))
    is_first_positive = len(classes) == 2 and classes != BINARY_CLASSES and counts.iloc[0] < counts.iloc[1]
    return classes[::-1] if is_first_positive else classes


def parse_labels(columns: LabelColumns, time: IntArray, target: Target, clock: Clock) -> tuple[FloatArray, IntArray]:
    """Each row's class index or number, which is NaN if it has no label, and the time at which that was known."""
    values = _parse_values(columns.values, target.classes)
    known_time = time + np.minimum(target.delay or 0, np.iinfo(np.int64).max - np.maximum(time, 0))
    if columns.known_time is not None:
        labelled = np.flatnonzero(~np.isnan(values))
        column = _take_rows(columns.known_time, labelled)
        known_time[labelled] = read_times(column, clock)
        column.raise_if_any(known_time[labelled] < time[labelled], "is before the time of its row. Correct it.")
    return values, known_time


def _parse_values(column: Column, classes: Sequence[str]) -> FloatArray:
    if not classes:
        return parse_numbers(column)
    if (numbers := try_parse_numbers(column, " or leave it empty")) is None or not _are_numbers(classes):
        names = _read_class_names(column)
        indices, is_missing = (
            pd.Index(np.array(classes, object)).get_indexer(pd.Index(names, dtype=object)),
            pd.isna(names),
        )
    else:
        indices, is_missing = pd.Index(np.array(classes, float)).get_indexer(pd.Index(numbers)), np.isnan(numbers)
    problem = f"is not one of the model's classes, {format_names(classes)}. Correct it, or train a new model."
    column.raise_if_any((indices < 0) & ~is_missing, problem)
    return np.where(is_missing, np.nan, indices)


def _are_numbers(classes: Sequence[str]) -> bool:
    return bool(pd.Series(classes).str.fullmatch(r"-?\d+(\.\d+)?").all())


def _format_class(label: Any) -> str:
    return label if isinstance(label, str) else np.format_float_positional(label + 0.0, trim="-")


def _read_class_names(column: Column) -> np.ndarray[Any, Any]:
    """None for a missing label. `None`, `-` and `?` are plausible class names, so they are not missing."""
    codes, names = encode_column(column)
    is_missing = to_mask(pc.is_in(to_strings(pa.chunked_array([names])), NULL_MARKERS))
    texts = names.to_pylist()
    labels = [
        None if is_missing[i] and text.lower() not in ("none", "-", "?") else text for i, text in enumerate(texts)
    ]
    return np.array([*labels, None], object)[codes]


def _load_event_labels(events: Events, tables: list[Table], name: str | None, time_name: str | None) -> LabelColumns:
    order = np.argsort(events.provenance.rows)

    def load_column(name: str) -> Column:
        indices = [require_column(table, name, "Add it, with empty cells for unlabelled rows.") for table in tables]
        return _take_rows(load_aligned_column(events.provenance.select_rows(order), tables, indices), np.argsort(order))

    return LabelColumns(load_column(str(name)), load_column(time_name) if time_name else None)


def _take_rows(column: Column, rows: IntArray) -> Column:
    def locate_row(index: int) -> str:
        return column.locate_row(int(rows[index]))

    return Column(column.name, column.values.take(rows), locate_row, column.decimal_hint)


def _open_node_table(source: Source, columns: EventColumns) -> dict[str, Any]:
    """The options of `read_events` that make every attribute column of the node table a feature."""
    tables = [open_table(item, HeaderHint(["node", "id", "type"]), columns) for item in split_sources(source)]
    keys = find_columns(tables[0], [*roles.DEFAULT_NAMES["node"], "type"])
    return {"node_table": tables, "node_features": [name for i, name in enumerate(tables[0].header) if i not in keys]}


def _find_identifiers(events: Events, declared_categorical: Sequence[str]) -> list[str]:
    limit = max(_MIN_IDENTIFIER_VALUES, _IDENTIFIER_FRACTION * len(events))
    names = (name for name in events.schema.categorical_features if name not in declared_categorical)
    return [name for name in names if len(events.features[name].cat.categories) > limit]


def _drop_features(events: Events, names: list[str]) -> Events:
    """`names` are categorical."""
    schema, features = events.schema, events.features.drop(columns=names)
    columns = schema.columns.model_copy(update={"features": tuple(features.columns)})
    categorical = tuple(name for name in schema.categorical_features if name not in names)
    schema = schema.model_copy(update={"columns": columns, "categorical_features": categorical})
    return replace(events, schema=schema, features=features)
