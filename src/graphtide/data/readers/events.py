"""Reading of event tables.

`_infer_schema` resolves the columns from the header. The rest of a schema depends on the values, so `_read_tables`
completes it in the same pass that builds the events. With a model's stored schema, it infers nothing.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple, Unpack

import numpy as np

from graphtide.data.events import Events
from graphtide.data.node_index import check_id_spellings, has_decimal_ids
from graphtide.data.readers import roles
from graphtide.data.readers.features import (
    read_feature_block,
    read_features,
    reorder_features,
    resolve_features,
    split_by_dtype,
)
from graphtide.data.readers.ids import (
    EncodedColumn,
    encode_column,
    encode_ids,
    has_text_ids,
    index_nodes,
    infer_node_types,
    normalize_ids,
    reorder_column,
)
from graphtide.data.readers.layouts import apply_layout_defaults, open_event_tables
from graphtide.data.readers.node_tables import read_node_features
from graphtide.data.readers.rows import RowSet, join_table_names, load_rows
from graphtide.data.readers.sorting import sort_times
from graphtide.data.readers.sources import Source
from graphtide.data.readers.times import convert_times, infer_times, read_times
from graphtide.data.schema import DEFAULT_EVENT_TYPE, Clock, EventColumns, EventOptions, EventSchema
from graphtide.errors import InputError, format_option
from graphtide.io.arrays import Ticks
from graphtide.io.blocks import map_blocks, release_unused_memory, run_concurrently
from graphtide.io.names import is_position
from graphtide.io.resolver import find_columns, get_key_names, require_column
from graphtide.io.table import Table


class _PartialSchema(NamedTuple):
    """The fields of `EventSchema` that are known before any value is read. None is to be inferred."""

    columns: EventColumns
    categorical_features: tuple[str, ...]
    numeric_features: tuple[str, ...] = ()
    decimal_ids: None = None


def read_events(
    source: Source,
    *,
    node_table: Source | None = None,
    node_features: Sequence[str] = (),
    **options: Unpack[EventOptions],
) -> Events:
    """Read a table of events.

    Args:
        source: A file, a data frame, records, another library's event stream, or a list of these to concatenate.
        node_table: A table with one row per node: `node`, `type` if there are several node types, and features.
        node_features: The columns of `node_table` to use. Default: all of them.
        options: The column mapping; see `EventColumns`.
    """
    columns = EventColumns.from_values(**options)
    node_features = (node_features,) if isinstance(node_features, str) else tuple(node_features)
    if node_features and node_table is None:
        raise InputError(f"{format_option('node_features')} requires {format_option('node_table')}.")
    if node_features or node_table is None:
        _check_categorical(columns, node_features)
    tables = open_event_tables(source, roles.get_expected_names(columns), columns)
    if node_table is None and "node_table" in tables[0].defaults:
        node_table = tables[0].defaults["node_table"]
        node_features = tables[0].defaults["node_table"].header[1:]
    events = _read_tables(tables, *_infer_schema(tables, columns))
    release_unused_memory(len(events))
    if node_table is None:
        return events
    frame = read_node_features(node_table, node_features, events.schema, events.nodes)
    _check_categorical(columns, tuple(frame.columns))
    numeric, categorical = split_by_dtype(frame)
    update = {"numeric_node_features": numeric, "categorical_node_features": categorical}
    return replace(events, schema=events.schema.model_copy(update=update), node_features=frame)


def _check_categorical(columns: EventColumns, node_features: Sequence[str]) -> None:
    for name in columns.categorical:
        if name not in (*columns.features, *node_features):
            raise InputError(f"{name!r} is categorical but not a feature. Add it to {format_option('features')}.")


def read_events_with_schema(source: Source | Events, schema: EventSchema) -> Events:
    """Read events with a model's stored `schema`. The result may be empty."""
    if isinstance(source, Events):
        return _cast_to_schema(source, schema)
    tables = open_event_tables(source, roles.get_expected_names(schema.columns), schema.columns, from_schema=True)
    return _read_tables(tables, schema, [roles.resolve_event_roles(table, schema.columns) for table in tables])


def read_node_types(rows: RowSet, columns: EventColumns) -> list[EncodedColumn]:
    """The node type of each row's source, and of its destination."""
    return [_encode_types(rows, f"{name}_column", getattr(columns, name)) for name in ("src_type", "dst_type")]


def _infer_schema(tables: Sequence[Table], columns: EventColumns) -> tuple[_PartialSchema, list[dict[str, int]]]:
    """Return the schema as far as the headers determine it, and each table's column index for each role."""
    first, *others = tables
    columns = apply_layout_defaults(columns, first)
    # Features given by position are stored by name, which remains valid if later tables reorder their columns.
    names = {name: first.header[require_column(first, name)] for name in columns.features if is_position(name)}
    features = tuple(names.get(name, name) for name in columns.features)
    categorical = tuple(names.get(name, name) for name in columns.categorical)
    columns = columns.model_copy(update={"features": features, "categorical": categorical})
    indices = roles.infer_event_roles(first, columns)
    columns = columns.model_copy(update=get_key_names(first, indices))
    # A type column that only some tables have would be used or ignored depending on the order of the tables.
    for role, constant in zip(roles.TYPE_ROLES, (None, columns.src_type, columns.dst_type), strict=True):
        for table in () if getattr(columns, role) or constant else others:
            for name in (table.header[index] for index in find_columns(table, roles.DEFAULT_NAMES[role])):
                if not find_columns(first, [name]):
                    raise InputError(f"{first.name} has no column {name!r}, but {table.name} has. Add the column.")
    return _PartialSchema(columns, categorical), [indices, *(roles.resolve_event_roles(t, columns) for t in others)]


def _read_tables(tables: list[Table], schema: EventSchema | _PartialSchema, indices: list[dict[str, int]]) -> Events:
    columns = schema.columns
    block = read_feature_block(tables, schema.numeric_features)
    names = columns.features if block is None else schema.categorical_features
    rows = load_rows(tables, [indices[i] | resolve_features(table, names) for i, table in enumerate(tables)])
    normalize_ids(rows, columns, "src", "dst")
    rows.drop_nulls("src", "dst")
    if isinstance(schema, _PartialSchema) and not len(rows):
        raise InputError(f"{join_table_names(tables)} has no row with a source and a destination, so no events.")

    def read_time_column() -> tuple[Ticks, Clock]:
        if isinstance(schema, _PartialSchema):
            return infer_times(rows.pop_column("time"), columns.time_format, columns.time_zone)
        return read_times(rows.pop_column("time"), schema.clock), schema.clock

    parsed_times, event_types, features = run_concurrently(
        len(rows),
        read_time_column,
        lambda: _encode_types(rows, "type", None if "type" in rows else DEFAULT_EVENT_TYPE),
        lambda: read_features(rows, columns.features, schema.categorical_features, schema.numeric_features, block),
    )
    time, clock = parsed_times
    sorted_times, src, dst = run_concurrently(
        len(rows),
        lambda: sort_times(time),
        lambda: encode_ids(rows.pop_column("src"), columns, schema.decimal_ids),
        lambda: encode_ids(rows.pop_column("dst"), columns, schema.decimal_ids),
    )
    time, order = sorted_times
    del parsed_times  # Deletes the temporary file of the unsorted times.
    if isinstance(schema, _PartialSchema):
        is_guessed = "is_guessed" in tables[0].defaults
        columns = infer_node_types(columns, src, dst, join_table_names(tables), is_guessed=is_guessed)
    node_types = read_node_types(rows, columns)
    indexed_nodes, types, provenance = run_concurrently(
        len(rows),
        lambda: index_nodes((src, dst), node_types, order),
        lambda: reorder_column(event_types, order),
        lambda: rows.provenance if order is None else rows.provenance.select_rows(order),
    )
    nodes, (src_codes, dst_codes) = indexed_nodes
    if len(rows) > 1:  # The check would be a large part of the cost of one live event.
        check_id_spellings(nodes, columns, join_table_names(tables))
    if columns.undirected and len(nodes.levels[0]) > 1:
        type_codes = nodes.codes[0]
        if (is_mixed := map_blocks(lambda a, b: type_codes[a] != type_codes[b], src_codes, dst_codes)).any():
            raise InputError(
                f"{provenance.locate_row(int(is_mixed.argmax()))}: the endpoints of an undirected event have different "
                f"node types. Give both one node type, or train with {format_option('undirected', False)}."
            )
    if order is not None and len(features.columns):
        features = reorder_features(features, order)
    if isinstance(schema, _PartialSchema):
        numeric, categorical = split_by_dtype(features)
        if columns.id_format is None and has_text_ids(src, dst):
            columns = columns.model_copy(update={"id_format": "text"})
        schema = EventSchema(
            columns=columns,
            clock=clock,
            node_types=tuple(nodes.unique("type")),
            numeric_features=numeric,
            categorical_features=categorical,
            decimal_ids=has_decimal_ids(nodes),
        )
    return Events(schema, nodes, src_codes, dst_codes, time, *types, features, None, rows.left_out, provenance)


def _encode_types(rows: RowSet, role: str, constant: str | None) -> EncodedColumn:
    if constant:
        return EncodedColumn.from_constant(constant, len(rows))
    return encode_column(rows.pop_column(role), required="event type" if role == "type" else "node type")


def _cast_to_schema(events: Events, schema: EventSchema) -> Events:
    """Convert events that were read with their own inferred schema, or raise if it is incompatible."""
    actual, columns = events.schema, schema.columns

    def build_error(problem: str) -> InputError:
        return InputError(f"These events {problem}. Pass their table instead, so that the model's schema is used.")

    for name in ("src_type", "dst_type"):
        actual_type, expected = getattr(actual.columns, name), getattr(columns, name)
        if actual_type and (actual_type not in schema.node_types or expected not in (None, actual_type)):
            raise build_error(f"have the node types {actual.node_types}, but the model's have {schema.node_types}")
    if (columns.id_format == "number" != actual.columns.id_format) or {*columns.missing_ids} - {
        *actual.columns.missing_ids
    }:
        raise build_error(
            f"were read without the model's {format_option('id_format')} or {format_option('missing_ids')}"
        )
    if actual.clock.kind != schema.clock.kind:
        raise build_error(f"are timed in {actual.clock.kind}s, but the model's in {schema.clock.kind}s")
    if columns.type is not None and actual.columns.type is None:
        raise build_error("have no event types, but the model's have")
    for dtype, required, present in (
        ("numeric", schema.numeric_features, actual.numeric_features),
        ("categorical", schema.categorical_features, actual.categorical_features),
    ):
        if missing := [name for name in required if name not in present]:
            raise build_error(f"lack the {dtype} feature {missing[0]!r}")
    if columns.type is None:
        events = replace(events, type=np.zeros(len(events), np.int32), types=(DEFAULT_EVENT_TYPE,))
    time = convert_times(events.time, actual.clock, schema.clock, events.locate_row)
    return replace(events, schema=schema, time=time, features=events.features[list(columns.features)])
