"""The forecasting peer: LightGBM with an absolute-error objective."""

import lightgbm
import numpy as np

TREE_COUNT = 200
MAX_SEASONAL_ROWS = 400_000


def fit_and_predict(
    train_features: np.ndarray, train_targets: np.ndarray, test_features: np.ndarray, thread_count: int
) -> np.ndarray:
    parameters = {"objective": "l1", "verbose": -1, "num_threads": thread_count}
    booster = lightgbm.train(parameters, lightgbm.Dataset(train_features, train_targets), TREE_COUNT)
    return booster.predict(test_features, num_threads=thread_count)


def fit_and_predict_seasonal(
    values: np.ndarray, test_start: int, window: int, horizon: int, period: int, origins: np.ndarray, thread_count: int
) -> np.ndarray:
    """Return [origins, nodes, horizon] from one model of all nodes and steps. `period` must be at least `horizon`."""
    node_count, padding = values.shape[1], 7 * period
    padded = np.vstack((np.full((padding, node_count), np.nan), values)).astype(np.float32)
    totals, min_scales = padded.mean(1) + 1e-3, 0.1 * values[:test_start].std(0) + 1e-3

    def build_features(times: np.ndarray, nodes: np.ndarray, steps: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        rows, seasonal_lags = padding + times[:, None], period * np.array([1, 2, 3, 7])
        indices = np.hstack((rows - np.arange(window), rows - seasonal_lags, rows + steps[:, None] - seasonal_lags))
        lags = padded[indices, nodes[:, None]]
        scales = lags[:, :window].mean(1) + min_scales[nodes]
        shared_growth = totals[rows] / totals[rows - [1, 3]]
        return np.column_stack(
            (lags / scales[:, None], shared_growth, scales, (times + steps) % period, steps, nodes)
        ), scales

    rng, count = np.random.default_rng(0), min(MAX_SEASONAL_ROWS, test_start * node_count * horizon)
    times, nodes = rng.integers(window - 1, test_start - horizon, count), rng.integers(node_count, size=count)
    features, scales = build_features(times, nodes, steps := rng.integers(1, horizon + 1, count))
    parameters = {"objective": "l1", "num_leaves": 63, "verbose": -1, "num_threads": thread_count}
    dataset = lightgbm.Dataset(features, values[times + steps, nodes] / scales, weight=scales)
    booster = lightgbm.train(parameters, dataset, TREE_COUNT)
    grid = np.meshgrid(origins, np.arange(node_count), np.arange(1, horizon + 1), indexing="ij")
    features, scales = build_features(*(array.ravel() for array in grid))
    return np.maximum(booster.predict(features, num_threads=thread_count) * scales, 0).reshape(grid[0].shape)
