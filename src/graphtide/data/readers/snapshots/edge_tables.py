"""Reading of static or timestamped edges, from an edge list or an adjacency matrix."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
from pandas.api.types import is_integer_dtype

from graphtide.data.edges import EdgeList
from graphtide.data.node_index import canonicalize_ids, check_id_spellings
from graphtide.data.readers.ids import encode_column, encode_ids, index_nodes, normalize_ids
from graphtide.data.readers.layouts import open_event_tables
from graphtide.data.readers.roles import DEFAULT_NAMES, get_candidate_names, get_column_names, resolve_roles
from graphtide.data.readers.rows import join_table_names, load_rows
from graphtide.data.readers.snapshots.array_sources import is_array_source, open_array_edges
from graphtide.data.readers.sources import Source
from graphtide.data.schema import SnapshotColumns
from graphtide.errors import InputError
from graphtide.io.arrays import to_strings
from graphtide.io.column import Column
from graphtide.io.formats.header import HeaderHint
from graphtide.io.names import is_position
from graphtide.io.numbers import parse_numbers
from graphtide.io.resolver import find_columns
from graphtide.io.sources import open_table, split_sources
from graphtide.io.table import ArrayTable, Table


class EdgeTable(NamedTuple):
    name: str
    inferred_options: dict[str, Any]
    """The fields of `SnapshotColumns` that the table's header and layout determine."""
    edges: EdgeList
    """Without steps."""
    time: Column | None
    """Unparsed, because the readings determine the clock."""
    left_out: int


def read_edge_table(
    source: Source,
    columns: SnapshotColumns,
    *,
    decimal_ids: bool | None,
    from_schema: bool = False,
    nodes: pd.MultiIndex | None = None,
    node_order: Sequence[str] | None = None,
) -> EdgeTable:
    """An adjacency matrix requires the readings' `nodes`. If it has no header, it follows `node_order`."""
    names = get_column_names(columns, ("src", "dst", "weight", "edge_time"))
    if from_schema and columns.src is not None and columns.weight is None:
        del names["weight"]  # The model was trained on edge counts, and weights would have another scale.
    defaults = DEFAULT_NAMES | {"edge_time": [*DEFAULT_NAMES["time"], *filter(None, [columns.time])]}
    optional = ["edge_time"] if from_schema and columns.weight else ["edge_time", "weight"]
    expected_names = [*get_candidate_names(names), *defaults["edge_time"]]
    ids = [] if nodes is None else nodes.get_level_values("id").tolist()

    def open_edge_list(item: Any) -> Table:
        if is_array_source(item):
            return open_array_edges(item, columns, from_schema=from_schema)
        (table,) = open_event_tables(item, expected_names, columns, from_schema=from_schema)
        if table.defaults.get("src_type") != table.defaults.get("dst_type"):
            raise InputError(f"{table.name} has two node types. Read it as events, and call `Events.snapshots`.")
        if not ids or is_position(columns.src) or columns.format == "table":
            return table
        if not find_columns(table, [columns.dst or "dst"]) and _has_node_header(table, ids):
            # Only text and frames are opened again: a stream has been consumed.
            item = item if table.sample_rows or isinstance(item, pd.DataFrame) else table
            return _convert_adjacency(_open_labeled_matrix(item, columns), ids, None) or table
        may_be_square = not table.has_header and len(table.header) == len(ids)
        return (_convert_adjacency(table, ids, node_order) if may_be_square else None) or table

    tables, indices = list(map(open_edge_list, split_sources(source))), []
    for table in tables:
        roles = {role: name or table.defaults.get(role.removeprefix("edge_")) for role, name in names.items()}
        indices.append(resolve_roles(table, roles, optional=optional, defaults=defaults, from_schema=from_schema))
        if indices[-1].keys() != indices[0].keys():
            raise InputError(f"Only one of {tables[0].name} and {table.name} has weights or times. Add that column.")
    rows = load_rows(tables, indices)
    normalize_ids(rows, columns, "src", "dst")
    rows.drop_nulls("src", "dst")
    weight = np.ones(len(rows))
    if "weight" in rows:
        weight = parse_numbers(rows["weight"], advice="")
        rows["weight"].raise_if_any(np.isnan(weight), "gives no weight. Fill in the cell or remove the row.")
        rows["weight"].raise_if_any(weight < 0, "is a negative weight. Weights must be 0 or more.")
    edge_nodes, (src, dst) = index_nodes([encode_ids(rows[role], columns, decimal_ids) for role in ("src", "dst")])
    all_nodes = edge_nodes if nodes is None else nodes.append(edge_nodes).unique()
    check_id_spellings(all_nodes, columns, join_table_names(tables) + " and the readings" * (nodes is not None))
    options = {key: getattr(columns, key) or tables[0].defaults.get(key) for key in ("undirected", "format")}
    # DyGLib is not a `SnapshotFormat`, and is detected from the header again in later tables.
    options = {**rows.names, **{key: value for key, value in options.items() if value and value != "dyglib"}}
    edges, time = EdgeList(edge_nodes, src, dst, weight, None), rows["edge_time"] if "edge_time" in rows else None
    return EdgeTable(join_table_names(tables), options, edges, time, rows.left_out)


def _has_node_header(table: Table, ids: Sequence[str]) -> bool:
    """Whether the first line lists node ids, optionally after a corner cell. A crosstab lists only some of them."""
    first_line = [name.strip() for name in (table.header if table.has_header else table.sample_rows[0])]
    names = _canonicalize_all([name for name in first_line if name])
    known, is_labeled = set(_canonicalize_all(ids)), table.has_header or not first_line[0]
    if set(names[-len(ids) :]) == known and len(names) - len(ids) in (0, 1):
        return is_labeled or len(ids) > 3  # Two or three ids such as 0 and 1 could be weights, or an edge.
    return is_labeled and 2 * sum(name in known for name in names) > len(names)


def _canonicalize_all(ids: Sequence[str]) -> list[str]:
    return list(canonicalize_ids(pa.array(ids, pa.string())).to_pylist())


def _open_labeled_matrix(source: Any, columns: SnapshotColumns) -> Table:
    """A frame's index labels its rows, unless it only numbers them."""
    if isinstance(source, pd.DataFrame) and source.index.nlevels == 1:
        labels, names = set(map(str, source.index)), set(map(str, source.columns))
        is_numbering = source.index.equals(pd.RangeIndex(len(source))) or labels.isdisjoint(names)
        if labels == names or source.index.name or not (is_integer_dtype(source.index) and is_numbering):
            source = source.reset_index(names="", allow_duplicates=True)
    return open_table(source, HeaderHint((), has_header=True), columns)


def _convert_adjacency(table: Table, ids: Sequence[str], node_order: Sequence[str] | None) -> Table | None:
    """Convert a weight matrix with one row per source to an edge list. None if it is unlabeled and not square."""
    header = [name.strip() for name in table.header]
    rows = load_rows([table], [{str(index): index for index in range(len(header))}])
    label_index = header.index("") if "" in header else None
    if label_index is None and table.has_header:  # Parquet stores a named index as the last column.
        known = set(_canonicalize_all(ids))
        for index in (len(header) - 1, 0):
            name, *cells = _canonicalize_all([header[index], *to_strings(rows.values[str(index)]).to_pylist()])
            if name not in known and len(set(cells)) == len(cells) and not known.isdisjoint(cells):
                label_index = index
    indices = [index for index in range(len(header)) if index != label_index]
    if label_index is None and len(rows) != len(indices):
        return None
    if table.has_header:
        node_order = [header[index] for index in indices]
    elif node_order is None:
        node_order = [str(index) for index in indices]
        if set(node_order) != set(ids):
            raise InputError(f"{table.name} is a matrix whose node order is unknown. Add a header of node ids.")
    row_ids = column_ids = pa.array(node_order)
    if label_index is not None:
        codes, names = encode_column(rows[str(label_index)], required="node")
        row_ids = names.take(codes)
    weights = np.nan_to_num(np.stack([parse_numbers(rows[str(index)]) for index in indices], 1))
    src, dst = weights.nonzero()
    columns = [row_ids.take(src), column_ids.take(dst), weights[src, dst]]
    return ArrayTable(["src", "dst", "weight"], columns, table.name, lambda edge: rows.provenance.locate_row(src[edge]))
