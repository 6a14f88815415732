"""Feature columns of events and nodes: float64 with NaN for missing values, or string categoricals."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow.compute as pc
from numpy.typing import NDArray

from graphtide.data.readers.ids import encode_column
from graphtide.data.readers.rows import RowSet
from graphtide.errors import format_option
from graphtide.io.arrays import get_cached_index, to_string_index
from graphtide.io.blocks import is_single_block, take_blocks
from graphtide.io.column import Column
from graphtide.io.numbers import try_cast_numbers, try_parse_numbers
from graphtide.io.resolver import require_column
from graphtide.io.table import Table
from graphtide.runtime.mapped_arrays import concatenate_chunks

MIN_BLOCK_COLUMNS = 8


def resolve_features(table: Table, names: Sequence[str]) -> dict[str, int]:
    """Column indices for `load_rows`, with keys that cannot collide with a role."""
    return {f"feature {name}": require_column(table, name, "It is required as a feature.") for name in names}


def read_feature_block(tables: Sequence[Table], names: Sequence[str]) -> NDArray[np.float64] | None:
    """Convert many numeric features of a small table in one call, to an array of shape (features, rows).

    This avoids the overhead per column. None unless all names match exactly and all values are plain numbers.
    """
    if len(names) < MIN_BLOCK_COLUMNS or len(tables) > 1:
        return None
    table = tables[0]
    indices = {name: index for index, name in enumerate(table.header)}
    if len(indices) < len(table.header) or not indices.keys() >= set(names):
        return None
    values = table.read_stacked([indices[name] for name in names])
    numbers = None if values is None else try_cast_numbers(values, table.decimal_hint)
    return None if numbers is None else numbers.reshape(len(names), -1)


def read_features(
    rows: RowSet,
    names: Sequence[str],
    categorical: Collection[str],
    numeric: Sequence[str] = (),
    block: NDArray[np.float64] | None = None,
) -> pd.DataFrame:
    """The dtype of a feature that is in neither `categorical` nor `numeric` is inferred from its values.

    `block` is the result of `read_feature_block` for `numeric`. `rows` then has only the other features.
    """
    if block is not None:
        frame = pd.DataFrame(block.take(rows.provenance.rows, axis=1).T, columns=get_cached_index(numeric), copy=False)
        for name in categorical:  # They are in the order of `names`.
            frame.insert(names.index(name), name, pd.Series(_read_categorical(rows.pop_column(f"feature {name}"))))
        return frame
    features: dict[str, Any] = {}
    for name in names:
        column, infer = rows.pop_column(f"feature {name}"), name not in numeric
        advice = " or leave it empty" + (f", or add it to {format_option('categorical')}" if infer else "")
        numbers = None if name in categorical else try_parse_numbers(column, advice, allow_categorical=infer)
        features[name] = _read_categorical(column) if numbers is None else numbers
    return _build_frame(features, len(rows))


def reorder_features(features: pd.DataFrame, order: NDArray[np.integer[Any]]) -> pd.DataFrame:
    if is_single_block(len(order)):
        return features.take(order).reset_index(drop=True)
    columns: dict[str, Any] = {}
    for name in features.columns:
        if isinstance(values := features[name].array, pd.Categorical):
            columns[name] = pd.Categorical.from_codes(
                take_blocks(values.codes, order), dtype=values.dtype, validate=False
            )
        else:
            columns[name] = take_blocks(np.asarray(values), order)
    return _build_frame(columns, len(order))


def _build_frame(features: Mapping[str, Any], row_count: int) -> pd.DataFrame:
    if not all(isinstance(values, np.ndarray) for values in features.values()):
        return pd.DataFrame(features, copy=False)
    # A single block is much faster to build.
    matrix = concatenate_chunks(features.values()) if features else np.empty(0)
    return pd.DataFrame(
        matrix.reshape(len(features), row_count).T, columns=get_cached_index(list(features)), copy=False
    )


def split_by_dtype(features: pd.DataFrame) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """The names of the numeric features, and of the categorical ones."""
    numeric = tuple(name for name in features.columns if features[name].dtype == np.float64)
    return numeric, tuple(name for name in features.columns if name not in numeric)


def _read_categorical(column: Column) -> pd.Categorical[str]:
    codes, names = encode_column(column, decimal_ids=False)
    order = pc.sort_indices(names).to_numpy()
    ranks = np.full(len(names) + 1, -1, np.min_scalar_type(-len(names) - 2))  # The dtype that pandas would copy to.
    ranks[order] = np.arange(len(names))
    return pd.Categorical.from_codes(take_blocks(ranks, codes), to_string_index(names.take(order)), validate=False)
