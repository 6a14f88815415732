"""Conversion of ids, which are opaque strings scoped by node type, to dense integer codes."""

from collections.abc import Sequence
from functools import lru_cache, partial
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from graphtide.data.node_index import FLOAT_FORMATTED_INTEGER, canonicalize_ids
from graphtide.data.readers.roles import UNTYPED_ENDPOINTS
from graphtide.data.readers.rows import RowSet
from graphtide.data.readers.sorting import RowOrder, factorize_keys
from graphtide.data.schema import DEFAULT_NODE_TYPE, EventColumns
from graphtide.errors import InputError, format_option
from graphtide.io import arrays
from graphtide.io.arrays import Codes, Mask
from graphtide.io.blocks import map_blocks, map_column_blocks, split_blocks, take_blocks
from graphtide.io.column import Column
from graphtide.io.names import is_position, normalize_name
from graphtide.io.numbers import NULL_MARKERS, PLAIN_NUMBER
from graphtide.io.options import TextOptions

ID_SAMPLE_SIZE = 1000
"""The number of leading ids that decide whether a column or a node type has numeric ids."""
ID_MARKERS = pa.array([*NULL_MARKERS.to_pylist(), "#DIV/0!", "#NAME?", "#NULL!", "#NUM!", "#REF!", "#VALUE!"])
"""Null markers and a spreadsheet's error values. Among numeric ids, they are ambiguous."""
_ROUNDED_INTEGER = r"-?\d[.,]\d+e\+\d\d"


class SharedIdsError(InputError):
    """Sources and destinations have ids in common, and it is unspecified whether those are the same nodes."""


class EncodedColumn(NamedTuple):
    """A dictionary-encoded string column. `codes` index `names`, and -1 is null."""

    codes: Codes
    names: pa.Array

    @classmethod
    def from_constant(cls, name: str, length: int) -> EncodedColumn:
        return cls(np.ndarray(length, np.int32, bytes(4), strides=0), _get_singleton_array(name))


@lru_cache(maxsize=64)
def _get_singleton_array(name: str) -> pa.Array:
    return pa.array([name], pa.string())


def normalize_ids(rows: RowSet, options: TextOptions, *keys: str) -> None:
    """Apply `missing_ids` and `id_format` to the columns `keys`, in place."""
    for key in keys if options.missing_ids or options.id_format == "number" else ():
        _check_float_ids(rows[key])
        codes, names = arrays.factorize_array(arrays.to_strings(rows.values[key]))
        missing = pa.array([*options.missing_ids, *(f"{name}.0" for name in options.missing_ids)], pa.string())
        is_missing = pc.is_in(names, missing)
        names = pc.if_else(is_missing, None, canonicalize_ids(names) if options.id_format == "number" else names)
        rows.values[key] = map_column_blocks(partial(_decode_codes, names), codes)


def _decode_codes(names: pa.Array, codes: Codes) -> pa.ChunkedArray:
    return pa.chunked_array([names.take(pa.array(codes, mask=codes < 0))])


def encode_ids(
    column: Column, options: TextOptions, decimal_ids: bool | None, required: str | None = None
) -> EncodedColumn:
    """Encode ids, and reject a marker such as NA among numeric ids, unless `options.id_format` is text."""
    encoded = encode_column(column, decimal_ids, required=required)
    codes, names = encoded
    if options.id_format == "text" or len(names) < 2 or pa.types.is_primitive(column.values.type):
        return encoded
    is_marker = arrays.to_mask(pc.is_in(names, ID_MARKERS))
    if is_marker.any() and not is_marker.all() and (is_marker | arrays.match_regex(names, PLAIN_NUMBER)).all():
        problem = format_marker_problem(names.filter(is_marker).to_pylist(), options)
        column.raise_if_any_code(is_marker, codes, problem)
    return encoded


def format_marker_problem(markers: Sequence[str], options: TextOptions) -> str:
    return (
        "is among numeric ids, so it could mean a missing id. If it does, leave the cell empty or train with "
        f"{format_option('missing_ids', [*options.missing_ids, *markers])}. If it is an id, train with "
        f"{format_option('id_format', 'text')}."
    )


def encode_column(column: Column, decimal_ids: bool | None = None, *, required: str | None = None) -> EncodedColumn:
    """Encode ids, types or categories. `required` describes the values if nulls are an error.

    pandas exports 17850 as `17850.0` if its column has nulls. With `decimal_ids=False` that suffix is always
    removed. With None it is removed only if all values of a table have it, because `2.0` may be an id like `2.1`.
    """
    if required:
        column.require_values(required)
    _check_float_ids(column)
    values = column.values
    codes, names = arrays.factorize_array(values if pa.types.is_primitive(values.type) else arrays.to_strings(values))
    names = arrays.to_strings(names)
    if not pa.types.is_integer(values.type) and _contains_decimal_mark(names):
        if (is_rounded := arrays.match_regex(names, _ROUNDED_INTEGER)).any():
            problem = "looks like a long id that a spreadsheet has rounded. Export the column again, as text."
            column.raise_if_any_code(is_rounded, codes, problem)
        has_suffix = arrays.match_regex(names, FLOAT_FORMATTED_INTEGER)
        if has_suffix.any() and (_covers_table(column, has_suffix, codes) if decimal_ids is None else not decimal_ids):
            merged, names = arrays.factorize_array(pc.if_else(has_suffix, pc.utf8_slice_codeunits(names, 0, -2), names))
            codes = take_blocks(np.append(merged, np.int32(-1)), codes)
    return EncodedColumn(codes, names)


def has_text_ids(*columns: EncodedColumn) -> bool:
    """Whether a marker such as NA is an id, or no column starts with numeric ids. Later ids are then unambiguous."""
    has_marker = any(pc.is_in(column.names, ID_MARKERS).true_count for column in columns)
    return has_marker or not any(
        arrays.match_regex(column.names[:ID_SAMPLE_SIZE], PLAIN_NUMBER).any() for column in columns
    )


def infer_node_types(
    columns: EventColumns, src: EncodedColumn, dst: EncodedColumn, table_name: str, *, is_guessed: bool
) -> EventColumns:
    """Set `src_type` and `dst_type` if no node types are specified, or raise if they are ambiguous.

    `is_guessed` means that the column names are those of a guessed layout, so they do not imply one node type.
    """
    src_name, dst_name = str(columns.src), str(columns.dst)
    has_src_type = bool(columns.src_type or columns.src_type_column)
    has_dst_type = bool(columns.dst_type or columns.dst_type_column)
    if has_src_type and has_dst_type:
        return columns
    if has_src_type or has_dst_type:
        typed, missing_option = ("sources", "dst_type") if has_src_type else ("destinations", "src_type")
        raise InputError(
            f"{table_name}: only the {typed} have a node type. "
            f"Pass {format_option(missing_option)} too, with the same name if both endpoints have one node type."
        )
    untyped_names = {normalize_name(name) for pair in UNTYPED_ENDPOINTS for name in pair}
    is_untyped = {normalize_name(src_name), normalize_name(dst_name)} <= untyped_names
    if (is_guessed or not is_untyped) and len(shared_ids := src.names.filter(pc.is_in(src.names, dst.names))):
        raise SharedIdsError(
            f"{table_name}: the columns {src_name!r} and {dst_name!r} have ids in common, such as "
            f"{shared_ids[0].as_py()!r}, which could be one node or two. Pass {format_option('src_type')} and "
            f"{format_option('dst_type')}: the same name for one node type, or two names such as user and item."
            + f" For a SNAP network, pass {format_option('format', 'snap')}."
            * is_guessed
        )
    if is_untyped:
        return columns.model_copy(update={"src_type": DEFAULT_NODE_TYPE, "dst_type": DEFAULT_NODE_TYPE})
    names = ("source", "destination") if is_position(src_name) else (src_name.strip(), dst_name.strip())
    return columns.model_copy(update={"src_type": names[0], "dst_type": names[1]})


def reorder_column(column: EncodedColumn, order: RowOrder = None) -> tuple[Codes, tuple[str, ...]]:
    """Permute rows by `order`, and renumber codes by first appearance. Returns the codes and their names."""
    names = column.names.to_pylist()
    if order is None or len(names) == 1:  # `encode_column` already numbers by first appearance.
        is_constant = not column.codes.flags.writeable  # See `EncodedColumn.from_constant`.
        return map_blocks(np.array, column.codes) if is_constant else column.codes, tuple(names)
    (codes,), old_codes = factorize_keys([column.codes], [np.arange(len(names))], len(names), order)
    return codes, tuple(names[code] for code in old_codes)


def index_nodes(
    ids: Sequence[EncodedColumn], types: Sequence[EncodedColumn] | None = None, order: RowOrder = None
) -> tuple[pd.MultiIndex, list[Codes]]:
    """Return the node index, and the node codes of each id column with rows permuted by `order`.

    Nodes are numbered by first appearance, so no code depends on a later row. Each unique string is hashed once.
    """
    types = types or [EncodedColumn.from_constant(DEFAULT_NODE_TYPE, len(ids[0].codes))] * len(ids)
    merged_codes, id_names = arrays.factorize_array(pa.concat_arrays([column.names for column in ids]))
    id_spans = pairwise(accumulate((len(column.names) for column in ids), initial=0))
    type_names: dict[str, int] = {}
    id_count, columns, keys = max(len(id_names), 1), [], []
    for id_column, type_column, (start, stop) in zip(ids, types, id_spans, strict=True):
        id_codes = merged_codes[start:stop]
        type_codes = [type_names.setdefault(name, len(type_names)) for name in type_column.names.to_pylist()]
        if len(type_codes) == 1:
            codes, unique_keys = id_column.codes, np.int64(type_codes[0]) * id_count + id_codes
        else:
            codes, unique_keys = _factorize_typed_ids(
                np.array(type_codes, np.int64) * id_count, id_codes, type_column, id_column
            )
        columns.append(codes.astype(np.int32, copy=False))
        keys.append(unique_keys)
    key_count, sparse_keys = len(type_names) * id_count, None
    if len(type_names) > 2:  # Most (type, id) combinations are then unused, so compact the key space.
        dense_keys, sparse_keys = pd.factorize(np.concatenate(keys))
        keys, key_count = np.split(dense_keys, np.cumsum(list(map(len, keys)))[:-1]), len(sparse_keys)
    columns, node_keys = factorize_keys(columns, keys, key_count, order)
    nodes = pd.MultiIndex(
        levels=[arrays.get_cached_index(list(type_names)), arrays.to_string_index(id_names)],  # type: ignore[list-item]
        codes=np.divmod(node_keys if sparse_keys is None else sparse_keys[node_keys], id_count),  # type: ignore[arg-type]
        names=["type", "id"],
        verify_integrity=False,
    )
    return nodes, columns


def _factorize_typed_ids(
    type_keys: NDArray[np.int64], id_keys: Codes, types: EncodedColumn, ids: EncodedColumn
) -> tuple[Codes, NDArray[np.int64]]:
    """Factorize each row's key, which is the sum of the key of its node type and that of its id."""
    row_keys = map_blocks(lambda type_code, id_code: type_keys[type_code] + id_keys[id_code], types.codes, ids.codes)
    codes, unique_keys = arrays.factorize_array(pa.array(row_keys))
    return codes, unique_keys.to_numpy()


def _check_float_ids(column: Column) -> None:
    if pa.types.is_floating(column.values.type):
        exact_limit = 2.0 ** (np.finfo(column.values.type.to_pandas_dtype()).nmant + 1)
        problem = "is a floating-point number too large to be exact. Load the column as text."
        for block in column.iter_blocks():
            block.raise_if_any(arrays.to_mask(pc.greater_equal(pc.abs(block.values), exact_limit)), problem)


def _contains_decimal_mark(names: pa.Array) -> bool:
    if len(names) < arrays.SMALL_ARRAY_LENGTH:
        return any("." in name or "," in name for name in names.to_pylist())
    return any(pc.match_substring(names, mark).true_count for mark in ".,")


def _covers_table(column: Column, is_selected: Mask, codes: Codes) -> bool:
    """Whether `is_selected` holds for every non-null code of at least one of the column's tables."""
    is_accepted = np.append(is_selected, True)
    return bool(is_selected.all()) or any(
        part.max(initial=-1) >= 0 and all(is_accepted[part[span]].all() for span in split_blocks(len(part)))
        for part in np.split(codes, column.table_boundaries)
    )
