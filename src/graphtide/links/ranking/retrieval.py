"""Candidate retrieval: which nodes can be recommended, and which of them to score when there are too many."""

from typing import NamedTuple

import numpy as np

from graphtide.links.data.event_log import EventLog, pad_rows
from graphtide.links.data.history import EventHistory
from graphtide.links.data.indexing import factorize_keys
from graphtide.links.data.neighbor_store import EMPTY, get_partners, list_half_edges, list_recent_half_edges
from graphtide.links.ranking.factors import ItemFactors
from graphtide.links.ranking.fusion import MAX_SCANNED_ITEMS
from graphtide.links.ranking.matrix_product import split_into_blocks
from graphtide.links.state.graph import TemporalGraph
from graphtide.runtime.jit import BoolArray, FloatArray, IntArray

SOURCE, DESTINATION = 0, 1

# A pool of up to this many nodes is scored exhaustively.
SMALL_POOL = 2048
# How many candidates each retriever contributes, for `k` up to _BASE_K.
_QUOTAS = {"partners": 150, "two_hop": 300, "three_hop": 100, "latest": 100, "trending": 200, "popular": 100}
_BASE_K = 20
# Above this pool size, the quotas grow with its cube root, up to this factor.
_BASE_POOL_SIZE, _MAX_POOL_FACTOR = 10_000, 5
_TRENDING_WINDOW_EVENTS = 20_000


class CandidatePool(NamedTuple):
    members: IntArray
    is_member: BoolArray
    latest: IntArray  # these three are sorted, best first
    trending: IntArray
    popular: IntArray
    has_self_loops: bool


class CandidateRetriever:
    """Caches candidate pools, and keeps the nodes' event counts current in time proportional to the new events."""

    def __init__(self) -> None:
        self._counts = np.zeros((0, 2), np.int32)  # by node and side
        self._relation_counts = np.zeros(0, np.int64)
        self._counted_events = self._self_loop_count = 0
        self._pools: dict[tuple[int, int, int], CandidatePool] = {}
        self._pools_version = 0, 0
        self._item_tables: tuple[ItemFactors, IntArray, FloatArray] | None = None

    def get_pool(
        self,
        history: EventHistory,
        stop: int,
        registered_node_count: int,
        node_type: int,
        side: int = DESTINATION,
        k: int = 0,
    ) -> CandidatePool:
        """The nodes of `node_type` that can be on `side` of an event, after the first `stop` events.

        They are those with an event, and the first `registered_node_count` codes. If no node has been on both sides,
        the nodes of the other side are excluded.
        """
        if (stop, registered_node_count) != self._pools_version:
            self._pools_version, self._pools = (stop, registered_node_count), {}
        key = node_type, side, _get_k_factor(k)
        if key not in self._pools:
            self._pools[key] = self._build_pool(history, stop, registered_node_count, node_type, side, k)
        return self._pools[key]

    def get_counts(self, history: EventHistory, stop: int) -> IntArray:
        """Each node's number of events on each side, among the first `stop` events."""
        self._counts = pad_rows(self._counts, len(history.node_types), overallocate=False)
        self._relation_counts = pad_rows(self._relation_counts, len(history.encoding.relations), overallocate=False)
        self.roll_back(history.log, stop)
        if self._counted_events < stop:
            self._add_counts(history.log.take(slice(self._counted_events, stop)), 1)
            self._counted_events = stop
        return self._counts[: len(history.node_types)]

    def get_relation_counts(self, history: EventHistory, stop: int) -> IntArray:
        self.get_counts(history, stop)
        return self._relation_counts

    def get_item_tables(self, node_count: int, factors: ItemFactors) -> tuple[IntArray, FloatArray]:
        """`NodeData.item_rows` and `NodeData.output_blocks`."""
        tables = self._item_tables
        if tables is None or tables[0] is not factors:
            tables = factors, np.empty(0, np.int32), split_into_blocks(factors.outputs[:MAX_SCANNED_ITEMS])
        if len(tables[1]) < node_count:
            item_rows = np.full(node_count, -1, np.int32)
            item_rows[factors.nodes] = np.arange(len(factors.nodes))
            tables = factors, item_rows, tables[2]
        self._item_tables = tables
        return tables[1:]

    def roll_back(self, log: EventLog, stop: int) -> None:
        """Subtract the counted events from index `stop` on, before `log` changes."""
        if stop < self._counted_events:
            self._add_counts(log.take(slice(stop, self._counted_events)), -1)
            self._counted_events = stop

    def invalidate_pools(self) -> None:
        self._pools = {}

    def _add_counts(self, events: EventLog, sign: int) -> None:
        events.add_node_counts(self._counts, sign)
        for chunk in events.iterate_chunks():
            np.add.at(self._relation_counts, chunk.relation, sign)
            self._self_loop_count += sign * int(np.count_nonzero(chunk.src == chunk.dst))

    def _build_pool(
        self, history: EventHistory, stop: int, registered_node_count: int, node_type: int, side: int, k: int
    ) -> CandidatePool:
        counts, has_type = self.get_counts(history, stop), history.node_types == node_type
        if history.encoding.is_undirected:
            counts = counts + counts[:, ::-1]
        on_side, on_other_side = counts[:, side] > 0, counts[:, 1 - side] > 0
        is_active = on_side | on_other_side
        is_bipartite = (on_other_side & has_type).any() and not (on_side & on_other_side & has_type).any()
        is_member = has_type & (
            on_side if is_bipartite else is_active | (np.arange(len(counts)) < registered_node_count)
        )
        if registered_node_count:  # A node whose first event is at or after the query time is not known yet.
            upcoming = np.concatenate((history.log.src[stop:], history.log.dst[stop:]))
            is_member[upcoming] &= is_active[upcoming]
        members = np.flatnonzero(is_member).astype(np.int32)
        recent = history.log.take(slice(max(0, stop - _TRENDING_WINDOW_EVENTS), stop))
        endpoints = np.column_stack((recent.src, recent.dst)).ravel()[::-1]
        ages = np.flatnonzero(is_member[endpoints])
        latest, weights = _sum_by_node(endpoints[ages], 1 / (ages + 20))
        # Enough popular nodes to fill a list when the other retrievers return too few.
        popular = _select_top(members, counts[members, side], SMALL_POOL * _get_k_factor(k))
        trending = _select_top(latest, weights, len(latest))
        return CandidatePool(members, is_member, latest, trending, popular, self._self_loop_count > 0)


def retrieve_candidates(
    graph: TemporalGraph,
    pool: CandidatePool,
    src: int,
    k: int,
    *,
    excluded: IntArray | None = None,
    exhaustive: bool = False,
) -> IntArray:
    """The destinations to score for `src`: all of a small pool, or the union of the retrievers in _QUOTAS."""
    store, is_allowed = graph.neighbor_store, pool.is_member.copy()
    is_allowed[src] &= pool.has_self_loops
    if excluded is not None:
        is_allowed[excluded] = False
    if exhaustive or len(pool.members) <= SMALL_POOL * _get_k_factor(k):
        allowed_members: IntArray = pool.members[is_allowed[pool.members]]
        return allowed_members

    def expand_one_hop(nodes: IntArray) -> IntArray:
        slots = store.neighbor[nodes, : store.hop_starts[1]]
        neighbors: IntArray = slots[slots != EMPTY]
        return neighbors

    def rank_nodes(nodes: IntArray, weights: FloatArray | None = None) -> IntArray:
        return _select_top(*_sum_by_node(nodes, weights), len(nodes))

    quota_factor = _get_k_factor(k) * _get_pool_factor(len(pool.members))
    half_edges, neighbors = list_half_edges(store, src), expand_one_hop(np.array([src]))
    # The second hop reads the neighbors' event chains, since a high-degree node's store has evicted most partners.
    second_hop = list_recent_half_edges(store, neighbors, int(2 * _QUOTAS["two_hop"] * quota_factor))
    _, intermediate = factorize_keys(get_partners(graph.log, second_hop ^ 1))
    rankings = {
        "partners": rank_nodes(get_partners(graph.log, half_edges), 1 / (graph.committed[0] - half_edges // 2 + 100)),
        "two_hop": rank_nodes(get_partners(graph.log, second_hop), 1 / np.bincount(intermediate)[intermediate]),
        "three_hop": rank_nodes(expand_one_hop(expand_one_hop(neighbors))),
        "latest": pool.latest,
        "trending": pool.trending,
        "popular": pool.popular,
    }
    retrieved = [nodes[is_allowed[nodes]][: int(_QUOTAS[name] * quota_factor)] for name, nodes in rankings.items()]
    candidates, total_quota = np.unique(np.concatenate(retrieved)), sum(_QUOTAS.values()) * _get_k_factor(k)
    if len(candidates) < total_quota // 2:
        is_allowed[candidates] = False
        has_enough_popular = is_allowed[pool.popular].sum() >= total_quota
        fallback = pool.popular if has_enough_popular else np.concatenate((pool.popular, pool.members))
        candidates = np.union1d(candidates, fallback[is_allowed[fallback]][: total_quota // 2 - len(candidates)])
    return candidates


def list_past_partners(graph: TemporalGraph, node: int, is_undirected: bool, side: int = SOURCE) -> IntArray:
    """The other endpoints of the events that have `node` on `side`."""
    half_edges = list_half_edges(graph.neighbor_store, node)
    partners = get_partners(graph.log, half_edges)  # A self-loop is listed only from its source's side.
    return np.unique(partners[(half_edges % 2 == side) | is_undirected | (partners == node)])


def get_candidate_limit(pool_size: int, k: int) -> int:
    """The most candidates that are scored for one source and relation, unless the search is exhaustive."""
    retrieved = sum(_QUOTAS.values()) * _get_pool_factor(pool_size)
    return min(pool_size, int(max(SMALL_POOL, retrieved) * _get_k_factor(k)))


def _get_pool_factor(pool_size: int) -> float:
    return float(np.clip(np.cbrt(pool_size / _BASE_POOL_SIZE), 1, _MAX_POOL_FACTOR))


def _get_k_factor(k: int) -> int:
    return max(1, -(-k // _BASE_K))


def _sum_by_node(nodes: IntArray, weights: FloatArray | None) -> tuple[IntArray, FloatArray]:
    """The distinct nodes in order of appearance, and the sum of each one's weights."""
    first, codes = factorize_keys(nodes)
    return nodes[first], np.bincount(codes, weights, len(first)).astype(float)


def _select_top(nodes: IntArray, weights: FloatArray | IntArray, count: int) -> IntArray:
    top = np.sort(np.argpartition(-weights, count)[:count]) if count < len(nodes) else slice(None)
    return nodes[top].take(np.argsort(-weights[top], kind="stable"))
