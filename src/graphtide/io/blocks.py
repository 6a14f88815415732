"""Block-wise and concurrent processing of long columns, to bound run time and memory.

A large result is mapped from a temporary file, so only one block of it is in anonymous memory at a time.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from graphtide.runtime.mapped_arrays import ArrayBuilder, concatenate_chunks, iterate_chunks
from graphtide.runtime.mapped_columns import ColumnBuilder, evict_column_pages, iterate_with_eviction

BLOCK_ROWS = 1 << 18


def split_blocks(row_count: int) -> Iterator[slice]:
    """At least one slice, which together cover `row_count` rows."""
    return iterate_with_eviction(iterate_chunks(row_count, BLOCK_ROWS))


def is_single_block(row_count: int) -> bool:
    return row_count <= BLOCK_ROWS


def map_blocks(function: Callable[..., NDArray[Any]], *arrays: Any) -> NDArray[Any]:
    """`function(*arrays)`, for a function that treats each row independently and returns a NumPy array."""
    if is_single_block(len(arrays[0])):
        return function(*arrays)
    return concatenate_chunks(function(*(array[span] for array in arrays)) for span in split_blocks(len(arrays[0])))


def map_column_blocks(function: Callable[..., pa.ChunkedArray], *arrays: Any) -> pa.ChunkedArray:
    """Like `map_blocks`, for a function that returns an Arrow column."""
    if is_single_block(len(arrays[0])):
        return function(*arrays)
    builder = ColumnBuilder()
    for span in split_blocks(len(arrays[0])):
        builder.append(function(*(array[span] for array in arrays)))
    (column,) = builder.build()
    return column


def take_blocks(values: NDArray[Any], indices: NDArray[np.integer[Any]]) -> NDArray[Any]:
    """`values[indices]`."""
    return map_blocks(values.__getitem__, indices)


def concatenate_blocks(blocks: Iterable[Sequence[NDArray[Any]]], array_count: int) -> list[NDArray[Any]]:
    """Build `array_count` arrays in one pass. Each of `blocks` has a part of every array."""
    builders = [ArrayBuilder() for _ in range(array_count)]
    for block in blocks:
        for builder, part in zip(builders, block, strict=True):
            builder.append(part)
    return [builder.build() for builder in builders]


def get_index_dtype(row_count: int) -> type[np.signedinteger[Any]]:
    return np.int32 if row_count < 2**31 else np.int64


def release_unused_memory(row_count: int) -> None:
    """Arrow's allocator retains freed memory, which NumPy and PyTorch cannot use. Skipped for small tables."""
    if row_count >= BLOCK_ROWS:
        evict_column_pages()
        pa.default_memory_pool().release_unused()


def run_concurrently[A, B, C](
    row_count: int, first: Callable[[], A], second: Callable[[], B], third: Callable[[], C]
) -> tuple[A, B, C]:
    """Run three tasks, on threads if `row_count` justifies the overhead. Arrow and NumPy release the GIL."""
    if row_count < BLOCK_ROWS:
        return first(), second(), third()

    def run_task(task: Callable[[], Any]) -> Any:
        result = task()
        release_unused_memory(row_count)
        return result

    release_unused_memory(row_count)
    with ThreadPoolExecutor(3) as pool:
        results = tuple(pool.map(run_task, [first, second, third]))
    release_unused_memory(row_count)
    return results
