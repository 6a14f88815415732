"""Explaining a recommendation: Shapley values of groups of features, and the past events behind it."""

from math import comb

import numpy as np
import pandas as pd

from graphtide.data.durations import format_duration
from graphtide.data.times import format_time
from graphtide.links.data.event_store import EventStore
from graphtide.links.data.neighbor_store import get_partners, list_half_edges
from graphtide.links.features.decayed_counts import ANY
from graphtide.links.ranking.candidates import RETRIEVED_COUNT, Cutoff, ListQuery, RankerInputs
from graphtide.links.ranking.fusion import MAX_PROFILE_NODES
from graphtide.links.ranking.ranker import PeriodRanker
from graphtide.links.ranking.signals import OUTGOING
from graphtide.links.results import PastEvent, RecommendationExplanation, RelatedEvent

# By group, the prefixes of its features' names. The first match decides, and the rest are collaborative.
_GROUPS = {
    "pair history": (
        *("count.pair", "count.reverse_pair", "walk.dst_reciprocal", "walk.src_reciprocal", "walk.is_self_loop"),
        *("timing.is_latest", "timing.has_reply"),
        *(f"{group}.{name}" for group in ("signal", "relative_signal") for name in ("outgoing", "incoming")),
    ),
    "popularity": ("count.", "walk.dst_degree", "timing."),
    "attributes": ("attributes.",),
    "similar sources and items": ("",),
}
_HISTORY, _POPULARITY, _ATTRIBUTES = range(3)
_MAX_RELATED_EVENTS = 5


def explain_recommendation(
    ranker: PeriodRanker, cutoff: Cutoff, store: EventStore, src: int, dst: int, relation: int, dst_type: int
) -> RecommendationExplanation:
    """Each contribution is relative to the source's retrieved candidates, so they sum to `score - typical_score`."""
    queries, catalog = [ListQuery(src, relation, np.array([dst]))], cutoff.get_catalog([dst_type])
    candidates = cutoff.describe_candidates(queries, ranker.factors, ranker.spec.horizon, catalog, RETRIEVED_COUNT)
    inputs, prefixes = ranker.build_inputs(cutoff, queries, candidates), list(_GROUPS.values())
    groups = np.array(
        [[name.startswith(group) for group in prefixes].index(True) for name in ranker.spec.feature_names]
    )
    relation_groups = np.array([_HISTORY] * 2 + [_POPULARITY] * (inputs.relations.shape[1] - 2))

    def compute_mean_logit(subset: int) -> float:
        """The mean over the candidates, with the features of the groups in the bit mask `subset` set to the pair's."""
        mixed = RankerInputs(
            np.where(subset >> groups & 1, inputs.features[-1], inputs.features),
            np.where(subset >> relation_groups & 1, inputs.relations[-1], inputs.relations),
            inputs.src,
            np.full_like(inputs.dst, dst) if subset >> _ATTRIBUTES & 1 else inputs.dst,
        )
        network = ranker.get_compiled_network(cutoff)
        scores = network.compute_scores(mixed, cutoff.history.node_table)
        return float(network.compute_logits(scores, mixed, np.arange(len(scores)))[:, -1].mean())

    values, count = list(map(compute_mean_logit, range(1 << len(_GROUPS)))), len(_GROUPS)
    contributions = {
        name: sum(
            (values[subset | 1 << group] - values[subset]) / (count * comb(count - 1, subset.bit_count()))
            for subset in range(len(values))
            if not subset >> group & 1
        )
        for group, name in enumerate(_GROUPS)
    }
    return RecommendationExplanation(
        horizon=format_duration(ranker.spec.horizon, store.encoding.table.clock),
        score=values[-1],
        probability=float(np.exp(-np.logaddexp(0, -values[-1]))),
        typical_score=values[0],
        contributions=contributions,
        related_events=_find_related_events(ranker, cutoff, store, src, dst),
    )


def _find_related_events(
    ranker: PeriodRanker, cutoff: Cutoff, store: EventStore, src: int, dst: int
) -> list[RelatedEvent]:
    """The latest event with each other past destination that adds most to the source's affinity for `dst`."""
    half_edges = list_half_edges(cutoff.state.graph.neighbor_store, src)
    half_edges = half_edges[(half_edges % 2 == 0) | cutoff.state.is_undirected]
    partners, factors = get_partners(store.history.log, half_edges), ranker.factors
    destinations = pd.unique(partners)[:MAX_PROFILE_NODES]
    described = cutoff.describe_candidates([ListQuery(src, ANY, destinations)], factors, ranker.spec.horizon)
    item_rows, _ = cutoff.retriever.get_item_tables(len(cutoff.history.node_types), factors)
    rows, shares = item_rows[destinations], np.zeros(len(destinations))
    if item_rows[dst] >= 0:
        shares[rows >= 0] = (factors.inputs[rows[rows >= 0]] @ factors.outputs[item_rows[dst]]).clip(0)
    shares *= np.sqrt(described.descriptions[:, OUTGOING]) * (destinations != dst)
    return [
        RelatedEvent(
            **dict(describe_event(store, half_edges[(partners == destinations[index]).argmax()] // 2)),
            share=shares[index] / shares.sum(),
        )
        for index in np.argsort(-shares, kind="stable")[:_MAX_RELATED_EVENTS]
        if shares[index]
    ]


def describe_event(store: EventStore, event: int) -> PastEvent:
    log, ids = store.history.log, store.nodes.ids
    time, event_type = (
        format_time(log.time[event], store.encoding.table.clock),
        store.encoding.relations[log.relation[event]][1],
    )
    return PastEvent(time=time, src=ids[log.src[event]], dst=ids[log.dst[event]], type=event_type)
