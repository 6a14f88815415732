"""Forecasts in the original units, and their prediction intervals."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from graphtide.errors import InputError, format_option
from graphtide.nodes.estimator import migrate_keys
from graphtide.nodes.forecasting.ensemble import Ensemble
from graphtide.nodes.forecasting.inputs.dataset import ForecastDataset
from graphtide.nodes.forecasting.inputs.history import fill_forward
from graphtide.nodes.forecasting.intervals import IntervalModel
from graphtide.nodes.forecasting.members import MemberForecasts, predict_members, sample_members
from graphtide.nodes.models.idgnn.network import NodeNetwork
from graphtide.nodes.snapshot_utils import build_node_columns
from graphtide.nodes.training import iterate_batch_indices
from graphtide.runtime.jit import FloatArray, IntArray
from graphtide.storage.files import Arrays


class Forecaster(NamedTuple):
    network: NodeNetwork
    ridge_coefficients: FloatArray
    ensemble: Ensemble | None = None
    intervals: IntervalModel | None = None
    residual_quantiles: FloatArray | None = None
    """The intervals of formats 1 and 2: [2 bounds or 0, horizon, targets], relative to the window scale."""

    @classmethod
    def from_arrays(cls, network: NodeNetwork, arrays: Arrays) -> Forecaster:
        arrays = migrate_keys(arrays)
        ensemble = Ensemble._make(map(arrays.__getitem__, Ensemble._fields)) if "member_weights" in arrays else None
        intervals = (
            IntervalModel._make(map(arrays.__getitem__, IntervalModel._fields)) if "ceilings" in arrays else None
        )
        return cls(network, arrays["ridge_coefficients"], ensemble, intervals, arrays.get("residual_quantiles"))

    def to_arrays(self) -> Arrays:
        arrays = {"ridge_coefficients": self.ridge_coefficients, "residual_quantiles": self.residual_quantiles}
        for part in (self.ensemble, self.intervals):
            arrays |= part._asdict() if part else {}
        return {name: array for name, array in arrays.items() if array is not None}

    def calibrate(self, training: ForecastDataset, held_out: ForecastDataset) -> Forecaster:
        """Return a copy whose ensemble and intervals fit `held_out`, which the network was not trained on."""
        settings, forecaster = held_out.settings, self
        members = sample_members(self.network, self.ridge_coefficients, held_out)
        if settings.ensemble:
            forecasts = _clip_negatives(members.forecasts, held_out)
            forecaster = self._replace(ensemble=Ensemble.fit(forecasts, members.actual, settings.loss))
        if settings.interval is None:
            return forecaster
        forecast = forecaster._combine_members(members, held_out)
        has_residuals = (~np.isnan(members.actual - forecast)).any((0, 1, 2))
        if not has_residuals.all():
            name, option = held_out.encoding.target_names[has_residuals.argmin()], format_option("validation_from")
            raise InputError(f"{name!r} has too few validation readings for an interval. Change {option}.")
        if (intervals := self.intervals) is None:
            sample = sample_members(self.network, self.ridge_coefficients, training)
            intervals = IntervalModel.fit(sample, forecaster._combine_members(sample, training), settings.interval)
        return forecaster._replace(intervals=intervals.calibrate(members, forecast, settings.interval))

    def iterate_forecasts(self, dataset: ForecastDataset) -> Iterator[tuple[IntArray, FloatArray, MemberForecasts]]:
        """Yield window indices, [forecast and bounds, windows, nodes, horizon, targets] and the members' forecasts."""
        for indices in iterate_batch_indices(dataset):
            members = predict_members(self.network, self.ridge_coefficients, dataset, indices)
            outputs = [forecast := self._combine_members(members, dataset)]
            if self.intervals:
                outputs += self.intervals.predict_bounds(members, forecast)
            elif self.residual_quantiles is not None:
                outputs += [members.forecasts[0] + members.scale * shift for shift in self.residual_quantiles]
            yield indices, _clip_negatives(np.stack(outputs), dataset), members

    def predict(self, dataset: ForecastDataset) -> pd.DataFrame:
        """Return a row for each time, node and horizon step."""
        snapshots, key_batches, value_batches = dataset.snapshots, [], []
        for indices, forecasts, _ in self.iterate_forecasts(dataset):
            target_snapshots, is_in_range = dataset.get_target_snapshots(indices)
            window, node, step = np.nonzero(np.broadcast_to(is_in_range[:, None], forecasts.shape[1:-1]))
            key_batches.append(np.stack((target_snapshots[window, step], node, step + 1)))
            value_batches.append(forecasts[:, window, node, step])
        require_forecasts(sum(int((~np.isnan(array[0])).sum()) for array in value_batches), dataset)
        order = np.lexsort((keys := np.concatenate(key_batches, 1))[::-1])
        (snapshot, node, step), values = keys[:, order], np.concatenate(value_batches, 1)[:, order]
        time, notes = snapshots.grid.to_time_values(snapshots.first_step + snapshot), {}
        if (is_missing := np.isnan(values[0])).any():
            values[0] = np.where(is_missing, _predict_fallback(dataset, snapshot, node, step), values[0])
            conditions = [np.isnan(values[0]).any(1), is_missing.any(1)]
            notes = {"note": pd.array(np.select(conditions, ["no_readings", "no_recent_readings"], ""), "str")}
        columns = {"time": time, **build_node_columns(snapshots.nodes[node]), "step": step}
        for target, name in enumerate(dataset.encoding.target_names):
            columns |= dict(zip((name, f"{name}_low", f"{name}_high"), values[..., target], strict=False))
        return pd.DataFrame(columns | notes)

    def _combine_members(self, members: MemberForecasts, dataset: ForecastDataset) -> FloatArray:
        if self.ensemble is None:
            return _clip_negatives(members.forecasts[0], dataset)
        return self.ensemble.combine_forecasts(_clip_negatives(members.forecasts, dataset))


def require_forecasts(count: int, dataset: ForecastDataset) -> None:
    if not count:
        window = dataset.settings.window
        raise InputError(f"No node has a reading in the {window} snapshots before a forecast. Add earlier readings.")


def _clip_negatives(forecasts: FloatArray, dataset: ForecastDataset) -> FloatArray:
    has_negatives = dataset.encoding.scaler.has_negatives[: dataset.encoding.target_count]
    return np.maximum(forecasts, np.where(has_negatives, -np.inf, 0))


def _predict_fallback(dataset: ForecastDataset, snapshot: IntArray, node: IntArray, step: IntArray) -> FloatArray:
    """Return [rows, targets] without using the window: the seasonal median, or else the last reading before it."""
    readings = fill_forward(dataset.concatenate_history())
    forecasts = readings[len(readings) - len(dataset.values) + snapshot - step, node]
    if dataset.seasonal_lags is not None:
        medians = dataset.seasonal_lags.medians[0, snapshot, node]
        forecasts = np.where(np.isnan(medians), forecasts, medians)
    return _clip_negatives(dataset.encoding.scaler.inverse_transform(forecasts), dataset)
