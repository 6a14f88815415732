"""Conventional baselines for the node tasks, independent of those in graphtide's reports."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from sklearn.linear_model import RidgeCV

import graphtide as gt
from harness.peer_process import call_peer
from harness.snapshot_series import get_edge_arrays


def build_normalized_adjacency(
    src: np.ndarray, dst: np.ndarray, weight: np.ndarray | float, node_count: int
) -> np.ndarray:
    """Return the matrix that takes each node's weighted mean over its in-neighbors, without self-loops."""
    adjacency = np.zeros((node_count, node_count))
    np.add.at(adjacency, (dst, src), weight * (src != dst))
    return adjacency / adjacency.sum(1, keepdims=True).clip(1e-12)


def compute_baseline_errors(
    snapshots: gt.Snapshots, window: int, test_start: int, thread_count: int
) -> dict[str, float]:
    """Return each baseline's one-step MAE from snapshot `test_start` on, fitted on earlier readings and edges."""
    values, (src, dst, weight, _) = snapshots.values[..., 0], get_edge_arrays(snapshots[:test_start])
    node_count = values.shape[1]
    neighbor_means = values @ build_normalized_adjacency(src, dst, weight, node_count).T
    lags = np.hstack(
        [sliding_window_view(series[:-1], window, 0).reshape(-1, window) for series in (values, neighbor_means)]
    )
    targets, window_means = values[window:].ravel(), lags[:, :window].mean(1)
    is_train = np.arange(len(targets)) < (test_start - window) * node_count

    centered_lags = np.column_stack((lags - window_means[:, None], window_means))
    arguments = {
        "train_features": centered_lags[is_train],
        "train_targets": (targets - window_means)[is_train],
        "test_features": centered_lags[~is_train],
        "thread_count": thread_count,
    }
    forecasts = {
        "last value": lags[~is_train, window - 1],
        "window mean": window_means[~is_train],
        "ridge": RidgeCV().fit(lags[is_train], targets[is_train]).predict(lags[~is_train]),
        "LightGBM": window_means[~is_train] + call_peer("lightgbm_forecaster:fit_and_predict", arguments),
    }
    return {name: float(np.abs(forecast - targets[~is_train]).mean()) for name, forecast in forecasts.items()}
