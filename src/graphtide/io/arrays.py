"""Conversions between Arrow, NumPy and pandas arrays. Tuned for both single rows and millions of rows."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from graphtide.io import blocks
from graphtide.io.blocks import map_blocks, map_column_blocks
from graphtide.runtime.mapped_arrays import concatenate_chunks
from graphtide.runtime.mapped_columns import iterate_with_eviction

Codes = NDArray[np.int32]
Mask = NDArray[np.bool_]
Ticks = NDArray[np.int64]

SMALL_ARRAY_LENGTH = 30
"""Below this length, a Python loop is faster than the overhead of NumPy and Arrow calls."""
_ROWS_PER_UNIQUE = 16
"""In `factorize_array`. At this ratio, the codes in memory are about as large as the hash table."""
_STRING_DTYPE = pd.StringDtype(na_value=np.nan)
STRING_TYPE_IDS = {dtype.id for dtype in (pa.null(), pa.string(), pa.large_string(), pa.string_view())}
_EMPTY_STRING, _NULL_STRING, _FALSE = pa.scalar(""), pa.scalar(None, pa.string()), pa.scalar(False)


def to_arrow(values: Any) -> pa.ChunkedArray:
    """Convert an array or a list. Values that have no common Arrow type become strings."""
    if isinstance(values, pd.arrays.NumpyExtensionArray):
        values = np.asarray(values)
    elif isinstance(values, pd.arrays.ArrowExtensionArray):
        values = values.__arrow_array__()
    elif isinstance(values, pd.arrays.PeriodArray):  # Arrow would return their ordinals.
        values = values.to_timestamp()
    try:
        if not isinstance(values, pa.Array | pa.ChunkedArray):
            try:
                values = pa.array(values, from_pandas=True)
            except pa.ArrowException, OverflowError, TypeError:  # Mixed types, or integers beyond 64 bits.
                is_nested = any(isinstance(value, list | dict) for value in values)
                values = pa.array(pd.Series(values, dtype=object).astype("str"), pa.string(), from_pandas=True)
                if is_nested:  # Keep a nested type, so that the column is rejected if it is used.
                    values = pa.array([[value] for value in values.to_pylist()])
    except UnicodeError:
        values = pa.array([None if value is None else [] for value in values], pa.list_(pa.null()))  # As `is_nested`.
    return values if isinstance(values, pa.ChunkedArray) else pa.chunked_array([values])


def to_strings(values: pa.ChunkedArray) -> pa.ChunkedArray:
    """Format values as in a CSV file. Integral floats have no fraction: 17850, never 17850.0 or 1.785e+4."""
    if values.type == pa.string():
        return values
    if isinstance(values, pa.ChunkedArray) and pa.types.is_primitive(values.type):
        return map_column_blocks(_cast_to_strings, values)
    return _cast_to_strings(values)  # Whether bytes are decoded depends on all values.


def _cast_to_strings(values: pa.ChunkedArray) -> pa.ChunkedArray:
    if pa.types.is_floating(values.type):
        is_integral = pc.and_(pc.equal(pc.floor(values), values), pc.less(pc.abs(values), 2.0**63))
        integers = pc.cast(pc.if_else(is_integral, values, None), pa.int64(), safe=False)
        return pc.coalesce(pc.cast(integers, pa.string()), pc.cast(values, pa.string()))
    if values.type != pa.uuid():  # Arrow would decode the bytes of a UUID that happen to be valid UTF-8.
        with suppress(pa.ArrowException):  # For example raw bytes.
            return pc.cast(values, pa.string())
    return pa.chunked_array([[value if value is None else str(value) for value in values.to_pylist()]], pa.string())


def to_mask(booleans: pa.ChunkedArray) -> Mask:
    filled = pc.fill_null(booleans, _FALSE) if booleans.null_count else booleans
    return np.asarray(filled.to_numpy(zero_copy_only=False), dtype=np.bool_)


def get_null_mask(values: pa.ChunkedArray) -> Mask:
    if not values.null_count:
        return np.zeros(len(values), bool)
    return map_blocks(lambda block: to_mask(pc.is_null(block)), values)


def filter_column(values: pa.ChunkedArray, mask: Mask) -> pa.ChunkedArray:
    return map_column_blocks(lambda block, is_selected: block.filter(is_selected), values, mask)


def to_string_index(values: pa.Array) -> pd.Index[str]:
    """Five times as fast as `to_pandas` for small arrays."""
    strings = pd.arrays.ArrowStringArray(values.cast(pa.large_string()), dtype=_STRING_DTYPE)  # type: ignore[call-arg]
    return pd.Index(strings, copy=False)


def get_cached_index(names: Sequence[str]) -> pd.Index[str]:
    """An index of names that recur in every single-event call, such as column names and node types."""
    return _build_cached_index(tuple(names)).view()


@lru_cache(maxsize=64)
def _build_cached_index(names: tuple[str, ...]) -> pd.Index[str]:
    return pd.Index(names, dtype=_STRING_DTYPE)


def try_cast(values: pa.ChunkedArray, dtype: pa.DataType) -> pa.ChunkedArray | None:
    try:
        if len(values) > 100:
            pc.cast(values.slice(0, 100), dtype)  # Fail early: a failing cast of a whole column is slow.
        return pc.cast(values, dtype)
    except pa.ArrowInvalid:
        return None


def match_regex(strings: pa.ChunkedArray, pattern: str) -> Mask:
    """Case-insensitive full match."""
    return to_mask(pc.match_substring_regex(strings, f"^(?:{pattern})$", ignore_case=True))


def factorize_array(values: pa.ChunkedArray) -> tuple[Codes, pa.Array]:
    """Return codes (-1 for null) and the unique values, in order of first appearance."""
    if not len(values):
        return np.empty(0, np.int32), pa.array([], values.type)
    if len(values) == 1 and not values.null_count:
        return np.zeros(1, np.int32), values if isinstance(values, pa.Array) else values.combine_chunks()
    column = pa.chunked_array([values]) if isinstance(values, pa.Array) else values
    uniques = None

    def iterate_codes() -> Iterator[Codes]:
        """Arrow keeps no hash table between calls, so each call starts with the unique values of the earlier rows."""
        nonlocal uniques
        start = 0
        while start < len(column):
            known_count = 0 if uniques is None else len(uniques)
            part = column.slice(start, _ROWS_PER_UNIQUE * max(blocks.BLOCK_ROWS, known_count))
            encoded = pc.dictionary_encode(pa.chunked_array([uniques, *part.chunks]) if known_count else part)
            uniques, start = encoded.chunks[-1].dictionary, start + len(part)
            for chunk in encoded.slice(known_count).chunks:
                yield (pc.fill_null(chunk.indices, -1) if chunk.null_count else chunk.indices).to_numpy()
            del encoded, chunk
            blocks.release_unused_memory(len(part))

    return concatenate_chunks(iterate_codes()), uniques


def concat_columns(parts: Sequence[pa.ChunkedArray]) -> pa.ChunkedArray:
    """Parts of different types are concatenated as strings."""
    if len(parts) == 1:
        return parts[0]
    if len({part.type for part in parts}) > 1:
        parts = [to_strings(part) for part in parts]
    return pa.chunked_array([chunk for part in parts for chunk in part.chunks], parts[0].type)


def normalize_column(values: pa.ChunkedArray) -> pa.ChunkedArray:
    """Trim strings, and replace empty strings and NaN with null."""
    if values.type == pa.string() and all(map(_is_trimmed, iterate_with_eviction(values.chunks))):
        return values
    if values.type.id in STRING_TYPE_IDS or pa.types.is_dictionary(values.type):
        return map_column_blocks(_normalize_strings, values)
    if pa.types.is_floating(values.type) and pc.any(pc.is_nan(values)).as_py():
        return map_column_blocks(lambda block: pc.if_else(pc.is_nan(block), None, block), values)
    return values


def _normalize_strings(values: pa.ChunkedArray) -> pa.ChunkedArray:
    if pa.types.is_dictionary(values.type):  # Categories are labels, even if they are numbers.
        values = pa.chunked_array([part for chunk in values.chunks for part in _decode_categories(chunk)], pa.string())
    return pa.chunked_array([_trim_strings(chunk) for chunk in to_strings(values).chunks], pa.string())


def _decode_categories(chunk: pa.DictionaryArray) -> Sequence[pa.Array]:
    """Every block refers to the whole dictionary, so only the shorter of the two is converted to strings."""
    categories, indices = pa.chunked_array([chunk.dictionary]), chunk.indices
    # Views have no `take`, and whether bytes are decoded depends on all values.
    is_rowwise = categories.type in (pa.string(), pa.large_string()) or pa.types.is_primitive(categories.type)
    is_shorter = is_rowwise and len(indices) < len(categories)
    return list((to_strings(categories.take(indices)) if is_shorter else to_strings(categories).take(indices)).chunks)


def _trim_strings(strings: pa.Array) -> pa.Array:
    if _is_trimmed(strings):  # The check is several times as fast as trimming, and makes no copy.
        return strings
    strings = pc.utf8_trim_whitespace(strings)
    is_empty = pc.equal(strings, _EMPTY_STRING)
    return pc.if_else(is_empty, _NULL_STRING, strings) if is_empty.true_count else strings


def _is_trimmed(strings: pa.Array) -> bool:
    """True only if no value is empty or has leading or trailing whitespace. False negatives are allowed."""
    if len(strings) < SMALL_ARRAY_LENGTH:
        return all(value is None or (value and value == value.strip()) for value in strings.to_pylist())
    _, offset_buffer, data_buffer = strings.buffers()
    offsets = np.frombuffer(offset_buffer, np.int32, len(strings) + 1, 4 * strings.offset)
    if np.count_nonzero(offsets[1:] == offsets[:-1]) != strings.null_count or offsets[0] == offsets[-1]:
        return False
    data = np.frombuffer(data_buffer, np.int8)[offsets[0] : offsets[-1]]
    if data.min() > ord(" "):
        return True
    offsets = offsets - np.intp(offsets[0])
    return bool(min(data.take(offsets, mode="clip").min(), data.take(offsets - 1, mode="clip").min()) > ord(" "))
