"""`NodeRegressor`: the estimator that forecasts readings with IDGNN."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd

from graphtide.data.readers.snapshots.append import append_snapshots
from graphtide.data.readers.sources import Source
from graphtide.data.readers.times import TimeValue
from graphtide.data.snapshot_files import load_snapshots, save_snapshots
from graphtide.data.snapshots import Snapshots
from graphtide.errors import InputError, format_option
from graphtide.estimator import ModelComponents
from graphtide.io.names import format_names
from graphtide.nodes.estimator import NodeEstimator
from graphtide.nodes.forecasting.evaluation import evaluate_forecaster
from graphtide.nodes.forecasting.explanation import ForecastExplanation, explain_forecast
from graphtide.nodes.forecasting.fitting import (
    ForecastModel,
    count_past_snapshots,
    find_snapshot_index,
    fit_model,
    select_window,
    update_model,
)
from graphtide.nodes.forecasting.forecaster import Forecaster
from graphtide.nodes.forecasting.inputs.dataset import ForecastDataset
from graphtide.nodes.forecasting.inputs.encoding import ForecastEncoding
from graphtide.nodes.forecasting.inputs.node_statistics import NodeStatistics
from graphtide.nodes.forecasting.report import Evaluation, ForecastReport
from graphtide.nodes.settings import ForecastSettings
from graphtide.nodes.snapshot_utils import find_first_new_index, find_node, format_snapshot_time, select_columns
from graphtide.nodes.time_outliers import check_time_outliers
from graphtide.runtime.threads import synchronize_calls
from graphtide.storage.files import read_arrays, write_arrays

# A model that was saved before one of these settings existed was fitted without it.
_LATER_SETTINGS = {"profiles", "leaders", "seasonal_lags", "node_embeddings", "neighbor_features", "ensemble"}


class NodeRegressor(NodeEstimator[ForecastSettings, ForecastModel, ForecastReport]):
    """Forecasts the next readings of each node from a window of snapshots.

    Args:
        window: The number of snapshots in the input of a forecast. By default it is chosen from the horizon.
        threads: The number of CPU threads. By default one per core, up to four.
        progress: Show progress on stderr.
        settings: Any other field of `ForecastSettings`, such as `horizon=3` or `interval=0.9`.
    """

    KIND = "forecasts"
    _settings_type, _encoding_type, _report_type = ForecastSettings, ForecastEncoding, ForecastReport

    def __init__(self, *, window: int | None = None, **settings: Any) -> None:
        super().__init__(window=window, **settings)

    @synchronize_calls
    def fit(
        self,
        snapshots: Snapshots,
        target: str | Sequence[str],
        features: str | Sequence[str] = (),
        known_features: str | Sequence[str] = (),
    ) -> Self:
        """Train from scratch. Only the named columns are read.

        Args:
            features: Columns that are known up to the last reading.
            known_features: Columns that are also known at the forecast times, such as a promotion. Give their future
                values as rows with empty targets.
        """
        targets, features, known = (
            [names] if isinstance(names, str) else list(dict.fromkeys(names))
            for names in (target, features, known_features)
        )
        features = [name for name in features if name not in targets + known]
        if leaked := [name for name in known if name in targets]:
            raise InputError(f"{leaked[0]!r} is a target. Remove it from {format_option('known_features')}.")
        if not targets:
            raise InputError(f"Specify the column to forecast, such as {format_option('target', 'speed')}.")
        bounds = [name + suffix for name in targets for suffix in ("_low", "_high")] if self.settings.interval else []
        if conflicts := {"time", "node", "type", "step", "note", *bounds} & set(targets):
            raise InputError(f"The column name {conflicts.pop()!r} is reserved in the output. Rename that target.")
        selected = select_columns(snapshots, targets + features + known)
        check_time_outliers(snapshots, select_window(self.settings, count_past_snapshots(selected, len(targets))))
        with self._activate_context():
            self._set_new_model(fit_model(selected, targets, features, known, self.settings, self._run))
        return self

    @synchronize_calls
    def partial_fit(
        self, readings: Source | Snapshots, edges: Source | None = None, *, node_table: Source | None = None
    ) -> Self:
        """Train incrementally on later readings, and forecast from their end afterwards. The scaler is not refitted."""
        snapshots = self._merge_tables(readings, edges, node_table)
        return self._update_model(update_model, snapshots, self._build_dataset(snapshots))

    @synchronize_calls
    def predict(
        self,
        readings: Source | Snapshots | None = None,
        edges: Source | None = None,
        *,
        start: TimeValue | None = None,
        node_table: Source | None = None,
    ) -> pd.DataFrame:
        """Return the columns `time` (of the target), `node`, `step` and one per target.

        If a node has no reading in a window, a last column `note` says so: `no_recent_readings` for a forecast from
        its older readings, and `no_readings` for an empty one.

        Args:
            readings: Readings that follow or overlap those of the model.
            edges: The graph, if it has changed.
            start: Make rolling forecasts of every snapshot from this time to the last reading, each from earlier
                snapshots only. By default, forecast the `horizon` snapshots after the last reading.
            node_table: New or changed node features, for a model that was trained with some.
        """
        dataset = self._build_dataset(self._merge_tables(readings, edges, node_table))
        dataset = dataset if start is None else self._select_rolling_windows(dataset, str(start))
        if start is None:
            _require_known_features(dataset)
        with self._activate_context():
            return self._model.forecaster.predict(dataset)

    @synchronize_calls
    def evaluate(
        self, readings: Source | Snapshots, edges: Source | None = None, *, node_table: Source | None = None
    ) -> Evaluation:
        """Evaluate the model and the baselines by rolling forecasts of the readings after the training data."""
        dataset = self._select_rolling_windows(
            self._build_dataset(self._merge_tables(readings, edges, node_table)), None
        )
        with self._activate_context():
            return evaluate_forecaster(self._model.forecaster, dataset)

    @synchronize_calls
    def explain(
        self,
        node: str | int,
        readings: Source | Snapshots | None = None,
        edges: Source | None = None,
        *,
        step: int = 1,
        target: str | None = None,
        node_type: str | None = None,
        node_table: Source | None = None,
    ) -> ForecastExplanation:
        """Name the inputs and the neighbors behind one of the forecasts of `predict(readings, edges)`.

        Args:
            step: The horizon step, from 1.
            target: By default the first.
            node_type: Needed if nodes of several types have the id `node`.
        """
        names, horizon = self._model.encoding.target_names, self.settings.horizon
        if target is not None and target not in names:
            raise InputError(f"The model has no target {target!r}. Its targets are {format_names(names)}.")
        if step not in range(1, horizon + 1):
            raise InputError(f"{format_option('step', step)} is not a step of the horizon. Use 1 to {horizon}.")
        dataset = self._build_dataset(self._merge_tables(readings, edges, node_table))
        _require_known_features(dataset)
        indices = find_node(dataset.snapshots.nodes, node, node_type), names.index(target or names[0])
        with self._activate_context():
            return explain_forecast(self._model.forecaster, dataset, *indices, int(step))

    def _merge_tables(
        self, readings: Source | Snapshots | None, edges: Source | None, node_table: Source | None = None
    ) -> Snapshots:
        model = self._model
        if readings is None and edges is None and node_table is None:
            return model.tail
        snapshots = append_snapshots(model.tail, readings, edges, node_table, model.encoding.target_count)
        window = model.encoding.resolve_settings(self.settings).window_length
        check_time_outliers(snapshots, window, model.tail)
        return snapshots

    def _count_past_snapshots(self, snapshots: Snapshots) -> int:
        stored_count = find_first_new_index(self._model.past_tail, snapshots)
        return max(count_past_snapshots(snapshots, self._model.encoding.target_count), stored_count)

    def _build_dataset(self, snapshots: Snapshots) -> ForecastDataset:
        """The forecast origin is the last reading of a target. Later rows only supply known features."""
        encoding, length = self._model.encoding, self._count_past_snapshots(snapshots)
        dataset = ForecastDataset.from_snapshots(snapshots, encoding, encoding.resolve_settings(self.settings), length)
        return dataset.with_statistics(self._model.statistics)

    def _select_rolling_windows(self, dataset: ForecastDataset, start: str | None) -> ForecastDataset:
        snapshots, first_new = dataset.snapshots, find_first_new_index(self._model.past_tail, dataset.snapshots)
        start_index = first_new if start is None else find_snapshot_index(snapshots, start)
        if start_index < first_new:
            raise InputError(
                f"The model was trained on the readings up to {format_snapshot_time(snapshots, first_new - 1)}, "
                f"and {start} is not after them. Set {format_option('start')} to a later time."
            )
        if start_index >= len(snapshots):
            raise InputError(
                f"The readings end at {format_snapshot_time(snapshots, len(snapshots) - 1)}, which leaves nothing to "
                f"forecast from {start or 'the end of training'}. Give later readings, or predict without "
                f"{format_option('start')} to forecast the next snapshots."
            )
        return dataset.select_targets(start_index, len(snapshots))

    @classmethod
    def _read_settings(cls, data_directory: Path) -> ForecastSettings:
        settings = super()._read_settings(data_directory)
        return settings.model_copy(update=dict.fromkeys(_LATER_SETTINGS - settings.model_fields_set, False))

    def _write_state(self, model: ForecastModel, data_directory: Path) -> None:
        write_arrays(model.forecaster.to_arrays(), data_directory / "fitted.safetensors")
        save_snapshots(model.tail, data_directory)
        model.statistics.save(data_directory)

    def _read_state(self, parts: ModelComponents, data_directory: Path, log_records: list[bytes]) -> ForecastModel:
        forecaster = Forecaster.from_arrays(parts.network, read_arrays(data_directory / "fitted.safetensors"))
        tail = load_snapshots(data_directory)
        statistics = NodeStatistics.load(data_directory, tail.nodes, parts.encoding)
        return ForecastModel(parts.encoding, forecaster, parts.report, tail, statistics)


def _require_known_features(dataset: ForecastDataset) -> None:
    """Raise unless some node has each known feature at each horizon step after the last reading."""
    length = len(dataset.snapshots)
    if len(missing := np.argwhere(np.isnan(dataset.known_values[length:]).all(1))):
        step, column = map(int, missing[0])
        raise InputError(
            f"The known feature {dataset.encoding.known_names[column]!r} has no value at "
            f"{format_snapshot_time(dataset.snapshots, length + step)}. Give readings with its values and empty "
            f"targets up to {format_snapshot_time(dataset.snapshots, length + dataset.settings.horizon - 1)}."
        )
