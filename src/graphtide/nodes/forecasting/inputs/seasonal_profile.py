"""The mean reading of each node by time of the day, week or year."""

from typing import NamedTuple

import numpy as np

from graphtide.data.snapshots import Snapshots
from graphtide.nodes.forecasting.inputs.encoding import ForecastEncoding, compute_step_seconds, is_weekend
from graphtide.runtime.jit import FloatArray, IntArray

_BANDWIDTH = 1 / 72  # of the Gaussian smoothing kernel, as a fraction of the period: 20 minutes of a day
_KERNEL_RADIUS = 3  # in bandwidths
_OTHER_DAY_TYPE_WEIGHT = 0.2  # the weight of a weekend reading in the weekday profile, and vice versa
_MIN_COUNT = 0.05


class SeasonalProfile(NamedTuple):
    """Weighted totals of scaled readings, [weekday or weekend, bins, nodes, targets]. Profiles are additive."""

    sums: FloatArray
    counts: FloatArray

    @classmethod
    def fit(cls, snapshots: Snapshots, values: FloatArray, encoding: ForecastEncoding) -> SeasonalProfile:
        """`values` are the scaled targets of `snapshots`."""
        totals = np.zeros((2, 2, encoding.profile_bin_count, *values.shape[1:]), np.float32)
        bins = _compute_absolute_bins(snapshots, len(values), encoding)
        first_bin, smoothed = _smooth_readings(values, bins, encoding)
        day_types, phases = _to_profile_index(first_bin + np.arange(len(smoothed)), encoding)
        for day_type, phase, total in zip(day_types, phases, smoothed, strict=True):
            totals[:, day_type, phase] += total
        return cls(*(totals + _OTHER_DAY_TYPE_WEIGHT * totals[:, ::-1]))

    def compute_means(
        self, snapshots: Snapshots, horizon: int, encoding: ForecastEncoding, fitted_values: FloatArray | None = None
    ) -> FloatArray:
        """Return the seasonal means at `snapshots` and `horizon` later steps: [times, nodes, targets], NaN if unknown.

        Args:
            fitted_values: The values passed to fit(), if `snapshots` starts with them. The mean at each time then
                excludes the readings around that time, which would leak the target.
        """
        bins = _compute_absolute_bins(snapshots, len(snapshots) + horizon, encoding)
        sums, counts = (total[_to_profile_index(bins, encoding)] for total in self)
        if fitted_values is not None:
            first_bin, smoothed = _smooth_readings(fitted_values, bins[: len(fitted_values)], encoding)
            for time in np.flatnonzero((bins >= first_bin) & (bins < first_bin + len(smoothed))):
                sums[time] -= smoothed[bins[time] - first_bin, 0]
                counts[time] -= smoothed[bins[time] - first_bin, 1]
        counts[counts < _MIN_COUNT] = np.nan
        sums /= counts
        return sums

    def reindex_nodes(self, new_indices: IntArray, node_count: int) -> SeasonalProfile:
        """Move node i to `new_indices[i]`. The other nodes have empty profiles."""
        totals = np.zeros((2, *self.sums.shape[:2], node_count, self.sums.shape[-1]), np.float32)
        totals[:, :, :, new_indices] = self
        return SeasonalProfile(*totals)


def _compute_absolute_bins(snapshots: Snapshots, count: int, encoding: ForecastEncoding) -> IntArray:
    """Return the bin of each snapshot's midpoint, counted from 1970 in local time, which can repeat an hour."""
    starts, lengths = compute_step_seconds(snapshots, count)
    return (2 * starts + lengths) * encoding.profile_bin_count // (2 * encoding.periods[0])


def _to_profile_index(bins: IntArray, encoding: ForecastEncoding) -> tuple[IntArray, IntArray]:
    day_types = is_weekend(bins * encoding.periods[0] // encoding.profile_bin_count) & encoding.has_weekend_flag
    return day_types.astype(int), bins % encoding.profile_bin_count


def _smooth_readings(values: FloatArray, bins: IntArray, encoding: ForecastEncoding) -> tuple[int, FloatArray]:
    """Return the first bin with a nonzero weight, and the totals from there: [bins, sum and count, nodes, targets]."""
    bandwidth = _BANDWIDTH * encoding.profile_bin_count
    radius = round(_KERNEL_RADIUS * bandwidth)
    gaussian = np.exp(-0.5 * (np.arange(-radius, radius + 1) / bandwidth) ** 2).astype(np.float32)[:, None, None, None]
    totals = np.zeros((np.ptp(bins) + len(gaussian), 2, *values.shape[1:]), np.float32)
    for start, readings in zip(bins - bins.min(), values, strict=True):
        is_observed = ~np.isnan(readings)
        totals[start : start + len(gaussian)] += gaussian * np.stack((np.where(is_observed, readings, 0), is_observed))
    return int(bins.min()) - radius, totals
