"""Detection of seasonal periods from the autocorrelation of the readings. It needs no dates."""

from collections.abc import Sequence

import numpy as np

from graphtide.runtime.jit import FloatArray, IntArray

MIN_CYCLES = 1.5  # the number of cycles that the series must span
_MAX_PERIODS, _MAX_NODES, _MAX_LENGTH = 3, 128, 20_000
# The usual cycles of daily, weekly, monthly and quarterly readings, and days and weeks in steps of 1 to 60 minutes.
_COMMON_PERIODS = 4, 5, 7, 12, 24, 48, 52, 96, 144, 168, 288, 336, 365, 672, 1008, 1440, 2016, 10_080
_MIN_Z_SCORE, _MIN_COMMON_Z_SCORE = 4.0, 2.5
_MIN_PROMINENCE = 0.02
# A few cycles cannot reach those z-scores, so a peak with this prominence and autocorrelation is accepted too.
_STRONG_PEAK = 0.5


def detect_periods(values: FloatArray, calendar_periods: Sequence[float] = ()) -> list[float]:
    """Return up to three periods of `values` ([snapshots, series], NaN if missing), in snapshots.

    Each round takes the strongest peak of the autocorrelation, and subtracts the seasonal profile of that period.
    A peak at one of `calendar_periods` or at a common period needs less evidence than one at any other lag.
    """
    residuals, periods = _standardize_series(values[-_MAX_LENGTH:]), list[float]()
    priors = [*calendar_periods, *_COMMON_PERIODS]
    while residuals.size and len(periods) < _MAX_PERIODS:
        if (period := _find_strongest_period(residuals, priors, periods)) is None:
            break
        periods.append(period)
        residuals = _subtract_profile(residuals, period)
    return periods


def _standardize_series(values: FloatArray) -> FloatArray:
    """Return a sample of the varying series, with outliers compressed and the linear trend removed."""
    values = values[:, np.fmax.reduce(values) > np.fmin.reduce(values)]
    spread = np.nanstd(values, 0)
    # Sampled in proportion to the spread, so that nearly constant series do not outnumber the others.
    cumulative = np.cumsum(spread) / spread.sum()
    if len(spread) > _MAX_NODES:
        selected = np.unique(np.searchsorted(cumulative, (np.arange(_MAX_NODES) + 0.5) / _MAX_NODES))
        values, spread = values[:, selected], spread[selected]
    series = np.arcsinh((values - np.nanmean(values, 0)) / spread).astype(np.float64)
    time = np.where(np.isnan(series), np.nan, np.arange(len(series))[:, None])
    time -= np.nanmean(time, 0)
    detrended: FloatArray = series - np.nanmean(series, 0) - time * np.nansum(time * series, 0) / np.nansum(time**2, 0)
    return detrended


def _find_strongest_period(series: FloatArray, priors: Sequence[float], found: Sequence[float]) -> float | None:
    length, lags = len(series), np.arange(2, int(len(series) / MIN_CYCLES) + 1)
    if length < 8 or not np.nansum(series**2) > 1e-6 * series.size:
        return None
    correlation = _compute_autocorrelation(series)
    errors = _estimate_standard_errors(series, lags)
    padded, candidates = np.append(correlation, -np.inf), {}
    accepted = []
    for lag, error in zip(lags.tolist(), errors, strict=True):
        if correlation[lag] < padded[lag - lag // 8 - 1 : lag + lag // 8 + 2].max():
            continue
        if (first_peak := _compute_prominence(correlation, lag, 1)) < max(_MIN_PROMINENCE, min(error, 0.3)):
            continue
        period, is_common = _refine_period(correlation, lag, priors, found)
        prominence = _compute_prominence(correlation, period)
        is_significant = min(first_peak, 2 * prominence) > error * (_MIN_COMMON_Z_SCORE if is_common else _MIN_Z_SCORE)
        is_strong = min(prominence, correlation[lag]) > _STRONG_PEAK and (
            is_common or length >= (8 if found else 3) * lag
        )
        # The peak of a moving-average process does not recur at the multiples of its lag.
        recurs = prominence > max(0.4 * first_peak, _MIN_PROMINENCE)
        is_new = period not in found if is_common else not any(_is_multiple(period, other) for other in found)
        if recurs and is_new:
            candidates[period] = prominence
            accepted += [period] * bool(is_significant or is_strong)
    if not accepted:
        return None
    # Every multiple of a period is a peak too, so the shortest divisor of the highest peak comes first.
    best = max(accepted, key=candidates.__getitem__)
    divisors = (period for period in candidates if _is_multiple(best, period))
    return next(
        period for period in divisors if candidates[period] > (0.25 if period in accepted else 0.8) * candidates[best]
    )


def _is_multiple(multiple: float, period: float) -> bool:
    return abs(multiple - round(multiple / period) * period) <= min(0.03 * multiple, 0.15 * period)


def _compute_autocorrelation(series: FloatArray) -> FloatArray:
    """Pooled over the series, and normalized at each lag by the variance of the readings that it pairs."""
    filled, size = np.nan_to_num(series), 2 * len(series)
    values, squares, mask = (np.fft.rfft(array, size, 0) for array in (filled, filled**2, ~np.isnan(series) * 1.0))
    products = np.fft.irfft((values * values.conj()).real.sum(1), size)[: len(series)]
    energy = np.fft.irfft((squares * mask.conj()).real.sum(1), size)[: len(series)]
    correlation: FloatArray = products / np.maximum(energy, 1e-3 * energy[0])
    return correlation


def _compute_prominence(correlation: FloatArray, period: float, max_multiples: int = 12) -> float:
    """The autocorrelation at the multiples of `period`, less its mean over the cycle around each.

    That mean is what a trend or a random walk would give. Each multiple is weighted by its number of pairs.
    """
    length = len(correlation)
    lags = period * np.arange(1, np.clip(int(length / MIN_CYCLES / period), 1, max_multiples) + 1)
    cycles = np.rint(lags[:, None] + np.arange(round(period)) - period // 2).astype(int).clip(max=length - 1)
    peaks = np.interp(lags, np.arange(length), correlation) - correlation[cycles].mean(1)
    return float(np.average(peaks, weights=length - lags))


def _estimate_standard_errors(series: FloatArray, lags: IntArray) -> FloatArray:
    """Bartlett's formula for the prominence at each lag, for the effective number of independent series."""
    filled = np.nan_to_num(series)
    covariance = filled.T @ filled
    series_count = np.trace(covariance) ** 2 / np.square(covariance).sum()
    power = np.square(np.abs(np.fft.rfft(filled, axis=0))).sum(1)
    power /= power.sum()
    # Only frequencies with at least half a cycle per lag affect the prominence.
    tail_sums = np.append(np.square(power)[::-1].cumsum()[::-1], 0)
    variance = 0.5 * tail_sums[np.maximum(len(series) // (2 * lags), 1)] * len(series) / (len(series) - lags)
    errors: FloatArray = np.sqrt(variance / series_count + 1e-12)
    return errors


def _refine_period(
    correlation: FloatArray, lag: int, priors: Sequence[float], found: Sequence[float]
) -> tuple[float, bool]:
    """Return the most prominent period near `lag`, which may be fractional, and whether it is one of `priors`."""
    radius = max(1, 0.04 * lag)
    grid = np.linspace(max(lag - radius, 2), lag + radius, 41).round(2)
    best = max(grid, key=lambda period: _compute_prominence(correlation, period))
    prominence = _compute_prominence(correlation, best)
    for prior in priors:
        if abs(prior - lag) <= radius:
            # Subtracting the profile of a period lowers the peaks at its exact multiples.
            is_multiple = any(prior % period == 0 for period in found) and prior > 25
            if is_multiple or _compute_prominence(correlation, prior) >= 0.9 * prominence:
                return float(prior), True
    return float(round(best) if _compute_prominence(correlation, round(best)) >= 0.97 * prominence else best), False


def _subtract_profile(series: FloatArray, period: float) -> FloatArray:
    """Subtract each series' mean by phase."""
    bin_count = round(period) * (1 if period % 1 == 0 else 4)
    phases = (np.arange(len(series)) * bin_count / period).round().astype(int) % bin_count
    sums, counts = np.zeros((2, bin_count, series.shape[1]))
    np.add.at(sums, phases, np.nan_to_num(series))
    np.add.at(counts, phases, ~np.isnan(series))
    residuals: FloatArray = series - (sums / np.maximum(counts, 1))[phases]
    return residuals
