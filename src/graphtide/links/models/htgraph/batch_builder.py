"""Building a `Batch`: neighborhoods as the ragged index lists that the three attention blocks read."""

import numpy as np
from torch import from_numpy

from graphtide.links.data.event_log import EventLog, Pairs
from graphtide.links.data.indexing import factorize_keys, group_by_code
from graphtide.links.models.htgraph.context_builder import build_edge_contexts
from graphtide.links.models.htgraph.inputs import Batch, Block, NeighborGroups, Segments
from graphtide.links.models.layers import Attributes
from graphtide.links.state.query import Neighborhoods
from graphtide.links.state.stream_state import StreamState
from graphtide.runtime.jit import IntArray, inner_kernel, kernel

type Ragged = tuple[IntArray, IntArray, IntArray]  # the fields of `Segments`


def build_batch(state: StreamState, pairs: Pairs, block: Block | None) -> Batch:
    """Advance `state` through `pairs`, which are in time order. `block` is the one that has just closed, if any."""
    settings, hops = state.settings, state.settings.hops
    pairs, features, neighborhoods = state.query_pairs(pairs, 1 + settings.layers * settings.embed_neighbors)
    graph, updated = state.graph, np.empty(0, np.int64) if block is None else block.nodes.numpy()
    nodes, endpoint_node, neighbor, ages, slot_hops = _index_nodes(graph.log, neighborhoods, updated, hops)
    local = neighborhoods._replace(node=endpoint_node, neighbor=neighbor)
    contexts, context = build_edge_contexts(
        graph.log, graph.span, neighborhoods.half_edge, ages, slot_hops, settings.bucket_times
    )
    context_count = len(contexts.hop)
    members = neighborhoods.neighbor_endpoint if settings.embed_neighbors else neighbor
    return Batch(
        nodes=from_numpy(nodes),
        node_attributes=Attributes.from_rows(state.node_table, nodes),
        endpoint_node=from_numpy(endpoint_node.astype(np.int64)),
        pair_endpoints=from_numpy(neighborhoods.pair_endpoints),
        relation=from_numpy(pairs.relation.astype(np.int64)),
        contexts=contexts,
        groups=build_neighbor_groups(neighborhoods.starts, neighbor, contexts.relation.numpy()[context], hops),
        temporal=_to_segments(_build_temporal_segments(neighborhoods.starts, members, context, context_count, hops)),
        joint=_to_segments(_build_joint_segments(local, context, context_count, len(nodes), hops)),
        pair_features=from_numpy(features.compute_values()),
        last_relations=from_numpy(features.last_relations),
    )


def build_neighbor_groups(starts: IntArray, neighbor: IntArray, relation: IntArray, hops: int) -> NeighborGroups:
    """`starts` has the first slot of each endpoint and hop. `neighbor` and the directed `relation` are per slot."""
    rows, member_endpoint, groups, group_type = _group_slots(starts, neighbor, relation, hops)
    return NeighborGroups(_to_segments(rows), from_numpy(member_endpoint), _to_segments(groups), from_numpy(group_type))


def _to_segments(ragged: Ragged) -> Segments:
    return Segments._make(map(from_numpy, ragged))


@kernel
def _index_nodes(
    log: EventLog, neighborhoods: Neighborhoods, updated: IntArray, hops: int
) -> tuple[IntArray, IntArray, IntArray, IntArray, IntArray]:
    """The batch's distinct nodes, each endpoint's and each slot's index into them, and each slot's age and hop."""
    all_nodes = np.concatenate((updated, neighborhoods.node, neighborhoods.neighbor))
    first_index, local_index = factorize_keys(all_nodes)
    ages, slot_hops = np.empty(len(neighborhoods.half_edge), np.int64), np.empty_like(neighborhoods.half_edge)
    for queue in range(len(neighborhoods.starts) - 1):
        time, hop = neighborhoods.time[queue // hops], queue % hops + 1
        for slot in range(neighborhoods.starts[queue], neighborhoods.starts[queue + 1]):
            ages[slot], slot_hops[slot] = time - log.time[neighborhoods.half_edge[slot] // 2], hop
    split = len(updated) + len(neighborhoods.node)
    return all_nodes[first_index], local_index[len(updated) : split], local_index[split:], ages, slot_hops


@kernel
def _group_slots(
    queue_starts: IntArray, neighbor: IntArray, relation: IntArray, hops: int
) -> tuple[Ragged, IntArray, Ragged, IntArray]:
    """Eq. 8: a group for each endpoint, hop and relation that has neighbors. Returns `NeighborGroups`' fields."""
    slot_count, group_count = len(neighbor), 0
    slot_group = np.empty(slot_count, np.int32)
    member_endpoint, group_type = np.empty(slot_count, np.int64), np.empty(slot_count, np.int64)
    endpoint_starts = np.zeros((len(queue_starts) - 1) // hops + 1, np.int32)
    for queue in range(len(queue_starts) - 1):
        first_group, endpoint, hop = group_count, queue // hops, queue % hops
        for slot in range(queue_starts[queue], queue_starts[queue + 1]):
            slot_type, group = relation[slot] * hops + hop, first_group
            while group < group_count and group_type[group] != slot_type:
                group += 1
            if group == group_count:
                group_type[group_count] = slot_type
                group_count += 1
            slot_group[slot], member_endpoint[slot] = group, endpoint
        endpoint_starts[endpoint + 1] = group_count
    # Sorting by group keeps each slot within its endpoint, so `member_endpoint` needs no reordering.
    order, starts = group_by_code(slot_group, group_count)
    groups = np.arange(0, group_count + 1, 1, dtype=np.int32)
    members = starts, np.arange(0, slot_count + 1, 1, dtype=np.int32), neighbor[order]
    return members, member_endpoint, (endpoint_starts, groups, groups[:-1]), group_type[:group_count]


@kernel
def _build_temporal_segments(
    starts: IntArray, members: IntArray, context: IntArray, context_count: int, hops: int
) -> Ragged:
    """Eq. 9: a segment for each endpoint, whose rows are a direct neighbor plus its context."""
    endpoint_count, row_count = (len(starts) - 1) // hops, 0
    segment_starts, terms = np.zeros(endpoint_count + 1, np.int32), np.empty(2 * len(context), np.int32)
    for endpoint in range(endpoint_count):
        for slot in range(starts[endpoint * hops], starts[endpoint * hops + 1]):
            if members[slot] >= 0:
                terms[2 * row_count], terms[2 * row_count + 1] = context[slot], context_count + members[slot]
                row_count += 1
        segment_starts[endpoint + 1] = row_count
    return segment_starts, np.arange(0, 2 * row_count + 1, 2, dtype=np.int32), terms[: 2 * row_count]


@kernel
def _build_joint_segments(
    neighborhoods: Neighborhoods, context: IntArray, context_count: int, node_count: int, hops: int
) -> Ragged:
    """Eq. 11, 12: a segment for each pair, with a row for each endpoint and each of their distinct neighbors.

    A row has three terms (context, endpoint, node) for each *occurrence* of its node at some side and hop.
    Each side has its own copy of the contexts, with one more for hop 0.
    """
    pair_count, capacity = len(neighborhoods.pair_endpoints), 0
    for endpoint in neighborhoods.pair_endpoints.ravel():
        capacity += 1 + neighborhoods.starts[(endpoint + 1) * hops] - neighborhoods.starts[endpoint * hops]
    segment_starts, row_starts = np.zeros(pair_count + 1, np.int32), np.zeros(capacity + 1, np.int32)
    terms, node_row = np.empty(3 * capacity, np.int32), np.full(node_count, -1, np.int32)
    buffer = np.empty((2 + 2 * (neighborhoods.starts[hops::hops] - neighborhoods.starts[:-1:hops]).max(), 4), np.uint32)
    for pair in range(pair_count):
        count = _list_occurrences(neighborhoods, context, context_count, hops, pair, buffer)
        segment_starts[pair + 1] = _write_rows(buffer[:count], segment_starts[pair], node_row, row_starts, terms)
    return segment_starts, row_starts[: segment_starts[-1] + 1], terms


@inner_kernel
def _list_occurrences(
    neighborhoods: Neighborhoods, context: IntArray, context_count: int, hops: int, pair: int, out: IntArray
) -> int:
    """Write the node and the three terms of both endpoints of `pair`, and of their slots. Returns the count."""
    first_endpoint_term, count = 2 * (context_count + 1), 0
    first_node_term = first_endpoint_term + len(neighborhoods.node)
    for side in range(2):
        endpoint = neighborhoods.pair_endpoints[pair, side]
        first, stop = neighborhoods.starts[endpoint * hops], neighborhoods.starts[(endpoint + 1) * hops]
        neighbors, slot_contexts = neighborhoods.neighbor[first:stop], context[first:stop]
        for slot in range(len(slot_contexts) + 1):
            node = neighbors[np.uint32(slot - 1)] if slot else neighborhoods.node[endpoint]
            entry = out[np.uint32(count + slot)]
            entry[0], entry[1] = node, 2 * (slot_contexts[np.uint32(slot - 1)] if slot else context_count) + side
            entry[2], entry[3] = first_endpoint_term + endpoint, first_node_term + node
        count += len(slot_contexts) + 1
    return count


@inner_kernel
def _write_rows(entries: IntArray, first_row: int, node_row: IntArray, row_starts: IntArray, terms: IntArray) -> int:
    """Counting-sort the occurrences in `entries` by node, in order of first appearance. Returns the next free row.

    Unsigned indices avoid the negative-index check, and no branch depends on the data.
    """
    next_row, sizes = np.int64(first_row), row_starts[1:]
    for entry in entries:
        existing_row = node_row[entry[0]]
        row = existing_row if existing_row >= first_row else next_row
        next_row += existing_row < first_row
        node_row[entry[0]], entry[0] = row, row
        sizes[entry[0]] += 3
    # An exclusive prefix sum turns each size into its row's start. Writing then advances it to the row's end.
    start = row_starts[first_row]
    for row in range(first_row, next_row):
        start, sizes[np.uint32(row)] = start + sizes[np.uint32(row)], start
    for entry in entries:
        term = sizes[entry[0]]
        sizes[entry[0]] = term + 3
        for part in range(3):
            terms[np.uint32(term + part)] = entry[1 + part]
    return int(next_row)
