"""The aggregates equal their definitions, and read only the past however the stream is processed."""

from copy import deepcopy

import numpy as np
import pandas as pd
import pytest

from graphtide.labels.features import stream as stream_module
from graphtide.labels.features.decayed_sums import DecayedSumTable, Lookups, TableLayout, Updates

from simulated_labels import DAY


def test_table_equals_the_definition():
    rng = np.random.default_rng(0)
    time, keys, values = np.sort(rng.integers(60, size=80)), rng.integers(-3, 3, (80, 1)), rng.normal(size=(80, 1, 1))
    channels, decays = np.array([0, 0, 1, 2, 3]), np.array([0, 1, 1, 0, 1])
    layout = TableLayout(np.array([0.5, 0.01]), np.array([1, 0.1]), channels, decays, np.array([1, 3]))
    table, split = DecayedSumTable(layout), np.searchsorted(time, 30)
    updates, lookups = Updates(keys, time, values), Lookups(rng.integers(-4, 4, (35, 1)), np.arange(30, 65))
    table.scan(Updates(*(part[:split] for part in updates)), Lookups(keys[:0], time[:0]), commit=True)
    for _ in range(2):  # A scan without `commit` changes nothing.
        readings = table.scan(Updates(*(part[split:] for part in updates)), lookups, commit=False)
        for (key,), now, (ages,), (sums,) in zip(*lookups, *readings, strict=True):
            is_earlier = (keys[:, 0] == key) & (time < now)
            times, gaps = time[is_earlier], np.diff(time[is_earlier], prepend=-np.inf)
            added = [np.ones(len(times)), 1 - np.exp(-gaps), 1 - np.exp(-0.1 * gaps), values[is_earlier, 0, 0]]
            weights = np.exp(np.outer(layout.decay_rates, times - now))
            expected = [added[channel] @ weights[decay] for channel, decay in zip(channels, decays, strict=True)]
            np.testing.assert_allclose(sums, expected, atol=1e-5)
            distinct = [*(now - np.unique(times)[::-1]), *[np.inf] * 3]
            assert ages.tolist() == [distinct[0], distinct[2], now - times[0] if len(times) else np.inf]


def test_training_and_prediction_have_the_same_inputs(delayed_model, monkeypatch):
    stream = delayed_model._model.stream.copy()
    rows = stream.event_store.history.log.take(slice(-300, None))
    expected = stream.replay_features(rows).values
    np.testing.assert_array_equal(stream.compute_features(rows).values, expected)
    monkeypatch.setattr(stream_module, "CHUNK_EVENTS", 70)
    np.testing.assert_array_equal(stream.replay_features(rows).values, expected)
    for index in (299, 150):  # The second precedes the committed events.
        np.testing.assert_array_equal(stream.compute_features(rows.take([index])).values[0], expected[index])


def test_rows_at_or_after_a_time_change_no_other_prediction_at_it(delayed_model, payments):
    later = payments[1]
    row = later.index[later["time"].duplicated(keep="last")][20]
    is_changed = (later["time"] >= later["time"][row]) & (later.index != row)
    changed = later.copy()
    changed.loc[is_changed, ["src", "dst", "amount", "fraud"]] = later["src"][row], later["dst"][row], 9999.0, 1
    expected, actual = (delayed_model.predict(frame)["prediction"] for frame in (later, changed))
    np.testing.assert_array_equal(actual[~is_changed], expected[~is_changed])
    without = delayed_model.predict(later[~is_changed])["prediction"]
    np.testing.assert_allclose(without, expected[~is_changed], atol=1e-6)
    assert abs(delayed_model.predict(later.loc[[row]])["prediction"][row] - expected[row]) > 1e-4


def test_a_label_is_an_input_only_once_it_is_known(fraud_model, delayed_model, payments):
    later = payments[1]
    flipped = later.assign(fraud=1 - later["fraud"])
    pd.testing.assert_series_equal(fraud_model.predict(flipped)["prediction"], fraud_model.predict(later)["prediction"])
    is_changed = delayed_model.predict(flipped)["prediction"] != delayed_model.predict(later)["prediction"]
    assert is_changed.tolist() == (later["time"] > later["time"][0] + DAY).tolist()


@pytest.mark.parametrize("order", [(0, 1, 2), (2, 0, 1)])
def test_predictions_do_not_depend_on_how_events_and_labels_arrived(delayed_model, payments, order):
    later, model = payments[1], deepcopy(delayed_model)
    expected = model.predict(later)["prediction"][300:]
    for index in order:
        part = later[100 * index : 100 * index + 100]
        assert model.observe(part.drop(columns="fraud")).labels == 0
        model.predict(later[300:301])
        result = model.observe(part[::-1])
        assert (result.events, result.duplicates, result.labels) == (0, 100, 100)
    np.testing.assert_allclose(model.predict(later[300:])["prediction"], expected, atol=1e-6)
    # Rows that the model has observed count once.
    np.testing.assert_allclose(model.predict(later[250:])["prediction"][50:], expected, atol=1e-6)


def test_a_node_prediction_ignores_events_at_its_time(activity_model, visits):
    time, user = visits["time"].max() + DAY, visits["user"].iloc[-1]
    event = {"user": user, "item": "p1", "time": time}
    expected = activity_model.predict(nodes=user, at=time)
    pd.testing.assert_frame_equal(activity_model.predict([event], nodes=user, at=time), expected)
    earlier = activity_model.predict([event | {"time": time - 1}], nodes=user, at=time)
    assert earlier["prediction"][0] != expected["prediction"][0]
