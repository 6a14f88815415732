"""The forecasts of the network and of each baseline in the original units, from which the model's are computed."""

from typing import NamedTuple

import numpy as np

from graphtide.nodes.forecasting.baselines import compute_imputed_lags, predict_baselines
from graphtide.nodes.forecasting.inputs.dataset import ForecastDataset
from graphtide.nodes.models.idgnn.network import NodeNetwork
from graphtide.nodes.training import iterate_batch_indices
from graphtide.runtime.jit import FloatArray, IntArray

_MAX_SAMPLE_VALUES = 300_000


class MemberForecasts(NamedTuple):
    """Arrays broadcast to [windows, nodes, horizon, targets]. Forecasts are NaN where a window has no reading."""

    forecasts: FloatArray  # stacked on a first axis: the network, then the baselines
    actual: FloatArray  # NaN where missing or masked
    scale: FloatArray  # of each window
    window_max: FloatArray
    volatility: FloatArray  # stacked on a last axis: the latest and the mean absolute change, relative to `scale`
    column_centers: FloatArray
    column_scales: FloatArray
    column_minimums: FloatArray


def predict_members(
    network: NodeNetwork, ridge_coefficients: FloatArray, dataset: ForecastDataset, indices: IntArray
) -> MemberForecasts:
    encoding, scaler, count = dataset.encoding, dataset.encoding.scaler, dataset.encoding.target_count
    batch, offset, scale = dataset.build_batch_with_scales(indices)
    forecast = offset + scale * network.predict(batch).view_as(batch.targets).numpy()
    lags = compute_imputed_lags(dataset, indices)
    baselines = predict_baselines(dataset, indices, lags, ridge_coefficients)
    steps, is_in_range = dataset.get_target_snapshots(indices)
    columns = [dataset.snapshots.columns.index(name) for name in encoding.target_names]
    actual = dataset.snapshots.values[np.minimum(steps, len(dataset.snapshots) - 1)][..., columns]
    actual[~is_in_range | (steps >= len(dataset.snapshots))] = np.nan
    changes = np.abs(np.diff(lags, prepend=lags[..., :1]))[:, :, None] / scale[..., None]
    column_scales = np.array(scaler.scale[:count])
    return MemberForecasts(
        forecasts=scaler.inverse_transform(np.stack(np.broadcast_arrays(forecast, *baselines))),
        actual=actual.swapaxes(1, 2),
        scale=scale * column_scales,
        window_max=scaler.inverse_transform(lags.max(-1)[:, :, None]),
        volatility=np.stack((changes[..., -1], changes.mean(-1)), -1),
        column_centers=np.array(scaler.center[:count]),
        column_scales=column_scales,
        column_minimums=scaler.inverse_transform(np.array(encoding.minimums or [0] * count)),
    )


def sample_members(network: NodeNetwork, ridge_coefficients: FloatArray, dataset: ForecastDataset) -> MemberForecasts:
    """Return the forecasts of a bounded sample of the windows."""
    dataset = dataset.sample_windows(_MAX_SAMPLE_VALUES)
    batches = [predict_members(network, ridge_coefficients, dataset, rows) for rows in iterate_batch_indices(dataset)]
    forecasts, *by_window = list(zip(*batches, strict=True))[:5]
    return MemberForecasts._make((np.concatenate(forecasts, 1), *map(np.concatenate, by_window), *batches[0][5:]))
