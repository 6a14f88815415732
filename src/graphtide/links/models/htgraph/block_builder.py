"""Building a `Block`: events as messages (Eq. 4, 5), and the neighbors that updates propagate to (Eq. 7)."""

import numpy as np
from torch import from_numpy

from graphtide.links.data.indexing import factorize_keys, group_by_code
from graphtide.links.data.neighbor_store import EMPTY
from graphtide.links.models.htgraph.context_builder import build_edge_contexts
from graphtide.links.models.htgraph.inputs import Block
from graphtide.links.models.layers import Attributes
from graphtide.links.state.stream_state import StreamState


def build_block(state: StreamState, events: range) -> Block:
    """The block of `events`, which are the last committed ones."""
    graph, settings, start, stop = state.graph, state.settings, events.start, events.stop
    log, store = graph.log, graph.neighbor_store
    event_nodes = np.column_stack((log.src[start:stop], log.dst[start:stop])).astype(np.int64).ravel()
    first_index, sender = factorize_keys(event_nodes)
    senders = event_nodes[first_index]
    messages, message_starts = group_by_code(sender, len(senders))
    if settings.aggregator == "last":
        messages, message_starts = messages[message_starts[1:] - 1], np.arange(len(senders) + 1, dtype=np.int32)

    half_edges = (2 * start + messages).astype(np.int32)
    previous = store.previous[half_edges]
    ages = np.where(previous == EMPTY, graph.span.length, log.time[half_edges // 2] - log.time[previous // 2])
    hops = np.ones_like(half_edges)
    contexts, context = build_edge_contexts(log, graph.span, half_edges, ages, hops, settings.bucket_times)

    neighbors = store.neighbor[senders, : store.hop_starts[settings.propagation]]
    slot_sender, slot = np.nonzero(neighbors != EMPTY)
    all_nodes = np.concatenate((senders, neighbors[slot_sender, slot]))
    first_index, local_index = factorize_keys(all_nodes)
    # A sender is never a receiver, so that each node is updated once per block.
    receiver = local_index[len(senders) :] - len(senders)
    order, receiver_starts = group_by_code(receiver[receiver >= 0], len(first_index) - len(senders))
    return Block(
        nodes=from_numpy(all_nodes[first_index]),
        sender_attributes=Attributes.from_rows(state.node_table, senders),
        message_starts=from_numpy(message_starts),
        message_partner=from_numpy(sender[messages ^ 1]),
        message_context=from_numpy(context),
        contexts=contexts,
        propagation_starts=from_numpy(receiver_starts),
        propagation_sender=from_numpy(slot_sender[receiver >= 0][order].astype(np.int32)),
    )
