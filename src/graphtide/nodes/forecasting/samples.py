"""A sample of test forecasts and their actual values, for the charts of the report."""

import numpy as np

from graphtide.nodes.forecasting.forecaster import Forecaster
from graphtide.nodes.forecasting.inputs.dataset import ForecastDataset
from graphtide.nodes.forecasting.report import ForecastSample, NodeSeries
from graphtide.nodes.snapshot_utils import format_nodes, format_snapshot_time, get_column
from graphtide.runtime.jit import FloatArray, IntArray

_MAX_TIMES, _MAX_NODES, _MAX_TARGETS = 100, 4, 3


def sample_forecasts(forecaster: Forecaster, test: ForecastDataset) -> ForecastSample:
    """Return one-step forecasts for the end of the test split."""
    snapshots, steps = test.snapshots, test.target_range[-_MAX_TIMES:]
    dataset, names = test.select_targets(steps.start, steps.stop), test.encoding.target_names[:_MAX_TARGETS]
    actuals = [get_column(snapshots, name)[steps] for name in names]
    selection = [(target, node) for target, actual in enumerate(actuals) for node in _select_quantile_nodes(actual)]
    targets, nodes = np.array(selection, int).reshape(-1, 2).T
    batches = [forecasts[:, :, :, 0][:, :, nodes, targets] for _, forecasts, _ in forecaster.iterate_forecasts(dataset)]
    values = np.concatenate(batches, 1)[:, dataset.origins + 1 >= steps.start]
    node_series = [
        NodeSeries(
            target=names[target],
            node=format_nodes(snapshots.nodes[[node]])[0],
            truth=_to_json_list(actuals[target][:, node]),
            **dict(zip(("forecast", "low", "high"), map(_to_json_list, values[..., index]), strict=False)),
        )
        for index, (target, node) in enumerate(selection)
    ]
    return ForecastSample(times=[format_snapshot_time(snapshots, step) for step in steps], series=node_series)


def _select_quantile_nodes(actual: FloatArray) -> IntArray:
    """Select nodes at even quantiles of the mean reading, descending. Errors are ignored, to avoid selection bias."""
    observed_nodes = np.flatnonzero(~np.isnan(actual).all(0))
    order = observed_nodes[np.argsort(-np.nanmean(actual[:, observed_nodes], 0), kind="stable")]
    count = min(_MAX_NODES, len(order))
    return order[(2 * np.arange(count) + 1) * len(order) // (2 * max(count, 1))]


def _to_json_list(values: FloatArray) -> list[float | None]:
    return [float(f"{value:.7g}") if np.isfinite(value) else None for value in values]
