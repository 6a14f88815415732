"""Explaining a pair's score by ablation: rescoring it without its own history, and without each shared neighbor."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch

from graphtide.data.times import format_time
from graphtide.errors import format_option
from graphtide.links.data.event_log import Pairs
from graphtide.links.data.event_store import EventStore
from graphtide.links.data.neighbor_store import EMPTY, NeighborStore, get_partners, list_half_edges
from graphtide.links.data.node_index import UNKNOWN
from graphtide.links.features.decayed_counts import ANY, find_row
from graphtide.links.inference.id_resolution import (
    check_node_types,
    resolve_node_types,
    resolve_nodes,
    resolve_relations,
)
from graphtide.links.inference.list_explanation import describe_event, explain_recommendation
from graphtide.links.inference.online_state import OnlineState
from graphtide.links.models.replay import Replay
from graphtide.links.ranking.candidates import Cutoff
from graphtide.links.ranking.lists import choose_relations
from graphtide.links.ranking.ranker import PeriodRanker
from graphtide.links.ranking.retrieval import DESTINATION, SOURCE
from graphtide.links.results import Explanation, SharedNeighbor
from graphtide.links.state.graph import TemporalGraph

_MAX_LISTED_EVENTS = 10
_UNUSED_NODE = -2  # a node code that no query uses


def explain_pair(
    online_state: OnlineState,
    ranker: PeriodRanker | None,
    src_id: str,
    dst_id: str,
    event_type: str | None,
    node_type: str | None,
    time: int,
) -> Explanation:
    event_store, replay, cutoff = online_state.event_store, online_state.seek_to(time), online_state.get_cutoff(time)
    pair = _resolve_pair(event_store, cutoff, src_id, dst_id, event_type, node_type)
    graph, store, log = replay.state.graph, replay.state.graph.neighbor_store, event_store.history.log
    clock, ids = event_store.encoding.table.clock, event_store.nodes.ids
    src, dst, score = int(pair.src[0]), int(pair.dst[0]), float(replay.score(pair)[0])

    def compute_score_change(*edges: tuple[int, int]) -> float:
        with _remove_neighbors(store, edges):
            return float(replay.score(pair)[0]) - score

    half_edges = list_half_edges(store, src)
    events = half_edges[get_partners(log, half_edges) == dst] // 2
    with _hide_pair_counts(graph, pair):
        without_history = compute_score_change((src, dst), (dst, src)) if len(events) else 0.0

    attention = _compute_attention(replay, pair)
    src_hops, dst_hops = _get_neighbor_hops(store, src), _get_neighbor_hops(store, dst)
    shared = [
        SharedNeighbor(
            node=ids[node],
            node_type=event_store.nodes.type_names[event_store.nodes.types[node]],
            src_hop=src_hops[node],
            dst_hop=dst_hops[node],
            attention=attention.get(node),
            change_without=compute_score_change((src, node), (dst, node)),
        )
        for node in src_hops
        if node in dst_hops and node not in (src, dst)
    ]
    names = [name for _, name, _ in event_store.encoding.relations]
    reverse_count = 0 if event_store.encoding.is_undirected else int((log.src[events] != src).sum())
    recommendation = None
    if ranker is not None:
        relation = int(pair.relation[0]) if event_type is not None and len(set(names)) > 1 else ANY
        dst_type = int(event_store.encoding.get_endpoint_types(pair.relation, DESTINATION)[0])
        recommendation = explain_recommendation(ranker, cutoff, event_store, src, dst, relation, dst_type)
    return Explanation(
        src=src_id,
        dst=dst_id,
        type=names[pair.relation[0]],
        time=format_time(time, clock),
        score=score,
        cold_start=bool((store.half_edge[[src, dst], 0] == EMPTY).any()),
        events=len(events) - reverse_count,
        reverse_events=reverse_count,
        latest=[describe_event(event_store, event) for event in events[:_MAX_LISTED_EVENTS]],
        change_without_history=without_history,
        shared_neighbors=sorted(shared, key=lambda neighbor: -abs(neighbor.change_without)),
        recommendation=recommendation,
    )


def _resolve_pair(
    event_store: EventStore, cutoff: Cutoff, src: str, dst: str, event_type: str | None, node_type: str | None
) -> Pairs:
    """Without `event_type`, the pair gets its likeliest relation."""
    encoding, node_count = event_store.encoding, len(event_store.nodes)
    relations, codes = resolve_relations(encoding, event_type), []
    for side, id, requested, option in ((SOURCE, src, node_type, "node_type"), (DESTINATION, dst, None, "type")):
        types, advice = encoding.get_endpoint_types(relations, side), f"Specify {format_option(option)}."
        if requested is None:
            check_node_types(event_store, [id], types, ("source", "destination")[side])
        node, (code,) = resolve_nodes(event_store, [id], resolve_node_types(event_store, types, requested), advice)
        relations = relations[types == node.types[0]]
        codes.append(node_count + side if code == UNKNOWN else code)
    src_code, dst_code = np.array(codes, np.int32)[:, None]
    node_types = (encoding.get_endpoint_types(relations[:1], side) for side in (SOURCE, DESTINATION))
    relation = choose_relations(cutoff, relations, src_code, dst_code, *node_types)
    return Pairs(src_code, dst_code, np.array([cutoff.time]), relation.astype(np.int32))


def _get_neighbor_hops(store: NeighborStore, node: int) -> dict[int, int]:
    """The nearest hop of each stored neighbor of `node`."""
    slots = np.flatnonzero(store.neighbor[node] != EMPTY)[::-1]
    hops = np.searchsorted(store.hop_starts, slots, "right")
    return dict(zip(store.neighbor[node, slots].tolist(), hops.tolist(), strict=True))


@torch.no_grad()
def _compute_attention(replay: Replay, pair: Pairs) -> dict[int, float]:
    ((step, _),) = replay.iterate_batches(pair, 1)
    return replay.network.compute_neighbor_attention(replay.memory, step.batch)


@contextmanager
def _remove_neighbors(store: NeighborStore, edges: tuple[tuple[int, int], ...]) -> Iterator[None]:
    """Temporarily remove each (owner, neighbor) of `edges` from the owner's queues."""
    owners = [owner for owner, _ in edges]
    saved = store.neighbor[owners], store.half_edge[owners]
    try:
        for owner, neighbor in edges:
            for slot in np.flatnonzero(store.neighbor[owner] == neighbor):
                stop = store.hop_starts[np.searchsorted(store.hop_starts, slot, "right")]
                for row in (store.neighbor[owner], store.half_edge[owner]):
                    row[slot:stop] = np.append(row[slot + 1 : stop], EMPTY)
        yield
    finally:
        store.neighbor[owners], store.half_edge[owners] = saved


@contextmanager
def _hide_pair_counts(graph: TemporalGraph, pair: Pairs) -> Iterator[None]:
    """Temporarily rekey the pair's decayed counts. Deleting them would break the probe sequences of other keys."""
    table, src, dst = graph.feature_state.counts.records, int(pair.src[0]), int(pair.dst[0])
    relation = int(pair.relation[0])
    rows = [
        find_row(table, *key) for key in ((src, dst, ANY), (dst, src, ANY), (src, dst, relation), (dst, src, relation))
    ]
    saved = table[rows]
    try:
        table["src"][rows] = _UNUSED_NODE
        yield
    finally:
        table[rows] = saved
