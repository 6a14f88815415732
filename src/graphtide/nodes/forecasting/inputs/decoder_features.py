"""The inputs that come with the step decoder: growth rates, seasonal lags, neighbor means and known features.

Arrays are [windows, nodes], or have an axis of positions or horizon steps between those two.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import torch

from graphtide.data.edges import Edges
from graphtide.nodes.forecasting.inputs.lags import NormalizedLags, compute_signed_log
from graphtide.nodes.forecasting.inputs.seasonal_lags import SeasonalLags
from graphtide.nodes.models.idgnn.adjacency import Graphs
from graphtide.nodes.models.step_decoder import DecoderInputs
from graphtide.nodes.settings import ForecastSettings
from graphtide.runtime.jit import FloatArray, IntArray

_GROWTH_LAGS = 1, 2, 4
_LOG_OFFSET = 0.1  # added before taking a logarithm, relative to the column's minimum scale
_LOG_LEVEL_SCALE = 4
_MAX_LOG_RATIO = 1.5  # of the readings to their seasonal mean, when that ratio scales a candidate


class DecoderSources(NamedTuple):
    """The fields of a `ForecastDataset` and of its encoding from which the inputs are computed."""

    horizon: int
    minimums: tuple[float, ...]  # per target
    min_scales: tuple[float, ...]
    has_shared_growth: bool
    seasonal_lags: SeasonalLags | None
    neighbor_graphs: tuple[Graphs, ...]
    phase_features: FloatArray
    known_values: FloatArray
    embedding_rows: IntArray


class DecoderBatch(NamedTuple):
    node_features: FloatArray  # [windows, nodes, features], for the readout
    global_features: FloatArray  # [windows, 1, features], for the readout
    inputs: DecoderInputs


class DecoderInputCounts(NamedTuple):
    node_features: int
    global_features: int
    step_features: int
    candidates: int  # per target


@dataclass
class _TargetInputs:
    node_features: list[FloatArray] = field(default_factory=list)
    global_features: list[FloatArray] = field(default_factory=list)  # each [windows, 1, any]
    step_features: list[FloatArray] = field(default_factory=list)  # each [windows, horizon, 1]
    candidates: list[FloatArray] = field(default_factory=list)  # relative to the window scale
    signals: list[FloatArray] = field(default_factory=list)  # the node features that are also averaged over neighbors


class _TargetWindow(NamedTuple):
    """One target's windows, in scaled units."""

    readings: FloatArray  # with missing ones imputed
    mean: FloatArray
    scale: FloatArray
    node_weights: FloatArray  # They sum to 1 over the nodes that have a reading.
    minimum: float
    log_offset: float

    @classmethod
    def from_lags(cls, lags: NormalizedLags, target: int, sources: DecoderSources) -> _TargetWindow:
        values, mean, scale, observed, _ = (np.ascontiguousarray(array[..., target]) for array in lags)
        weights = np.sign(observed) / np.maximum(np.sign(observed).sum(1, keepdims=True), 1)
        readings, log_offset = values * scale[:, None] + mean[:, None], _LOG_OFFSET * sources.min_scales[target]
        return cls(readings, mean, scale, weights, sources.minimums[target], log_offset)

    def compute_log(self, values: FloatArray) -> FloatArray:
        logs: FloatArray = np.log1p(np.maximum(values - self.minimum, 0) / self.log_offset)
        return logs

    def compute_shared_log(self, values: FloatArray) -> FloatArray:
        """The log of the mean over the nodes, [windows, any, 1]."""
        return self.compute_log(values @ self.node_weights[..., None])


def count_decoder_inputs(
    target_count: int, period_count: int, known_count: int, settings: ForecastSettings
) -> DecoderInputCounts:
    growth_count, neighbor_count = len(_GROWTH_LAGS) + 2, 3 * (3 + bool(period_count)) * settings.neighbor_features
    return DecoderInputCounts(
        node_features=target_count * (growth_count + 5 * period_count + neighbor_count),
        global_features=target_count * (growth_count + 2 * period_count),
        step_features=target_count * 2 * period_count,
        candidates=1 + 5 * period_count + 3 * known_count,
    )


def build_neighbor_graphs(edges: Edges, node_count: int) -> tuple[Graphs, ...]:
    """Return the means over the in-neighbors, the out-neighbors, and the in-neighbors with weights as distances."""
    variants = edges, edges._replace(src=edges.dst, dst=edges.src), edges._replace(weight=1 / edges.weight)
    return tuple(Graphs.of(variant, node_count) for variant in variants)


def build_decoder_batch(sources: DecoderSources, origins: IntArray, lags: NormalizedLags) -> DecoderBatch:
    times = origins[:, None] + np.arange(1, sources.horizon + 1)
    known_features, targets = list(_iterate_known_features(sources.known_values, times, lags)), []
    for target in range(len(sources.minimums)):
        window = _TargetWindow.from_lags(lags, target, sources)
        targets.append(inputs := _compute_growth_inputs(window, sources.has_shared_growth))
        if seasonal := sources.seasonal_lags:
            for period_index in range(len(seasonal.periods)):
                _add_seasonal_inputs(inputs, window, seasonal, period_index, target, times)
        for graphs in sources.neighbor_graphs:
            inputs.node_features += _compare_with_neighbors(inputs.signals, window, graphs, origins)
        inputs.candidates += known_features

    shape = len(targets), len(targets[0].candidates), *times.shape, lags.mean.shape[1]
    candidates = np.empty(shape, np.float32)
    for target, index in np.ndindex(shape[:2]):
        candidates[target, index] = targets[target].candidates[index]
    step_features = [sources.phase_features[times], *(array for inputs in targets for array in inputs.step_features)]
    arrays = compute_signed_log(candidates).reshape(-1, *shape[2:]), np.concatenate(step_features, -1), candidates
    return DecoderBatch(
        np.stack([array for inputs in targets for array in inputs.node_features], -1),
        np.concatenate([array for inputs in targets for array in inputs.global_features], -1),
        DecoderInputs(*map(torch.from_numpy, (*arrays, sources.embedding_rows))),
    )


def _compute_growth_inputs(window: _TargetWindow, has_shared_growth: bool) -> _TargetInputs:
    """The log level, and its change since some earlier readings and since the window mean."""
    readings, mean, scale = window[:3]
    positions = [max(readings.shape[1] - 1 - lag, 0) for lag in (0, *_GROWTH_LAGS)]
    recent = np.concatenate((readings[:, positions], mean[:, None]), 1)
    deviation, logs = (recent[:, 0] - mean) / scale, window.compute_log(recent)
    shared_logs = window.compute_shared_log(recent).swapaxes(1, 2) * has_shared_growth
    return _TargetInputs(
        node_features=[logs[:, 0] / _LOG_LEVEL_SCALE, *(logs[:, :1] - logs[:, 1:]).swapaxes(0, 1)],
        global_features=[shared_logs[..., :1] / _LOG_LEVEL_SCALE, shared_logs[..., :1] - shared_logs[..., 1:]],
        candidates=[deviation[:, None]],
        signals=[deviation, (recent[:, 0] - recent[:, 1]) / scale, logs[:, 0]],
    )


def _add_seasonal_inputs(
    inputs: _TargetInputs, window: _TargetWindow, seasonal: SeasonalLags, index: int, target: int, times: IntArray
) -> None:
    """Add the inputs of the period at `index`, for the target snapshots `times`."""
    readings, mean, inverse_scale = window.readings, window.mean[:, None], 1 / window.scale[:, None]
    means = seasonal.means[index, ..., target]
    past, future = means[times[:, :1] + np.arange(-readings.shape[1], 0)], means[times]
    is_unknown = np.isnan(future[:, -1]).astype(np.float32)
    # Without an earlier cycle, the window is taken to be typical.
    past, future = _fill_missing(past, readings), _fill_missing(future, mean)
    median = _fill_missing(seasonal.medians[index, ..., target][times], future)
    latest = _fill_missing(seasonal.get_latest(index, times[:, 0] - 1, times.shape[1])[..., target], future)

    # Both hold the value at the origin, and the mean over the window.
    actual, expected = np.stack((readings[:, -1], window.mean), 1), np.stack((past[:, -1], past.mean(1)), 1)
    anomalies = compute_signed_log((actual - expected) * inverse_scale)
    log_ratios = window.compute_log(actual) - window.compute_log(expected)
    inputs.node_features += [*anomalies.swapaxes(0, 1), *log_ratios.swapaxes(0, 1), is_unknown]
    inputs.signals += [anomalies[:, 0]] * (index == 0)

    ratio = np.exp(log_ratios[:, 1:].clip(-_MAX_LOG_RATIO, _MAX_LOG_RATIO))
    changes = future - mean, median - mean, latest - mean, future - expected[:, :1], (future - expected[:, 1:]) * ratio
    inputs.candidates += [change * inverse_scale for change in changes]

    shared_actual, shared_expected, shared_future = map(window.compute_shared_log, (actual, expected, future))
    inputs.global_features.append((shared_actual - shared_expected).swapaxes(1, 2))
    inputs.step_features += [shared_future - shared_expected[:, :1], shared_future - shared_actual[:, :1]]


def _compare_with_neighbors(
    signals: list[FloatArray], window: _TargetWindow, graphs: Graphs, origins: IntArray
) -> list[FloatArray]:
    """Return each signal's mean over the neighbors that have a reading, minus the node's own value."""
    own, is_observed = np.stack(signals, -1), np.sign(window.node_weights)[..., None]
    states = torch.from_numpy(np.concatenate((own * is_observed, is_observed), -1))
    adjacency = graphs.windows(torch.from_numpy(origins[:, None]))
    if adjacency.graph_indices.any():
        sums = adjacency.aggregate_neighbors(0, states).numpy()
    else:  # One product with a static graph serves all windows.
        by_node = states.transpose(0, 1)
        product = graphs.windows(adjacency.graph_indices[:1]).aggregate_neighbors(0, by_node.flatten(1)[None])
        sums = product.view(by_node.shape).transpose(0, 1).numpy()
    return list(np.moveaxis(sums[..., :-1] / np.maximum(sums[..., -1:], 1e-12) - own, -1, 0))


def _iterate_known_features(known_values: FloatArray, times: IntArray, lags: NormalizedLags) -> Iterator[FloatArray]:
    """Yield each known feature at `times`, its difference from the window mean, and that of the step before."""
    first_column = lags.mean.shape[-1] - known_values.shape[-1]
    for column in range(known_values.shape[-1]):
        mean = lags.mean[:, None, :, first_column + column]
        current, previous = (_fill_missing(known_values[times - lag, :, column], mean) for lag in (0, 1))
        yield from (current, current - mean, previous - mean)


def _fill_missing(values: FloatArray, defaults: FloatArray) -> FloatArray:
    is_missing = np.isnan(values)
    return np.where(is_missing, defaults, values) if is_missing.any() else values
