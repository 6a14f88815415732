from copy import deepcopy

import numpy as np
import pandas as pd
import pytest

import graphtide as gt
from graphtide.nodes.time_outliers import check_time_outliers

from simulated import build_roads, simulate_contacts, simulate_sensors

READINGS = simulate_sensors(60)
PAST, LATER = READINGS[:240], READINGS[240:]
LOG, LABELS = simulate_contacts()
NEXT_LOG = LOG.assign(time=LOG["time"] + pd.Timedelta("4D"))
SENSOR_LABELS = {"s0": "a", "s1": "b", "s2": "a", "s3": "b", "s4": "a"}


def shift_times(rows, days):
    return rows.assign(time=rows["time"] + pd.Timedelta(days=days))


def fit_regressor(readings):
    # The default split is by time, so the validation split could fall within a pause.
    splits = {"validation_from": str(readings["time"].iloc[170]), "test_from": str(readings["time"].iloc[200])}
    model = gt.NodeRegressor(window=4, epochs=1, refit=False, **splits)
    return model.fit(gt.read_snapshots(readings, build_roads()), "speed")


def fit_reading_classifier(readings):
    model = gt.NodeClassifier(epochs=1, refit=False)
    return model.fit(gt.read_snapshots(readings, build_roads()), SENSOR_LABELS, "speed")


def fit_edge_classifier(log):
    return gt.NodeClassifier(epochs=1, refit=False).fit(gt.read_events(log).snapshots("1d"), LABELS[:21])


@pytest.fixture(scope="module")
def fitted_models():
    return fit_regressor(PAST), fit_reading_classifier(PAST), fit_edge_classifier(LOG)


@pytest.fixture
def calls(fitted_models):
    """Every method that reads times, with valid rows for it."""
    regressor, reading_classifier, edge_classifier = deepcopy(fitted_models)
    return [
        (fit_regressor, PAST),
        (regressor.predict, LATER),
        (lambda rows: regressor.predict(gt.read_snapshots(rows)), LATER),
        (regressor.evaluate, LATER),
        (regressor.partial_fit, LATER),
        (fit_reading_classifier, PAST),
        (reading_classifier.predict, LATER),
        (lambda rows: reading_classifier.evaluate({"s5": "b"}, rows), LATER),
        (lambda rows: reading_classifier.partial_fit(readings=rows), LATER),
        (fit_edge_classifier, LOG),
        (lambda rows: edge_classifier.predict(edges=rows), NEXT_LOG),
        (lambda rows: edge_classifier.predict(gt.read_events(rows).snapshots("1d")), NEXT_LOG),
        (lambda rows: edge_classifier.evaluate(LABELS, edges=rows), NEXT_LOG),
        (lambda rows: edge_classifier.partial_fit(edges=rows), NEXT_LOG),
    ]


@pytest.mark.parametrize("days", [365, 30, -365])
def test_every_method_rejects_an_outlier_and_names_its_time(calls, days):
    for call, rows in calls:
        outlier = shift_times(rows[-1:], days)
        message = f"(The time|The edges replace the model's from) {outlier['time'].iloc[0]:%Y-%m-%d}"
        with pytest.raises(gt.InputError, match=message):
            call(pd.concat([rows, outlier]))


def test_every_method_accepts_a_long_pause(calls):
    for call, rows in calls:
        is_before = rows["time"] < rows["time"].median()
        call(pd.concat([rows[is_before], shift_times(rows[~is_before], 365)]))


def test_forecast_continues_after_a_long_pause(fitted_models):
    rows = shift_times(LATER[:12], 365)
    forecasts = deepcopy(fitted_models[0]).partial_fit(rows).predict()
    assert set(forecasts["time"]) == {rows["time"].max() + pd.Timedelta("1h")}


def test_wide_row_is_an_outlier_although_it_is_a_whole_snapshot():
    wide = PAST.pivot(index="time", columns="node", values="speed").reset_index()
    for shifts in ([365], [-365], [365, 730], [-365, 365]):
        table = pd.concat([wide, *(shift_times(wide[-1:], days) for days in shifts)])
        with pytest.raises(gt.InputError, match="looks mistyped"):
            check_time_outliers(gt.read_snapshots(table, format="wide"), 4)


def test_gap_of_a_year_is_detected_within_a_longer_window():
    times = [*pd.date_range("2020-01-01", periods=30, freq="MS").repeat(3), pd.Timestamp("2023-06-01")]
    table = pd.DataFrame({"time": times, "node": [*"abc" * 30, "a"], "sales": 1.0})
    with pytest.raises(gt.InputError, match="2023-06"):
        check_time_outliers(gt.read_snapshots(table), 24)


@pytest.mark.parametrize("steps", [range(0, 2000, 200), range(40, 100), [0, 1, 2, 500, 501], [0]])
def test_regular_gaps_and_initial_missing_values_are_accepted(steps):
    values = np.full((steps[-1] + 1, 3), np.nan)
    values[steps] = 1
    assert check_time_outliers(gt.Snapshots.from_arrays(values, [0], [1]), 4) is None
