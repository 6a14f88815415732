"""Online item2vec embeddings (the `tastes` setting), which capture which destinations co-occur.

This is word2vec's continuous bag of words, with a source's latest neighbors as the context. Each event takes one
SGD step, so the embeddings are state and not weights: a replay rebuilds them, and `observe` keeps them current.
"""

from typing import Any, NamedTuple

import numpy as np

from graphtide.links.data.event_log import EventLog
from graphtide.links.data.hashing import hash_integers
from graphtide.links.data.memory_estimate import ITEM2VEC_WIDTH
from graphtide.links.data.neighbor_store import EMPTY, NeighborStore
from graphtide.runtime.jit import FloatArray, IntArray, inner_kernel
from graphtide.runtime.simd import load_row, prefetch_row, store_row, sum_row, zero_row

CONTEXT_SIZE = 8
NEGATIVE_COUNT = 4
NEGATIVE_WINDOW_EVENTS = 1 << 14
LEARNING_RATE = 0.07
MAX_NORM = 3.0
INITIAL_MAGNITUDE = 0.1

_LANES = (0,) * ITEM2VEC_WIDTH


class Item2VecFeatures(NamedTuple):
    """`*_dot` are dot products of the destination's embedding with the source's, or with its stored neighbors'."""

    src_norm: float
    dst_norm: float
    max_neighbor_dot: float
    src_dot: float
    latest_neighbor_dot: float
    recent_neighbor_dot: float  # weighted by 1 / recency rank
    context_dot: float  # summed over the latest CONTEXT_SIZE neighbors
    total_neighbor_dot: float


@inner_kernel
def initialize_embedding(embeddings: FloatArray, node: int, arrival_rank: int) -> None:
    """Seeded by `arrival_rank`, since a node's code depends on the order in which batches arrived."""
    bits = hash_integers(arrival_rank, 0, 1) << 31 | hash_integers(arrival_rank, 0, 2)
    for lane in range(ITEM2VEC_WIDTH):
        embeddings[node, lane] = INITIAL_MAGNITUDE if bits >> lane & 1 else -INITIAL_MAGNITUDE


@inner_kernel
def update_embeddings(embeddings: FloatArray, store: NeighborStore, log: EventLog, event: int) -> None:
    """One SGD step on the logistic loss of `event` against its negatives. `store` must not contain `event` yet."""
    src, dst = log.src[event], log.dst[event]
    context, context_size = store.neighbor[src, : min(CONTEXT_SIZE, store.hop_starts[1])], 0
    context_vector = gradient = zero_row(embeddings, _LANES)
    for node in context:
        if node != EMPTY and node != dst:
            context_vector, context_size = context_vector + load_row(embeddings, node, _LANES), context_size + 1
    context_weight = np.float32(1 / np.sqrt(max(context_size, 1)))
    context_vector = context_weight * context_vector + load_row(embeddings, src, _LANES)
    for draw in range(1 + NEGATIVE_COUNT):
        target = _sample_negative(log, event, draw) if draw else dst
        target_vector = load_row(embeddings, target, _LANES)
        probability = 1 / (1 + NEGATIVE_COUNT * np.exp(-sum_row(context_vector * target_vector)))
        step = np.float32(LEARNING_RATE * ((draw == 0) - probability))
        gradient += step * target_vector
        add_and_clip(embeddings, target, step * context_vector)
    add_and_clip(embeddings, src, gradient)
    for node in context:
        if node != EMPTY and node != dst:
            add_and_clip(embeddings, node, context_weight * gradient)


@inner_kernel
def compute_item2vec_features(
    embeddings: FloatArray, store: NeighborStore, src: np.int64, dst: np.int64
) -> Item2VecFeatures:
    src_vector, dst_vector = load_row(embeddings, src, _LANES), load_row(embeddings, dst, _LANES)
    total = recent = highest = latest = context = np.float32(0)
    count = 0
    for slot, node in enumerate(store.neighbor[src, : store.hop_starts[1]]):
        if node != EMPTY and node != dst:
            dot = sum_row(load_row(embeddings, node, _LANES) * dst_vector)
            count += 1
            total, recent, highest = total + dot, recent + dot / np.float32(count), max(highest, dot)
            latest, context = dot if count == 1 else latest, total if slot < CONTEXT_SIZE else context
    return Item2VecFeatures(
        src_norm=np.sqrt(sum_row(src_vector * src_vector)),
        dst_norm=np.sqrt(sum_row(dst_vector * dst_vector)),
        max_neighbor_dot=float(highest),
        src_dot=sum_row(src_vector * dst_vector),
        latest_neighbor_dot=float(latest),
        recent_neighbor_dot=float(recent) / 2,
        context_dot=float(context) / 3,
        total_neighbor_dot=float(total) / 4,
    )


@inner_kernel
def prefetch_embedding(embeddings: FloatArray, node: int) -> None:
    for offset in (0, 64, 127):
        prefetch_row(embeddings, node, offset)


@inner_kernel
def prefetch_update(embeddings: FloatArray, store: NeighborStore, log: EventLog, event: int) -> None:
    if event < len(log.time):
        for node in store.neighbor[log.src[event], :CONTEXT_SIZE]:
            prefetch_embedding(embeddings, node)
        for draw in range(NEGATIVE_COUNT):
            prefetch_embedding(embeddings, _sample_negative(log, event, 1 + draw))


def find_updated_nodes(store: NeighborStore, log: EventLog, events: range, endpoints: IntArray) -> IntArray:
    """The nodes whose embeddings `events` may update. `endpoints` are those events' sources and destinations."""
    neighbors = store.neighbor[endpoints, : store.hop_starts[1]].ravel()
    negatives = np.empty((len(events), NEGATIVE_COUNT), np.int32)
    _fill_negatives(log, events.start, negatives)
    return np.unique(np.concatenate((endpoints, neighbors[neighbors != EMPTY], negatives.ravel())))


@inner_kernel
def _sample_negative(log: EventLog, event: int, draw: int) -> Any:
    """The destination of a recent event. Sampling by frequency keeps popularity out of the embeddings."""
    return log.dst[event - hash_integers(event, draw, 0) % min(event + 1, NEGATIVE_WINDOW_EVENTS)]


@inner_kernel
def _fill_negatives(log: EventLog, first_event: int, out: IntArray) -> None:
    for row in range(len(out)):
        for draw in range(NEGATIVE_COUNT):
            out[row, draw] = _sample_negative(log, first_event + row, 1 + draw)


@inner_kernel
def add_and_clip(embeddings: FloatArray, node: int, delta: Any) -> None:
    """Clipping the norm keeps any stream from driving an embedding to infinity."""
    vector = load_row(embeddings, node, _LANES) + delta
    squared_norm = sum_row(vector * vector)
    if squared_norm > MAX_NORM**2:
        vector = np.float32(MAX_NORM / np.sqrt(squared_norm)) * vector
    store_row(embeddings, node, vector)
