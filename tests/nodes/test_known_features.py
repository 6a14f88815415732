"""Known features, holidays and node features, on simulated sales that depend on all three."""

import json

import numpy as np
import pandas as pd
import pytest

import graphtide as gt
from graphtide.cli import main

from simulated import build_roads

DAYS = pd.date_range("2024-01-01", periods=163)
HOLIDAYS = DAYS[[5, 14, 20, 33, 41, 58, 64, 77, 90, 99, 108, 120, 131, 146, 161]]
STORES = pd.DataFrame({"node": [f"s{index}" for index in range(12)], "format": ["outlet", "kiosk"] * 6})


def simulate_sales():
    """A promotion adds 30 at an outlet and 10 at a kiosk. A holiday subtracts 20."""
    rng, frame = np.random.default_rng(0), pd.DataFrame({"time": DAYS}).merge(STORES, "cross")
    frame["promotion"] = (rng.random(len(frame)) < 0.3).astype(float)
    uplift = frame["promotion"] * np.where(frame["format"] == "outlet", 30, 10)
    return frame.assign(sales=50 + uplift - 20 * frame["time"].isin(HOLIDAYS) + rng.normal(size=len(frame)))


SALES = simulate_sales().drop(columns="format")
PAST, FUTURE = SALES[SALES["time"] < DAYS[160]], SALES[SALES["time"] >= DAYS[160]]
PLAN = FUTURE.assign(sales=np.nan)


@pytest.fixture(scope="module")
def model():
    snapshots = gt.read_snapshots(pd.concat([PAST, PLAN]), build_roads(12), node_table=STORES)
    settings = {"window": 7, "horizon": 2, "epochs": 25, "learning_rate": 0.02, "refit": False}
    regressor = gt.NodeRegressor(holidays=HOLIDAYS, node_embeddings=False, **settings)
    return regressor.fit(snapshots, "sales", known_features="promotion")


def test_forecast_follows_the_last_target_and_uses_the_future_rows(model):
    table = model.predict()
    assert table["time"].unique().tolist() == DAYS[160:162].tolist()
    joined = table.merge(FUTURE, on=["time", "node"])
    assert (joined["sales_x"] - joined["sales_y"]).abs().mean() < 3
    assert model.report.snapshots == 160
    assert model.report.test["sales"].mae < 0.3 * model.report.baselines["ridge"].test["sales"].mae


def test_changed_plan_changes_the_forecast_by_the_node_features(model):
    promoted, regular = (model.predict(PLAN.assign(promotion=value)).query("step == 1") for value in (1, 0))
    uplift = (promoted["sales"] - regular["sales"]).set_axis(promoted["node"])
    assert uplift["s0"] == pytest.approx(30, abs=6)
    assert uplift["s1"] == pytest.approx(10, abs=6)
    converted = model.predict(PLAN.assign(promotion=1), node_table=STORES[1:2].assign(format="outlet"))
    assert converted["sales"][1] > promoted["sales"][1] + 5


def test_future_rows_survive_a_reload_and_an_update(model, tmp_path):
    model.save(tmp_path)
    loaded = gt.load(tmp_path)
    pd.testing.assert_frame_equal(loaded.predict(), model.predict())
    assert loaded.evaluate(FUTURE).model["sales"].forecasts == 3 * 12 * 2
    with pytest.raises(gt.InputError, match="up to 2024-06-08"):
        loaded.partial_fit(PLAN)
    assert loaded.partial_fit(FUTURE[:12]).predict()["time"].unique().tolist() == DAYS[161:].tolist()


def test_future_rows_need_no_dated_edges_but_later_readings_do():
    edges = build_roads(12).merge(pd.DataFrame({"time": DAYS[130:160]}), "cross")
    snapshots = gt.read_snapshots(pd.concat([PAST[-360:], PLAN[:12]]), edges)
    model = gt.NodeRegressor(horizon=2, epochs=1, refit=False).fit(snapshots, "sales", known_features="promotion")
    assert model.predict(PLAN)["time"].min() == DAYS[160]
    with pytest.raises(gt.InputError, match="ends at 2024-06-08"):
        model.predict(pd.concat([FUTURE[:12], PLAN[12:]]))


def test_missing_future_values_are_rejected(model):
    with pytest.raises(gt.InputError, match="'promotion' has no value at 2024-06-12"):
        model.predict(FUTURE[:24])
    with pytest.raises(gt.InputError, match="'sales' is a target"):
        gt.NodeRegressor().fit(gt.read_snapshots(PAST), "sales", known_features="sales")


def test_explanation_names_the_promotion_and_the_holiday(model):
    promoted = model.explain("s0", PLAN.assign(promotion=1))
    assert (promoted.inputs[0].input, promoted.inputs[0].effect > 10) == ("future values of promotion", True)
    effects = {row.input: row.effect for row in model.explain("s0", step=2).inputs}
    assert effects["holidays"] == pytest.approx(-20, abs=6)


def test_commands_accept_known_features_and_explain_a_forecast(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    PAST[-360:].to_csv("sales.csv", index=False)
    PLAN.to_csv("plan.csv", index=False)
    options = "--known-features promotion --holidays 2024-05-26 --periods 7 --horizon 2 --epochs 1 --no-refit"
    assert main(f"train nodes sales.csv --target sales {options} -o model".split()) == 0
    assert "window 3, horizon 2, seasonal periods 7." in capsys.readouterr().out
    assert main(["predict", "model"]) == 1
    assert "'promotion' has no value at 2024-06-09" in capsys.readouterr().err
    assert main(["predict", "model", "plan.csv", "-o", "out.csv"]) == 0
    assert main(["explain", "model", "s3", "--step", "2", "--json", "--readings", "plan.csv"]) == 0
    expected = pd.read_csv("out.csv").query("node == 's3' and step == 2")["sales"].item()
    assert json.loads(capsys.readouterr().out)["forecast"] == pytest.approx(expected)
    assert main(["explain", "model", "s3", "s4"]) == 1
    assert "DST does not apply" in capsys.readouterr().err
