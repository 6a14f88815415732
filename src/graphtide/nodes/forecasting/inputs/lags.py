"""Instance normalization of the readings in each window, in one compiled pass."""

from typing import NamedTuple

import numpy as np

from graphtide.runtime.jit import FloatArray, IntArray, kernel


class NormalizedLags(NamedTuple):
    """The statistics are [windows, nodes, columns], over the readings that are not missing."""

    values: FloatArray  # [windows, positions, nodes, columns]: (reading - mean) / scale, or 0 if it is missing
    mean: FloatArray  # 0 if all readings are missing
    scale: FloatArray  # the mean absolute deviation plus the column's minimum scale
    observed_fraction: FloatArray
    is_last_missing: FloatArray


def normalize_lags(values: FloatArray, origins: IntArray, window: int, min_scales: FloatArray) -> NormalizedLags:
    """Normalize the windows of `values` ([snapshots, nodes, columns]) that end at the snapshots `origins`."""
    snapshot_count, *shape = values.shape
    normalized = np.empty((len(origins), window, *shape), np.float32)
    statistics = np.zeros((4, len(origins), *shape), np.float32)
    flat_outputs = normalized.reshape(len(origins), window, -1), statistics.reshape(4, len(origins), -1)
    _normalize_windows(values.reshape(snapshot_count, -1), origins, np.tile(min_scales, shape[0]), *flat_outputs)
    return NormalizedLags(normalized, *statistics)


def compute_signed_log(values: FloatArray) -> FloatArray:
    """sign(x) log(1 + |x|), with one allocation."""
    result: FloatArray = np.abs(values)
    result += 1
    np.copysign(np.log(result, out=result), values, out=result)
    return result


@kernel
def _normalize_windows(
    values: FloatArray, origins: IntArray, min_scales: FloatArray, out: FloatArray, statistics: FloatArray
) -> None:
    window, series_count, zero, one = out.shape[1], len(min_scales), np.float32(0), np.float32(1)
    for i, origin in enumerate(origins):
        readings, normalized = values[origin + 1 - window : origin + 1], out[i]
        mean, scale, count, is_last_missing = statistics[0, i], statistics[1, i], statistics[2, i], statistics[3, i]
        for position in range(window):
            for series in range(series_count):
                reading = readings[position, series]
                mean[series] += zero if np.isnan(reading) else reading
                count[series] += zero if np.isnan(reading) else one
        mean /= np.maximum(count, one)
        for position in range(window):
            for series in range(series_count):
                reading = readings[position, series]
                normalized[position, series] = zero if np.isnan(reading) else reading - mean[series]
                scale[series] += abs(normalized[position, series])
        for series in range(series_count):
            scale[series] = scale[series] / max(count[series], one) + min_scales[series]
            count[series] /= np.float32(window)
            is_last_missing[series] = np.isnan(readings[window - 1, series])
        for position in range(window):
            for series in range(series_count):
                normalized[position, series] /= scale[series]
