"""Training the period ranker on many cutoffs of the log, and backtesting it on the test events."""

from collections.abc import Sequence
from copy import deepcopy

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from graphtide.data.durations import parse_duration, round_duration
from graphtide.errors import InputError, format_option
from graphtide.links.data.event_log import NodeTable
from graphtide.links.data.history import EventHistory
from graphtide.links.data.split import find_first_training_event
from graphtide.links.evaluation.backtest import backtest_lists
from graphtide.links.list_report import LIST_LENGTH, ListBacktest
from graphtide.links.ranking.candidates import Cutoff, RankerInputs, list_ranker_features
from graphtide.links.ranking.factors import ItemFactors
from graphtide.links.ranking.lists import ListOptions
from graphtide.links.ranking.network import HORIZON_FRACTIONS, RankerNetwork, RankerSpec
from graphtide.links.ranking.ranker import PeriodRanker
from graphtide.links.ranking.retrieval import CandidateRetriever
from graphtide.links.settings import LinkSettings
from graphtide.links.state.stream_state import StreamState
from graphtide.links.training.muon import Muon
from graphtide.links.training.ranker_samples import RankerSamples, sample_cutoff
from graphtide.runtime.devices import CPU, seed_torch
from graphtide.training.context import RunContext
from graphtide.training.optimizer import AveragingAdam, require_finite_loss
from graphtide.training.process_group import ProcessGroup

# The default horizon is the duration of this fraction of the events, just before the test.
_HORIZON_FRACTION = 0.06
# The cutoffs are evenly spaced in events, from this fraction of the training window on.
_FIRST_CUTOFF_FRACTION = 0.4
_CUTOFF_RANGE, _EVENTS_PER_CUTOFF, _TOTAL_SOURCES = (2, 24), 500, 4500
_BATCH_SIZE, _LEARNING_RATE, _MUON_LEARNING_RATE, _WEIGHT_DECAY, _WARMUP_STEPS = 64, 0.03, 0.045, 0.3, 5
# Training takes one epoch, or two of fewer groups than this. The refit takes one more, at a lower learning rate.
_MIN_SINGLE_EPOCH_GROUPS, _REFIT_LR_SCALE = 4000, 0.4
_PROBABILITY_LOSS_WEIGHT = 0.15
# `partial_fit` trains the network again once the log has grown by this fraction. It always refits the factors.
_RETRAINING_FRACTION = 0.1


def choose_horizon(history: EventHistory, stop: int, settings: LinkSettings) -> int:
    """The ranker's horizon in ticks, for the first `stop` events. It is 0 if the model has no ranker."""
    if not settings.statistics:
        return 0
    time, encoding = history.log.time, history.encoding
    clock = encoding.table.clock
    span = int(time[stop - 1] - time[min(find_first_training_event(history, settings), stop - 1)])
    if settings.horizon is None:
        duration = int(
            time[min(stop, len(time) - 1)] - time[int(stop - _HORIZON_FRACTION * (stop - history.window_start))]
        )
        return max(encoding.shortest_gap, round_duration(min(duration, span // 4), clock))
    if (horizon := parse_duration(settings.horizon, clock, "horizon", allow_zero=True)) > span // 2:
        raise InputError(
            f"{format_option('horizon', settings.horizon)} exceeds half the time that the events to train and "
            "validate on span, so it has too few periods to learn from. Give a shorter horizon, or more history."
        )
    return horizon


def fit_ranker(
    history: EventHistory,
    settings: LinkSettings,
    horizon: int,
    test_start: int,
    node_ids: Sequence[str],
    run: RunContext,
) -> tuple[PeriodRanker, list[ListBacktest]]:
    """The ranker, and the backtest at the event `test_start` of a copy that has seen no later event."""
    trainer, log = _RankerTrainer(history, settings, horizon, run), history.log
    ranker, backtests = trainer.train_until(test_start), []
    if not settings.inductive:
        options = ListOptions(LIST_LENGTH, np.arange(len(history.encoding.relations)))
        cutoff = trainer.advance_to(test_start)
        with run.progress.show_bar("Backtesting lists", 1):
            backtests = backtest_lists(ranker, cutoff, horizon, options, (False, True), node_ids)
    return trainer.train_until(log.size) if settings.refit else ranker, backtests


def update_ranker(
    ranker: PeriodRanker | None, history: EventHistory, settings: LinkSettings, run: RunContext
) -> PeriodRanker | None:
    """A ranker for all of `history`. A model of an earlier format gets its first one."""
    size = history.log.size
    if ranker is not None and size < (1 + _RETRAINING_FRACTION) * ranker.spec.trained_events:
        return ranker._replace(factors=ItemFactors.fit(history.log, history.encoding.is_undirected))
    horizon = choose_horizon(history, size, settings) if ranker is None else ranker.spec.horizon
    return _RankerTrainer(history, settings, horizon, run).train_until(size) if horizon else None


class _RankerTrainer:
    """Passes once over the log. Each call of `train_until` continues from the last."""

    def __init__(self, history: EventHistory, settings: LinkSettings, horizon: int, run: RunContext) -> None:
        self._history, self._settings, self._horizon, self._run = history, settings, horizon, run
        self._state, self._retriever = StreamState(history, settings), CandidateRetriever()
        self._rng, self._samples = np.random.default_rng(settings.seed), list[RankerSamples]()
        self._spec = RankerSpec(
            horizon=horizon,
            time_step=history.encoding.shortest_gap,
            feature_names=list_ranker_features(self._state),
            relation_count=len(history.encoding.relations),
            attribute_sizes=history.encoding.node_scaler.sizes,
        )
        seed_torch(settings.seed, CPU)
        self._network = RankerNetwork(self._spec)
        self._cutoff_spacing, self._sources_per_cutoff = 0.0, 0
        self._factors: ItemFactors | None = None

    def advance_to(self, stop: int, visible_count: int | None = None) -> Cutoff:
        """The cutoff that a model with the first `stop` events would be queried at, in a log of `visible_count`."""
        history = self._history.select_events(slice(visible_count))
        log = history.log
        time = int(log.time[stop - 1]) + self._history.encoding.shortest_gap
        time = min(time, int(log.time[stop])) if stop < log.size else time
        self._state.skip_to(time)
        return Cutoff(self._state, history, self._retriever, 0, time)

    def train_until(self, stop: int) -> PeriodRanker:
        """A ranker that has seen only the first `stop` events."""
        previous_count, stops = len(self._samples), self._select_cutoffs(stop)
        with self._run.progress.show_bar("Sampling periods", len(stops)) as on_progress:
            for cutoff in (self.advance_to(count, stop) for count in stops):
                factors = self._fit_factors(self._state.committed)
                self._samples.append(sample_cutoff(cutoff, factors, self._horizon, self._sources_per_cutoff, self._rng))
                on_progress(1)
        if len(self._samples) > previous_count:
            if not previous_count:
                self._network.fit_scaling(torch.from_numpy(self._samples[-1].inputs.features[::4]).float())
            parts, node_table = self._samples, self._history.node_table
            self._network = _train_network(self._network, parts, previous_count > 0, node_table, self._rng, self._run)
            latest = RankerSamples.from_parts(self._samples[len(self._samples) * 2 // 3 :])
            _match_expected_hits(self._network, latest, node_table)
        spec = self._spec.model_copy(update={"trained_events": stop})
        return PeriodRanker(spec, self._network, self._fit_factors(stop))

    def _fit_factors(self, stop: int) -> ItemFactors:
        self._factors = ItemFactors.fit(self._history.log.take(slice(stop)), self._state.is_undirected, self._factors)
        return self._factors

    def _select_cutoffs(self, stop: int) -> list[int]:
        """Event counts at which a time ends, and whose period ends within the first `stop` events."""
        log, window_start = self._history.log, self._history.window_start
        last = log.count_before(int(log.time[stop - 1]) - self._horizon + 1)
        first = max(
            self._state.committed,
            find_first_training_event(self._history, self._settings),
            window_start + int(_FIRST_CUTOFF_FRACTION * (last - window_start)),
            1,
        )
        if not self._cutoff_spacing:
            # With few sources in a period, more cutoffs are needed for as many examples.
            source_count = len(np.unique(log.src[last:stop]))
            total = _TOTAL_SOURCES * (3 if self._settings.preset == "accurate" else 1)
            count = min(stop // _EVENTS_PER_CUTOFF, max(10, total // source_count))
            count = int(np.clip(count, *_CUTOFF_RANGE))
            self._cutoff_spacing, self._sources_per_cutoff = max(1, (last - first) / count), total // count
        targets = np.arange(last, first - 0.5, -self._cutoff_spacing)[: _CUTOFF_RANGE[1]].astype(int)
        stops: list[int] = np.unique(np.searchsorted(log.time, log.time[targets - 1], "right")).tolist()
        return stops


def _train_network(
    network: RankerNetwork,
    parts: list[RankerSamples],
    is_refit: bool,
    node_table: NodeTable,
    rng: np.random.Generator,
    run: RunContext,
) -> RankerNetwork:
    """A trained copy of `network`. Later cutoffs have more weight."""
    samples = RankerSamples.from_parts(parts)
    recency = np.repeat(np.exp(np.linspace(-1, 0, len(parts))), [len(part.src) for part in parts])
    group_weights = torch.from_numpy(recency / recency.mean()).float()
    mean_positives = max(
        1e-6, float((np.isfinite(samples.delay) * samples.weight * samples.source_weight).sum(1).mean())
    )
    epoch_count = 1 if is_refit or len(recency) >= _MIN_SINGLE_EPOCH_GROUPS else 2
    order = np.concatenate([rng.permutation(len(recency)) for _ in range(epoch_count)])
    batches = np.array_split(order, 1 + len(order) // _BATCH_SIZE)
    optimizer = AveragingAdam(deepcopy(network), _LEARNING_RATE, 1, ProcessGroup(), weight_decay=_WEIGHT_DECAY)
    model = optimizer.online_model
    muon = Muon([[model.input_layer.weight], [model.hidden_layer.weight]], _MUON_LEARNING_RATE)
    with run.progress.show_bar("Training the ranker", len(order)) as on_progress:
        for step, groups in enumerate(batches):
            ranking_loss, probability_loss = compute_losses(model, samples.take(groups), node_table)
            losses = ranking_loss + _PROBABILITY_LOSS_WEIGHT * probability_loss / mean_positives
            loss = (losses * group_weights[groups]).mean()
            require_finite_loss(loss.detach())
            loss.backward()
            lr_scale = min(1, (step + 1) / _WARMUP_STEPS) * (1 - step / len(batches))
            lr_scale *= _REFIT_LR_SCALE if is_refit else 1
            muon.step(lr_scale)
            optimizer.step(lr_scale)
            on_progress(len(groups))
    trained = deepcopy(network)
    trained.load_state_dict(model.state_dict())
    return trained


@torch.no_grad()
def _match_expected_hits(network: RankerNetwork, samples: RankerSamples, node_table: NodeTable) -> None:
    """Shift the logits, so that the probabilities in the samples' top-10 lists sum to their hits.

    The binary loss fits all candidates, of which these few are the ones that users see.
    """
    batches = np.array_split(np.arange(len(samples.src)), 1 + len(samples.src) // _BATCH_SIZE)
    logits = torch.cat([_compute_logits(network, samples.take(groups), node_table)[1][..., -1] for groups in batches])
    order = logits.argsort(1, descending=True)
    logits, delay, weight, source_weight, is_new = (
        torch.as_tensor(array).gather(1, order) for array in (logits, *samples[4:])
    )
    # A pair stands for `weight` candidates, of which only those before rank LIST_LENGTH are in a list.
    listed = source_weight * sum(
        (LIST_LENGTH - weights.cumsum(1) + weights).clamp(min=0).minimum(weights)
        for weights in (weight, weight * is_new)
    )
    hits, logits, listed = (listed * delay.isfinite()).sum() + 0.5, logits[listed > 0], listed[listed > 0]
    shift = 0.0
    for step in 4 / 2 ** np.arange(9):  # Bisection, within 8 of 0.
        shift += step if (logits + shift).sigmoid() @ listed < hits else -step
    network.shift_logits(float(shift))


def _compute_logits(network: RankerNetwork, samples: RankerSamples, node_table: NodeTable) -> tuple[Tensor, Tensor]:
    """The scores, [groups, GROUP_SIZE], and their logits at each horizon."""
    scores = network(samples.inputs, node_table).view(samples.weight.shape)
    return scores, network.compute_logits(scores, RankerInputs._make(array[:, 0] for array in samples[:4]))


def compute_losses(network: RankerNetwork, samples: RankerSamples, node_table: NodeTable) -> tuple[Tensor, Tensor]:
    """For each group, its softmax losses among all and among new candidates, and its binary loss.

    The sampling weights are the logQ correction: they make each sum an estimate of the sum over the whole catalog.
    """
    delay, weight, source_weight, is_new = map(torch.from_numpy, samples[4:])
    (scores, logits), ranking_loss = _compute_logits(network, samples, node_table), torch.zeros(len(weight))
    for weights in (weight, weight * is_new):
        positives = weights * delay.isfinite()
        log_probabilities = scores - (scores + (weights + 1e-20).log()).logsumexp(1, keepdim=True)
        ranking_loss = ranking_loss - (log_probabilities * positives).sum(1) / positives.sum(1).clamp(min=1)
    labels = (delay[..., None] < torch.tensor(HORIZON_FRACTIONS)).float()
    binary_loss = functional.binary_cross_entropy_with_logits(logits, labels, reduction="none").sum(2)
    return ranking_loss, (binary_loss * weight * source_weight).sum(1)
