"""Reading of tables with one row per node: features and lists of ids."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from graphtide.data.node_index import check_id_spellings
from graphtide.data.readers.features import read_features, resolve_features
from graphtide.data.readers.ids import EncodedColumn, encode_column, index_nodes, normalize_ids
from graphtide.data.readers.roles import DEFAULT_NAMES
from graphtide.data.readers.rows import RowSet, load_rows
from graphtide.data.readers.sources import Source
from graphtide.data.schema import EventSchema
from graphtide.errors import InputError
from graphtide.io.arrays import Codes
from graphtide.io.formats.header import HeaderHint
from graphtide.io.names import format_names
from graphtide.io.options import TextOptions
from graphtide.io.resolver import ColumnSpec, resolve_columns
from graphtide.io.sources import open_table, split_sources
from graphtide.io.sql_query import QUERY_PREFIXES, SqlQuery
from graphtide.io.table import Table

type NodeIds = str | int | Path | SqlQuery | Iterable[str | int]
"""A string is an id. A `Path` or a `SqlQuery` is a table with a column of ids."""

NODE_SPEC = ColumnSpec("node id", "node", "node", DEFAULT_NAMES["node"])
TYPE_SPEC = ColumnSpec("node type, which is required with several node types", "type", "type", ())


def read_node_features(
    source: Source, names: Sequence[str], schema: EventSchema, nodes: pd.MultiIndex | None = None
) -> pd.DataFrame:
    """The features `names`, or else all, indexed by (type, id). Some, but not all, must be of `nodes`, if given."""
    hint = HeaderHint(["node", "id", "type", *names])
    tables = [open_table(item, hint, schema.columns) for item in split_sources(source)]
    specs = {"node": NODE_SPEC._replace(default_names=["id"])}
    if len(schema.node_types) > 1 or schema.columns.src_type is None:
        specs["type"] = TYPE_SPEC
    keys = [resolve_columns(table, specs, from_schema=True) for table in tables]
    names = names or list_feature_columns(tables[0], keys[0])
    indices = [key | resolve_features(table, names) for table, key in zip(tables, keys, strict=True)]
    rows = load_rows(tables, indices)
    index, codes = index_node_rows(
        rows, nodes, schema.node_types[0], schema.decimal_ids, tables[0].name, schema.columns
    )
    rows["node"].raise_if_any(codes != np.arange(len(codes)), "is listed twice. Keep one row per node.")
    if "type" in rows and schema.columns.src_type and schema.columns.dst_type:
        problem = f"is not one of the node types {format_names(schema.node_types)}. Correct or remove the row."
        rows["type"].raise_if_any(~index.get_level_values("type").isin(schema.node_types), problem)
    categorical = *schema.columns.categorical, *schema.categorical_node_features
    return read_features(rows, names, categorical, schema.numeric_node_features).set_axis(index)


def list_feature_columns(table: Table, keys: Mapping[str, int]) -> list[str]:
    """The columns of a node table other than its `keys` and an unnamed index."""
    if not (names := [name for index, name in enumerate(table.header) if name and index not in keys.values()]):
        raise InputError(f"{table.name} has only node ids. Add feature columns, or omit the node table.")
    return names


def read_node_ids(source: NodeIds, schema: EventSchema) -> list[str]:
    names = [*DEFAULT_NAMES["node"], "src", "dst", str(schema.columns.src), str(schema.columns.dst)]
    table_source: object = source
    if isinstance(source, str) and source.startswith(QUERY_PREFIXES):
        raise InputError("A node id is a database URL. To read ids from a query, pass it as `graphtide.SqlQuery(...)`.")
    if not isinstance(source, Path | SqlQuery):
        if hasattr(source, "columns") or isinstance(source, Mapping):
            raise InputError("The nodes are a table. Pass one column of it, or a list of ids.")
        values = list(source) if isinstance(source, Iterable) and not isinstance(source, str) else [source]
        if not values:
            return []
        table_source = {"node": values, "index": list(range(len(values)))}  # So that a null id is not a blank row.
    table = open_table(table_source, HeaderHint(names), schema.columns)
    indices = resolve_columns(table, {"node": NODE_SPEC._replace(default_names=names)}, from_schema=True)
    rows = load_rows([table], [indices])
    normalize_ids(rows, schema.columns, "node")
    codes, ids = encode_column(rows["node"], schema.decimal_ids, required="node")
    return list(ids.take(codes).to_pylist())


def index_node_rows(
    rows: RowSet,
    nodes: pd.MultiIndex | None,
    default_type: str,
    decimal_ids: bool,
    table_name: str,
    options: TextOptions,
) -> tuple[pd.MultiIndex, Codes]:
    """Return the nodes of `rows` and each row's code. At least one of them must be in the graph's `nodes`."""
    has_id = ~rows["node"].is_null
    normalize_ids(rows, options, "node")
    rows.drop_rows(has_id & rows["node"].is_null)  # `missing_ids` names no node, although a lookup table may list it.
    ids = encode_column(rows["node"], decimal_ids, required="node")
    types = EncodedColumn.from_constant(default_type, len(rows))
    if "type" in rows:
        types = encode_column(rows["type"], required="node type")
    index, (codes,) = index_nodes([ids], [types])
    is_known = np.ones(1, bool) if nodes is None else nodes.get_indexer(index) >= 0
    if nodes is not None and not is_known.all():
        check_id_spellings(nodes.append(index[~is_known]), options, f"{table_name} and the graph")
    if nodes is not None and not is_known.any():
        example = f"It has {index[0][1]!r} of type {index[0][0]!r}. " if len(index) else ""
        raise InputError(
            f"{table_name} has none of the graph's nodes, such as {nodes[0][1]!r} of type {nodes[0][0]!r}. "
            f"{example}Use the same ids and node types in both."
        )
    return index, codes
