"""For each node, the few nodes whose changes predict its own, such as the sensors that congestion reaches first."""

from typing import NamedTuple

import numpy as np

from graphtide.nodes.forecasting.inputs.lags import NormalizedLags, normalize_lags
from graphtide.runtime.jit import FloatArray, IntArray, kernel

_INDICATOR_COUNT, _LAG_COUNT = 3, 3
INDICATOR_FEATURE_COUNT = _LAG_COUNT + 2
# The search compares all pairs of nodes, over a bounded number of windows.
_MAX_NODES, _MAX_WINDOWS, _MAX_LAG_VALUES = 4096, 2048, 12 << 20
_MIN_NODE_FRACTION = 0.25  # If fewer nodes have an indicator, most indicators are false positives.
_SHRINKAGE = 0.05  # Indicators with this total strength get a total weight of 0.5.


class LeadingIndicators(NamedTuple):
    """Both arrays are [nodes, targets, indicators]. A node's weights sum to less than 1, or 0 without indicators."""

    indicator_nodes: IntArray
    indicator_weights: FloatArray

    @classmethod
    def fit(cls, values: FloatArray, window: int, min_scales: FloatArray) -> LeadingIndicators:
        """`values` are the scaled targets, [snapshots, nodes, targets]."""
        length, node_count, target_count = values.shape
        window_count = min(length - window, _MAX_WINDOWS, max(1, _MAX_LAG_VALUES // (node_count * max(window, 12))))
        origins = np.linspace(window - 1, length - 2, window_count).round().astype(np.int64)
        threshold = np.sqrt(2 * np.log(node_count) + 2)  # about the maximum t statistic of unrelated nodes
        top_nodes, strengths = [], []
        for target in range(target_count):
            column = np.ascontiguousarray(values[..., target, None])
            scores = _compute_t_statistics(*_compute_residuals(column, origins, window, min_scales[target, None]))
            top_nodes.append(top := np.argsort(-scores, axis=1, kind="stable")[:, :_INDICATOR_COUNT].copy())
            strengths.append(np.maximum(np.take_along_axis(scores, top, 1) - threshold, 0) / np.sqrt(window_count))
        strength = np.stack(strengths, 1)
        weights = strength / (strength.sum(-1, keepdims=True) + _SHRINKAGE)
        return cls(np.stack(top_nodes, 1), weights.astype(np.float32))

    @classmethod
    def are_informative(cls, values: FloatArray, window: int, min_scales: FloatArray) -> bool:
        """Whether enough nodes have indicators for a network to learn to use them."""
        if values.shape[1] > _MAX_NODES or len(values) <= window:
            return False
        return bool(cls.fit(values, window, min_scales).indicator_weights.any(-1).mean(0).max() >= _MIN_NODE_FRACTION)

    def reindex_nodes(self, new_indices: IntArray, node_count: int) -> LeadingIndicators:
        """Move node i to `new_indices[i]`. The other nodes have no indicators."""
        shape = node_count, *self.indicator_weights.shape[1:]
        nodes, weights = np.zeros(shape, np.int64), np.zeros(shape, np.float32)
        nodes[new_indices], weights[new_indices] = new_indices[self.indicator_nodes], self.indicator_weights
        return LeadingIndicators(nodes, weights)

    def compute_features(self, lags: NormalizedLags) -> FloatArray:
        """Return [windows, nodes, features], relative to each node's window scale.

        Per target, weighted over the indicators: their last deviations from their window means, their last reading
        minus this node's window mean, and the sum of the weights.
        """
        features = np.zeros((len(lags.mean), *self.indicator_weights.shape[:2], INDICATOR_FEATURE_COUNT), np.float32)
        _accumulate_features(lags, *self, features)
        return features.reshape(*features.shape[:2], -1)


def _compute_residuals(
    column: FloatArray, origins: IntArray, window: int, min_scale: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Return the residuals of a ridge forecast from a node's lags and their mean over nodes, and its last lag."""
    values, mean, scale, observed, _ = (array[..., 0] for array in normalize_lags(column, origins, window, min_scale))
    targets, lags = (column[origins + 1, :, 0] - mean) / scale, values.swapaxes(1, 2)
    is_valid = ~np.isnan(targets) & (observed > 0)
    x = np.concatenate((lags, np.broadcast_to(lags.mean(1, keepdims=True), lags.shape)), -1)[is_valid]
    y, residuals = targets[is_valid].clip(-10, 10), np.zeros_like(targets)
    coefficients = np.linalg.solve(x.T @ x + (1 + 1e-4 * len(x)) * np.eye(2 * window), x.T @ y)
    residuals[is_valid] = (y - x @ coefficients.astype(np.float32)).clip(-2, 2)
    return residuals, lags[..., -1]


def _compute_t_statistics(residuals: FloatArray, last_lags: FloatArray) -> FloatArray:
    """Return the t statistic of each node's residuals against each other node's last lag.

    The variance is heteroskedasticity-robust, so a single spike shared by two otherwise flat series scores only 1.
    """
    residuals, last_lags = residuals - residuals.mean(0), last_lags - last_lags.mean(0)
    scores: FloatArray = residuals.T @ last_lags
    scores /= np.sqrt(np.square(residuals).T @ np.square(last_lags) + 1e-6)
    np.fill_diagonal(scores, 0)
    return scores


@kernel
def _accumulate_features(lags: NormalizedLags, indicator_nodes: IntArray, weights: FloatArray, out: FloatArray) -> None:
    values, mean, scale, observed_fraction, _ = lags
    last, (node_count, target_count, indicator_count) = values.shape[1] - 1, weights.shape
    for i in range(len(out)):
        for node in range(node_count):
            for target in range(target_count):
                for rank in range(indicator_count):
                    source, weight = indicator_nodes[node, target, rank], weights[node, target, rank]
                    if weight == 0 or observed_fraction[i, source, target] == 0:
                        continue
                    factor, source_scale = weight / scale[i, node, target], scale[i, source, target]
                    for lag in range(min(_LAG_COUNT, last + 1)):
                        out[i, node, target, lag] += factor * source_scale * values[i, last - lag, source, target]
                    reading = mean[i, source, target] + source_scale * values[i, last, source, target]
                    out[i, node, target, _LAG_COUNT] += factor * (reading - mean[i, node, target])
                    out[i, node, target, _LAG_COUNT + 1] += weight
