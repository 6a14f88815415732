"""The arrays of a stream's state, and the kernel that commits events to them."""

from typing import NamedTuple

from graphtide.links.data.event_log import EventLog, TimeSpan
from graphtide.links.data.neighbor_store import NeighborStore, insert_event
from graphtide.links.features.decayed_counts import PREFETCH_DISTANCE, prefetch_event_keys, update_counts
from graphtide.links.features.item2vec import prefetch_embedding
from graphtide.links.features.pair_features import FeatureState, prefetch_node_features, update_node_features
from graphtide.runtime.jit import IntArray, inner_kernel
from graphtide.runtime.simd import prefetch_row

PART_COUNT = 2


class TemporalGraph(NamedTuple):
    """An event log, and the state built by its first `committed[0]` events."""

    log: EventLog
    span: TimeSpan
    neighbor_store: NeighborStore
    feature_state: FeatureState
    committed: IntArray  # [1]


@inner_kernel
def commit_parts(first_part: int, stop_part: int, graph: TemporalGraph, start: int, stop: int) -> None:
    """Add events to part 0 (the count table), part 1 (all other arrays) or both. The parts are independent.

    The count table must have capacity for the events. The caller updates `graph.committed`.
    """
    log, store, features = graph.log, graph.neighbor_store, graph.feature_state
    for event in range(start, stop):
        upcoming = min(event + PREFETCH_DISTANCE, len(log.time) - 1)
        if first_part == 0 and features.feature_count:
            prefetch_event_keys(features.counts, log, upcoming)
            update_counts(features.counts, log, event)
        if stop_part == PART_COUNT:
            for node in (log.src[upcoming], log.dst[upcoming]):
                prefetch_endpoint(graph, node)
            if features.feature_count:
                update_node_features(features, store, log, event)
            insert_event(store, event, log.src[event], log.dst[event])


@inner_kernel
def prefetch_neighbor(graph: TemporalGraph, node: int) -> None:
    prefetch_node_features(graph.feature_state, node)
    for offset in (0, 64):
        prefetch_row(graph.neighbor_store.neighbor, node, offset)


@inner_kernel
def prefetch_endpoint(graph: TemporalGraph, node: int) -> None:
    prefetch_neighbor(graph, node)
    prefetch_embedding(graph.feature_state.factors, node)
    for offset in (0, 64):
        prefetch_row(graph.neighbor_store.half_edge, node, offset)
