"""Sorting and renumbering of long columns, block by block to bound temporary memory."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from graphtide.io.arrays import Codes, Ticks
from graphtide.io.blocks import concatenate_blocks, get_index_dtype, map_blocks, split_blocks, take_blocks

type RowOrder = NDArray[np.signedinteger[Any]] | None
"""A permutation of rows, or None for the identity."""


def sort_times(time: Ticks) -> tuple[Ticks, RowOrder]:
    """Return `time` sorted, and its stable argsort. Only unsorted times take memory: 8 to 12 bytes per row."""
    row_count, dtype = len(time), get_index_dtype(len(time))
    if row_count < 2:
        return time, None
    if all((time[1:][span] >= time[:-1][span]).all() for span in split_blocks(row_count - 1)):
        return map_blocks(np.asarray, time), None  # Unlike those of `time`, the pages of a copy are not resident.
    minimum, row_bits = int(time.min()), (row_count - 1).bit_length()
    time_range = int(time.max()) - minimum

    def can_pack(divisor: int) -> bool:
        if time_range >= 2**63 or time_range // divisor >= 2 ** (63 - row_bits):
            return False
        gaps = (time[span] - minimum for span in split_blocks(row_count))
        return divisor == 1 or all((gap // divisor * divisor == gap).all() for gap in gaps)

    # Dates are stored in nanoseconds, but usually have a resolution of seconds.
    divisor = next(filter(can_pack, (1, 10**9, 10**6, 10**3)), None)
    if divisor is None:
        order = map_blocks(lambda block: block.astype(dtype), np.argsort(time, kind="stable"))
        return take_blocks(time, order), order
    # With the row index in the low bits every key is unique, so the much faster unstable sort gives a stable order.
    keys = np.empty(row_count, np.int64)
    for span in split_blocks(row_count):
        keys[span] = (time[span] - minimum) // divisor << row_bits | np.arange(span.start, span.stop)
    keys.sort()
    order = map_blocks(lambda block: (block & (1 << row_bits) - 1).astype(dtype), keys)
    return map_blocks(lambda block: (block >> row_bits) * divisor + minimum, keys), order


def factorize_keys(
    columns: Sequence[Codes], keys: Sequence[NDArray[Any]], key_count: int, order: RowOrder
) -> tuple[list[Codes], NDArray[Any]]:
    """Permute rows by `order`, and assign codes to keys in order of first appearance, in row-major order.

    The keys of column c are `keys[c][columns[c]]`, all below `key_count`. Returns the codes, and each code's key.
    """
    code_by_key, unique_keys = np.full(key_count, -1, np.int32), []

    def iterate_codes() -> Iterator[list[Codes]]:
        code_count = 0
        for span in split_blocks(len(columns[0])):
            rows = span if order is None else order[span].astype(np.intp)
            block = np.empty((span.stop - span.start, len(columns)), np.int64)
            for index, column in enumerate(columns):
                block[:, index] = keys[index].take(column[rows])
            codes = code_by_key.take(block)
            is_new = codes < 0
            new_keys = block[is_new]
            # `code_by_key` temporarily stores each new key's first index in `new_keys`, as a negative index.
            indices = np.arange(-len(new_keys), 0, dtype=np.int32)
            np.minimum.at(code_by_key, new_keys, indices)
            unique_keys.append(new_keys[code_by_key.take(new_keys) == indices])
            code_by_key[unique_keys[-1]] = np.arange(code_count, code_count + len(unique_keys[-1]))
            code_count += len(unique_keys[-1])
            codes[is_new] = code_by_key.take(new_keys)
            yield [codes[:, index] for index in range(len(columns))]

    return concatenate_blocks(iterate_codes(), len(columns)), np.concatenate(unique_keys)
