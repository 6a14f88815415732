"""Training examples of the period ranker: sources at a cutoff, with a weighted sample of their candidates."""

from collections.abc import Iterable, Iterator
from functools import partial
from itertools import batched
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch

from graphtide.links.data.event_log import EventLog
from graphtide.links.data.undirected import mirror_events
from graphtide.links.features.decayed_counts import ANY
from graphtide.links.ranking.candidates import NO_NODES, RETRIEVED_COUNT, Cutoff, ListQuery, RankerInputs
from graphtide.links.ranking.factors import ItemFactors
from graphtide.links.ranking.fusion import Catalog
from graphtide.links.ranking.ranker import compute_ranks, sort_in_groups
from graphtide.links.ranking.retrieval import DESTINATION, SOURCE
from graphtide.links.ranking.signals import OUTGOING
from graphtide.runtime.jit import BoolArray, FloatArray, IntArray

GROUP_SIZE = 32
_MAX_POSITIVES, _UNRETRIEVED_NEGATIVES = 12, 2
# The weight of the pairs that retrieval misses. They are scored only on request, and would dominate the loss.
_UNRETRIEVED_WEIGHT = 0.1
# Sources without an event in the period teach only the probabilities, so they get a smaller sample.
_INACTIVE_FRACTION, _TYPED_FRACTION = 0.25, 0.2
_GROUPS_PER_BATCH = 48


class RankerSamples(NamedTuple):
    """Each array has the leading dimensions [groups, GROUP_SIZE]. A group is one source and relation at one cutoff."""

    features: FloatArray
    relations: IntArray
    src: IntArray
    dst: IntArray
    delay: FloatArray  # until the pair's first event, in horizons; infinite if the period has none
    weight: FloatArray  # how many of the source's candidates the pair stands for; 0 for padding
    source_weight: FloatArray  # how many sources the group stands for
    is_new: BoolArray

    @classmethod
    def from_parts(cls, parts: Iterable[RankerSamples]) -> RankerSamples:
        return cls._make(map(np.concatenate, zip(*parts, strict=True)))

    def take(self, groups: IntArray) -> RankerSamples:
        return RankerSamples._make(array[groups] for array in self)

    @property
    def inputs(self) -> RankerInputs:
        return RankerInputs._make(array.reshape(-1, *array.shape[2:]) for array in self[:4])


class _Query(NamedTuple):
    src: int
    relation: int
    weight: float
    positives: IntArray
    delays: FloatArray


class _Batch(NamedTuple):
    queries: tuple[_Query, ...]
    catalog: Catalog
    universe: IntArray  # the nodes that unretrieved negatives are drawn from
    rng: np.random.Generator


def _get_period_events(cutoff: Cutoff, horizon: int) -> EventLog:
    log = cutoff.history.log
    period = log.take(slice(*log.find_period(cutoff.time, horizon)))
    return mirror_events(period)[0] if cutoff.state.is_undirected else period


def _list_known_nodes(cutoff: Cutoff, side: int) -> IntArray:
    """The nodes that an earlier event has on `side`, those of the training window first: sources newest first."""
    history, state = cutoff.history, cutoff.state
    window = history.log.take(slice(history.window_start, state.committed))
    if side == SOURCE:
        recent = (np.column_stack((window.src, window.dst)).ravel() if state.is_undirected else window.src)[::-1]
    else:
        recent = np.append(window.dst, window.src) if state.is_undirected else window.dst
    counts = cutoff.retriever.get_counts(history, state.committed)
    known = state.sort_by_recency(np.flatnonzero(counts.any(1) if state.is_undirected else counts[:, side]))
    return pd.unique(np.append(recent, known))


def sample_cutoff(
    cutoff: Cutoff, factors: ItemFactors, horizon: int, source_count: int, rng: np.random.Generator
) -> RankerSamples:
    """The examples of up to `source_count` sources with an event in the period, and of some without."""
    period, encoding = _get_period_events(cutoff, horizon), cutoff.history.encoding
    node_types = cutoff.history.node_types
    # Nodes that first appear in the period are candidates too, so that the ranker learns to score new items.
    destinations = pd.unique(np.concatenate((period.dst, _list_known_nodes(cutoff, DESTINATION))))
    by_target: dict[tuple[str, int], list[_Query]] = {}
    for query in _sample_queries(cutoff, period, horizon, source_count, rng):
        by_target.setdefault((encoding.node_types[node_types[query.src]], query.relation), []).append(query)
    batches = []
    for (src_type, relation), queries in by_target.items():
        relations = encoding.relations if relation == ANY else [encoding.relations[relation]]
        types = [encoding.node_types.index(dst) for src, _, dst in relations if src == src_type]
        catalog, universe = cutoff.get_catalog(types), destinations[np.isin(node_types[destinations], types)]
        for part in batched(queries, _GROUPS_PER_BATCH, strict=False):
            batches.append(_Batch(part, catalog, universe, *rng.spawn(1)))
    return RankerSamples.from_parts(cutoff.map_batches(partial(_sample_groups, factors, horizon), batches))


def _sample_queries(
    cutoff: Cutoff, period: EventLog, horizon: int, source_count: int, rng: np.random.Generator
) -> Iterator[_Query]:
    encoding, node_types = cutoff.history.encoding, cutoff.history.node_types
    sources, delays = _list_known_nodes(cutoff, SOURCE), (period.time - cutoff.time) / horizon
    known_relations = np.flatnonzero(cutoff.retriever.get_relation_counts(cutoff.history, cutoff.state.committed))
    is_typed = cutoff.state.graph.feature_state.counts.per_relation
    for by_relation, fraction in ((False, 1), (True, _TYPED_FRACTION))[: 1 + is_typed]:
        relation = period.relation if by_relation else np.full(period.size, ANY)
        groups = pd.factorize(period.src.astype(np.int64) << 32 | relation - ANY)[0]
        firsts = np.unique(groups << 32 | period.dst, return_index=True)[1]
        firsts = firsts[np.lexsort((firsts, groups[firsts]))]  # each pair's first event, by group and then time
        starts = np.searchsorted(groups[firsts], np.arange(groups.max(initial=-1) + 2))
        keys = np.column_stack((period.src, relation))[firsts[starts[:-1]]]
        selected, weights = _sample_weighted(np.ones(len(keys)), int(fraction * source_count) + 1, rng)
        for group, weight in zip(selected, weights, strict=True):
            rows = firsts[starts[group] : starts[group + 1]]
            yield _Query(int(keys[group, 0]), int(keys[group, 1]), weight, period.dst[rows], delays[rows])

        active_keys, relations = set(map(tuple, keys.tolist())), known_relations if by_relation else [ANY]
        inactive_count = int(_INACTIVE_FRACTION * fraction * min(source_count, len(keys))) + 1
        recency = 1 / (1 + len(keys) + np.arange(len(sources)))
        for index, weight in zip(*_sample_weighted(recency, inactive_count, rng), strict=True):
            src, code = int(sources[index]), int(relations[int(rng.random() * len(relations))])
            applies = code == ANY or encoding.relations[code][0] == encoding.node_types[node_types[src]]
            if applies and (src, code) not in active_keys:
                yield _Query(src, code, weight * len(relations), NO_NODES, np.empty(0))


def _sample_groups(factors: ItemFactors, horizon: int, cutoff: Cutoff, batch: _Batch) -> RankerSamples:
    """A stratified sample of each: positives, retrieved negatives by priority, and other negatives uniformly."""
    queries, catalog, universe, rng = batch
    others = universe[rng.integers(len(universe), size=(len(queries), _UNRETRIEVED_NEGATIVES * bool(len(universe))))]
    # The source itself pads its group.
    requests = [
        ListQuery(query.src, query.relation, np.concatenate((query.positives, nodes, [query.src])))
        for query, nodes in zip(queries, others, strict=True)
    ]
    candidates = cutoff.describe_candidates(requests, factors, horizon, catalog, RETRIEVED_COUNT)
    group = candidates.request
    pairs = pd.factorize(group.astype(np.int64) << 32 | candidates.nodes)[0]
    retrieved, given = np.flatnonzero(candidates.priorities), np.flatnonzero(candidates.priorities == 0)
    offsets = compute_ranks(group[given]) - np.array([len(query.positives) for query in queries])[group[given]]
    positives, padding = given[offsets < 0], given[offsets == others.shape[1]]
    unretrieved = given[(offsets >= 0) & (offsets < others.shape[1])]
    is_retrieved, is_positive = (
        np.bincount(pairs[rows], minlength=len(pairs))[pairs] > 0 for rows in (retrieved, positives)
    )
    negatives, unretrieved = retrieved[~is_positive[retrieved]], unretrieved[~(is_retrieved | is_positive)[unretrieved]]
    relevance = np.where(is_retrieved[positives], 1, _UNRETRIEVED_WEIGHT)

    weight, delay = np.zeros(len(group), np.float32), np.full(len(group), np.inf, np.float32)
    delay[positives] = np.concatenate([query.delays for query in queries])
    weight[unretrieved] = _UNRETRIEVED_WEIGHT * len(universe) / _UNRETRIEVED_NEGATIVES
    selected, weights = _sample_weighted(relevance, np.full(len(queries), _MAX_POSITIVES), rng, group[positives])
    weight[positives[selected]] = weights * relevance[selected]
    counts = GROUP_SIZE - np.bincount(group[weight > 0], minlength=len(queries))
    selected, weights = _sample_weighted(candidates.priorities[negatives], counts, rng, group[negatives])
    weight[negatives[selected]] = weights

    rows, sampled = padding.repeat(GROUP_SIZE).reshape(-1, GROUP_SIZE), np.flatnonzero(weight)
    rows[group[sampled], compute_ranks(group[sampled])] = sampled
    features, relations, src, dst = cutoff.build_inputs(requests, candidates.take(rows.ravel()))
    return RankerSamples(
        torch.from_numpy(features).half().numpy().reshape(*rows.shape, -1),  # NumPy's conversion is not vectorized.
        relations.astype(np.int32).reshape(*rows.shape, -1),
        *(src.reshape(rows.shape), dst.reshape(rows.shape), delay[rows], weight[rows]),
        np.array([query.weight for query in queries], np.float32)[group[rows]],
        candidates.descriptions[rows, OUTGOING] == 0,
    )


def _sample_weighted(
    priorities: FloatArray, counts: IntArray | int, rng: np.random.Generator, groups: IntArray | None = None
) -> tuple[IntArray, FloatArray]:
    """Priority sampling (Duffield et al. 2007): distinct indices, and weights that make sums unbiased.

    It selects `counts[group]` indices from each of `groups`, which are sorted. By default there is one group.
    """
    groups, counts = np.zeros(len(priorities), np.int32) if groups is None else groups, np.atleast_1d(counts)
    keys = (priorities / (1 - rng.random(len(priorities)))).astype(np.float32)
    order, excess = sort_in_groups(groups, keys), compute_ranks(groups) - counts[groups]
    thresholds, selected = np.zeros(len(counts)), order[excess < 0]
    thresholds[groups[excess == 0]] = keys[order[excess == 0]]
    return selected, np.maximum(1, thresholds[groups[selected]] / priorities[selected])
