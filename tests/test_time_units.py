"""Dates and Unix times of any unit train the same models."""

import numpy as np
import pandas as pd
import pytest

import graphtide as gt
from graphtide.nodes import training

from simulated import build_roads, simulate_messages, simulate_sensors, skip_ranking


@pytest.mark.parametrize("preset", ["default", "paper"])
@skip_ranking()
def test_link_model_does_not_depend_on_the_time_unit(preset):
    table = simulate_messages(400)[["src", "dst", "time"]]
    milliseconds = 1_700_000_000_000 + np.sort(np.random.default_rng(0).integers(10**10, size=len(table)))
    pairs, scores = table[["src", "dst"]][:50], []
    for time in (milliseconds, milliseconds * 1000, pd.to_datetime(milliseconds, unit="ms")):
        model = gt.LinkPredictor(preset=preset, epochs=2, threads=1).fit(gt.read_events(table.assign(time=time)))
        scores.append(model.score(pairs)["score"].tolist())
    assert scores[0] == scores[1] == scores[2]


def forecast_speeds(readings):
    model = gt.NodeRegressor(window=4, epochs=1, threads=1).fit(gt.read_snapshots(readings, build_roads()), "speed")
    return model.predict()


def test_calendar_features_follow_local_time_in_any_unit(monkeypatch):
    monkeypatch.setattr(training, "_MIN_REFIT_STEPS", 1)
    readings = simulate_sensors(120)
    expected, dates = forecast_speeds(readings)["speed"].tolist(), readings["time"]
    for time in (dates.dt.as_unit("ms").astype(int), dates.dt.tz_localize("Asia/Tokyo")):
        assert forecast_speeds(readings.assign(time=time))["speed"].tolist() == expected


@pytest.mark.parametrize(
    ("times", "next_time"),
    [
        (pd.bdate_range(end="2024-03-01", periods=120), "2024-03-04"),
        # The readings end in the hour that daylight saving repeats.
        (pd.date_range(end="2024-10-27 01:00Z", periods=200, freq="30min").tz_convert("CET"), "2024-10-27 01:30Z"),
    ],
)
def test_forecast_continues_the_calendar(times, next_time, monkeypatch):
    monkeypatch.setattr(training, "_MIN_REFIT_STEPS", 1)
    forecast = forecast_speeds(simulate_sensors(len(times)).assign(time=times.repeat(6)))
    assert (forecast["time"] == pd.Timestamp(next_time)).all()
    assert np.isfinite(forecast["speed"]).all()
