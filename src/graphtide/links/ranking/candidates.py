"""The candidates of a source at one cutoff time, and the ranker's inputs for them."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from copy import copy
from functools import cache
from itertools import accumulate, batched
from typing import Any, NamedTuple, Self, cast

import numpy as np
import torch

from graphtide.links.data.event_log import Pairs
from graphtide.links.data.history import EventHistory
from graphtide.links.data.node_index import UNKNOWN
from graphtide.links.features.decayed_counts import ANY
from graphtide.links.features.pair_features import list_feature_names
from graphtide.links.ranking import fusion, signals
from graphtide.links.ranking.factors import ItemFactors
from graphtide.links.ranking.fusion import SIGNAL_NAMES, Candidates, Catalog
from graphtide.links.ranking.retrieval import DESTINATION, CandidatePool, CandidateRetriever
from graphtide.links.state.stream_state import StreamState
from graphtide.runtime.jit import FloatArray, IntArray
from graphtide.runtime.threads import run_in_slices, use_torch_threads

# How many candidates the ranker scores for a source, unless `k` is large.
RETRIEVED_COUNT = 128
NO_NODES: IntArray = np.empty(0, np.int32)
_NO_CATALOG = Catalog(NO_NODES, np.empty(0, bool), NO_NODES, False)
_BATCHES_PER_THREAD = 16


class ListQuery(NamedTuple):
    src: int
    relation: int  # or ANY
    given: IntArray = NO_NODES  # the candidates besides any retrieved ones
    excluded: IntArray = NO_NODES  # from retrieval


class RankerInputs(NamedTuple):
    features: FloatArray  # [pairs, features]
    relations: IntArray  # [pairs, codes]: the pair's last relations, then the queried one
    src: IntArray
    dst: IntArray


def list_ranker_features(state: StreamState) -> tuple[str, ...]:
    return _list_features(state.graph.feature_state.counts.per_relation, state.node_table.categories.shape[1])


@cache
def _list_features(per_relation: bool, categorical_count: int) -> tuple[str, ...]:
    return (
        *list_feature_names(per_relation),
        *(f"{group}.{name}" for group in ("signal", "relative_signal") for name in SIGNAL_NAMES),
        *(f"attributes.history_share_{column}" for column in range(categorical_count)),
    )


class Cutoff:
    """A state that has exactly the events before `time`, from which the period after `time` is predicted.

    With a `registered_node_count` of 0, only the nodes with an earlier event are candidates.
    """

    def __init__(
        self,
        state: StreamState,
        history: EventHistory,
        retriever: CandidateRetriever,
        registered_node_count: int,
        time: int,
    ) -> None:
        self.state, self.history, self.time = state, history, time
        self.retriever, self._registered_node_count = retriever, registered_node_count
        self._catalogs: dict[tuple[int, ...], Catalog] = {}
        self._cache: dict[Hashable, Any] = {}

    def create_view(self) -> Self:
        """A cutoff for another thread. It shares the state, and has its own scratch arrays."""
        self.retriever.get_counts(self.history, self.state.committed)  # After this, the threads only read them.
        view = copy(self)
        view.state, view._cache = copy(self.state), {}
        view.state.set_arrays(self.state.arrays)
        return view

    def get_cached[Value](self, key: Hashable, create_value: Callable[[], Value]) -> Value:
        """Views do not share this cache."""
        if key not in self._cache:
            self._cache[key] = create_value()
        return cast(Value, self._cache[key])

    def get_rows(self, codes: IntArray, side: int) -> IntArray:
        """Map node codes to state rows. An unseen node uses the placeholder row of its `side`."""
        count = self._registered_node_count
        is_unseen = ((codes == UNKNOWN) | (codes >= count)) & bool(count)
        return np.where(is_unseen, count + side, codes).astype(np.int32)

    def get_pool(self, node_type: int, side: int, k: int = 0) -> CandidatePool:
        return self.retriever.get_pool(
            self.history, self.state.committed, self._registered_node_count, node_type, side, k
        )

    def get_catalog(self, node_types: Sequence[int]) -> Catalog:
        """The destinations of `node_types`."""
        if (key := tuple(sorted(set(node_types)))) not in self._catalogs:
            pools = [self.get_pool(code, DESTINATION) for code in key]
            members, is_member, trending = pools[0].members, pools[0].is_member, pools[0].trending
            if len(pools) > 1:
                is_member = np.logical_or.reduce([pool.is_member for pool in pools])
                ranks = np.concatenate([np.arange(len(pool.trending)) for pool in pools])
                trending = np.concatenate([pool.trending for pool in pools])[np.argsort(ranks, kind="stable")]
                members = np.flatnonzero(is_member).astype(np.int32)
            self._catalogs[key] = Catalog(members, is_member, trending, pools[0].has_self_loops)
        return self._catalogs[key]

    def describe_candidates(
        self,
        queries: Sequence[ListQuery],
        factors: ItemFactors,
        horizon: int,
        catalog: Catalog | None = None,
        retrieved_count: int = 0,
    ) -> Candidates:
        """For each query, up to `retrieved_count` members of `catalog` and its given nodes, with their signals."""
        catalog, key = catalog or _NO_CATALOG, (id(factors), horizon, id(catalog), retrieved_count)
        # Only the latest arguments are cached, with the objects whose ids are in `key`.
        if self._cache.get("kernel", (None,))[0] != key:
            arguments = self._create_kernel_arguments(factors, horizon, catalog, retrieved_count)
            self._cache["kernel"] = key, arguments, factors, catalog
        context, data, table, workspace = self._cache["kernel"][1]
        src, _, given, excluded = zip(*queries, strict=True)
        given_nodes, given_starts = _flatten_lists(given)
        requests = fusion.Requests(
            np.array(src, np.int64),
            *(self.get_rows(given_nodes, DESTINATION), given_starts),
            *_flatten_lists(excluded),
            retrieved_count,
        )
        capacity = len(given_nodes) + len(queries) * min(retrieved_count, len(catalog.members))
        out = Candidates(
            np.empty(capacity, np.int32),
            np.empty(capacity, np.int32),
            np.empty(capacity, np.float32),
            np.empty((capacity, 2 * len(SIGNAL_NAMES) + data.categories.shape[1]), np.float32),
        )
        out = out.take(slice(fusion.fill_candidates(context, data, catalog, requests, table, workspace, out)))
        if len(given_nodes):
            out.nodes[out.priorities == 0] = given_nodes
        return out

    def _create_kernel_arguments(
        self, factors: ItemFactors, horizon: int, catalog: Catalog, retrieved_count: int
    ) -> tuple[signals.WalkContext, fusion.NodeData, signals.SignalTable, fusion.Workspace]:
        history, graph = self.history, self.state.graph
        store, categories = graph.neighbor_store, history.node_table.categories
        context = signals.WalkContext(
            *(store.half_edge, store.previous, *graph.log[:3]),
            self.retriever.get_counts(history, self.state.committed),
            *(self.time, horizon, self.state.is_undirected),
        )
        item_tables = self.retriever.get_item_tables(len(history.node_types), factors)
        data = fusion.NodeData(*factors, *item_tables, graph.feature_state.sketch.arrival_rank, categories)
        table = signals.SignalTable.create_empty(store.scratch_marks, 8 * retrieved_count)
        category_count = history.encoding.node_scaler.sizes.categories if categories.size else 0
        return context, data, table, fusion.Workspace.create_empty(data, catalog, table, category_count)

    def build_inputs(self, queries: Sequence[ListQuery], candidates: Candidates) -> RankerInputs:
        """The relation ANY asks about events of any type."""
        src, relation = np.array(list(zip(*queries, strict=True))[:2], np.int32).take(candidates.request, 1)
        dst = self.get_rows(candidates.nodes, DESTINATION)
        _, features, _ = self.state.query_pairs(Pairs(src, dst, np.full(len(src), self.time), relation), 0)
        if not self.state.graph.feature_state.counts.per_relation:
            relation = np.full_like(relation, ANY)
        relations = np.column_stack((features.last_relations, relation - ANY))
        values = features.compute_values(), np.log(1 + candidates.descriptions) / 2
        return RankerInputs(np.concatenate(values, 1), relations, src, dst)

    def map_batches[Batch, Result](
        self, function: Callable[[Cutoff, Batch], Result], batches: Iterable[Batch]
    ) -> Iterator[Result]:
        """Yield `function(cutoff, batch)` for each of `batches` in order, computed on torch's threads."""
        if torch.get_num_threads() == 1:
            yield from (function(self, batch) for batch in batches)
            return
        cutoffs = [self]
        for group in batched(batches, _BATCHES_PER_THREAD * torch.get_num_threads(), strict=False):
            results: dict[int, Result] = {}
            thread_count = min(len(group), torch.get_num_threads())
            cutoffs += [self.create_view() for _ in range(thread_count - len(cutoffs))]
            with use_torch_threads(thread_count):
                run_in_slices(_run_batches, thread_count, cutoffs, function, enumerate(group), results)
            yield from map(results.pop, range(len(group)))


def _run_batches[Batch, Result](
    thread: int,
    _: int,
    cutoffs: list[Cutoff],
    function: Callable[[Cutoff, Batch], Result],
    pending: Iterator[tuple[int, Batch]],
    results: dict[int, Result],
) -> None:
    for index, batch in pending:
        results[index] = function(cutoffs[thread], batch)


def _flatten_lists(lists: Sequence[IntArray]) -> tuple[IntArray, IntArray]:
    """The concatenation of `lists`, and their bounds in it."""
    return np.concatenate(lists, dtype=np.int32), np.array([0, *accumulate(map(len, lists))])
