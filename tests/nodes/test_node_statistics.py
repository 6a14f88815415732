import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

import graphtide as gt
from graphtide.nodes import training
from graphtide.nodes.forecasting.inputs.dataset import ForecastDataset
from graphtide.nodes.forecasting.inputs.encoding import ForecastEncoding
from graphtide.nodes.forecasting.inputs.lags import normalize_lags
from graphtide.nodes.forecasting.inputs.leading_indicators import LeadingIndicators
from graphtide.nodes.forecasting.inputs.node_statistics import NodeStatistics

from simulated import build_roads, simulate_sensors

SELF_LOOPS = build_roads().assign(dst=build_roads()["src"])

# The step decoder has the same information as the seasonal profiles.
WITHOUT_DECODER = dict.fromkeys(("seasonal_lags", "node_embeddings", "neighbor_features"), False)


def simulate_seasonal_sensors(steps=400, nodes=6):
    """Simulated sensors. Each lags its predecessor, and has its own daily seasonality."""
    frame, pattern = simulate_sensors(steps, nodes), np.random.default_rng(1).normal(size=24 * nodes)
    return frame.assign(speed=frame["speed"] + 5 * np.resize(pattern, len(frame)))


READINGS = simulate_seasonal_sensors()
TIMES = READINGS["time"].unique()
PAST = READINGS[READINGS["time"] < TIMES[350]]


@pytest.fixture(autouse=True)
def shorten_refit(monkeypatch):
    monkeypatch.setattr(training, "_MIN_REFIT_STEPS", 1)


def fit_regressor(readings=PAST, **settings):
    model = gt.NodeRegressor(**{"window": 4, "epochs": 2} | settings)
    return model.fit(gt.read_snapshots(readings, SELF_LOOPS), "speed")


def build_dataset(snapshots, encoding=None):
    settings = gt.ForecastSettings(window=4)
    encoding = encoding or ForecastEncoding.fit(snapshots, ["speed"], [], settings)
    return ForecastDataset.from_snapshots(snapshots, encoding, settings).fit_statistics(len(snapshots))


@pytest.fixture(scope="module")
def model():
    model = fit_regressor(horizon=2, refit=False)
    assert model._model.statistics.profile
    assert model._model.statistics.indicators
    return model


@pytest.mark.parametrize("setting", ["profiles", "leaders"])
def test_each_node_statistic_lowers_the_test_error(setting):
    mae_with, mae_without = (
        fit_regressor(epochs=15, refit=False, **WITHOUT_DECODER, **{setting: enabled}).report.test["speed"].mae
        for enabled in (True, False)
    )
    assert mae_with < 0.92 * mae_without


def test_paper_preset_has_no_node_statistics():
    assert fit_regressor(preset="paper", epochs=1, refit=False)._model.statistics[1:3] == (None, None)


def test_held_out_readings_do_not_affect_statistics_or_weights():
    changed = PAST.assign(speed=PAST["speed"].mask(PAST["time"] >= TIMES[250], PAST["rain"]))
    first, second = (
        fit_regressor(frame, validation_from=TIMES[250], refit=False, epochs=1) for frame in (PAST, changed)
    )
    np.testing.assert_equal(first._model.statistics[1:3], second._model.statistics[1:3])
    torch.testing.assert_close(first.network.state_dict(), second.network.state_dict(), rtol=0, atol=0)


def test_node_statistics_do_not_leak_later_readings(model):
    changed = READINGS.assign(speed=READINGS["speed"].mask(READINGS["time"] >= TIMES[360], 1000))
    before, after = (model.predict(frame, start=TIMES[350]) for frame in (READINGS, changed))
    is_earlier = before["time"] <= TIMES[360]
    pd.testing.assert_frame_equal(after[is_earlier], before[is_earlier], check_exact=True)


@pytest.mark.parametrize("step", ["1min", "7min", "h", "D", "W", "MS"])
def test_seasonal_mean_in_training_excludes_its_own_target(step):
    steps = {"1min": 4400, "7min": 900}.get(step, 200)
    frame = simulate_sensors(steps, 2).assign(time=pd.date_range("1990-01-01", periods=steps, freq=step).repeat(2))
    snapshots, now = gt.read_snapshots(frame, build_roads(2)), steps // 2
    before, values = build_dataset(snapshots), snapshots.values.copy()
    values[now - 1 : now + 2] += 100
    after = build_dataset(replace(snapshots, values=values), before.encoding)
    assert np.isfinite(before.seasonal_means).all()
    np.testing.assert_allclose(after.seasonal_means[now], before.seasonal_means[now], atol=1e-3)
    assert np.abs(after.seasonal_means - before.seasonal_means).max() > 0.1


def test_seasonal_mean_downweights_the_other_day_type():
    snapshots = gt.read_snapshots(PAST.sample(frac=0.9, random_state=0), SELF_LOOPS)
    dataset, speeds = build_dataset(snapshots), snapshots.values[350 % 24 :: 24, :, 0]
    weekends = pd.DatetimeIndex(TIMES[350 % 24 : 351 : 24]).day_of_week >= 5
    weights = np.where(weekends[:-1] == weekends[-1], 1, 0.2)[:, None] * ~np.isnan(speeds)
    expected = np.nansum(weights * speeds, 0) / weights.sum(0)
    np.testing.assert_allclose(
        dataset.encoding.scaler.inverse_transform(dataset.seasonal_means[-1])[:, 0], expected, rtol=0.005
    )


def test_top_indicator_is_the_upstream_node():
    indicators = build_dataset(gt.read_snapshots(simulate_sensors(400), SELF_LOOPS)).statistics.indicators
    assert indicators.indicator_nodes[:, 0, 0].tolist() == [5, 0, 1, 2, 3, 4]


@pytest.mark.parametrize("case", ["noise", "bursts", "constant", "one node"])
def test_unrelated_series_have_no_indicators(case):
    noise = np.random.default_rng(0).normal(size=(200, 300, 1)).astype(np.float32)
    values = {"noise": noise, "bursts": noise * (noise > 2.3), "constant": 0 * noise, "one node": noise[:, :1]}[case]
    assert not LeadingIndicators.are_informative(values, 4, np.full(1, 0.1, np.float32))


@pytest.mark.parametrize("window", [1, 4])
def test_indicator_features_match_a_reference_implementation(window):
    rng = np.random.default_rng(0)
    values = rng.normal(size=(4, 5, 3)).astype(np.float32)
    values[:, 2] = np.nan
    lags = normalize_lags(values, np.array([3]), window, np.ones(3, np.float32))
    indicators = LeadingIndicators(rng.integers(5, size=(5, 2, 3)), rng.random((5, 2, 3), np.float32))
    expected = np.zeros((5, 2, 5))
    for (node, target, rank), source in np.ndenumerate(indicators.indicator_nodes):
        node_values, source_values = values[-window:, node, target], values[-window:, source, target][::-1]
        if source != 2:
            deviations = np.append(source_values - source_values.mean(), [0, 0])[:3]
            scale = lags.scale[0, node, target]
            inputs = [*deviations / scale, (source_values[0] - np.nan_to_num(node_values.mean())) / scale, 1]
            expected[node, target] += indicators.indicator_weights[node, target, rank] * np.array(inputs)
    np.testing.assert_allclose(indicators.compute_features(lags)[0], expected.reshape(5, -1), atol=1e-5)


def test_statistics_are_reindexed_when_a_new_node_sorts_first(model):
    new_node = READINGS[READINGS["node"] == "s0"].assign(node="a")
    original, extended = (
        model._build_dataset(model._merge_tables(READINGS, None)),
        model._build_dataset(model._merge_tables(pd.concat([READINGS, new_node]), None)),
    )
    first, second = (dataset.build_batch(np.arange(1)).skip_features[0] for dataset in (original, extended))
    torch.testing.assert_close(second[1:], first)
    assert not second[0, 9:18].any()  # after the lags and their statistics
    assert extended.statistics.embedding_rows.tolist() == list(range(-1, 6))
    assert np.isfinite(model.predict(pd.concat([READINGS, new_node]))["speed"]).sum() == 7 * 2


def test_update_extends_the_profile_and_survives_a_reload(tmp_path):
    later = pd.concat([READINGS[len(PAST) :], READINGS[len(PAST) :: 6].assign(node="a")])
    model = fit_regressor(epochs=1).partial_fit(later)
    expected = build_dataset(
        gt.read_snapshots(pd.concat([PAST, later]), SELF_LOOPS)[:-4], model._model.encoding
    ).statistics
    np.testing.assert_allclose(model._model.statistics.profile, expected.profile, atol=1e-4)
    model.save(tmp_path)
    pd.testing.assert_frame_equal(gt.load(tmp_path).predict(), model.predict(), check_exact=True)


def test_statistics_that_mismatch_the_nodes_are_rejected(model, tmp_path):
    statistics = model._model.statistics
    out_of_range = statistics.indicators._replace(indicator_nodes=statistics.indicators.indicator_nodes + 6)
    statistics._replace(indicators=out_of_range).save(tmp_path)
    with pytest.raises(ValueError, match="indicators do not match"):
        NodeStatistics.load(tmp_path, statistics.nodes, model._model.encoding)
    with pytest.raises(ValueError, match="profiles do not match"):
        NodeStatistics.load(tmp_path, statistics.nodes[1:], model._model.encoding)


def test_format_1_model_loads_without_statistics_and_trains_incrementally(tmp_path):
    directory = shutil.copytree(Path(__file__).parents[1] / "saved/format-1/forecasts", tmp_path / "model")
    legacy_model = gt.load(directory)
    assert (legacy_model.settings.profiles, legacy_model.settings.leaders) == (False, False)
    legacy_model.partial_fit(simulate_sensors(200)).save(directory)
    assert gt.load(directory).settings == legacy_model.settings
    pd.testing.assert_frame_equal(gt.load(directory).predict(), legacy_model.predict())
