"""Reading of node pairs to score."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import pyarrow as pa

from graphtide.data.events import Queries
from graphtide.data.readers.events import read_node_types
from graphtide.data.readers.ids import encode_column, index_nodes, normalize_ids, reorder_column
from graphtide.data.readers.layouts import FILE_COLUMN, open_event_tables
from graphtide.data.readers.roles import get_expected_names, resolve_event_roles
from graphtide.data.readers.rows import load_rows
from graphtide.data.readers.sources import Source
from graphtide.data.readers.times import TimeValue, parse_time, read_times
from graphtide.data.schema import DEFAULT_EVENT_TYPE, EventSchema
from graphtide.errors import InputError, format_option
from graphtide.io.arrays import Codes
from graphtide.io.table import PandasTable, Table


def read_queries(
    source: Source, schema: EventSchema, *, at: TimeValue | None = None, type: str | None = None
) -> Queries:
    """Read pairs with a model's `schema`. `at` and `type` replace columns that the table lacks."""
    columns = schema.columns
    if columns.type == FILE_COLUMN:  # The name of a query file is not an event type.
        columns = columns.model_copy(update={"type": None})
    tables = open_event_tables(source, get_expected_names(columns), columns, from_schema=True)
    indices = [resolve_event_roles(table, schema.columns, optional=("time", "type")) for table in tables]
    for table, roles in zip(tables, indices, strict=True):
        if table.header != tables[0].header:
            raise InputError(f"{table.name} has other columns than {tables[0].name}. Score them separately.")
        if at is not None and "time" in roles and roles["time"] == table.time_index:
            del roles["time"]
        for role, option, value in (("time", "at", at), ("type", "type", type)):
            if value is not None and role in roles:
                name, option = table.header[roles[role]], format_option(option)
                raise InputError(f"{table.name} has the column {name!r}, and {option} is set too. Remove one of them.")
    all_columns = [table.read_all() for table in tables]
    rows = load_rows(tables, indices, all_columns)
    normalize_ids(rows, columns, "src", "dst")
    src_ids = encode_column(rows["src"], schema.decimal_ids, required="source")
    dst_ids = encode_column(rows["dst"], schema.decimal_ids, required="destination")
    nodes, (src, dst) = index_nodes((src_ids, dst_ids), read_node_types(rows, schema.columns))
    time = read_times(rows["time"], schema.clock) if "time" in rows else None
    if at is not None:
        time = np.full(len(rows), parse_time(at, schema.clock), np.int64)
    if schema.columns.type is None:
        if type not in (None, DEFAULT_EVENT_TYPE):
            raise InputError(f"The model's events have no types. Remove {format_option('type', type)}.")
        type = DEFAULT_EVENT_TYPE
    codes: Codes | None
    if "type" in rows:
        codes, types = reorder_column(encode_column(rows["type"], required="event type"))
    else:
        codes, types = (None, ()) if type is None else (np.zeros(len(rows), np.int32), (str(type),))
    frames = list(map(_build_original_frame, tables, all_columns, strict=True))
    frame = frames[0] if len(frames) == 1 else pd.concat(frames, ignore_index=True)
    if len(frame) != len(rows):
        frame = frame.take(np.asarray(rows.provenance.rows))
        frame = frame if isinstance(tables[0], PandasTable) else frame.reset_index(drop=True)
    return Queries(frame, nodes, src, dst, time, codes, types, rows.provenance)


def _build_original_frame(table: Table, columns: Sequence[pa.ChunkedArray]) -> pd.DataFrame:
    if (frame := table.get_original_frame()) is not None:
        return frame
    # With NumPy dtypes, integers with nulls would become floats.
    series = (
        column.to_pandas(types_mapper=pd.ArrowDtype if pa.types.is_integer(column.type) and column.null_count else None)
        for column in columns
    )
    return pd.DataFrame(dict(enumerate(series)), copy=False).set_axis(table.header, axis=1)
