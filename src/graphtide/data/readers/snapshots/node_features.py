"""Reading of the node table of snapshots."""

from collections.abc import Collection, Sequence
from itertools import batched
from typing import Any

import numpy as np
import pandas as pd
lazy from scipy import sparse

from graphtide.data.node_features import NodeFeatures
from graphtide.data.node_index import has_decimal_ids
from graphtide.data.readers.features import read_features
from graphtide.data.readers.node_tables import NODE_SPEC, TYPE_SPEC, index_node_rows, list_feature_columns
from graphtide.data.readers.rows import RowSet, join_table_names, load_rows
from graphtide.data.readers.sources import Source
from graphtide.errors import InputError, format_option
from graphtide.io.formats.header import HeaderHint
from graphtide.io.options import TextOptions
from graphtide.io.resolver import require_column, resolve_columns
from graphtide.io.sources import open_table, split_sources
from graphtide.io.table import Table

_COLUMNS_PER_BLOCK = 256  # Only one block of a wide table is dense at a time.


def read_node_table(
    source: Source,
    nodes: pd.MultiIndex,
    options: TextOptions,
    names: Sequence[str] = (),
    categorical: Collection[str] = (),
    stored: NodeFeatures | None = None,
) -> NodeFeatures:
    """Read the columns `names`, or by default all but the id, the node type and an unnamed index.

    Args:
        nodes: The graph's nodes.
        categorical: Columns to read as strings although their values are numbers.
        stored: A model's features. They determine the columns and dtypes, and the table may have only new nodes.
    """
    if stored is not None:
        names, categorical = stored.columns, tuple(stored.strings.columns)
    hint = HeaderHint(["node", "id", "type", *names])
    tables = [open_table(item, hint, options) for item in split_sources(source)]
    specs = {"node": NODE_SPEC._replace(default_names=["node_id", "id"])}
    specs |= {"type": TYPE_SPEC} if len(nodes.unique("type")) > 1 else {}
    keys = [resolve_columns(table, specs, from_schema=True) for table in tables]
    names = list(dict.fromkeys(names or list_feature_columns(tables[0], keys[0])))
    if unused := [name for name in categorical if name not in names]:
        raise InputError(f"{unused[0]!r} is categorical but not a node feature. Check {format_option('categorical')}.")

    sparse_columns = _get_sparse_columns(source, names, categorical)
    dense_names = [name for name in names if name not in sparse_columns]
    rows = load_rows(
        tables, [key | _resolve_features(table, dense_names) for table, key in zip(tables, keys, strict=True)]
    )
    required_nodes, table_name = nodes if stored is None else None, join_table_names(tables)
    index, codes = index_node_rows(rows, required_nodes, str(nodes[0][0]), has_decimal_ids(nodes), table_name, options)
    rows["node"].raise_if_any(codes != np.arange(len(codes)), "is listed twice. Keep one row per node.")
    numeric = set(stored.numeric_columns if stored else ())
    blocks = [
        NodeFeatures.from_frame(
            read_features(rows, block, categorical, [name for name in block if name in numeric]).set_axis(index)
        )
        for block in batched(dense_names, _COLUMNS_PER_BLOCK, strict=False)
    ]
    if sparse_columns:
        blocks.append(_convert_sparse_columns(sparse_columns, rows, index))
    numeric_columns = tuple(name for block in blocks for name in block.numeric_columns)
    numbers = sparse.hstack([block.numbers for block in blocks], "csr")
    return NodeFeatures(index, numeric_columns, numbers, pd.concat([block.strings for block in blocks], axis=1))


def _resolve_features(table: Table, names: Sequence[str]) -> dict[str, int]:
    """Like `resolve_features`, in linear time."""
    indices = {name: index for index, name in enumerate(table.header)}
    indices = indices if len(indices) == len(table.header) else {}
    return {
        f"feature {name}": indices[name] if name in indices else require_column(table, name, "It is a node feature.")
        for name in names
    }


def _get_sparse_columns(source: Source, names: Collection[str], categorical: Collection[str]) -> dict[str, Any]:
    """Return the numeric `SparseArray`s of a data frame, which Arrow cannot represent."""
    requested, columns = set(names) - set(categorical), source.items() if isinstance(source, pd.DataFrame) else ()
    return {
        str(name): column.array
        for name, column in columns
        if str(name) in requested and isinstance(column.dtype, pd.SparseDtype) and column.dtype.kind in "biuf"
    }


def _convert_sparse_columns(columns: dict[str, Any], rows: RowSet, index: pd.MultiIndex) -> NodeFeatures:
    """A fill value of NaN is read as 0, because `DataFrame.sparse.from_spmatrix` uses it for the zeros."""
    for name, array in columns.items():
        if np.nan_to_num(array.fill_value) or np.isinf(array.sp_values).any():
            raise InputError(f"The sparse column {name!r} must have finite values, and a fill value of 0 or NaN.")
    arrays = list(columns.values())
    values = np.concatenate([array.sp_values for array in arrays], dtype=np.float64)
    row_indices = np.concatenate([array.sp_index.to_int_index().indices for array in arrays])
    offsets = np.cumsum([0, *(array.npoints for array in arrays)])
    matrix = sparse.csc_array((values, row_indices, offsets), (len(arrays[0]), len(arrays))).tocsr()
    strings = pd.DataFrame(index=range(len(index)))
    return NodeFeatures(index, tuple(columns), matrix[np.asarray(rows.provenance.rows)], strings)
