"""Collaborative signals of one source, from bounded walks along the nodes' chains of events.

The walks read the current state, so the signals include every observed event. They both retrieve candidates and
describe them.
"""

from typing import Any, NamedTuple

import numpy as np

from graphtide.links.data.neighbor_store import EMPTY
from graphtide.runtime.jit import BoolArray, FloatArray, IntArray, inner_kernel

SIGNAL_NAMES = (
    "outgoing",  # the source's events to the node, weighted by recency
    "outgoing_sessions",  # the sessions that have such an event
    "outgoing_since_first",  # the source's sessions from the first such event on
    "outgoing_since_last",
    "incoming",
    "two_hop",  # walks through a partner, in any direction
    "shared_destinations",  # the node's similarity to the source, as a source
    "similar_sources",  # the events of similar sources to the node
    "similar_sources_recent",
    "transitions",  # events to the node just before an event to one of the source's latest destinations
)
OUTGOING, SESSIONS, SINCE_FIRST, SINCE_LAST, INCOMING, TWO_HOP, SHARED, SIMILAR, SIMILAR_RECENT, TRANSITIONS = range(10)

# A session, such as one shopping basket, is the events of a source within this fraction of the horizon.
_SESSION_LENGTH = 1 / 32

# How many nodes each step of a walk expands, and how many of the latest events it reads for each.
MAX_OWN_EVENTS = 2048
_PARTNER_COUNT, _PARTNER_EVENTS = 48, 48
_SIMILAR_COUNT, _SIMILAR_EVENTS = 40, 128
_TRANSITION_PARTNER_COUNT, _TRANSITION_EVENTS = 12, 3
_MAX_TRANSITION_CHAINS = _TRANSITION_PARTNER_COUNT * _PARTNER_EVENTS
_MAX_EVENTS = (
    MAX_OWN_EVENTS
    + _PARTNER_COUNT * _PARTNER_EVENTS
    + _MAX_TRANSITION_CHAINS * _TRANSITION_EVENTS
    + _SIMILAR_COUNT * _SIMILAR_EVENTS
)
_LOW_BITS = (1 << 32) - 1


class SignalTable(NamedTuple):
    """One source's signals, in a *slot* for each node that its walks reach. Slot 0 stays zero."""

    slots: IntArray  # [nodes]: all zero after `clear_signals`
    nodes: IntArray  # [slots]
    values: FloatArray  # [signals, slots]
    size: IntArray  # [1]
    selected: IntArray  # the output of `select_largest`
    # The input of `_read_chains`, by chain, and then its output, at `step * chain_count + chain`.
    heads: IntArray
    lengths: IntArray
    half_edges: IntArray
    partners: IntArray
    ages: FloatArray  # in horizons
    transitions: IntArray  # [2, chains]: a partner's slot, and another source's half-edge to that partner

    @classmethod
    def create_empty(cls, slots: IntArray, extra_count: int) -> SignalTable:
        """With capacity for `extra_count` nodes that the walks do not reach."""
        capacity = 2 + min(_MAX_EVENTS + extra_count, len(slots))
        heads, lengths, half_edges, partners = np.empty((4, _MAX_EVENTS), np.int32)
        return cls(
            slots,
            np.zeros(capacity, np.int32),
            np.zeros((len(SIGNAL_NAMES), capacity), np.float32),
            np.ones(1, np.int64),
            np.empty(_SIMILAR_COUNT + extra_count, np.int64),
            *(heads, lengths, half_edges, partners),
            np.empty(_MAX_EVENTS, np.float32),
            np.empty((2, _MAX_TRANSITION_CHAINS), np.int32),
        )


class WalkContext(NamedTuple):
    latest_half_edges: IntArray  # [nodes, slots], of the neighbor store
    previous: IntArray
    src: IntArray
    dst: IntArray
    times: IntArray
    event_counts: IntArray  # [nodes, side]
    time: int
    horizon: int
    is_undirected: bool


@inner_kernel
def compute_signals(context: WalkContext, src: int, table: SignalTable, no_filter: BoolArray) -> int:
    """Fill `table`. Returns the number of partners of `src`, which have the slots from 1 on, newest first."""
    _add_own_events(context, src, table)
    partner_count = table.size[0] - 1
    _add_transitions(context, _add_partner_events(context, src, min(partner_count, _PARTNER_COUNT), table), table)
    similarities = table.values[SHARED, : table.size[0]]
    for slot in range(len(similarities)):
        similarities[slot] /= np.sqrt(np.float32(20 + context.event_counts[table.nodes[slot], 0]))
    similar_count = select_largest(similarities, _SIMILAR_COUNT, table.nodes, no_filter, table.selected)
    _add_similar_sources(context, similar_count, table)
    return int(partner_count)


@inner_kernel
def clear_signals(table: SignalTable) -> None:
    for slot in range(1, table.size[0]):
        table.slots[table.nodes[slot]] = 0
    for signal in range(len(table.values)):
        for slot in range(table.size[0]):
            table.values[signal, slot] = 0
    table.size[0] = 1


@inner_kernel
def reserve_slot(table: SignalTable, node: Any) -> Any:
    """The slot of `node`. It has no branch, since whether a node is new is unpredictable."""
    slot, size = table.slots[np.uint32(node)], table.size[0]
    is_new = slot == 0
    table.slots[np.uint32(node)], table.nodes[np.uint32(size)] = slot + size * is_new, node
    table.size[0] = size + is_new
    return np.uint32(slot + size * is_new)


@inner_kernel
def select_largest(values: FloatArray, count: int, nodes: IntArray, is_allowed: BoolArray, out: IntArray) -> int:
    """Write the indices of the `count` largest positive float32 `values` to `out`, and return their number.

    The largest is first, and equal values keep their order. Unless `is_allowed` is empty, it filters by `nodes`.
    """
    # `out` is a min-heap of keys: a value's bits, which order as the value does, followed by its inverted index.
    out[:count] = 0
    threshold = np.float32(0)
    for index in range(len(values)):
        if values[index] > threshold and (not len(is_allowed) or is_allowed[nodes[index]]):
            _replace_minimum(out, count, np.int64(np.float32(values[index]).view(np.int32)) << 32 | _LOW_BITS - index)
            threshold = np.int32(out[0] >> 32).view(np.float32)
    size = 0
    for last in range(count - 1, -1, -1):
        key = out[0]
        _replace_minimum(out, last, out[last])
        out[last], size = _LOW_BITS - (key & _LOW_BITS), size + (key > 0)
    return size


@inner_kernel
def _replace_minimum(heap: IntArray, size: int, key: Any) -> None:
    parent = 0
    while 2 * parent + 1 < size:
        child = 2 * parent + 1
        child += heap[np.uint32(min(child + 1, size - 1))] < heap[np.uint32(child)]
        if heap[np.uint32(child)] >= key:
            break
        heap[np.uint32(parent)], parent = heap[np.uint32(child)], child
    heap[np.uint32(parent)] = key


@inner_kernel
def _read_chains(context: WalkContext, chain_count: Any, max_length: Any, table: SignalTable) -> None:
    """Follow the chains of half-edges from `table.heads` in lockstep, so that their cache misses overlap."""
    table.lengths[:chain_count] = 0
    for step in range(max_length):
        is_active = False
        for chain in range(chain_count):
            half_edge = table.heads[chain]
            if half_edge != EMPTY:
                event, index = np.uint32(half_edge >> 1), np.uint32(step * chain_count + chain)
                src, dst = context.src[event], context.dst[event]
                table.half_edges[index] = half_edge
                table.partners[index] = dst + (src - dst) * (half_edge & 1)
                table.ages[index] = (context.time - context.times[event]) / context.horizon
                table.heads[chain], table.lengths[chain] = context.previous[np.uint32(half_edge)], step + 1
                is_active = True
        if not is_active:
            break


@inner_kernel
def _add_own_events(context: WalkContext, src: int, table: SignalTable) -> None:
    table.heads[0], session, session_age = context.latest_half_edges[src, 0], 0, -1.0
    _read_chains(context, np.int64(1), np.int64(MAX_OWN_EVENTS), table)
    for step in range(table.lengths[0]):
        slot, age = reserve_slot(table, table.partners[step]), table.ages[step]
        if _is_outgoing(context, table.half_edges[step]):
            if age > session_age + _SESSION_LENGTH:
                session, session_age = session + 1, age
            table.values[OUTGOING, slot] += 1 / (1 + age)
            table.values[SESSIONS, slot] += session > table.values[SINCE_FIRST, slot]
            table.values[SINCE_FIRST, slot] = session
            if not table.values[SINCE_LAST, slot]:
                table.values[SINCE_LAST, slot] = session
        if _is_outgoing(context, table.half_edges[step] ^ 1):
            table.values[INCOMING, slot] += 1 / (1 + age)


@inner_kernel
def _add_partner_events(context: WalkContext, src: int, partner_count: int, table: SignalTable) -> int:
    """Returns the number of `table.transitions` that it found."""
    for rank in range(partner_count):
        table.heads[rank] = context.latest_half_edges[table.nodes[1 + rank], 0]
    _read_chains(context, partner_count, np.int64(_PARTNER_EVENTS), table)
    count = 0
    for rank in range(partner_count):
        partner, own_weight = table.nodes[1 + rank], table.values[OUTGOING, 1 + rank]
        degree = context.event_counts[partner, 0] + context.event_counts[partner, 1]
        weight = np.sqrt((own_weight + table.values[INCOMING, 1 + rank]) / (2 + degree))
        for step in range(table.lengths[rank]):
            index = np.uint32(step * partner_count + rank)
            if table.partners[index] != src:
                slot, reverse = reserve_slot(table, table.partners[index]), table.half_edges[index] ^ 1
                is_shared = (own_weight > 0) & _is_outgoing(context, reverse)
                table.values[TWO_HOP, slot] += weight / (1 + table.ages[index])
                table.values[SHARED, slot] += np.sqrt(weight) * is_shared
                if rank < _TRANSITION_PARTNER_COUNT:
                    table.transitions[0, count], table.transitions[1, count] = 1 + rank, reverse
                    count += is_shared
    return count


@inner_kernel
def _add_transitions(context: WalkContext, count: int, table: SignalTable) -> None:
    for chain in range(count):
        table.heads[chain] = context.previous[table.transitions[1, chain]]
    _read_chains(context, count, np.int64(_TRANSITION_EVENTS), table)
    for chain in range(count):
        partner_slot = table.transitions[0, chain]
        for step in range(table.lengths[chain]):
            index = np.uint32(step * count + chain)
            if table.partners[index] != table.nodes[partner_slot] and _is_outgoing(context, table.half_edges[index]):
                table.values[TRANSITIONS, reserve_slot(table, table.partners[index])] += 1 / (1 + partner_slot)


@inner_kernel
def _add_similar_sources(context: WalkContext, count: int, table: SignalTable) -> None:
    """The sources are the first `count` of `table.selected`."""
    for chain in range(count):
        table.heads[chain] = context.latest_half_edges[table.nodes[table.selected[chain]], 0]
    _read_chains(context, count, np.int64(_SIMILAR_EVENTS), table)
    for chain in range(count):
        similarity = table.values[SHARED, table.selected[chain]]
        for step in range(table.lengths[chain]):
            index = np.uint32(step * count + chain)
            if _is_outgoing(context, table.half_edges[index]):
                slot, age = reserve_slot(table, table.partners[index]), table.ages[index]
                table.values[SIMILAR, slot] += similarity / (4 + age)
                table.values[SIMILAR_RECENT, slot] += similarity / (1 + 16 * age * age)


@inner_kernel
def _is_outgoing(context: WalkContext, half_edge: Any) -> Any:
    return context.is_undirected | (half_edge & 1 == 0)
