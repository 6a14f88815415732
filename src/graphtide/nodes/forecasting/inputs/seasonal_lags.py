"""Seasonal lags: a node's readings at the same phase of earlier cycles, which lie beyond its window."""

from collections.abc import Sequence
from math import ceil
from typing import NamedTuple

import numpy as np

from graphtide.runtime.jit import FloatArray, IntArray

_CYCLE_COUNT = 14
_MAX_HISTORY = 4096  # Longer periods get fewer cycles, but at least three.
_SMOOTHING_RATIO = 48  # The mean also covers this fraction of the shortest period on each side of the phase.
_CHUNK_VALUES = 1 << 18


class SeasonalLags(NamedTuple):
    """Each time's statistics use only readings at least `horizon` snapshots before it. Unknown values are NaN."""

    periods: tuple[float, ...]
    readings: FloatArray  # [history + snapshots, nodes, targets]
    history_length: int
    means: FloatArray  # [periods, snapshots + horizon, nodes, targets]
    medians: FloatArray

    @classmethod
    def from_readings(
        cls,
        readings: FloatArray,
        history_length: int,
        periods: tuple[float, ...],
        window: int,
        horizon: int,
        training_stop: int = 0,
    ) -> SeasonalLags:
        """`readings` start `history_length` snapshots before snapshot 0.

        Args:
            training_stop: Before this index, later cycles replace those that precede the series, so that training
                averages about as many cycles as prediction. Only for periods longer than a window and its horizon.
        """
        times, radius = np.arange(history_length, len(readings) + horizon), _get_smoothing_radius(periods)
        means, medians = np.empty((2, len(periods), len(times), *readings.shape[1:]), np.float32)
        # Index -1 is a row of NaN.
        padded, smoothed = (
            np.concatenate((array, np.full_like(array[:1], np.nan)))
            for array in (readings, _smooth_readings(readings, radius))
        )
        for index, period in enumerate(periods):
            lags = _get_cycle_lags(period, horizon + radius)
            sources = times[:, None] - lags
            if training_stop and period >= window + horizon + radius:
                later = times[:, None] + lags[((sources < 0).cumsum(1) - 1).clip(0)]
                sources = np.where((sources < 0) & (later + radius < training_stop), later, sources)
            sources = sources.clip(-1)
            chunk_size = max(_CHUNK_VALUES // readings[0].size, 1)
            for start in range(0, len(times), chunk_size):
                chunk = sources[start : start + chunk_size]
                chunk = chunk[:, : max((chunk >= 0).sum(1).max(), 1)]
                means[index, start : start + chunk_size] = compute_nan_mean(smoothed[chunk], 1)
                medians[index, start : start + chunk_size] = _compute_nan_median(padded[chunk])
        return cls(periods, readings, history_length, means, medians)

    def get_latest(self, period_index: int, origins: IntArray, horizon: int) -> FloatArray:
        """Return the seasonal naive forecast, [windows, horizon, nodes, targets]."""
        steps, period = np.arange(1, horizon + 1), self.periods[period_index]
        sources = self.history_length + origins[:, None] + steps - np.rint(np.ceil(steps / period) * period).astype(int)
        latest: FloatArray = self.readings[sources.clip(0)]
        latest[sources < 0] = np.nan
        return latest


def count_history_snapshots(periods: Sequence[float], horizon: int) -> int:
    """Return how many snapshots before a window its seasonal lags can reach."""
    radius = _get_smoothing_radius(periods)
    return max((int(_get_cycle_lags(period, horizon + radius)[-1]) + radius for period in periods), default=0)


def compute_nan_mean(values: FloatArray, axis: int) -> FloatArray:
    """`np.nanmean`, without a warning for an empty slice."""
    is_observed = ~np.isnan(values)
    counts = is_observed.sum(axis, np.float32)
    means: FloatArray = np.where(is_observed, values, 0).sum(axis) / np.where(counts > 0, counts, np.nan)
    return means


def _get_smoothing_radius(periods: Sequence[float]) -> int:
    return int(min(periods, default=0) // _SMOOTHING_RATIO)


def _get_cycle_lags(period: float, min_lag: int) -> IntArray:
    count = int(np.clip(_MAX_HISTORY // period, 3, _CYCLE_COUNT))
    return np.rint((ceil(min_lag / period) + np.arange(count)) * period).astype(np.int64)


def _smooth_readings(readings: FloatArray, radius: int) -> FloatArray:
    """A centered moving average with triangular weights."""
    if not radius:
        return readings
    is_observed = ~np.isnan(readings)
    filled, totals = (
        np.where(is_observed, readings, 0),
        np.zeros((2, len(readings) + 2 * radius, *readings.shape[1:]), np.float32),
    )
    for shift in range(2 * radius + 1):
        weight = np.float32(radius + 1 - abs(shift - radius))
        totals[0, shift : shift + len(readings)] += weight * filled
        totals[1, shift : shift + len(readings)] += weight * is_observed
    sums, weights = totals[:, radius:-radius]
    smoothed: FloatArray = sums / np.where(weights > 0, weights, np.nan)
    return smoothed


def _compute_nan_median(cycles: FloatArray) -> FloatArray:
    """The median over axis 1. It is several times faster than `np.nanmedian`."""
    ordered = np.sort(np.moveaxis(cycles, 1, -1).copy())
    counts = (~np.isnan(cycles)).sum(1)[..., None]
    lower, upper = (np.take_along_axis(ordered, index, -1)[..., 0] for index in ((counts - 1) // 2, counts // 2))
    median: FloatArray = (lower + upper) / 2
    return median
