"""The period ranker: top-k lists of the events that will follow a cutoff, with their probabilities."""

from collections.abc import Iterable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from graphtide.links.data.node_index import UNKNOWN
from graphtide.links.ranking.candidates import (
    NO_NODES,
    RETRIEVED_COUNT,
    Cutoff,
    ListQuery,
    RankerInputs,
    list_ranker_features,
)
from graphtide.links.ranking.factors import ItemFactors
from graphtide.links.ranking.fusion import Candidates, Catalog
from graphtide.links.ranking.network import HORIZON_FRACTIONS, RankerNetwork, RankerSpec
from graphtide.links.ranking.scoring import CompiledNetwork
from graphtide.runtime.jit import FloatArray, IntArray
from graphtide.runtime.progress import ProgressCallback

_PAIRS_PER_BATCH, _QUERIES_PER_BATCH = 2048, 64


class ScoredLists(NamedTuple):
    """The entries of several lists."""

    owner: IntArray  # the index of the entry's list
    nodes: IntArray
    logits: FloatArray  # [entries, HORIZON_FRACTIONS]

    @classmethod
    def from_parts(cls, parts: Iterable[ScoredLists]) -> ScoredLists:
        empty = NO_NODES, NO_NODES, np.empty((0, len(HORIZON_FRACTIONS)), np.float32)
        return cls._make(map(np.concatenate, zip(empty, *parts, strict=True)))

    def select_top(self, k: int) -> ScoredLists:
        """The best `k` entries of each list, sorted by list and then by rank."""
        top = _select_top(self.owner, self.logits[:, -1], k)
        return ScoredLists._make(column[top] for column in self)


class PeriodRanker(NamedTuple):
    spec: RankerSpec
    network: RankerNetwork
    factors: ItemFactors

    def drop_removed_nodes(self, node_types: IntArray, removed_event_count: int = 0) -> PeriodRanker:
        spec = self.spec.model_copy(update={"trained_events": max(0, self.spec.trained_events - removed_event_count)})
        return PeriodRanker(spec, self.network, self.factors.select_nodes(node_types != UNKNOWN))

    def list_top(
        self,
        cutoff: Cutoff,
        queries: Iterable[ListQuery],
        k: int,
        catalog: Catalog | None = None,
        on_progress: ProgressCallback = lambda _: None,
    ) -> ScoredLists:
        """The top `k` of each query's given nodes and of those retrieved from `catalog`, in the order of `queries`."""
        count = 0 if catalog is None else get_retrieved_count(k, len(catalog.members))
        list_batch, parts, start = partial(self._list_batch, k, catalog, count), [], 0
        for query_count, lists in cutoff.map_batches(list_batch, _split_queries(queries, count)):
            parts.append(lists._replace(owner=lists.owner + start) if start else lists)
            start += query_count
            on_progress(query_count)
        return parts[0] if len(parts) == 1 else ScoredLists.from_parts(parts)

    def get_compiled_network(self, cutoff: Cutoff) -> CompiledNetwork:
        """The network must not be trained while `cutoff` is in use."""
        return cutoff.get_cached(self.network, lambda: CompiledNetwork(self.network))

    def build_inputs(self, cutoff: Cutoff, queries: list[ListQuery], candidates: Candidates) -> RankerInputs:
        inputs, names = cutoff.build_inputs(queries, candidates), list_ranker_features(cutoff.state)
        if names == self.spec.feature_names:
            return inputs
        # Later releases may compute more features.
        return inputs._replace(features=inputs.features[:, list(map(names.index, self.spec.feature_names))])

    def compute_probabilities(self, logits: FloatArray, horizon: int) -> FloatArray:
        """Interpolates the cumulative hazard between the trained horizons, of which the last must be >= `horizon`."""
        step = self.spec.time_step
        knots = np.ceil(np.array([0, *HORIZON_FRACTIONS]) * self.spec.horizon / step)
        is_distinct = np.append(np.diff(knots) > 0, True)
        weights = [
            np.interp(-(-horizon // step), knots[is_distinct], row[is_distinct]) for row in np.eye(len(knots))[1:]
        ]
        probabilities: FloatArray = -np.expm1(-np.logaddexp(0, logits) @ np.array(weights))
        return probabilities

    def _list_batch(
        self, k: int, catalog: Catalog | None, count: int, cutoff: Cutoff, queries: list[ListQuery]
    ) -> tuple[int, ScoredLists]:
        candidates = cutoff.describe_candidates(queries, self.factors, self.spec.horizon, catalog, count)
        network, parts = self.get_compiled_network(cutoff), []
        for start in range(0, len(candidates.nodes), 4 * _PAIRS_PER_BATCH):
            part = candidates.take(slice(start, start + 4 * _PAIRS_PER_BATCH))
            inputs = self.build_inputs(cutoff, queries, part)
            scores = network.compute_scores(inputs, cutoff.history.node_table)
            top = _select_top(part.request, scores, k)
            parts.append(ScoredLists(part.request[top], part.nodes[top], network.compute_logits(scores, inputs, top)))
        return len(queries), parts[0] if len(parts) == 1 else ScoredLists.from_parts(parts).select_top(k)


def _split_queries(queries: Iterable[ListQuery], retrieved_count: int) -> Iterator[list[ListQuery]]:
    batch, pair_count = [], 0
    for query in queries:
        batch.append(query)
        pair_count += retrieved_count + len(query.given)
        if pair_count >= _PAIRS_PER_BATCH or len(batch) == _QUERIES_PER_BATCH:
            yield batch
            batch, pair_count = [], 0
    if batch:
        yield batch


def _select_top(groups: IntArray, scores: FloatArray, k: int) -> IntArray:
    order = sort_in_groups(groups, scores)
    top: IntArray = order[compute_ranks(groups[order]) < k]
    return top


def sort_in_groups(groups: IntArray, values: FloatArray) -> IntArray:
    """The indices that sort by group, and then by descending float32 value. Equal values keep their order."""
    bits = (0 - values).view(np.int32)  # Inverting the magnitude of a negative float makes its bits order as it does.
    return np.argsort((groups.astype(np.int64) << 32) + (bits ^ bits >> 31 & 0x7FFFFFFF), kind="stable")


def compute_ranks(groups: IntArray) -> IntArray:
    """Each element's index within its group. `groups` must be sorted."""
    sizes = np.bincount(groups)
    ranks: IntArray = np.arange(len(groups)) - (sizes.cumsum() - sizes)[groups]
    return ranks


def get_retrieved_count(k: int, catalog_size: int) -> int:
    return max(RETRIEVED_COUNT, min(3 * k, catalog_size))
