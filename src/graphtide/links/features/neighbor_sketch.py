"""A fixed-size bitset of each node's all-time partners, and the node similarities that it estimates.

The neighbor store keeps only a node's latest partners, which loses the collaborative-filtering signal.
"""

from typing import Any, NamedTuple

import numpy as np

from graphtide.links.data.neighbor_store import EMPTY, NeighborStore
from graphtide.runtime.jit import IntArray, inner_kernel
from graphtide.runtime.simd import count_set_bits

WORD_COUNT = 16
BIT_COUNT = 64 * WORD_COUNT
_SIMILARITY_SCALE = 50


class NeighborSketch(NamedTuple):
    """A node's bit is its `arrival_rank` modulo BIT_COUNT, so up to BIT_COUNT nodes have no collision."""

    words: IntArray  # [nodes, WORD_COUNT]
    popcount: IntArray  # [nodes]
    arrival_rank: IntArray  # [nodes]: order of first appearance, from 1; 0 for a node without events
    arrival_time: IntArray  # [nodes]: the time of the first event
    active_node_count: IntArray  # [1]

    @classmethod
    def create_empty(cls, node_count: int) -> NeighborSketch:
        popcount, arrival_rank = np.zeros((2, node_count), np.int32)
        words, arrival_time = np.zeros((node_count, WORD_COUNT), np.int64), np.zeros(node_count, np.int64)
        return cls(words, popcount, arrival_rank, arrival_time, np.zeros(1, np.int32))


class PairSimilarity(NamedTuple):
    similarity: float


class EndpointSimilarities(NamedTuple):
    """One endpoint's number of partners, and its similarity to the other endpoint's stored neighbors."""

    partner_count: float
    mean_similarity: float
    recent_similarity: float  # weighted by 1 / recency rank
    max_similarity: float
    latest_similarity: float


@inner_kernel
def update_sketch(sketch: NeighborSketch, src: int, dst: int, time: int) -> None:
    for node, partner in ((dst, src), (src, dst)):
        if not sketch.arrival_rank[partner]:
            sketch.active_node_count[0] += 1
            sketch.arrival_rank[partner], sketch.arrival_time[partner] = sketch.active_node_count[0], time
        word, bit = divmod(sketch.arrival_rank[partner] % BIT_COUNT, 64)
        sketch.popcount[node] += 1 - (sketch.words[node, word] >> bit & 1)
        sketch.words[node, word] |= 1 << bit


@inner_kernel
def compute_pair_similarity(sketch: NeighborSketch, src: np.int64, dst: np.int64) -> PairSimilarity:
    return PairSimilarity(_SIMILARITY_SCALE * max(_correlate_bits(sketch, src, dst), 0))


@inner_kernel
def compute_endpoint_similarities(
    sketch: NeighborSketch, store: NeighborStore, node: np.int64, other_endpoint: np.int64
) -> EndpointSimilarities:
    count, total, recent, highest, latest = 0, 0.0, 0.0, 0.0, 0.0
    for neighbor in store.neighbor[other_endpoint, : store.hop_starts[1]]:
        if neighbor != EMPTY and neighbor != node:
            similarity = _correlate_bits(sketch, node, neighbor)
            count += 1
            total, recent, highest = total + similarity, recent + similarity / count, max(highest, similarity)
            latest = similarity if count == 1 else latest
    return EndpointSimilarities(
        partner_count=sketch.popcount[node],
        mean_similarity=_SIMILARITY_SCALE * max(total / max(count, 1), 0),
        recent_similarity=_SIMILARITY_SCALE * max(recent, 0),
        max_similarity=_SIMILARITY_SCALE * highest,
        latest_similarity=_SIMILARITY_SCALE * max(latest, 0),
    )


@inner_kernel
def _correlate_bits(sketch: NeighborSketch, first: Any, second: Any) -> float:
    """The Pearson correlation of two nodes' bitsets. Unlike an overlap count, its mean is 0 for unrelated nodes."""
    overlap = 0
    for word in range(WORD_COUNT):
        overlap += count_set_bits(sketch.words[first, word] & sketch.words[second, word])
    a, b = sketch.popcount[first], sketch.popcount[second]
    return float((overlap * BIT_COUNT - a * b) / np.sqrt(np.float32(max(a * (BIT_COUNT - a) * b * (BIT_COUNT - b), 1))))
