"""The similarity of the destination's attributes to the source's, and to those of the source's stored neighbors.

A network encodes each node's attributes on their own, in a few dimensions, and so cannot compare two nodes exactly.
"""

from typing import Any, NamedTuple

import numpy as np

from graphtide.links.data.event_log import NodeTable
from graphtide.links.data.neighbor_store import EMPTY, NeighborStore
from graphtide.runtime.jit import inner_kernel

# A cosine c enters as exp(_COSINE_SCALE * c) - 1, and a fraction f of equal categories as _MATCH_SCALE * f².
_COSINE_SCALE, _MATCH_SCALE = 6, 50


class AttributeSimilarities(NamedTuple):
    """`*_cosine` compare the numeric columns, and `*_match` the categorical ones."""

    src_cosine: float
    mean_neighbor_cosine: float
    max_neighbor_cosine: float
    src_match: float
    mean_neighbor_match: float
    max_neighbor_match: float


@inner_kernel
def compute_attribute_similarities(
    table: NodeTable, store: NeighborStore, src: np.int64, dst: np.int64
) -> AttributeSimilarities:
    count, total_cosine, max_cosine, total_match, max_match = 0, 0.0, 0.0, 0.0, 0.0
    for node in store.neighbor[src, : store.hop_starts[1]]:
        if node != EMPTY and node != dst:
            cosine, match = _compare_attributes(table, np.int64(node), dst)
            count, total_cosine, total_match = count + 1, total_cosine + cosine, total_match + match
            max_cosine, max_match = max(max_cosine, cosine), max(max_match, match)
    src_cosine, src_match = _compare_attributes(table, src, dst)
    return AttributeSimilarities(
        src_cosine=np.expm1(_COSINE_SCALE * src_cosine),
        mean_neighbor_cosine=np.expm1(_COSINE_SCALE * total_cosine / max(count, 1)),
        max_neighbor_cosine=np.expm1(_COSINE_SCALE * max_cosine),
        src_match=src_match,
        mean_neighbor_match=total_match / max(count, 1),
        max_neighbor_match=max_match,
    )


@inner_kernel
def _compare_attributes(table: NodeTable, first: np.int64, second: np.int64) -> tuple[Any, Any]:
    """The cosine of two nodes' scaled numbers, and their scaled category match. Missing values match nothing."""
    dot = first_square = second_square = np.float32(0)
    for column in range(table.numbers.shape[1] // 2):  # The odd columns are the missing flags.
        a, b = table.numbers[first, 2 * column], table.numbers[second, 2 * column]
        dot, first_square, second_square = dot + a * b, first_square + a * a, second_square + b * b
    match_count, column_count = 0, table.categories.shape[1]
    for column in range(column_count):  # The last row is a placeholder, whose values are all missing.
        match_count += (
            table.categories[first, column] == table.categories[second, column] != table.categories[-1, column]
        )
    cosine = dot / np.sqrt(first_square * second_square + 1e-12)
    return cosine, _MATCH_SCALE * (match_count / max(column_count, 1)) ** 2
