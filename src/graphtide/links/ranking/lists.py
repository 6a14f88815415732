"""Top-k lists for the next period, in node codes: destinations for sources, and sources for destinations."""

from collections.abc import Mapping
from functools import partial
from typing import NamedTuple

import numpy as np

from graphtide.links.data.indexing import group_by_code
from graphtide.links.features.decayed_counts import ANY, DecayedCountTable, find_row
from graphtide.links.ranking.candidates import NO_NODES, Cutoff, ListQuery
from graphtide.links.ranking.ranker import PeriodRanker, ScoredLists
from graphtide.links.ranking.retrieval import DESTINATION, SOURCE, list_past_partners, retrieve_candidates
from graphtide.runtime.jit import FloatArray, IntArray, kernel
from graphtide.runtime.progress import ProgressCallback


class ListOptions(NamedTuple):
    k: int
    relations: IntArray  # those of the requested event type, or all
    new_only: bool = False
    exhaustive: bool = False
    candidates: IntArray | None = None  # an unseen node has a code after the registered ones
    candidate_types: IntArray = NO_NODES
    excluded: IntArray = NO_NODES  # from every list
    excluded_by_list: Mapping[int, IntArray] = {}  # by the index of the queried node


def list_top_destinations(
    ranker: PeriodRanker,
    cutoff: Cutoff,
    sources: IntArray,
    node_types: IntArray,
    options: ListOptions,
    on_progress: ProgressCallback = lambda _: None,
) -> ScoredLists:
    """The list of each of `sources`, which are state rows of `node_types`, best first."""
    parts = []
    for node_type in set(node_types.tolist()):
        indices = np.flatnonzero(node_types == node_type)
        for target, (relation, dst_types) in enumerate(_find_targets(cutoff, options, node_type, SOURCE)):
            queries = (
                _build_query(cutoff, options, index, src, relation, dst_types)
                for index, src in zip(indices.tolist(), sources[indices].tolist(), strict=True)
            )
            catalog = cutoff.get_catalog(dst_types) if options.candidates is None and not options.exhaustive else None
            lists = ranker.list_top(cutoff, queries, options.k, catalog, (lambda _: None) if target else on_progress)
            parts.append(lists._replace(owner=indices[lists.owner]))
    return parts[0] if len(parts) == 1 else ScoredLists.from_parts(parts).select_top(options.k)


def list_top_sources(
    ranker: PeriodRanker,
    cutoff: Cutoff,
    destinations: IntArray,
    node_types: IntArray,
    options: ListOptions,
    on_progress: ProgressCallback = lambda _: None,
) -> ScoredLists:
    """The likeliest sources of each of `destinations`. A source's signals are computed once for all of them."""
    lists, relations = [], [NO_NODES]
    for index, (dst, node_type) in enumerate(zip(destinations.tolist(), node_types.tolist(), strict=True)):
        excluded, parts = list_excluded(cutoff, options, index, dst, DESTINATION), []
        retrieve = partial(retrieve_candidates, cutoff.state.graph, excluded=excluded, exhaustive=options.exhaustive)
        for relation, src_types in _find_targets(cutoff, options, node_type, DESTINATION):
            for src_type in src_types:
                if options.candidates is None:
                    parts.append(retrieve(cutoff.get_pool(src_type, SOURCE, options.k), dst, options.k))
                else:
                    parts.append(select_requested(options, [src_type], excluded))
                relations.append(np.full(len(parts[-1]), relation))
        lists.append(np.concatenate(parts))
        on_progress(1)
    sizes, relation_count = list(map(len, lists)), len(cutoff.history.encoding.relations) + 1
    listed, owner = np.concatenate([NO_NODES, *lists]), np.repeat(np.arange(len(lists)), sizes)
    src, dst = cutoff.get_rows(listed, SOURCE), destinations[owner]
    keys, codes = np.unique(src * np.int64(relation_count) + np.concatenate(relations) - ANY, return_inverse=True)
    order, starts = group_by_code(codes.astype(np.int32), len(keys))
    queries = (
        ListQuery(key // relation_count, key % relation_count + ANY, dst[order[start:stop]])
        for key, start, stop in zip(keys.tolist(), starts[:-1], starts[1:], strict=True)
    )
    scored = ranker.list_top(cutoff, queries, len(src))
    # Both are put in the order of query and destination. Entries that are equal in those have the same logits.
    logits = np.empty_like(scored.logits)
    logits[np.lexsort((dst, codes))] = scored.logits[np.lexsort((scored.nodes, scored.owner))]
    return ScoredLists(owner, listed, logits).select_top(options.k)


def list_excluded(cutoff: Cutoff, options: ListOptions, index: int, node: int, side: int) -> IntArray:
    """The nodes that the list of `node`, which is on `side` of the events, must not have."""
    state = cutoff.state
    past = list_past_partners(state.graph, node, state.is_undirected, side) if options.new_only else NO_NODES
    return np.concatenate((past, options.excluded, options.excluded_by_list.get(index, NO_NODES)), dtype=np.int32)


def choose_relations(
    cutoff: Cutoff, relations: IntArray, src: IntArray, dst: IntArray, src_types: IntArray, dst_types: IntArray
) -> IntArray:
    """For each pair of state rows, the likeliest of `relations` that fits its node types."""
    endpoint_types = np.stack([cutoff.history.encoding.get_endpoint_types(relations, side) for side in range(2)], 1)
    frequencies = cutoff.retriever.get_relation_counts(cutoff.history, cutoff.state.committed)[relations] + 0.5
    table, pairs = cutoff.state.graph.feature_state.counts, np.column_stack((src, dst, src_types, dst_types))
    return relations[
        _choose_relations(
            table, pairs.astype(np.int64), relations.astype(np.int64), endpoint_types, frequencies / frequencies.sum()
        )
    ]


@kernel
def _choose_relations(
    table: DecayedCountTable, pairs: IntArray, relations: IntArray, endpoint_types: IntArray, frequencies: FloatArray
) -> IntArray:
    """The pair's own counts, smoothed with a naive Bayes estimate from those of its endpoints."""
    chosen, priors, counts = np.zeros(len(pairs), np.int64), np.empty(len(relations)), np.empty(len(relations))
    for row in range(len(pairs)):
        src, dst, src_type, dst_type = pairs[row]
        for index, relation in enumerate(relations):
            priors[index] = counts[index] = 0
            if endpoint_types[index, 0] == src_type and endpoint_types[index, 1] == dst_type:
                frequency = frequencies[index]
                src_count = table.records[find_row(table.records, src, ANY, relation)].counts[-1]
                dst_count = table.records[find_row(table.records, ANY, dst, relation)].counts[-1]
                priors[index] = (src_count + 2 * frequency) * (dst_count + 2 * frequency) / frequency
                if src_count and dst_count:
                    counts[index] = table.records[find_row(table.records, src, dst, relation)].counts[-1]
        chosen[row] = np.argmax(counts + 2 * priors / priors.sum())
    return chosen


def _find_targets(cutoff: Cutoff, options: ListOptions, node_type: int, side: int) -> list[tuple[int, list[int]]]:
    """The relations to ask about for a node of `node_type` on `side`, each with the node types of the other side."""
    encoding = cutoff.history.encoding
    relations = options.relations[encoding.get_endpoint_types(options.relations, side) == node_type]
    other_types = encoding.get_endpoint_types(relations, 1 - side).tolist()
    if len(options.relations) == len(encoding.relations):
        return [(ANY, sorted(set(other_types)))]
    return [(relation, [other_type]) for relation, other_type in zip(relations.tolist(), other_types, strict=True)]


def _build_query(
    cutoff: Cutoff, options: ListOptions, index: int, src: int, relation: int, node_types: list[int]
) -> ListQuery:
    excluded = list_excluded(cutoff, options, index, src, SOURCE)
    if options.candidates is not None:
        return ListQuery(src, relation, select_requested(options, node_types, excluded))
    if not options.exhaustive:
        return ListQuery(src, relation, NO_NODES, excluded)
    catalog = cutoff.get_catalog(node_types)
    excluded = excluded if catalog.has_self_loops else np.append(excluded, src)
    return ListQuery(src, relation, catalog.members[np.isin(catalog.members, excluded, invert=True)])


def select_requested(options: ListOptions, node_types: list[int], excluded: IntArray) -> IntArray:
    assert options.candidates is not None
    is_selected = np.isin(options.candidate_types, node_types) & np.isin(options.candidates, excluded, invert=True)
    selected: IntArray = options.candidates[is_selected]
    return selected
