"""The stages of a fit (split, train, evaluate, refit), and incremental training."""

from copy import deepcopy
from typing import Any, NamedTuple

import numpy as np

from graphtide.data.durations import format_duration
from graphtide.data.times import format_time
from graphtide.errors import InputError, NoNewDataError
from graphtide.links.data.event_store import EventStore
from graphtide.links.data.history import EventHistory
from graphtide.links.data.memory_estimate import DatasetSize
from graphtide.links.data.negative_sampling import NegativeSampler
from graphtide.links.data.split import Split, find_first_training_event
from graphtide.links.evaluation.evaluator import evaluate_events
from graphtide.links.inference.online_state import OnlineState
from graphtide.links.ingestion.preparation import RawEventBatch, prepare_batch
from graphtide.links.list_report import ListBacktest
from graphtide.links.models.base import LinkModel
from graphtide.links.models.factory import extend_relations
from graphtide.links.models.replay import Replay
from graphtide.links.ranking.ranker import PeriodRanker
from graphtide.links.report import Evaluation, LinkReport
from graphtide.links.state.prefix import attach_prefix
from graphtide.links.training.dataset import TrainingData
from graphtide.links.training.epochs import TrainingJob, train_worker
from graphtide.links.training.head_fine_tuning import fine_tune_head, select_fine_tuning_events
from graphtide.links.training.ranker_training import choose_horizon, fit_ranker, update_ranker
from graphtide.links.training.trainer import Trainer
from graphtide.reporting.baselines import pair_baselines
from graphtide.runtime.jit import IntArray
from graphtide.runtime.memory import require_memory
from graphtide.training.checkpoints import compute_fingerprint
from graphtide.training.context import RunContext
from graphtide.training.workers import run_on_workers

# The refit of a fine-tuned head takes this fraction of the passes and of the learning rate.
_HEAD_REFIT_SCALE = 0.5


class HeldOutEvents(NamedTuple):
    """Validation or test events, in a history that ends with them, so that later events cannot affect their metrics."""

    history: EventHistory
    events: IntArray


class SplitHistory(NamedTuple):
    training: range
    validation: HeldOutEvents
    test: HeldOutEvents


def fit_model(data: TrainingData, run: RunContext) -> tuple[OnlineState, LinkReport, PeriodRanker | None]:
    """The state has yet to replay the training window."""
    settings, store, split = data[:3]
    test_start = store.history.log.count_before(split.test_time)
    horizon = choose_horizon(store.history, test_start, settings)
    history = attach_prefix(store.history, store.encoding.resolve_settings(settings), run.progress)
    parts = _split_history(history, split, settings.inductive)
    if len(parts.training) < (world_size := run.options.world_size):
        raise InputError(f"{len(parts.training)} training events are too few for {world_size} workers.")

    fingerprint = compute_fingerprint((settings.model_dump_json(), *history.log, *history.node_table))
    job = TrainingJob.from_split(
        settings, parts.validation.history, parts.training, parts.validation.events, fingerprint
    )
    trainer = run_on_workers(train_worker, job, run)
    validation, test, network = _evaluate_held_out(trainer.network, parts, run)
    if settings.refit:
        start = history.log.count_before(split.validation_time)
        is_head_only = settings.relies_on_head(len(parts.training)) and not network.sizes.has_attributes
        refitted = _refit_head(network, history, start, run) if is_head_only else None
        network = refitted or _refit_network(trainer, history, start, run)

    ranker, lists = None, list[ListBacktest]()
    if horizon:
        ranker, lists = fit_ranker(history, network.settings, horizon, test_start, store.nodes.ids, run)
    report = LinkReport(
        **data.report_fields,
        model_name=settings.model,
        inductive=settings.inductive,
        validation=validation.model,
        test=test.model,
        baselines=pair_baselines(validation.baselines, test.baselines),
        lists=lists,
        horizon=format_duration(horizon, store.encoding.table.clock) if horizon else None,
        epochs=trainer.loop.epochs,
        best_epoch=trainer.loop.best_epoch,
        refit=settings.refit,
    )
    online_state, last_time = OnlineState.from_history(store, history, network, run.threads), history.last_time
    for outliers in data.outliers:
        batch, _ = prepare_batch(store, RawEventBatch(outliers, np.zeros(len(outliers), np.int64)))
        assert batch is not None
        online_state.add_batch(batch)
        store.metadata.batch_number[:] = 0  # They were given to `fit`, and so do not count as observed.
        store.mark_trained(0, last_time)
    return online_state, report, ranker


def train_incrementally(
    network: LinkModel[Any, Any], ranker: PeriodRanker | None, store: EventStore, run: RunContext
) -> tuple[OnlineState, PeriodRanker | None]:
    """A state with a copy of `network`, after one pass over the events of `store` that it has not been trained on."""
    history = store.history.select_events(slice(store.event_count - store.trailing_outlier_count))
    log, settings, trained_count = history.log, network.settings, store.batches.trained_events
    untrained = np.flatnonzero(~store.get_trained_mask(slice(log.size)))
    if not len(untrained):
        raise NoNewDataError("The model has been trained on all of its events. Give later ones, or observe some.")
    if untrained[-1] < history.window_start:
        start_time = format_time(store.encoding.window_start or 0, store.encoding.table.clock)
        raise NoNewDataError(
            f"The model trains only on events from {start_time} on. Give later ones, or observe these."
        )
    size = DatasetSize(log.size, len(store.nodes), history.estimate_count_keys())
    operation, advice = f"Incremental training on {log.size:,} events", "Only observe them, or add memory."
    require_memory(size.estimate_training_bytes(settings), operation, advice)
    history = attach_prefix(history, settings, run.progress)
    # The pass is contiguous, so one very late event must not extend it over the whole log.
    start = log.count_before(log.time[max(untrained[0], log.size - 2 * len(untrained), history.window_start)])
    fingerprint = compute_fingerprint((settings.model_dump_json(), *log, *history.node_table, str(start)))
    trainer = Trainer(deepcopy(extend_relations(network, store.encoding)), None, trained_count, fingerprint, run)
    network = _refit_network(trainer, history, start, run, trained_count)
    return OnlineState.from_history(store, history, network, run.threads), update_ranker(ranker, history, settings, run)


def _refit_network(
    trainer: Trainer, history: EventHistory, start: int, run: RunContext, fine_tuned_count: int = 0
) -> LinkModel[Any, Any]:
    """One pass from the event `start` on, by one worker, followed by head fine-tuning."""
    log, replay = history.log, _replay_to(trainer.network, history, history.log.time[start], run)
    trainer.loop.start_refit()
    trainer.run_pass(replay, NegativeSampler(history), range(start, log.size), "Refit")
    del replay  # Reduces peak memory.
    span = range(find_first_training_event(history, trainer.settings), log.size)
    return _fine_tune_copy(trainer.network, history, span, run, fine_tuned_count).network


def _refit_head(
    network: LinkModel[Any, Any], history: EventHistory, start: int, run: RunContext
) -> LinkModel[Any, Any] | None:
    """Continue head fine-tuning on the events from `start` on, and as many earlier ones. None if they are too few."""
    first, stop = find_first_training_event(history, network.settings), history.log.size
    span = range(max(first, min(2 * start - stop, (first + stop) // 2)), stop)
    if not len(select_fine_tuning_events(network, history.log, span)):
        return None
    return _fine_tune_copy(network, history, span, run, scale=_HEAD_REFIT_SCALE).network


def _split_history(history: EventHistory, split: Split, inductive: bool) -> SplitHistory:
    if inductive:
        src, dst, time = history.log[:3]
        history = history.select_events(split.get_training_mask(src, dst, time) | (time >= split.validation_time))
    log = history.log
    training, validation, test = map(log.count_before, (split.training_time, split.validation_time, split.test_time))

    def hold_out(start: int, stop: int) -> HeldOutEvents:
        events = np.arange(start, stop)
        if inductive:
            events = events[split.has_held_out_endpoint(log.src[events], log.dst[events])]
        return HeldOutEvents(history.select_events(slice(stop)), events)

    return SplitHistory(range(training, validation), hold_out(validation, test), hold_out(test, log.size))


def _evaluate_held_out(
    network: LinkModel[Any, Any], parts: SplitHistory, run: RunContext
) -> tuple[Evaluation, Evaluation, LinkModel[Any, Any]]:
    """The validation and test metrics of a fine-tuned copy of `network`, and that copy."""
    history = parts.test.history
    replay = _fine_tune_copy(network, history, parts.training, run)
    _advance_with_progress(replay, history.log.time[parts.training.stop], run)
    is_known = history.select_events(slice(parts.training.stop)).get_active_mask()
    validation = evaluate_events(replay, *parts.validation, is_known, run, "Validation", against_all=False)
    return validation, evaluate_events(replay, *parts.test, is_known, run, "Test"), replay.network


def _fine_tune_copy(
    network: LinkModel[Any, Any],
    history: EventHistory,
    span: range,
    run: RunContext,
    fine_tuned_count: int = 0,
    scale: float = 1,
) -> Replay:
    """A copy of `network` with its head fine-tuned on `span`, in a replay that has not passed the end of `span`."""
    events = select_fine_tuning_events(network, history.log, span)
    replay = _replay_to(network, history, history.log.time[events[0] if len(events) else 0], run)
    if len(events):
        fine_tune_head(replay, history.select_events(slice(span.stop)), events, run, fine_tuned_count, scale=scale)
    return replay


def _replay_to(network: LinkModel[Any, Any], history: EventHistory, time: int, run: RunContext) -> Replay:
    """A replay of a copy of `network`. The copy has the memory layout of loaded weights, and so the same rounding."""
    replay = Replay.from_beginning(deepcopy(network), history, run.threads)
    _advance_with_progress(replay, time, run)
    return replay


def _advance_with_progress(replay: Replay, time: int, run: RunContext) -> None:
    event_count = replay.state.graph.log.count_before(time) - replay.state.committed
    with run.progress.show_bar("Replaying", event_count) as on_progress:
        replay.advance_to(time, on_progress)
