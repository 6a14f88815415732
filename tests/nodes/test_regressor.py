import numpy as np
import pandas as pd
import pytest
import torch

import graphtide as gt
from graphtide.nodes import training
from graphtide.nodes.forecasting.report import ErrorAccumulator
from graphtide.nodes.models.idgnn.network import Batch

from simulated import build_roads, simulate_sensors

READINGS = simulate_sensors(100)
TIMES = READINGS["time"].unique()
PAST, LATER = READINGS[READINGS["time"] < TIMES[80]], READINGS[READINGS["time"] >= TIMES[80]]


@pytest.fixture(autouse=True)
def shorten_refit(monkeypatch):
    monkeypatch.setattr(training, "_MIN_REFIT_STEPS", 1)


def fit_regressor(readings=PAST, edges=None, target="speed", **settings):
    snapshots = gt.read_snapshots(readings, build_roads() if edges is None else edges)
    return gt.NodeRegressor(**{"window": 4, "epochs": 2} | settings).fit(snapshots, target, "rain")


@pytest.fixture(scope="module")
def model():
    return fit_regressor(target=["speed", "rain"], horizon=3, interval=0.8)


@pytest.fixture(scope="module")
def rolling_forecasts(model):
    return model.predict(READINGS, start=TIMES[80])


def test_model_beats_univariate_baselines_by_using_the_graph():
    report = fit_regressor(
        simulate_sensors(400, node_count=20), build_roads(20), epochs=25, interval=0.9, refit=False
    ).report
    assert report.test["speed"].mae < 0.65 * min(baseline.test["speed"].mae for baseline in report.baselines.values())
    assert 0.85 < report.test["speed"].coverage < 0.95
    assert f"90% intervals covered {report.test['speed'].coverage:.1%}" in str(report)


def test_predict_defaults_to_the_horizon_after_the_last_reading(model):
    table = model.predict()
    assert table.columns.tolist() == "time node step speed speed_low speed_high rain rain_low rain_high".split()  # noqa: SIM905
    assert table["time"].tolist() == np.repeat(TIMES[80:83], 6).tolist()
    assert table["step"].tolist() == np.repeat([1, 2, 3], 6).tolist()
    assert (table["rain_low"] >= 0).all()
    assert table["speed"].between(20, 100).all()
    assert table["speed"].between(table["speed_low"], table["speed_high"]).all()


def test_rolling_forecasts_cover_every_time_node_and_step(model, rolling_forecasts):
    assert len(rolling_forecasts.drop_duplicates(["time", "node", "step"])) == len(rolling_forecasts) == 20 * 6 * 3
    assert set(rolling_forecasts["time"]) == set(TIMES[80:])
    pd.testing.assert_frame_equal(model.predict(LATER, start=TIMES[80]), rolling_forecasts, atol=1e-4)


def test_forecasts_do_not_leak_later_readings_or_edges():
    dated_edges = pd.concat([build_roads().assign(time=time, weight=1.0) for time in TIMES], ignore_index=True)
    model, now = fit_regressor(edges=dated_edges, horizon=2), TIMES[90]
    changed = READINGS.assign(speed=READINGS["speed"].mask(READINGS["time"] >= now, 1000))
    rewired = dated_edges.assign(dst=dated_edges["dst"].mask(dated_edges["time"] >= now, "s0"))
    before, *after = (
        model.predict(*tables, start=TIMES[80])
        for tables in ((READINGS, dated_edges), (changed, dated_edges), (READINGS, rewired))
    )
    is_earlier = before["time"] - pd.to_timedelta(before["step"], "h") < now
    for table in after:
        pd.testing.assert_frame_equal(table[is_earlier], before[is_earlier])
        assert not np.allclose(table["speed"][~is_earlier], before["speed"][~is_earlier])


def test_evaluate_matches_metrics_computed_from_predictions(model, rolling_forecasts):
    evaluation, joined = (
        model.evaluate(LATER),
        rolling_forecasts.merge(READINGS, on=["time", "node"], suffixes=("", "_true")),
    )
    errors, wide = joined["speed"] - joined["speed_true"], READINGS.pivot(index="time", columns="node", values="speed")
    assert evaluation.model["speed"].mae == pytest.approx(errors.abs().mean())
    assert evaluation.model["speed"].rmse == pytest.approx((errors**2).mean() ** 0.5)
    assert (
        evaluation.model["speed"].coverage
        == joined["speed_true"].between(joined["speed_low"], joined["speed_high"]).mean()
    )
    for name, baseline in (("last_value", wide), ("window_mean", wide.rolling(4).mean())):
        expected = np.mean([(baseline.shift(step) - wide)[80:].abs() for step in (1, 2, 3)])
        assert evaluation.baselines[name]["speed"].mae == pytest.approx(expected, rel=1e-5)
    assert evaluation == model.evaluate(LATER)


def test_ridge_baseline_fits_a_linear_recurrence():
    frame = simulate_sensors(200).assign(speed=lambda frame: 50 + 9 * np.sin(frame.index // 6 + frame.index % 6))
    assert fit_regressor(frame, horizon=2, epochs=1).report.baselines["ridge"].test["speed"].mae < 0.01


def test_missing_readings_are_masked():
    sparse_readings = PAST.sample(frac=0.8, random_state=0)
    sparse_readings = sparse_readings[
        (sparse_readings["time"] != TIMES[40])
        & ((sparse_readings["node"] != "s5") | (sparse_readings["time"] < TIMES[70]))
    ]
    model = fit_regressor(sparse_readings.assign(speed=sparse_readings["speed"] + 1e4))
    assert model.report.test["speed"].mae < 30
    table = model.predict()
    assert table["speed"].between(1e4, 1e4 + 120).all()
    assert table["node"].tolist() == ["s0", "s1", "s2", "s3", "s4"]


def test_predict_accepts_new_nodes_and_larger_edge_weights(model):
    table = model.predict(simulate_sensors(100, node_count=9)[-45:], build_roads(9).assign(weight=1e9))
    assert table["node"].nunique() == 9
    assert np.isfinite(table["speed"]).all()


def test_test_split_does_not_affect_the_weights():
    changed = PAST.assign(speed=PAST["speed"] * np.where(PAST["time"] >= TIMES[70], 1000, 1))
    split_settings = {"validation_from": TIMES[55], "test_from": TIMES[70], "refit": False, "horizon": 3}
    first, second = (fit_regressor(frame, **split_settings) for frame in (PAST, changed))
    torch.testing.assert_close(first.network.state_dict(), second.network.state_dict(), rtol=0, atol=0)
    assert first.report.validation == second.report.validation


def test_forecasts_are_invariant_to_row_order_and_units():
    expected = fit_regressor().predict()
    pd.testing.assert_frame_equal(
        fit_regressor(PAST.sample(frac=1, random_state=0)).predict(), expected, check_exact=True
    )
    scaled = fit_regressor(PAST.assign(speed=PAST["speed"] * 1e-6 + 1e3)).predict()
    np.testing.assert_allclose((scaled["speed"] - 1e3) * 1e6, expected["speed"], atol=0.01)


def test_save_and_load_round_trip(model, rolling_forecasts, tmp_path):
    model.save(tmp_path / "model")
    loaded = gt.load(tmp_path / "model")
    pd.testing.assert_frame_equal(loaded.predict(READINGS, start=TIMES[80]), rolling_forecasts, check_exact=True)
    assert (loaded.report, loaded.evaluate(LATER), repr(loaded)) == (model.report, model.evaluate(LATER), repr(model))


def test_loss_does_not_broadcast(model, monkeypatch):
    values = torch.tensor([1.0, 2.0, 3.0])
    monkeypatch.setattr(model.network, "compute_outputs", lambda *_: values.view(1, 3, 1))
    batch = Batch(*[None] * 5, targets=values.view(1, 3), loss_weights=torch.ones(1, 3))
    assert model.network.compute_loss(torch.zeros(1, 3, 16), batch) == 0


def test_mape_excludes_zero_targets():
    sums = ErrorAccumulator()
    sums.add_forecasts(np.array([0.0, 100.0]), np.array([5.0, 110.0]))
    assert (sums.compute_metrics().mape, sums.compute_metrics().mape_left_out) == (10, 1)


@pytest.mark.parametrize("trainer", ["exact", "bilevel"])
def test_each_trainer_learns_with_a_small_warm_start_cache(trainer, monkeypatch):
    monkeypatch.setattr(training, "WARM_START_CACHE_BYTES", 4000)
    model = fit_regressor(trainer=trainer, epochs=8, learning_rate=0.02, refit=False)
    assert model.report.epochs[-1].train_loss < 0.8 * model.report.epochs[0].train_loss
    assert model.network.idgnn.layer_weights.abs().sum(-1).max() <= 0.95 + 1e-6


NON_DEFAULT_SETTINGS = {
    "preset": "paper",
    "seed": 1,
    "window": 3,
    "epochs": 1,
    "batch_size": 3,
    "learning_rate": 0.02,
    "weight_decay": 5,
    "dropout": 0.3,
    "trainer": "bilevel",
    "width": 6,
    "head_width": 5,
    "activation": "tanh",
    "normalization": "symmetric",
    "kappa": 0.3,
    "tolerance": 0.5,
    "horizon": 2,
    "validation_from": TIMES[40],
    "loss": "l2",
    "recency": 1,
} | {name: not value for name, value in gt.ForecastSettings() if isinstance(value, bool)}


@pytest.mark.parametrize("name", NON_DEFAULT_SETTINGS)
def test_every_setting_changes_the_forecasts(name):
    weighted_edges = build_roads().assign(weight=np.arange(1, 7))
    expected, changed = (
        fit_regressor(edges=weighted_edges, **settings).predict()["speed"][:6]
        for settings in ({}, {name: NON_DEFAULT_SETTINGS[name]})
    )
    assert not expected.equals(changed)


def test_remaining_settings_take_effect():
    assert set(gt.ForecastSettings.model_fields) - set(NON_DEFAULT_SETTINGS) == {
        "patience",
        "max_sweeps",
        "interval",
        "test_from",
    }
    report = fit_regressor(epochs=500, patience=1, test_from=TIMES[75]).report
    assert len(report.epochs) < 500
    assert report.test["speed"].forecasts == 5 * 6
    with pytest.raises(gt.ConvergenceError):
        fit_regressor(max_sweeps=1)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda _: gt.NodeRegressor(), "needs a window"),
        (lambda _: fit_regressor(window=78), "too few"),
        (lambda _: fit_regressor(target="sped"), "no numeric column 'sped'"),
        (lambda _: fit_regressor(PAST.rename(columns={"speed": "step"}), target="step"), "is reserved"),
        (lambda _: fit_regressor(validation_from=TIMES[70], test_from=TIMES[60]), "in that order"),
        (
            lambda _: fit_regressor(PAST.assign(speed=PAST["speed"].mask(PAST["time"] > TIMES[60]))),
            "test split has no reading",
        ),
        (lambda model: model.predict(READINGS, start=TIMES[79]), "was trained on the readings up to"),
        (lambda model: model.predict(start=TIMES[80]), "nothing to forecast"),
        (lambda _: gt.NodeRegressor(window=2).fit(PAST, "speed"), "read_snapshots"),
        (
            lambda _: fit_regressor(edges=build_roads().assign(time=TIMES[79])).predict(
                READINGS, build_roads().assign(time=TIMES[79])
            ),
            "edges of that range",
        ),
        (
            lambda _: fit_regressor(PAST.assign(rain=PAST["rain"][:200]), target=["speed", "rain"], interval=0.8),
            "'rain' has too",
        ),
        (lambda model: model.evaluate(READINGS[-6:]), "No node has a reading"),
        (lambda model: model.predict(READINGS[-6:], start=TIMES[99]), "No node has a reading"),
        (
            lambda model: model.predict(LATER.assign(speed=1e300)),
            r"'speed' has the value 1e\+300 for node 's0' at 2024-03-04",
        ),
        (
            lambda _: fit_regressor(PAST.assign(rain=PAST["rain"].mask(PAST["time"] == TIMES[79], -1e39))),
            "'rain' .* too large",
        ),
        (lambda _: fit_regressor(PAST.assign(speed=PAST["speed"] * 1e306)), "'speed' .* too large"),
        (lambda model: model.evaluate(PAST), "nothing to forecast"),
    ],
)
def test_invalid_input_raises(model, call, message):
    with pytest.raises(gt.InputError, match=message):
        call(model)
