"""Sliding windows over a series. They are indices into one scaled copy of it until a batch is built."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch

from graphtide.data.snapshots import Snapshots
from graphtide.nodes.forecasting.inputs.decoder_features import (
    DecoderSources,
    build_decoder_batch,
    build_neighbor_graphs,
)
from graphtide.nodes.forecasting.inputs.encoding import ForecastEncoding
from graphtide.nodes.forecasting.inputs.lags import NormalizedLags, compute_signed_log, normalize_lags
from graphtide.nodes.forecasting.inputs.node_statistics import NodeStatistics
from graphtide.nodes.forecasting.inputs.seasonal_lags import SeasonalLags
from graphtide.nodes.models.idgnn.adjacency import Graphs
from graphtide.nodes.models.idgnn.network import Batch
from graphtide.nodes.settings import ForecastSettings
from graphtide.runtime.jit import BoolArray, FloatArray, IntArray

_DEFAULT_RECENCY, _MIN_RECENCY_CYCLES = 20, 8


@dataclass(frozen=True)
class ForecastDataset:
    snapshots: Snapshots
    encoding: ForecastEncoding
    settings: ForecastSettings
    values: FloatArray  # scaled readings, [snapshots, nodes, columns]
    graphs: Graphs
    calendar_features: FloatArray  # [snapshots, features]
    phase_features: FloatArray  # [snapshots + horizon, features]
    known_values: FloatArray  # scaled known features, [snapshots + horizon, nodes, columns]
    node_attributes: FloatArray  # encoded node features, [nodes, attributes]
    neighbor_graphs: tuple[Graphs, ...]
    statistics: NodeStatistics
    origins: IntArray  # the forecast origin of each window: the index of its last input snapshot
    target_range: range  # Targets at other snapshot indices are masked.
    seasonal_means: FloatArray | None = None  # [snapshots + horizon, nodes, targets]
    seasonal_lags: SeasonalLags | None = None
    recency: float = 1  # the loss weight of the newest window relative to the oldest

    @classmethod
    def from_snapshots(
        cls, snapshots: Snapshots, encoding: ForecastEncoding, settings: ForecastSettings, length: int | None = None
    ) -> Self:
        """Return a dataset of the one window that ends at snapshot `length - 1`, without node statistics.

        Of later snapshots only the known features are used.
        """
        values, length = encoding.scaler.transform(snapshots), length or len(snapshots)
        known_values = np.full((length + settings.horizon, values.shape[1], encoding.known_count), np.nan, np.float32)
        known_values[: len(values)] = values[: len(known_values), :, values.shape[2] - encoding.known_count :]
        snapshots, node_count = snapshots[:length], len(snapshots.nodes)
        has_neighbors = encoding.has_decoder and settings.neighbor_features
        return cls(
            snapshots=snapshots,
            encoding=encoding,
            settings=settings,
            values=values[:length],
            graphs=Graphs.of(snapshots.edges, node_count, settings.normalization),
            calendar_features=encoding.compute_calendar_features(snapshots),
            phase_features=encoding.compute_phase_features(snapshots, settings),
            known_values=known_values,
            node_attributes=encoding.compute_node_attributes(snapshots),
            neighbor_graphs=build_neighbor_graphs(snapshots.edges, node_count) if has_neighbors else (),
            statistics=NodeStatistics(snapshots.nodes),
            origins=np.array([length - 1]),
            target_range=range(length, length + settings.horizon),
        )

    def with_statistics(self, statistics: NodeStatistics, fitted_values: FloatArray | None = None) -> Self:
        """For `fitted_values`, see `SeasonalProfile.compute_means`."""
        dataset, horizon = (
            replace(self, statistics=statistics.reindex_nodes(self.snapshots.nodes)),
            self.settings.horizon,
        )
        if profile := dataset.statistics.profile:
            means = profile.compute_means(self.snapshots, horizon, self.encoding, fitted_values)
            dataset = replace(dataset, seasonal_means=means)
        if periods := self.encoding.seasonal_periods:
            readings, training_stop = dataset.concatenate_history(), 0 if fitted_values is None else len(fitted_values)
            sizes = self.settings.window_length, horizon, training_stop
            lags = SeasonalLags.from_readings(readings, len(readings) - len(self.values), periods, *sizes)
            dataset = replace(dataset, seasonal_lags=lags)
        return dataset

    def fit_statistics(self, stop: int) -> Self:
        """Return a copy for training, with node statistics fitted on `snapshots[:stop]`."""
        values, window = self.values[:stop, :, : self.encoding.target_count], self.settings.window_length
        return self.with_statistics(NodeStatistics.fit(self.snapshots[:stop], values, self.encoding, window), values)

    def concatenate_history(self) -> FloatArray:
        """Return the scaled targets, preceded by those that the model stores."""
        readings, history = self.values[..., : self.encoding.target_count], self.statistics.history
        return readings if history is None else history.extend_readings(readings, self.snapshots.first_step)

    def with_recency_weights(self) -> Self:
        """Over a few cycles, recent windows are no more typical than older ones: they are only in another phase."""
        has_few_cycles = len(self.snapshots) < _MIN_RECENCY_CYCLES * max(self.encoding.seasonal_periods, default=0)
        return replace(self, recency=self.settings.recency or (1 if has_few_cycles else _DEFAULT_RECENCY))

    def select_targets(self, start: int, stop: int) -> Self:
        """Select every full window that forecasts a snapshot in range(start, stop)."""
        origins = np.arange(max(start - self.settings.horizon, self.settings.window_length - 1), stop - 1)
        return replace(self, origins=origins, target_range=range(start, stop))

    def select_observed_targets(self, start: int, stop: int) -> Self:
        """Like `select_targets`, but only windows in which some node has both an input and a target reading."""
        dataset, window, horizon = self.select_targets(start, stop), self.settings.window_length, self.settings.horizon
        is_observed = ~np.isnan(self.values[..., : self.encoding.target_count])
        is_selected = [
            (is_observed[i - window : i].any(0) & is_observed[max(i, start) : min(i + horizon, stop)].any(0)).any()
            for i in dataset.origins + 1
        ]
        return replace(dataset, origins=dataset.origins[np.array(is_selected, bool)])

    def sample_windows(self, max_values: int) -> Self:
        """Select evenly spaced windows that have about `max_values` targets in total, or all if there are fewer."""
        count = max(max_values // (self.node_count * self.settings.horizon * self.encoding.target_count), 8)
        # Multiples of the golden ratio are spread evenly, and do not alias with a period as a fixed stride would.
        indices = np.unique((np.arange(count) * 0.618034 % 1 * len(self)).astype(int))
        return self if count >= len(self) else replace(self, origins=self.origins[indices])

    def __len__(self) -> int:
        return len(self.origins)

    @property
    def node_count(self) -> int:
        return self.graphs.node_count

    def get_target_snapshots(self, indices: IntArray) -> tuple[IntArray, BoolArray]:
        """Return the snapshot index of each window and horizon step, and whether it is in `target_range`."""
        steps = self.origins[indices, None] + np.arange(1, self.settings.horizon + 1)
        return steps, (self.target_range.start <= steps) & (steps < self.target_range.stop)

    def get_targets(self, indices: IntArray) -> FloatArray:
        """Return the scaled targets, [windows, nodes, horizon, targets], NaN where missing or masked."""
        steps, is_in_range = self.get_target_snapshots(indices)
        targets = self.values[np.minimum(steps, len(self.values) - 1), :, : self.encoding.target_count]
        targets[~is_in_range | (steps >= len(self.values))] = np.nan
        return np.ascontiguousarray(targets.swapaxes(1, 2))

    def compute_lags(self, indices: IntArray) -> NormalizedLags:
        min_scales = np.array(self.encoding.min_scales, np.float32)
        return normalize_lags(self.values, self.origins[indices], self.settings.window_length, min_scales)

    def build_batch(self, indices: IntArray) -> Batch:
        return self.build_batch_with_scales(indices)[0]

    def build_batch_with_scales(self, indices: IntArray) -> tuple[Batch, FloatArray, FloatArray]:
        """Return a batch, `offset` and `scale`, such that the scaled forecast is `offset + scale * output`.

        Both are [windows, nodes, 1, targets]. `offset` is NaN where the window has no reading.
        """
        settings, target_count, origins = self.settings, self.encoding.target_count, self.origins[indices]
        values, mean, scale, observed, is_last_missing = lags = self.compute_lags(indices)
        window_statistics = [1 - observed, is_last_missing]
        if settings.from_level:
            window_statistics += [compute_signed_log(mean), np.log(scale), compute_signed_log(mean / scale)]
        else:
            values = values * scale[:, None] + mean[:, None]
            mean, scale = np.zeros_like(mean), np.ones_like(scale)
        features, static = torch.from_numpy(values), torch.cat(list(map(torch.from_numpy, window_statistics)), -1)

        skip_features, global_features = [static[..., :0]], torch.from_numpy(self.calendar_features[origins, None])
        if settings.direct_path:
            target_lags = features[..., :target_count].permute(0, 2, 3, 1).flatten(2)
            skip_features = [target_lags, features[:, -1, :, target_count:], static]
            # An effect common to all nodes, such as a dip on weekends, has far less noise in their mean.
            node_weights = torch.from_numpy(observed[:, None, :, :target_count]).amax(-1)
            mean_lags = node_weights @ target_lags / node_weights.sum(-1, keepdim=True).clamp(min=1)
            global_features = torch.cat((global_features, mean_lags), -1)
        skip_features += map(torch.from_numpy, map(compute_signed_log, self._iterate_history_features(origins, lags)))
        decoder_inputs = None
        if self.encoding.has_decoder:
            node_features, shared_features, decoder_inputs = build_decoder_batch(
                self._get_decoder_sources(), origins, lags
            )
            attributes = torch.from_numpy(self.node_attributes).expand(len(origins), -1, -1)
            skip_features += [torch.from_numpy(node_features), attributes]
            global_features = torch.cat((global_features, torch.from_numpy(shared_features)), -1)

        offset, scale = (array[:, :, None, :target_count] for array in (np.where(observed > 0, mean, np.nan), scale))
        targets = (self.get_targets(indices) - offset) / scale
        ages = (self.origins[-1] - origins) / max(self.origins[-1] - self.origins[0], 1)
        weights = ~np.isnan(targets) * scale * (self.recency ** (0.5 - ages)).astype(np.float32)[:, None, None, None]
        adjacency = self.graphs.windows(torch.from_numpy(origins[:, None] + np.arange(1 - settings.window_length, 1)))
        inputs = features, static, adjacency, torch.cat(skip_features, -1), global_features
        outputs = torch.from_numpy(targets).nan_to_num_(), torch.from_numpy(weights)
        return Batch(*inputs, *outputs, decoder_inputs=decoder_inputs), offset, scale

    def _get_decoder_sources(self) -> DecoderSources:
        rows = self.statistics.embedding_rows
        return DecoderSources(
            horizon=self.settings.horizon,
            minimums=self.encoding.minimums,
            min_scales=self.encoding.min_scales,
            has_shared_growth=self.encoding.is_long,
            seasonal_lags=self.seasonal_lags,
            neighbor_graphs=self.neighbor_graphs,
            phase_features=self.phase_features,
            known_values=self.known_values,
            embedding_rows=np.full(self.node_count, -1) if rows is None else rows,
        )

    def _iterate_history_features(self, origins: IntArray, lags: NormalizedLags) -> Iterator[FloatArray]:
        """Yield [windows, nodes, features] per node statistic, relative to the window scale. Unknown values are 0."""
        if self.seasonal_means is not None:
            mean, scale = (array[:, None, :, : self.encoding.target_count] for array in (lags.mean, lags.scale))
            seasonal = self.seasonal_means[origins[:, None] + np.arange(self.settings.horizon + 1)]
            deltas = np.concatenate((seasonal[:, 1:] - mean, seasonal[:, 1:] - seasonal[:, :1]), 1) / scale
            yield np.where(np.isnan(deltas), 0, deltas).swapaxes(1, 2).reshape(len(origins), self.node_count, -1)
        if self.statistics.indicators:
            yield self.statistics.indicators.compute_features(lags)
