"""Baseline forecasts from a node's own readings."""

import numpy as np

from graphtide.nodes.forecasting.inputs.dataset import ForecastDataset
from graphtide.nodes.forecasting.inputs.encoding import ForecastEncoding
from graphtide.runtime.jit import FloatArray, IntArray

_MAX_RIDGE_ROWS, _RIDGE_PENALTIES = 100_000, np.array([[0.1], [1], [10]])


def list_baseline_names(encoding: ForecastEncoding) -> list[str]:
    return [
        "last_value",
        "window_mean",
        "ridge",
        *["seasonal_naive", "seasonal_median"] * bool(encoding.seasonal_periods),
    ]


def fit_ridge(dataset: ForecastDataset) -> FloatArray:
    """Return the coefficients of a node's lags and the intercept, [targets, horizon, window + 1], for all nodes."""
    indices = np.unique(np.linspace(0, len(dataset) - 1, max(_MAX_RIDGE_ROWS // dataset.node_count, 1)).astype(int))
    lags, targets = compute_imputed_lags(dataset, indices), dataset.get_targets(indices)
    coefficients = np.zeros((dataset.encoding.target_count, dataset.settings.horizon, lags.shape[-1] + 1), np.float32)
    for target in range(len(coefficients)):
        x = lags[:, :, target].reshape(-1, lags.shape[-1])
        x, y = np.column_stack((x, np.ones(len(x)))), targets[..., target].reshape(len(x), -1)
        x, y = x[has_lags := ~np.isnan(x[:, 0])], y[has_lags]
        gram = x.T @ x
        for step, values in enumerate(y.T):
            if (is_valid := ~np.isnan(values)).sum() > 1:
                values, excluded = np.where(is_valid, values, np.float64(0)), x[~is_valid]
                coefficients[target, step] = _solve_ridge(gram - excluded.T @ excluded, values @ x, values @ values)
    return coefficients


def _solve_ridge(gram: FloatArray, products: FloatArray, square_sum: FloatArray) -> FloatArray:
    """From XᵀX, Xᵀy and yᵀy, where the last column of X is 1. Generalized cross-validation selects the penalty."""
    row_count, means, mean = gram[-1, -1], gram[-1, :-1] / gram[-1, -1], products[-1] / gram[-1, -1]
    eigenvalues, eigenvectors = np.linalg.eigh(gram[:-1, :-1] - row_count * np.outer(means, means))
    rotated = (products[:-1] - row_count * mean * means) @ eigenvectors
    solutions = rotated / (eigenvalues + _RIDGE_PENALTIES)
    errors = square_sum - row_count * mean**2 - (solutions * (2 * rotated - eigenvalues * solutions)).sum(1)
    degrees_of_freedom = row_count - 1 - (eigenvalues / (eigenvalues + _RIDGE_PENALTIES)).sum(1)
    weights = eigenvectors @ solutions[np.argmin(errors / degrees_of_freedom**2)]
    return np.append(weights, mean - means @ weights)


def predict_baselines(
    dataset: ForecastDataset, indices: IntArray, lags: FloatArray, coefficients: FloatArray
) -> list[FloatArray]:
    """Return scaled forecasts that broadcast to [windows, nodes, horizon, targets], as in `list_baseline_names`."""
    last_value = np.full(lags.shape[:-1], np.nan, np.float32)
    for lag in range(dataset.settings.window_length):
        readings = dataset.values[dataset.origins[indices] - lag, :, : dataset.encoding.target_count]
        last_value = np.where(np.isnan(last_value), readings, last_value)
    ridge = np.einsum("bnkt,kht->bnhk", lags, coefficients[..., :-1], optimize=True) + coefficients[..., -1].T
    forecasts = [last_value[:, :, None], lags.mean(-1)[:, :, None], ridge]
    if (seasonal := dataset.seasonal_lags) is not None:
        median = seasonal.medians[0][dataset.get_target_snapshots(indices)[0]].swapaxes(1, 2)
        naive = seasonal.get_latest(0, dataset.origins[indices], dataset.settings.horizon).swapaxes(1, 2)
        median = np.where(np.isnan(median), forecasts[0], median)
        forecasts += [np.where(np.isnan(naive), median, naive), median]
    return forecasts


def compute_imputed_lags(dataset: ForecastDataset, indices: IntArray) -> FloatArray:
    """Return [windows, nodes, targets, positions]. A missing reading is the window mean, or NaN if there is none."""
    lags = dataset.compute_lags(indices)
    values, mean, scale, observed, _ = (array[..., : dataset.encoding.target_count] for array in lags)
    imputed: FloatArray = values * scale[:, None] + np.where(observed > 0, mean, np.nan)[:, None]
    return imputed.transpose(0, 2, 3, 1)
