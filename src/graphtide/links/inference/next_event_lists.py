"""Top-k lists for a source's next event: the link model scores the retrieved candidates in each relation."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from graphtide.links.data.event_log import Pairs
from graphtide.links.data.indexing import factorize_keys
from graphtide.links.data.neighbor_store import list_half_edges
from graphtide.links.models.replay import Replay
from graphtide.links.ranking.candidates import Cutoff
from graphtide.links.ranking.lists import ListOptions, list_excluded, select_requested
from graphtide.links.ranking.retrieval import DESTINATION, SOURCE, retrieve_candidates
from graphtide.runtime.jit import FloatArray, IntArray

# Sources are scored in batches of about this many pairs, because they share most of their candidates.
_PAIRS_PER_BATCH = 1 << 16
# With more relations, a source is scored only in those that it has used most, so the cost does not grow with them.
MAX_RELATIONS = 8


class TopList(NamedTuple):
    nodes: IntArray
    logits: FloatArray  # [nodes, horizons]
    relation: IntArray


def list_next_destinations(
    replay: Replay, cutoff: Cutoff, sources: IntArray, node_types: IntArray, options: ListOptions
) -> Iterator[TopList]:
    """Each destination is ranked by its best relation."""
    endpoint_types = [cutoff.history.encoding.get_endpoint_types(options.relations, side) for side in range(2)]
    batch, pair_count = list[Pairs](), 0
    for index, (src, src_type) in enumerate(zip(sources.tolist(), node_types.tolist(), strict=True)):
        selected = np.flatnonzero(endpoint_types[SOURCE] == src_type)
        if len(selected) > MAX_RELATIONS:
            counts = _count_relations(cutoff, src)[options.relations[selected]]
            selected = selected[np.argsort(-counts, kind="stable")[:MAX_RELATIONS]]
        dst_types, excluded = (
            endpoint_types[DESTINATION][selected].tolist(),
            list_excluded(cutoff, options, index, src, SOURCE),
        )
        by_type = {code: _list_candidates(cutoff, options, src, code, excluded) for code in set(dst_types)}
        lists = [by_type[code] for code in dst_types]
        relation = np.repeat(options.relations[selected], list(map(len, lists))).astype(np.int32)
        batch.append(
            Pairs(np.full_like(relation, src), np.concatenate(lists), np.full(len(relation), cutoff.time), relation)
        )
        pair_count += len(relation)
        if pair_count >= _PAIRS_PER_BATCH or index + 1 == len(sources):
            yield from _rank_batch(replay, cutoff, batch, options.k)
            batch, pair_count = [], 0


def _count_relations(cutoff: Cutoff, src: int) -> FloatArray:
    """The events of `src` in each relation. Those of the whole log break ties."""
    totals = cutoff.retriever.get_relation_counts(cutoff.history, cutoff.state.committed)
    own = cutoff.history.log.relation[list_half_edges(cutoff.state.graph.neighbor_store, src) // 2]
    counts: FloatArray = np.bincount(own, minlength=len(totals)) + totals / (totals.sum() + 1)
    return counts


def _list_candidates(cutoff: Cutoff, options: ListOptions, src: int, node_type: int, excluded: IntArray) -> IntArray:
    if options.candidates is not None:
        return select_requested(options, [node_type], excluded)
    pool = cutoff.get_pool(node_type, DESTINATION, options.k)
    return retrieve_candidates(
        cutoff.state.graph, pool, src, options.k, excluded=excluded, exhaustive=options.exhaustive
    )


def _rank_batch(replay: Replay, cutoff: Cutoff, batch: list[Pairs], k: int) -> Iterator[TopList]:
    pairs = Pairs.from_parts(batch)
    pairs = pairs._replace(dst=cutoff.get_rows(pairs.dst, DESTINATION))
    # Sort by destination, so that each is embedded once per batch.
    order, all_scores = np.argsort(pairs.dst, kind="stable"), np.empty(pairs.size, np.float32)
    all_scores[order] = replay.score(pairs.take(order))
    for group, scores in zip(batch, np.split(all_scores, np.cumsum([group.size for group in batch])), strict=False):
        order = np.argsort(-scores, kind="stable")
        top = order[factorize_keys(group.dst[order].astype(np.int32))[0][:k]]
        yield TopList(group.dst[top], scores[top, None], group.relation[top])
