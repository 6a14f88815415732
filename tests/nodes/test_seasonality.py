from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import graphtide as gt
from graphtide.nodes.forecasting.inputs.encoding import ForecastEncoding
from graphtide.nodes.forecasting.inputs.history import ReadingHistory
from graphtide.nodes.forecasting.inputs.periods import detect_periods
from graphtide.nodes.forecasting.inputs.seasonal_lags import SeasonalLags

from simulated import build_roads, simulate_sensors

PERIOD = 17


def simulate_autoregression(length, node_count, coefficient, seed=0):
    values = np.random.default_rng(seed).normal(size=(length, node_count))
    for step in range(1, length):
        values[step] += coefficient * values[step - 1]
    return values


def simulate_cycles(length, period, node_count=10, seed=1):
    """Three harmonics, with random phases at each node."""
    phases = np.random.default_rng(seed).uniform(0, 2 * np.pi, (3, 1, node_count))
    angles = 2 * np.pi * np.arange(length)[:, None] / period
    return sum(np.sin(harmonic * angles + phase) / harmonic for harmonic, phase in enumerate(phases, 1))


def build_snapshots(values):
    return gt.Snapshots.from_arrays(values, [0], [1])


SERIES = build_snapshots(
    np.resize(np.random.default_rng(0).normal(size=(PERIOD, 10)), (360, 10)) + 0.2 * simulate_autoregression(360, 10, 0)
)


@pytest.fixture(scope="module")
def model():
    return gt.NodeRegressor(window=3, horizon=2, epochs=8, refit=False).fit(SERIES[:300], "value")


@pytest.mark.parametrize(
    ("length", "periods"), [(100, [7]), (400, [37]), (200, [52]), (900, [24, 168]), (500, [10.4]), (600, [9, 31])]
)
def test_periods_are_detected_despite_a_trend_and_missing_readings(length, periods):
    values = sum(simulate_cycles(length, period, seed=seed) for seed, period in enumerate(periods))
    values += 0.4 * simulate_autoregression(length, 10, 0.7) + np.linspace(0, 5, length)[:, None]
    values[np.random.default_rng(0).random(values.shape) < 0.1] = np.nan
    assert sorted(detect_periods(values)) == pytest.approx(periods, abs=0.05)


def test_period_of_mostly_zero_counts_is_detected():
    counts = np.random.default_rng(0).poisson(0.1 * np.exp(simulate_cycles(400, 24, 40)))
    assert detect_periods(counts.astype(float)) == [24]


@pytest.mark.parametrize("coefficient", [0, 0.8, 1])
def test_autoregression_has_no_period(coefficient):
    assert not any(detect_periods(simulate_autoregression(300, 10, coefficient, seed)) for seed in range(3))


@pytest.mark.parametrize("values", [np.ones((50, 3)), np.arange(50.0)[:, None], np.array([[1.0], [2], [np.nan]])])
def test_degenerate_series_have_no_period(values):
    assert detect_periods(values) == []


def test_seasonal_lags_match_a_reference_implementation():
    readings = simulate_autoregression(200, 3, 0).astype(np.float32)[..., None]
    readings[np.random.default_rng(0).random(readings.shape) < 0.2] = np.nan
    lags = SeasonalLags.from_readings(readings, 150, (5,), window=4, horizon=7)
    cycles = readings[150 + 52 - 5 * np.arange(2, 16)]  # The latest cycle is within the horizon.
    np.testing.assert_allclose(lags.means[0, 52], np.nanmean(cycles, 0), atol=1e-6)
    np.testing.assert_allclose(lags.medians[0, 52], np.nanmedian(cycles, 0), atol=1e-6)
    np.testing.assert_equal(lags.get_latest(0, np.array([20]), 7)[0], readings[[166, 167, 168, 169, 170, 166, 167]])


@pytest.mark.parametrize("period", [5, 12, 100])
def test_seasonal_lags_in_training_exclude_their_targets_and_held_out_readings(period):
    readings, window, horizon = simulate_autoregression(400, 2, 0).astype(np.float32)[..., None], 6, 4
    for origin in (10, 110, 290):
        changed = readings.copy()
        changed[origin + 1 : origin + 1 + horizon] = changed[300:] = 1000
        before, after = (
            SeasonalLags.from_readings(array, 0, (period,), window, horizon, 300) for array in (readings, changed)
        )
        times = slice(origin + 1 - window, origin + 1 + horizon)
        np.testing.assert_equal(after.means[:, times], before.means[:, times])
        np.testing.assert_equal(after.medians[:, times], before.medians[:, times])


def test_history_keeps_each_nodes_last_reading_and_yields_to_new_readings():
    readings = np.array([[1, 2], [3, np.nan], [5, np.nan], [7, np.nan]], np.float32)[..., None]
    history = ReadingHistory.from_readings(readings, stop_step=4, length=2)
    merged = history.extend_readings(np.array([[np.nan, 8], [9, 10]], np.float32)[..., None], first_step=3)
    np.testing.assert_equal(merged[..., 0], [[3, 2], [5, np.nan], [7, 8], [9, 10]])


def test_model_beats_the_seasonal_naive_forecast_without_dates(model):
    report = model.report
    assert report.periods == [PERIOD]
    assert report.test["value"].mae < 0.85 * report.baselines["seasonal_naive"].test["value"].mae
    assert f"window 3, horizon 2, seasonal periods {PERIOD}." in str(report)


def test_seasonal_baselines_match_their_definitions(model):
    values, baselines = SERIES.values[..., 0], model.evaluate(SERIES).baselines
    cycles = np.stack([values[300 - PERIOD * cycle : 360 - PERIOD * cycle] for cycle in range(1, 15)])
    for name, forecast in (("seasonal_naive", cycles[0]), ("seasonal_median", np.median(cycles, 0))):
        assert baselines[name]["value"].mae == pytest.approx(np.abs(forecast - values[300:]).mean(), rel=1e-4)


def test_stored_history_replaces_earlier_readings_after_a_reload_and_an_update(model, tmp_path):
    model.save(tmp_path)
    loaded = gt.load(tmp_path)
    pd.testing.assert_frame_equal(loaded.predict(SERIES[300:], start=300), model.predict(SERIES, start=300), atol=1e-5)
    loaded.partial_fit(SERIES[300:330])
    pd.testing.assert_frame_equal(loaded.predict(), loaded.predict(SERIES[:330]), atol=1e-5)


def test_seasonal_forecasts_do_not_leak_later_readings(model):
    values = SERIES.values.copy()
    values[320:] = 1000
    before, after = (model.predict(series, start=300) for series in (SERIES, replace(SERIES, values=values)))
    is_earlier = before["time"] - before["step"] < 320
    pd.testing.assert_frame_equal(after[is_earlier], before[is_earlier], check_exact=True)


def test_node_without_recent_readings_gets_its_seasonal_median(model):
    values = SERIES.values.copy()
    values[340:, 4] = np.nan
    table = model.predict(replace(SERIES, values=values)).query("node == '4'")
    assert table["note"].tolist() == ["no_recent_readings"] * 2
    np.testing.assert_allclose(table["value"], SERIES.values[360 - PERIOD : 362 - PERIOD, 4, 0], atol=0.7)


def test_named_periods_replace_the_detected_ones():
    settings = gt.ForecastSettings(window=3, periods=(5, 2 * PERIOD))
    assert ForecastEncoding.fit(SERIES, ["value"], [], settings).seasonal_periods == (2 * PERIOD, 5)
    with pytest.raises(gt.InputError, match="periods has 34, but the training split has only 30"):
        ForecastEncoding.fit(SERIES[:30], ["value"], [], settings)
    with pytest.raises(gt.InputError, match="periods requires"):
        gt.NodeRegressor(periods=[7], seasonal_lags=False)


@pytest.mark.parametrize(
    ("step", "expected"),
    [("6h", [[8, 9, 10, 11], [4, 5, 6, 7], [12, 13, 14, 15]]), ("D", [[2], [1], [3]]), ("7D", [[0]] * 3)],
)
def test_holiday_flags_cover_the_local_day_and_its_neighbors(step, expected):
    times = pd.date_range("2024-10-25", periods=20, freq=step).tz_localize("Europe/Rome")  # The 27th has 25 hours.
    frame = simulate_sensors(20).assign(time=times.tz_localize(None).repeat(6))
    snapshots = gt.read_snapshots(frame, build_roads(), time_zone="Europe/Rome")
    settings = gt.ForecastSettings(window=2, periods=(), holidays="2024-10-27")
    flags = ForecastEncoding.fit(snapshots, ["speed"], [], settings).compute_phase_features(snapshots, settings)
    assert [np.flatnonzero(column).tolist() for column in flags.T] == expected
