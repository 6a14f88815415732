"""Backtesting top-k lists: frozen at a cutoff, and compared with the events of the following period."""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import pandas as pd

from graphtide.data.durations import format_duration
from graphtide.data.times import format_time
from graphtide.errors import InputError, format_option
from graphtide.links.data.event_log import EventLog
from graphtide.links.data.undirected import mirror_events
from graphtide.links.evaluation.list_baselines import BASELINES, NO_NODE, BaselineData
from graphtide.links.inference.online_state import OnlineState
from graphtide.links.inference.recommendation import (
    RecommendationRequest,
    can_rank_relations,
    require_ranker,
    resolve_options,
)
from graphtide.links.list_report import LIST_LENGTH, MAX_COLD_EVENTS, ExampleList, Interval, ListBacktest, ListMetrics
from graphtide.links.ranking.candidates import Cutoff
from graphtide.links.ranking.lists import ListOptions, list_top_destinations
from graphtide.links.ranking.ranker import PeriodRanker, compute_ranks
from graphtide.links.ranking.retrieval import DESTINATION, SOURCE, CandidateRetriever
from graphtide.runtime.jit import BoolArray, FloatArray, IntArray
from graphtide.runtime.mapped_arrays import iterate_chunks

_MAX_SOURCES, _MAX_VALIDATION_SOURCES, _CALIBRATION_SOURCES = 1000, 400, 300
_BOOTSTRAP_SAMPLES, _EXAMPLE_COUNT = 1000, 5
# A baseline reads this many of the latest events, and tries these weights for types other than the requested one.
_MAX_BASELINE_EVENTS, _OTHER_TYPE_WEIGHTS = 2_000_000, (0, 0.1, 1)
# EASE ranks this many of the recently popular items, since its cost is cubic in them.
_MAX_EASE_ITEMS, _MAX_VALIDATION_EASE_ITEMS = 2000, 1000
_DISCOUNTS = 1 / np.log2(np.arange(LIST_LENGTH) + 2)


class _Period:
    """The relevant pairs of one period, for a sample of its sources."""

    def __init__(
        self, cutoff: Cutoff, start: int, horizon: int, options: ListOptions, max_sources: int, max_ease_items: int
    ) -> None:
        history, self._node_count = cutoff.history, len(cutoff.history.node_types)
        first, stop = history.log.find_period(start, horizon)
        events, self._cutoff = _get_events(cutoff, slice(first, stop)), cutoff
        self.earlier_counts = history.log.take(slice(first)).count_by_node(self._node_count)  # by node and side
        if cutoff.state.is_undirected:
            self.earlier_counts += self.earlier_counts[:, ::-1]
        self.is_candidate = np.zeros(self._node_count, bool)
        if options.candidates is None:
            self.is_candidate = self.find_known_nodes(options, DESTINATION)
        else:
            self.is_candidate[options.candidates] = True
            events = events.take(self.is_candidate[events.dst])
        events = events.take(np.isin(events.relation, options.relations))
        keys = pd.Index(self.encode_pairs(events.src, events.dst)).unique()
        self.sources = np.random.default_rng(0).permutation(pd.unique(events.src))[:max_sources]
        is_new = np.ones(len(keys) + 1, bool)  # The last entry is for the pairs that `keys` lacks.
        for earlier in (_get_events(cutoff, rows) for rows in iterate_chunks(first)):
            is_new[keys.get_indexer(pd.Index(self.encode_pairs(earlier.src, earlier.dst)))] = False
        self._keys = {False: keys, True: keys[is_new[:-1]]}  # The relevant pairs, by `new_only`.
        is_requested = np.isin(range(len(history.encoding.relations)), options.relations)
        allows_types = np.zeros((len(history.encoding.node_types),) * 2, bool)
        allows_types[*(history.encoding.get_endpoint_types(options.relations, side) for side in range(2))] = True
        recent = _get_events(cutoff, slice(max(0, first - _MAX_BASELINE_EVENTS), first))
        self.baseline_data = [
            BaselineData(
                recent,
                self.sources,
                self.is_candidate,
                history.node_types,
                allows_types,
                np.where(is_requested, 1, weight),
                max_ease_items,
            )
            for weight in _OTHER_TYPE_WEIGHTS[: 1 if is_requested.all() else None]
        ]

    def find_known_nodes(self, options: ListOptions, side: int) -> BoolArray:
        """For each node, whether its type fits `side` of `options.relations`, and an earlier event has it there."""
        history = self._cutoff.history
        has_type = np.isin(history.node_types, history.encoding.get_endpoint_types(options.relations, side))
        is_known: BoolArray = has_type & (self.earlier_counts[:, side] > 0)
        return is_known

    def encode_pairs(self, src: IntArray, dst: IntArray) -> IntArray:
        return src.astype(np.int64) * self._node_count + dst

    def get_relevant(self, new_only: bool) -> tuple[IntArray, IntArray]:
        """The row in `sources` and the destination of each relevant pair."""
        src, dst = np.divmod(self._keys[new_only].to_numpy(), self._node_count)
        rows = pd.Index(self.sources).get_indexer(pd.Index(src))
        return rows[rows >= 0], dst[rows >= 0]

    def find_hits(self, sources: IntArray, lists: IntArray, new_only: bool) -> BoolArray:
        indices = self._keys[new_only].get_indexer(pd.Index(self.encode_pairs(sources[:, None], lists).ravel()))
        hits: BoolArray = (indices.reshape(lists.shape) >= 0) & (lists != NO_NODE)
        return hits

    def score_lists(self, lists: IntArray, new_only: bool) -> _ListScores:
        counts = np.bincount(self.get_relevant(new_only)[0], minlength=len(self.sources))
        rows = np.flatnonzero(counts)
        hits, counts = self.find_hits(self.sources[rows], lists[rows], new_only), counts[rows]
        ndcg = hits @ _DISCOUNTS / _DISCOUNTS.cumsum()[np.minimum(counts, LIST_LENGTH) - 1]
        return _ListScores(rows, lists[rows], hits, ndcg, hits.sum(1) / counts)


class _ListScores(NamedTuple):
    """By source with a relevant destination."""

    rows: IntArray
    lists: IntArray
    hits: BoolArray
    ndcg: FloatArray
    recall: FloatArray


def backtest_request(
    online_state: OnlineState, ranker: PeriodRanker | None, request: RecommendationRequest, last_time: int
) -> list[ListBacktest]:
    """Backtest the lists of a model whose last event was at `last_time`. `online_state` also has the later ones."""
    if request.horizon == 0:
        raise InputError(f"{format_option('horizon', 0)} leaves no period to evaluate lists on. Give a duration.")
    has_options = request.horizon or request.event_type or request.new_only or request.candidates is not None
    if ranker is None and not has_options:
        return []
    store = online_state.event_store
    options, history = resolve_options(store, request)[0], store.history
    if options.candidates is not None:  # A node that is in no table cannot be relevant.
        is_known = options.candidates < len(store.nodes)
        options = options._replace(
            candidates=options.candidates[is_known], candidate_types=options.candidate_types[is_known]
        )
    time = int(history.log.time[history.log.count_before(last_time + 1) :].min(initial=request.time))
    cutoff = Cutoff(online_state.seek_to(time).state, history, CandidateRetriever(), 0, time)
    modes = (True,) if request.new_only else (False, True)
    ranker = require_ranker(ranker if can_rank_relations(cutoff, options.relations) else None, "A backtest of lists")
    horizon = request.horizon or ranker.spec.horizon
    if not (backtests := backtest_lists(ranker, cutoff, horizon, options, modes, store.nodes.ids)) and has_options:
        clock = store.encoding.table.clock
        raise InputError(
            f"No event in the {format_duration(horizon, clock)} from {format_time(time, clock)} could have been in "
            f"such a list. Give more events, or a longer {format_option('horizon')}."
        )
    return backtests


def backtest_lists(
    ranker: PeriodRanker,
    cutoff: Cutoff,
    horizon: int,
    options: ListOptions,
    modes: Sequence[bool],
    node_ids: Sequence[str],
) -> list[ListBacktest]:
    """One backtest for each value of `new_only` in `modes` that has a relevant pair.

    The period ends with the log at the latest. Each baseline gets the setting that was best in the period before it.
    """
    horizon = min(horizon, max(1, cutoff.history.last_time - cutoff.time + cutoff.history.encoding.shortest_gap))
    period = _Period(cutoff, cutoff.time, horizon, options, _MAX_SOURCES, _MAX_EASE_ITEMS)
    if not (modes := [new_only for new_only in modes if len(period.get_relevant(new_only)[0])]):
        return []
    log, clock = cutoff.history.log, cutoff.history.encoding.table.clock
    validation_start = max(cutoff.time - horizon, int(log.time[cutoff.state.committed // 2]))
    validation = _Period(
        cutoff,
        validation_start,
        cutoff.time - validation_start,
        options,
        _MAX_VALIDATION_SOURCES,
        _MAX_VALIDATION_EASE_ITEMS,
    )
    baseline_scores: dict[bool, dict[str, _ListScores]] = {new_only: {} for new_only in modes}
    for name, iterate_settings in BASELINES.items():
        tried, settings = (
            [setting for data in part.baseline_data for setting in iterate_settings(data)]
            for part in (validation, period)
        )
        for new_only in modes:
            ndcg = [validation.score_lists(list_items(new_only), new_only).ndcg.sum() for list_items in tried]
            baseline_scores[new_only][name] = period.score_lists(settings[np.argmax(ndcg)](new_only), new_only)

    is_cold = period.earlier_counts.sum(1) <= MAX_COLD_EVENTS * (1 + cutoff.state.is_undirected)
    known_sources = cutoff.state.sort_by_recency(np.flatnonzero(period.find_known_nodes(options, SOURCE)))
    sampled = np.random.default_rng(0).permutation(known_sources)[
        : _CALIBRATION_SOURCES * (horizon <= ranker.spec.horizon)
    ]
    backtests = []
    for new_only in modes:
        mode_options = options._replace(new_only=new_only)
        lists, probabilities = _list_all(ranker, cutoff, np.append(period.sources, sampled), mode_options, horizon)
        count, baselines = len(period.sources), baseline_scores[new_only]
        scores = period.score_lists(lists[:count], new_only)
        best = max(baselines.values(), key=lambda baseline: baseline.ndcg.mean())
        cold_pair_count = int(is_cold[period.get_relevant(new_only)[1]].sum())
        metrics = [_summarize_scores(period, row, is_cold, cold_pair_count) for row in (scores, *baselines.values())]
        examples = [
            ExampleList(
                src=node_ids[src],
                dst=[node_ids[dst] for dst in row[row != NO_NODE]],
                is_hit=hits[row != NO_NODE].tolist(),
            )
            for src, row, hits in zip(
                period.sources[scores.rows[:_EXAMPLE_COUNT]], scores.lists, scores.hits, strict=False
            )
        ]
        backtests.append(
            ListBacktest(
                start=format_time(cutoff.time, clock),
                horizon=format_duration(horizon, clock),
                new_only=new_only,
                sources=len(scores.rows),
                cold_sources=int(is_cold[period.sources[scores.rows]].sum()),
                model=metrics[0],
                baselines=dict(zip(baselines, metrics[1:], strict=True)),
                gain_interval=_bootstrap_mean(scores.ndcg - best.ndcg, -1),
                expected_hits=float(probabilities[count:].sum()) if len(sampled) else None,
                actual_hits=int(period.find_hits(sampled, lists[count:], new_only).sum()) if len(sampled) else None,
                examples=examples,
            )
        )
    return backtests


def _get_events(cutoff: Cutoff, rows: slice) -> EventLog:
    log = cutoff.history.log.take(rows)
    log = log._replace(numbers=log.numbers[:, :0], categories=log.categories[:, :0])
    return mirror_events(log)[0] if cutoff.state.is_undirected else log


def _list_all(
    ranker: PeriodRanker, cutoff: Cutoff, sources: IntArray, options: ListOptions, horizon: int
) -> tuple[IntArray, FloatArray]:
    """Each source's list, padded with NO_NODE, and the probabilities of its entries."""
    lists, probabilities = np.full((len(sources), LIST_LENGTH), NO_NODE), np.zeros((len(sources), LIST_LENGTH))
    distinct, rows = np.unique(sources, return_inverse=True)
    top = list_top_destinations(ranker, cutoff, distinct, cutoff.history.node_types[distinct], options)
    entries = top.owner, compute_ranks(top.owner)
    lists[entries], probabilities[entries] = top.nodes, ranker.compute_probabilities(top.logits, horizon)
    return lists[rows], probabilities[rows]


def _summarize_scores(period: _Period, scores: _ListScores, is_cold: BoolArray, cold_pair_count: int) -> ListMetrics:
    has_hit, is_cold_source = scores.hits.any(1), is_cold[period.sources[scores.rows]]
    return ListMetrics(
        ndcg=float(scores.ndcg.mean()),
        ndcg_interval=_bootstrap_mean(scores.ndcg),
        recall=float(scores.recall.mean()),
        recall_interval=_bootstrap_mean(scores.recall),
        hit_rate=has_hit.mean(),
        hit_rate_interval=_bootstrap_mean(has_hit.astype(float)),
        coverage=period.is_candidate[np.unique(scores.lists[scores.lists != NO_NODE])].sum()
        / max(1, period.is_candidate.sum()),
        cold_source_ndcg=scores.ndcg[is_cold_source].mean() if is_cold_source.any() else None,
        cold_item_recall=(scores.hits & is_cold[scores.lists]).sum() / cold_pair_count if cold_pair_count else None,
    )


def _bootstrap_mean(values: FloatArray, minimum: float = 0) -> Interval:
    """A 95% interval. Below 10 values, the bootstrap is unreliable, and it is the whole range from `minimum` to 1."""
    if len(values) < 10:
        return minimum, 1
    means = np.einsum("ij,j", _draw_bootstrap_weights(len(values)), values)
    low, high = np.quantile(means, (0.025, 0.975))
    return float(low), float(high)


@lru_cache(maxsize=1)
def _draw_bootstrap_weights(count: int) -> FloatArray:
    """[_BOOTSTRAP_SAMPLES, count]: each value's share of each resample."""
    draws = np.random.default_rng(0).integers(count, size=(_BOOTSTRAP_SAMPLES, count))
    draws += count * np.arange(_BOOTSTRAP_SAMPLES)[:, None]
    return np.bincount(draws.ravel(), minlength=draws.size).reshape(draws.shape) / count
