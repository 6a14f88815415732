"""The k-hop FIFO neighbor store (Eq. 2, 3)."""

from typing import NamedTuple

import numpy as np

from graphtide.links.data.event_log import EventLog
from graphtide.runtime.jit import IntArray, inner_kernel, kernel

EMPTY = -1


class NeighborStore(NamedTuple):
    """A node's row is the concatenation of one queue per hop, each with its newest neighbor first.

    A slot stores a half-edge index rather than a copy, so its relation, time and attributes always match the log.
    """

    neighbor: IntArray  # [nodes, slots]
    half_edge: IntArray  # [nodes, slots]
    hop_starts: IntArray  # [hops + 1]
    previous: IntArray  # [half-edges]: the same node's preceding half-edge, for Eq. 4
    scratch_marks: IntArray  # [nodes]: all zero between calls
    scratch_queue: IntArray  # [2, slots]

    @classmethod
    def create_empty(cls, node_count: int, event_count: int, hop_sizes: tuple[int, ...]) -> NeighborStore:
        slot_count = sum(hop_sizes)
        return cls(
            neighbor=np.full((node_count, slot_count), EMPTY, np.int32),
            half_edge=np.full((node_count, slot_count), EMPTY, np.int32),
            hop_starts=np.cumsum((0, *hop_sizes)),
            previous=np.full(2 * event_count, EMPTY, np.int32),
            scratch_marks=np.zeros(node_count, np.int32),
            scratch_queue=np.zeros((2, slot_count), np.int32),
        )


@inner_kernel
def insert_event(store: NeighborStore, event: int, src: int, dst: int) -> None:
    store.previous[2 * event] = store.half_edge[src, 0]
    store.previous[2 * event + 1] = store.half_edge[dst, 0]
    # Update the farthest hop first, so that each reads the nearer hop's state from before the event.
    for hop in range(len(store.hop_starts) - 2, -1, -1):
        _push_neighbors(store, src, dst, hop, 2 * event)
        if src != dst:
            _push_neighbors(store, dst, src, hop, 2 * event + 1)


@inner_kernel
def _push_neighbors(store: NeighborStore, node: int, partner: int, hop: int, half_edge: int) -> None:
    """Push `partner` (hop 0) or its neighbors at `hop - 1` to the front of `node`'s queue for `hop`."""
    start, stop = store.hop_starts[hop], store.hop_starts[hop + 1]
    neighbors, half_edges = store.scratch_queue[0], store.scratch_queue[1]
    new_count = 0
    if hop == 0:
        neighbors[0] = partner
        new_count = 1
    else:
        for slot in range(store.hop_starts[hop - 1], start):
            other = store.neighbor[partner, slot]
            if other == EMPTY or new_count == stop - start:
                break
            if other != node:
                neighbors[new_count] = other
                new_count += 1
    for index in range(new_count):
        half_edges[index] = half_edge
        store.scratch_marks[neighbors[index]] = 1

    count = new_count
    for slot in range(start, stop):
        other = store.neighbor[node, slot]
        if other == EMPTY or count == stop - start:
            break
        if not store.scratch_marks[other]:
            neighbors[count], half_edges[count] = other, store.half_edge[node, slot]
            count += 1
    for index in range(count):
        store.neighbor[node, start + index] = neighbors[index]
        store.half_edge[node, start + index] = half_edges[index]
        store.scratch_marks[neighbors[index]] = 0


def get_partners(log: EventLog, half_edges: IntArray) -> IntArray:
    """The node that each half-edge points to."""
    return np.where(half_edges % 2, log.src[half_edges // 2], log.dst[half_edges // 2])


@kernel
def list_recent_half_edges(store: NeighborStore, nodes: IntArray, limit: int) -> IntArray:
    """The committed half-edges of each of `nodes` in turn, newest first, up to `limit` per node."""
    half_edges = [np.int32(0) for _ in range(0)]
    for node in nodes:
        half_edge, stop = store.half_edge[node, 0], len(half_edges) + limit
        while half_edge != EMPTY and len(half_edges) < stop:
            half_edges.append(half_edge)
            half_edge = store.previous[half_edge]
    return np.array(half_edges, np.int32)


def list_half_edges(store: NeighborStore, node: int) -> IntArray:
    return list_recent_half_edges(store, np.array([node], np.int32), len(store.previous))
