"""Reading pair features and neighborhoods at each pair's own time, from strictly earlier events."""

from typing import NamedTuple

import numpy as np

from graphtide.links.data.event_log import Pairs
from graphtide.links.data.neighbor_store import EMPTY, NeighborStore
from graphtide.links.features.decayed_counts import prefetch_query_keys
from graphtide.links.features.pair_features import PairFeatures, compute_pair_features
from graphtide.links.state.graph import PART_COUNT, TemporalGraph, commit_parts, prefetch_endpoint, prefetch_neighbor
from graphtide.runtime.jit import IntArray, inner_kernel, kernel


class Neighborhoods(NamedTuple):
    """The neighbor store's rows for each *endpoint*: a distinct (node, time) among the pairs."""

    node: IntArray  # [endpoints]
    time: IntArray  # [endpoints]
    starts: IntArray  # [endpoints * hops + 1]: the first slot of each endpoint and hop
    neighbor: IntArray  # [slots]
    half_edge: IntArray  # [slots]
    neighbor_endpoint: IntArray  # [slots]: the neighbor's own endpoint index if it was expanded, otherwise EMPTY
    pair_endpoints: IntArray  # [pairs, 2]


@kernel
def query_pairs(graph: TemporalGraph, pairs: Pairs, expansion_depth: int, features: PairFeatures) -> Neighborhoods:
    """Fill `features` for `pairs`, which are in time order, committing each event once its time has passed.

    Args:
        expansion_depth: 0 returns no neighborhoods, 1 those of the pairs' nodes, 2 also their neighbors', and so on.
    """
    log, store, pair_count = graph.log, graph.neighbor_store, len(pairs.time)
    hops, slots_per_node = len(store.hop_starts) - 1, store.hop_starts[-1]
    capacity = 0
    for _ in range(expansion_depth):
        capacity = min(2 * pair_count + capacity * store.hop_starts[1], pair_count * len(store.scratch_marks))
    out = Neighborhoods(
        np.empty(capacity, np.int64),
        np.empty(capacity, np.int64),
        np.zeros(capacity * hops + 1, np.int64),
        np.empty(capacity * slots_per_node, np.int32),
        np.empty(capacity * slots_per_node, np.int32),
        np.empty(capacity * slots_per_node, np.int32),
        np.empty((pair_count, 2), np.int64),
    )
    start = endpoint_count = 0
    while start < pair_count:
        time, stop, earlier_events = pairs.time[start], start, graph.committed[0]
        while earlier_events < len(log.time) and log.time[earlier_events] < time:
            earlier_events += 1
        commit_parts(np.int64(0), np.int64(PART_COUNT), graph, graph.committed[0], earlier_events)
        graph.committed[0] = earlier_events
        while stop < pair_count and pairs.time[stop] == time:
            if graph.feature_state.feature_count:
                _prefetch_next_pairs(graph, pairs, stop)
                compute_pair_features(graph.feature_state, store, graph.span, pairs, stop, features)
            stop += 1
        if expansion_depth:
            endpoint_count = _gather_neighborhoods(
                store, pairs, range(start, stop), expansion_depth, out, endpoint_count
            )
        start = stop

    slot_count = out.starts[endpoint_count * hops]
    return Neighborhoods(
        out.node[:endpoint_count],
        out.time[:endpoint_count],
        out.starts[: endpoint_count * hops + 1],
        out.neighbor[:slot_count],
        out.half_edge[:slot_count],
        out.neighbor_endpoint[:slot_count],
        out.pair_endpoints,
    )


@inner_kernel
def _prefetch_next_pairs(graph: TemporalGraph, pairs: Pairs, row: int) -> None:
    """Prefetch what the two pairs after `row` will read. On a large graph, cache misses dominate the cost."""
    store = graph.neighbor_store
    if row + 2 < len(pairs.time):
        prefetch_query_keys(graph.feature_state.counts, pairs, row + 2)
        for node in (pairs.src[row + 2], pairs.dst[row + 2]):
            prefetch_endpoint(graph, node)
        for nodes in (pairs.src, pairs.dst):
            for slot in range(store.hop_starts[1] if nodes[row + 1] != nodes[row] else 0):
                if store.neighbor[nodes[row + 1], slot] == EMPTY:
                    break
                prefetch_neighbor(graph, store.neighbor[nodes[row + 1], slot])


@inner_kernel
def _gather_neighborhoods(
    store: NeighborStore, pairs: Pairs, rows: range, expansion_depth: int, out: Neighborhoods, endpoint_count: int
) -> int:
    """Append the endpoints of `rows`, which share one time, breadth first. Returns the new `endpoint_count`."""
    hops, first_endpoint = len(store.hop_starts) - 1, endpoint_count
    for row in rows:
        for side, node in enumerate((pairs.src[row], pairs.dst[row])):
            endpoint_count = _add_endpoint(store, out, node, endpoint_count)
            out.pair_endpoints[row, side] = store.scratch_marks[node] - 1

    level_start = first_endpoint
    for level in range(1, expansion_depth + 1):
        level_stop = endpoint_count
        for endpoint in range(level_start, level_stop):
            node, out_slot = out.node[endpoint], out.starts[endpoint * hops]
            for hop in range(hops):
                for slot in range(store.hop_starts[hop], store.hop_starts[hop + 1]):
                    neighbor = store.neighbor[node, slot]
                    if neighbor == EMPTY:
                        break
                    out.neighbor[out_slot], out.half_edge[out_slot] = neighbor, store.half_edge[node, slot]
                    out.neighbor_endpoint[out_slot] = EMPTY
                    if hop == 0 and level < expansion_depth:
                        endpoint_count = _add_endpoint(store, out, neighbor, endpoint_count)
                        out.neighbor_endpoint[out_slot] = store.scratch_marks[neighbor] - 1
                    out_slot += 1
                out.starts[endpoint * hops + hop + 1] = out_slot
        level_start = level_stop

    for endpoint in range(first_endpoint, endpoint_count):
        out.time[endpoint] = pairs.time[rows.start]
        store.scratch_marks[out.node[endpoint]] = 0
    return endpoint_count


@inner_kernel
def _add_endpoint(store: NeighborStore, out: Neighborhoods, node: int, endpoint_count: int) -> int:
    """Append `node` unless it is an endpoint already. Its scratch mark is its endpoint index + 1."""
    if store.scratch_marks[node]:
        return endpoint_count
    out.node[endpoint_count], store.scratch_marks[node] = node, endpoint_count + 1
    return endpoint_count + 1
