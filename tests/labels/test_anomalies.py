"""Anomaly scores single out each kind of anomaly, and read only the past."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

import graphtide as gt
from graphtide.cli import main

from simulated_labels import simulate_payments


@pytest.fixture(scope="module")
def model_and_events():
    """Each customer uses two shops, so that another destination is surprising."""
    frame = simulate_payments(1500).drop(columns="fraud")
    shops = frame["src"].str.removeprefix("customer ").astype(int) + frame.index % 2
    frame["dst"] = "shop " + shops.astype(str)
    history, later = frame[:1200], frame[1200:].assign(kind="")
    model = gt.LinkPredictor(model="mlp", epochs=2, horizon=0, refit=False, threads=1)
    model.fit(gt.read_events(history, features=["amount", "channel"]))
    burst, seconds = later.iloc[[100] * 10], 30 * np.arange(1, 11)
    anomalies = [
        later[5::30].assign(dst="shop " + ((shops + 20) % 40).astype(str), kind="destination_surprise"),
        burst.assign(dst="new account", time=burst["time"] + seconds, kind="timing_surprise"),
        later[9::30].assign(amount=50 * later["amount"], kind="feature_surprise"),
    ]
    return model, pd.concat([later, *anomalies], ignore_index=True)


def test_each_kind_of_anomaly_has_a_high_score(model_and_events, tmp_path):
    model, events = model_and_events
    model.save(tmp_path / "m")
    events.to_csv(tmp_path / "a.csv", index=False)
    assert main(["score", f"{tmp_path}/m", f"{tmp_path}/a.csv", "--anomaly", "-o", f"{tmp_path}/b.csv"]) == 0
    result = pd.read_csv(tmp_path / "b.csv", keep_default_na=False)
    assert result["kind"].tolist() == events["kind"].tolist()
    for kind in ("destination_surprise", "timing_surprise", "feature_surprise"):
        rows = result[result["kind"].isin(["", kind])]
        assert min(roc_auc_score(rows["kind"] == kind, rows[column]) for column in ("score", kind)) > 0.9, kind


def test_a_score_ignores_the_other_events_at_or_after_its_time(model_and_events):
    model, events = model_and_events
    is_kept = (events["time"] < events["time"][65]) | (events.index == 65)
    assert (events["time"] == events["time"][65]).sum() > 1
    expected = gt.score_anomalies(model, events)[is_kept]
    pd.testing.assert_frame_equal(gt.score_anomalies(model, events[is_kept]), expected, atol=1e-4)
    with pytest.raises(gt.InputError, match="before the model's last event"):
        gt.score_anomalies(model, events.assign(time=events["time"] - 10**6))
