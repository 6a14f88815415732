"""Walks of length 1, 2 and 3 between a pair's endpoints, through hop 1 of the neighbor store.

Attention averages over common neighbors, so a network cannot recover their number without these features.
"""

from typing import NamedTuple

import numpy as np

from graphtide.links.data.neighbor_store import EMPTY, NeighborStore
from graphtide.runtime.jit import inner_kernel

# The value of a true indicator feature, which the log transform maps to about 1.
TRUE_FEATURE_MAGNITUDE = 6.0


class WalkFeatures(NamedTuple):
    """`recent_*` weights each neighbor by its recency rank in the store."""

    dst_reciprocal_rank: float  # among the source's neighbors, newest first
    src_reciprocal_rank: float
    is_self_loop: float
    src_degree: float
    dst_degree: float
    common_neighbors: float
    three_hop_intermediates: float  # the destination's neighbors that lie on a walk of length 3
    recent_common_neighbors: float
    three_hop_walks: float
    recent_three_hop_walks: float
    three_hop_walks_per_neighbor: float
    recent_three_hop_walks_per_neighbor: float


@inner_kernel
def compute_walk_features(store: NeighborStore, src: np.int64, dst: np.int64) -> WalkFeatures:
    # `src_recency[node]` is higher the more recently the source had `node` as a partner, and 0 for other nodes.
    capacity, neighbor, src_recency = store.hop_starts[1], store.neighbor, store.scratch_marks
    src_degree = dst_degree = 0
    while src_degree < capacity and neighbor[src, src_degree] != EMPTY:
        src_recency[neighbor[src, src_degree]] = capacity - src_degree
        src_degree += 1
    dst_reciprocal_rank = src_reciprocal_rank = 0.0
    if src_recency[dst]:
        dst_reciprocal_rank, src_recency[dst] = TRUE_FEATURE_MAGNITUDE**2 / (capacity - src_recency[dst] + 1), 0

    common = recent_common = walks = recent_walks = intermediates = 0
    while dst_degree < capacity and neighbor[dst, dst_degree] != EMPTY:
        intermediate, dst_recency = neighbor[dst, dst_degree], capacity - dst_degree
        dst_degree += 1
        if intermediate == src:
            src_reciprocal_rank = TRUE_FEATURE_MAGNITUDE**2 / dst_degree
            continue
        common += src_recency[intermediate] > 0
        recent_common += dst_recency * src_recency[intermediate]
        previous_walks = walks
        for slot in range(capacity):
            other = neighbor[intermediate, slot]
            if other == EMPTY:
                break
            recency = src_recency[np.uint32(other)]
            walks += recency > 0
            recent_walks += recency * recency * recency
        intermediates += walks > previous_walks
    for slot in range(src_degree):
        src_recency[neighbor[src, slot]] = 0

    return WalkFeatures(
        dst_reciprocal_rank=dst_reciprocal_rank,
        src_reciprocal_rank=src_reciprocal_rank,
        is_self_loop=TRUE_FEATURE_MAGNITUDE * (src == dst),
        src_degree=src_degree,
        dst_degree=dst_degree,
        common_neighbors=common,
        three_hop_intermediates=intermediates,
        recent_common_neighbors=recent_common / capacity**2,
        three_hop_walks=walks,
        recent_three_hop_walks=recent_walks / capacity**3,
        three_hop_walks_per_neighbor=walks * capacity / max(dst_degree, 1),
        recent_three_hop_walks_per_neighbor=recent_walks / capacity**2 / max(dst_degree, 1),
    )
