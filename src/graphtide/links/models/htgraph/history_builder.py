"""Building a restarter's input (Eq. 15, 16) from the events before a given index in the log."""

import numpy as np
from torch import from_numpy

from graphtide.links.data.event_log import EventLog
from graphtide.links.data.indexing import factorize_keys
from graphtide.links.data.neighbor_store import EMPTY, NeighborStore, get_partners
from graphtide.links.models.htgraph.batch_builder import build_neighbor_groups
from graphtide.links.models.htgraph.context_builder import build_edge_contexts
from graphtide.links.models.htgraph.inputs import HISTORY_LENGTH, NodeHistories, Segments
from graphtide.links.models.layers import Attributes
from graphtide.links.state.stream_state import StreamState
from graphtide.runtime.jit import IntArray, inner_kernel, kernel

NEIGHBORS_PER_HOP = 4


def build_node_histories(state: StreamState, nodes: IntArray, stop: int) -> NodeHistories | None:
    """The histories of the distinct `nodes` that have an event before index `stop`. Other nodes' memory is zero.

    The neighbor store may already contain later events, so the neighbors are also derived from the histories.
    """
    graph, settings = state.graph, state.settings
    log, store, hops = graph.log, graph.neighbor_store, settings.hops
    nodes = nodes[np.diff(_list_latest_half_edges(store, nodes, stop, 1)[0]) > 0]
    if not len(nodes):
        return None
    neighbor_limit = NEIGHBORS_PER_HOP * (settings.restarter == "neighbor")
    slot_starts, slot_half_edges = _collect_neighbors(log, store, nodes, stop, hops, neighbor_limit)
    sequence_nodes, neighbor = _append_unique(nodes, get_partners(log, slot_half_edges))
    starts, half_edges = _list_latest_half_edges(store, sequence_nodes, stop, HISTORY_LENGTH)
    all_nodes, partner = _append_unique(sequence_nodes, get_partners(log, half_edges))

    ages = log.time[stop - 1] - log.time[half_edges // 2]
    direct = np.ones_like(half_edges)  # every token is at hop 1
    contexts, context = build_edge_contexts(log, graph.span, half_edges, ages, direct, settings.bucket_times)
    position, offset = np.arange(len(half_edges)) - np.repeat(starts[:-1], np.diff(starts)), len(contexts.hop)
    terms = np.column_stack((context, offset + position, offset + HISTORY_LENGTH + partner)).astype(np.int32)
    token_starts = np.arange(0, terms.size + 1, 3, dtype=np.int32)
    slot_relations = 2 * log.relation[slot_half_edges // 2] + slot_half_edges.astype(int) % 2
    return NodeHistories(
        nodes=from_numpy(nodes),
        attributes=Attributes.from_rows(state.node_table, all_nodes),
        contexts=contexts,
        sequences=Segments._make(map(from_numpy, (starts, token_starts, terms.ravel()))),
        newest=from_numpy(terms[starts[:-1]]),
        groups=build_neighbor_groups(slot_starts, neighbor, slot_relations, hops),
    )


def _append_unique(nodes: IntArray, others: IntArray) -> tuple[IntArray, IntArray]:
    """`nodes` followed by the distinct `others` that it lacks, and the index of each of `others` in that array."""
    all_nodes = np.concatenate((nodes, others))
    first, index = factorize_keys(all_nodes)
    return all_nodes[first], index[len(nodes) :]


@inner_kernel
def _find_latest_half_edge(store: NeighborStore, node: int, stop: int) -> int:
    half_edge: int = store.half_edge[node, 0]
    while half_edge >= 2 * stop:
        half_edge = store.previous[half_edge]
    return half_edge


@kernel
def _list_latest_half_edges(store: NeighborStore, nodes: IntArray, stop: int, length: int) -> tuple[IntArray, IntArray]:
    """Up to `length` half-edges per node before event `stop`, newest first: each node's start, and the half-edges."""
    starts, half_edges, count = np.zeros(len(nodes) + 1, np.int32), np.empty(len(nodes) * length, np.int32), 0
    for index, node in enumerate(nodes):
        half_edge = _find_latest_half_edge(store, node, stop)
        while half_edge != EMPTY and count - starts[index] < length:
            half_edges[count], half_edge = half_edge, store.previous[half_edge]
            count += 1
        starts[index + 1] = count
    return starts, half_edges[:count]


@kernel
def _collect_neighbors(
    log: EventLog, store: NeighborStore, nodes: IntArray, stop: int, hops: int, size: int
) -> tuple[IntArray, IntArray]:
    """The start of each node and hop, and the half-edges to at most `size` distinct neighbors per hop."""
    starts, count = np.zeros(len(nodes) * hops + 1, np.int64), 0
    neighbors, half_edges = np.empty((2, len(nodes) * hops * size), np.int32)
    for queue in range(len(nodes) * hops):
        node, first_hop = nodes[queue // hops], queue % hops == 0
        for slot in range(1) if first_hop else range(starts[queue - 1], starts[queue]):
            half_edge = _find_latest_half_edge(store, node if first_hop else neighbors[slot], stop)
            for _ in range(HISTORY_LENGTH):
                if half_edge == EMPTY or count - starts[queue] == size:
                    break
                partner = log.src[half_edge // 2] if half_edge % 2 else log.dst[half_edge // 2]
                if partner != node and partner not in neighbors[starts[queue] : count]:
                    neighbors[count], half_edges[count] = partner, half_edge
                    count += 1
                half_edge = store.previous[half_edge]
        starts[queue + 1] = count
    return starts, half_edges[:count]
