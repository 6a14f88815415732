"""Fitting a forecaster: chronological split, training, evaluation and refit. Also its incremental update."""

from collections.abc import Sequence
from copy import deepcopy
from typing import NamedTuple

import numpy as np

from graphtide.data.readers.times import parse_time
from graphtide.data.snapshots import Snapshots
from graphtide.errors import InputError, NoNewDataError, format_option
from graphtide.nodes.forecasting.baselines import fit_ridge, list_baseline_names
from graphtide.nodes.forecasting.evaluation import evaluate_forecaster
from graphtide.nodes.forecasting.forecaster import Forecaster
from graphtide.nodes.forecasting.inputs.dataset import ForecastDataset
from graphtide.nodes.forecasting.inputs.encoding import ForecastEncoding
from graphtide.nodes.forecasting.inputs.history import ReadingHistory
from graphtide.nodes.forecasting.inputs.node_statistics import NodeStatistics
from graphtide.nodes.forecasting.inputs.seasonal_lags import count_history_snapshots
from graphtide.nodes.forecasting.inputs.window_cache import WindowCache
from graphtide.nodes.forecasting.report import ForecastReport
from graphtide.nodes.forecasting.samples import sample_forecasts
from graphtide.nodes.incremental import fine_tune
from graphtide.nodes.models.idgnn.network import NodeNetwork
from graphtide.nodes.settings import ForecastSettings
from graphtide.nodes.snapshot_utils import find_first_new_index, format_snapshot_time
from graphtide.nodes.training import TrainingJob, compute_fit_fingerprint, train_network
from graphtide.reporting.baselines import pair_baselines
from graphtide.training.context import RunContext

_DEFAULT_WINDOW_RANGE, _DEFAULT_PATIENCE = (12, 24), 8
_FORECASTS_PER_STEP, _FORECASTS_PER_EPOCH = 12_288, 250_000
_MAX_VALIDATION_VALUES = 120_000  # for early stopping, in each epoch


class ForecastModel(NamedTuple):
    encoding: ForecastEncoding
    forecaster: Forecaster
    report: ForecastReport
    tail: Snapshots  # the last snapshots: enough to forecast every later one at every horizon step
    # Snapshots after the last target reading follow them, if they have known features.
    statistics: NodeStatistics  # from before `tail`, so that they exclude a window's own readings, as in training

    @property
    def network(self) -> NodeNetwork:
        return self.forecaster.network

    @property
    def past_tail(self) -> Snapshots:
        """`tail`, without the snapshots that have only known features."""
        stop = count_past_snapshots(self.tail, self.encoding.target_count) if self.encoding.known_count else None
        return self.tail[:stop]


def fit_model(
    snapshots: Snapshots,
    targets: Sequence[str],
    features: Sequence[str],
    known_features: Sequence[str],
    settings: ForecastSettings,
    run: RunContext,
) -> ForecastModel:
    """The columns of `snapshots` start with `targets`."""
    extended, snapshots = snapshots, snapshots[: count_past_snapshots(snapshots, len(targets))]
    settings = settings.model_copy(update={"window": select_window(settings, len(snapshots))})
    validation_start, test_start = _split_by_time(snapshots, settings)
    encoding = ForecastEncoding.fit(snapshots[:validation_start], targets, features, settings, known_features)
    dataset = ForecastDataset.from_snapshots(snapshots, encoding, settings).fit_statistics(validation_start)
    bounds = (0, validation_start), (validation_start, test_start), (test_start, len(snapshots))
    training, validation, test = splits = [dataset.select_observed_targets(*pair) for pair in bounds]
    for name, split in zip(("training", "validation", "test"), splits, strict=True):
        if not len(split):
            raise InputError(
                f"The {name} split has no reading with an earlier one of its node within {settings.window} snapshots. "
                f"Increase {format_option('window')} or {format_option('every')}, "
                f"or change {format_option('validation_from')} and {format_option('test_from')}."
            )

    network = encoding.build_network(settings)
    fingerprint = compute_fit_fingerprint(settings, [snapshots], encoding.model_dump_json())
    stopping_sample = validation.sample_windows(_MAX_VALIDATION_VALUES)
    batch_size, epoch_size = _select_batch_and_epoch_sizes(training)
    job_settings = settings.model_copy(
        update={"batch_size": batch_size, "patience": settings.patience or _DEFAULT_PATIENCE}
    )
    job = TrainingJob(
        network,
        job_settings,
        WindowCache(training.with_recency_weights()),
        WindowCache(stopping_sample),
        fingerprint,
        epoch_size,
    )
    trainer = train_network(job, run)
    del job  # The refit needs the memory of its caches.
    forecaster = Forecaster(network, fit_ridge(training)).calibrate(training, validation)
    validation_metrics, test_metrics = (evaluate_forecaster(forecaster, split) for split in (validation, test))
    report = ForecastReport(
        snapshots=len(snapshots),
        nodes=len(snapshots.nodes),
        left_out=snapshots.left_out,
        validation_from=format_snapshot_time(snapshots, validation_start),
        test_from=format_snapshot_time(snapshots, test_start),
        interval=settings.interval,
        validation=validation_metrics.model,
        test=test_metrics.model,
        baselines=pair_baselines(validation_metrics.baselines, test_metrics.baselines),
        epochs=trainer.loop.epochs,
        best_epoch=trainer.loop.best_epoch,
        refit=settings.refit,
        sample=sample_forecasts(forecaster, test),
        window=settings.window,
        horizon=settings.horizon,
        periods=list(encoding.seasonal_periods),
        ensemble=_list_ensemble_weights(forecaster, encoding),
        breakdown=test_metrics.breakdown,
    )

    statistics, tail_start = dataset.statistics, _find_tail_start(dataset)
    if settings.refit:
        forecaster = forecaster.calibrate(training, dataset.select_observed_targets(validation_start, len(snapshots)))
        dataset = dataset.fit_statistics(len(snapshots)).select_observed_targets(0, len(snapshots))
        trainer.run_refit(WindowCache(dataset.with_recency_weights()), anneal=encoding.is_long)
        forecaster = forecaster._replace(ridge_coefficients=fit_ridge(dataset))
        statistics = dataset.statistics.update_profile(snapshots[tail_start:], encoding, np.subtract)
    tail, statistics = _copy_tail(extended, dataset), statistics._replace(history=_build_history(dataset))
    # A copy has the memory layout of a loaded network, so both round identically.
    return ForecastModel(encoding, forecaster._replace(network=deepcopy(network)), report, tail, statistics)


def update_model(model: ForecastModel, extended: Snapshots, dataset: ForecastDataset, run: RunContext) -> ForecastModel:
    """Return a model that is fine-tuned on, and advanced past, the snapshots of `dataset` after `model.tail`.

    `extended` is `dataset.snapshots`, followed by any snapshots that have only known features.
    """
    (encoding, forecaster, report, tail, statistics), snapshots, settings = model, dataset.snapshots, dataset.settings
    if (first_new := find_first_new_index(model.past_tail, snapshots)) >= len(snapshots):
        last_time = format_snapshot_time(tail, len(model.past_tail) - 1)
        raise NoNewDataError(f"The model has been trained on the readings up to {last_time}. Give later ones.")
    added_count = report.incremental_snapshots + len(snapshots) - first_new
    # After a long gap there may be no training window. The model then only advances its tail.
    if len(dataset := dataset.select_observed_targets(first_new, len(snapshots))):
        network = fine_tune(model.network, dataset, settings, run, len(dataset) / (report.snapshots + added_count))
        forecaster = forecaster._replace(network=network)
    report = report.model_copy(update={"incremental_snapshots": added_count})
    added = snapshots[tail.first_step - snapshots.first_step : _find_tail_start(dataset)]
    statistics = statistics.update_profile(added, encoding, np.add)._replace(history=_build_history(dataset))
    return ForecastModel(encoding, forecaster, report, _copy_tail(extended, dataset), statistics)


def count_past_snapshots(snapshots: Snapshots, target_count: int) -> int:
    """Count the snapshots up to the last reading of a target, or all if there is none. The targets come first."""
    has_readings = ~np.isnan(snapshots.values[..., :target_count]).all((1, 2))
    return len(snapshots) - int(has_readings[::-1].argmax())


def select_window(settings: ForecastSettings, snapshot_count: int) -> int:
    """By default twice the horizon, within a range, and at most an eighth of a short series."""
    return settings.window or max(
        min(int(np.clip(2 * settings.horizon, *_DEFAULT_WINDOW_RANGE)), snapshot_count // 8), 1
    )


def _select_batch_and_epoch_sizes(training: ForecastDataset) -> tuple[int | None, int]:
    """Return both in windows. A batch size of None is the trainer's default."""
    settings, batch_size = training.settings, training.settings.batch_size
    forecast_count = training.node_count * settings.horizon
    if batch_size is None and 32 * forecast_count > _FORECASTS_PER_STEP and settings.horizon > 3:
        batch_size = max(min(_FORECASTS_PER_STEP // forecast_count, len(training) // 8), 1)
    return batch_size, max(_FORECASTS_PER_EPOCH // forecast_count, 32)


def _find_tail_start(dataset: ForecastDataset) -> int:
    return len(dataset.snapshots) - (dataset.settings.window_length + dataset.settings.horizon - 1)


def _copy_tail(extended: Snapshots, dataset: ForecastDataset) -> Snapshots:
    """A view would keep the whole series in memory."""
    stop = None if dataset.encoding.known_count else len(dataset.snapshots)
    return deepcopy(extended[_find_tail_start(dataset) : stop])


def _build_history(dataset: ForecastDataset) -> ReadingHistory:
    """Return the readings before the tail that later forecasts can use."""
    readings, start = dataset.concatenate_history(), _find_tail_start(dataset)
    length = count_history_snapshots(dataset.encoding.seasonal_periods, dataset.settings.horizon)
    earlier = readings[: len(readings) - len(dataset.values) + start]
    return ReadingHistory.from_readings(earlier, dataset.snapshots.first_step + start, length)


def _list_ensemble_weights(forecaster: Forecaster, encoding: ForecastEncoding) -> dict[str, dict[str, float]]:
    if forecaster.ensemble is None:
        return {}
    members = "network", *list_baseline_names(encoding)
    return {
        target: {member: float(weight) for member, weight in zip(members, weights, strict=True) if weight}
        for target, weights in zip(encoding.target_names, forecaster.ensemble.member_weights.T, strict=True)
    }


def _split_by_time(snapshots: Snapshots, settings: ForecastSettings) -> tuple[int, int]:
    """Return the first validation and test indices. Training gets at least one window with its whole horizon."""
    count, window, min_start = len(snapshots), settings.window_length, settings.window_length + settings.horizon
    if count < min_start + 2:
        raise InputError(
            f"{count} snapshots are too few for a window of {window} and a horizon of {settings.horizon}: training, "
            f"validation and test need {min_start + 2}. Give more readings, or reduce {format_option('window')}."
        )
    times = settings.validation_from, settings.test_from
    validation, test = (None if time is None else find_snapshot_index(snapshots, time) for time in times)
    if validation is None:
        stop, fraction = (count, 0.7) if test is None else (test, 70 / 85)
        validation = min(max(round(window + fraction * (stop - window)), min_start), stop - 1 - (test is None))
    test = (validation + count + 1) // 2 if test is None else test
    if not min_start <= validation < test < count:
        raise InputError(
            f"Set {format_option('validation_from')} and {format_option('test_from')} in that order, from "
            f"{format_snapshot_time(snapshots, min_start)} up to {format_snapshot_time(snapshots, count - 1)}."
        )
    return validation, test


def find_snapshot_index(snapshots: Snapshots, time: str) -> int:
    """Return the index of the first snapshot that begins at or after `time`."""
    return int(snapshots.grid.to_steps(parse_time(time, snapshots.grid.clock) - 1)) + 1 - snapshots.first_step
