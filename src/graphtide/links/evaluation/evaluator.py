"""Evaluating a model and the baselines on the same events and the same negatives."""

import numpy as np

from graphtide.data.times import format_time
from graphtide.links.data.encoding import format_relation
from graphtide.links.data.event_log import Pairs
from graphtide.links.data.history import EventHistory
from graphtide.links.data.negative_sampling import NegativeSampler
from graphtide.links.data.undirected import mirror_events
from graphtide.links.evaluation.baselines import compute_baseline_scores
from graphtide.links.evaluation.full_ranking import FULLY_RANKED_EVENTS, FullRanking
from graphtide.links.evaluation.metrics import Scores, compute_ap_and_auc, compute_ranks
from graphtide.links.evaluation.sharded_scoring import score_on_workers
from graphtide.links.models.replay import Replay
from graphtide.links.report import (
    MAX_EVALUATED_EVENTS,
    MAX_RANKED_EVENTS,
    RANKING_NEGATIVES,
    DetailedMetrics,
    Evaluation,
    Metrics,
    PeriodMetrics,
)
from graphtide.runtime.jit import BoolArray, IntArray
from graphtide.training.context import RunContext

_MAX_PERIODS, _MIN_PERIOD_EVENTS = 8, 200
_MODEL = "model"  # the model's key among the baselines' scores


def sample_events(events: IntArray, limit: int, rng: np.random.Generator) -> IntArray:
    """A sorted random sample of at most `limit` of `events`."""
    return np.sort(rng.permutation(events)[:limit])


def evaluate_events(
    replay: Replay,
    history: EventHistory,
    events: IntArray,
    is_known_node: BoolArray,
    run: RunContext,
    label: str,
    against_all: bool = True,
) -> Evaluation:
    """Compute metrics on `events`, which index `history`. Advances `replay` to the last of them.

    An event is new unless `is_known_node` holds for both nodes. `against_all` adds the full ranking metrics.
    """
    log, sampler = history.log, NegativeSampler(history, for_evaluation=True)
    # The negatives do not depend on the model's seed, so that all models are evaluated on the same ones.
    rng = np.random.default_rng(0)
    events = events if len(events) <= MAX_EVALUATED_EVENTS else sample_events(events, MAX_EVALUATED_EVENTS, rng)
    ranked_indices = sample_events(np.arange(len(events)), MAX_RANKED_EVENTS, rng)
    negative_sets = (
        sampler.sample_negatives(events, rng, 1),
        sampler.sample_negatives(events, rng, 1, historical_count=1, fill_with_uniform=False),
        sampler.sample_negatives(
            events[ranked_indices], rng, RANKING_NEGATIVES, historical_count=RANKING_NEGATIVES // 2
        ),
    )
    fully_ranked = sample_events(events, FULLY_RANKED_EVENTS if against_all else 0, rng)
    full_ranking = FullRanking.from_events(replay.state, history, fully_ranked)
    pairs = Pairs.from_parts([*(candidates.pairs for candidates in negative_sets), full_ranking.pairs])
    boundaries = np.cumsum([candidates.pairs.size for candidates in negative_sets])
    baseline_scores = compute_baseline_scores(mirror_events(log)[0] if history.encoding.is_undirected else log, pairs)
    scores = {_MODEL: score_on_workers(replay, pairs, run, label)} | baseline_scores

    def select_scores(name: str, mask: BoolArray) -> list[Scores]:
        parts = np.split(scores[name], boundaries)
        return [
            Scores(part.reshape(candidates.valid.shape), candidates.valid).select_with_negatives(rows)
            for part, candidates, rows in zip(parts, negative_sets, (mask, mask, mask[ranked_indices]), strict=False)
        ]

    def compute_subset_metrics(mask: BoolArray, name: str = _MODEL) -> Metrics:
        return _compute_metrics(int(mask.sum()), *select_scores(name, mask))

    def compute_overall_metrics(name: str) -> Metrics:
        ranking = full_ranking.compute_metrics(scores[name][boundaries[-1] :]) if against_all else None
        return compute_subset_metrics(np.ones(len(events), bool), name).model_copy(update={"against_all": ranking})

    def compute_period_metrics(mask: BoolArray) -> PeriodMetrics:
        ap = {name: compute_ap_and_auc(select_scores(name, mask)[0])[0] for name in scores}
        start = format_time(log.time[events[mask.argmax()]], history.encoding.table.clock)
        return PeriodMetrics(start=start, events=int(mask.sum()), ap=ap.pop(_MODEL), baseline_ap=ap)

    relation, is_known = log.relation[events], is_known_node[log.src[events]] & is_known_node[log.dst[events]]
    # Events with equal times are in the same period.
    first_of_time = np.searchsorted(log.time[events], log.time[events])
    periods = first_of_time * min(_MAX_PERIODS, len(events) // _MIN_PERIOD_EVENTS) // len(events)
    names = {code: format_relation(history.encoding.relations[code]) for code in np.unique(relation)}
    node_masks = {"known": is_known, "new": ~is_known}
    result = DetailedMetrics(
        **dict(compute_overall_metrics(_MODEL)),
        by_relation={name: compute_subset_metrics(relation == code) for code, name in names.items()},
        by_nodes={name: compute_subset_metrics(mask) for name, mask in node_masks.items() if mask.any()},
        over_time=[compute_period_metrics(periods == period) for period in np.unique(periods)],
    )
    return Evaluation(
        model_name=replay.network.settings.model,
        model=result,
        baselines={name: compute_overall_metrics(name) for name in baseline_scores},
    )


def _compute_metrics(event_count: int, uniform: Scores, historical: Scores, ranking: Scores) -> Metrics:
    ap, auc = compute_ap_and_auc(uniform)
    historical_ap, historical_auc = compute_ap_and_auc(historical)
    ranks = compute_ranks(ranking)
    per_event = 1 / ranks, ranks <= 1, ranks <= 3, ranks <= 10
    mrr, *hits = (float(values.mean()) if len(ranks) else None for values in per_event)
    return Metrics(
        events=event_count,
        ap=ap,
        auc=auc,
        historical_ap=historical_ap,
        historical_auc=historical_auc,
        max_negatives=int(ranking.valid[:, 1:].sum(1).max(initial=0)),
        mrr=mrr,
        hits_at_1=hits[0],
        hits_at_3=hits[1],
        hits_at_10=hits[2],
    )
