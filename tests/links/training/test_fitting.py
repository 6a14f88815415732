import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

import graphtide as gt
from graphtide.links.training.trainer import slice_evenly

from simulated import FEATURES, limit_ranked_events, simulate_messages, simulate_people

FRAME = simulate_messages(300, node_count=15)
PAIRS = FRAME[["src", "dst", "type"]][:40]


@limit_ranked_events()
def fit_predictor(frame=FRAME, **settings):
    events = gt.read_events(frame, node_table=simulate_people(), **FEATURES)
    return gt.LinkPredictor(**{"epochs": 1} | settings).fit(events)


def score_pairs(predictor):
    return predictor.score(PAIRS)["score"].to_numpy()


def test_report_covers_all_events_relations_and_baselines():
    report = fit_predictor().report
    fields = json.loads(report.model_dump_json())
    assert set(fields["baselines"]) == {"edgebank", "popularity", "recency"}
    assert sum(metrics["events"] for metrics in fields["test"]["by_relation"].values()) == fields["test"]["events"]
    assert fields["epochs"][0]["train_examples"] + fields["validation"]["events"] + fields["test"]["events"] == len(
        FRAME
    )
    assert all(text in str(report) for text in ("edgebank", "node -mail-> node", "refit", f"{report.test.ap:.4f}"))


def test_early_stopping_restores_the_best_weights():
    stopped = fit_predictor(epochs=50, patience=1, refit=False)
    errors = [epoch.validation_error for epoch in stopped.report.epochs]
    assert len(errors) < 50
    assert stopped.report.best_epoch == np.argmin(errors) + 1
    assert (score_pairs(fit_predictor(epochs=stopped.report.best_epoch, refit=False)) == score_pairs(stopped)).all()


@limit_ranked_events()
def test_train_from_splits_the_later_events_and_keeps_earlier_ones_as_history():
    frame = simulate_messages(400, node_count=20)
    start = frame["time"][200]
    predictor, later_count = gt.LinkPredictor(epochs=1, train_from=start).fit(frame), (frame["time"] >= start).sum()
    report = predictor.report
    assert report.epochs[0].train_examples == pytest.approx(0.7 * later_count, abs=5)
    assert report.epochs[0].train_examples + report.validation.events + report.test.events == later_count
    assert predictor.status.events == len(frame)
    with pytest.raises(gt.InputError, match=r"train[-_]from"):
        gt.LinkPredictor(train_from=frame["time"][300], validation_from=start).fit(frame)
    with pytest.raises(gt.InputError, match=r"train[-_]from"):
        gt.LinkPredictor(train_from=frame["time"].max() + 1).fit(frame)


@pytest.mark.parametrize(("events", "chunk_count"), [(range(3, 104), 4), (range(7), 7), (range(10), 3)])
def test_uneven_chunks_cover_every_event_once(events, chunk_count):
    assert [event for index in range(chunk_count) for event in slice_evenly(events, index, chunk_count)] == list(events)


def test_failed_fit_leaves_the_model_unchanged():
    predictor = gt.LinkPredictor(epochs=1)
    with pytest.raises(gt.GraphtideError, match="fitted"):
        predictor.score(PAIRS)
    before = score_pairs(predictor.fit(FRAME))
    with pytest.raises(gt.InputError, match="destination"):
        predictor.fit(FRAME.assign(dst="n1"))
    assert (score_pairs(predictor) == before).all()


def test_source_is_not_a_negative_in_a_stream_without_self_loops():
    rng = np.random.default_rng(0)
    src = rng.integers(5, size=4000)
    frame = pd.DataFrame({"src": src, "dst": (src + rng.integers(1, 5, 4000)) % 5, "time": np.arange(4000)})
    report = gt.LinkPredictor(model="mlp", epochs=1, refit=False).fit(frame).report
    assert report.baselines["edgebank"].test.auc == 0.5
    assert "against 3 " in str(report)


@pytest.mark.parametrize(("row", "time"), [(0, -(2**63) + 9), (299, 2**63 - 1)])
def test_time_that_overflows_the_tick_range_is_rejected(row, time):
    with pytest.raises(gt.InputError, match=f"row {row + 1}: .*time"):
        fit_predictor(FRAME.assign(time=FRAME["time"].mask(FRAME.index == row, time)))


def test_loaded_model_has_the_settings_as_given(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    with torch.no_grad():
        fit_predictor(neighbors=4).save("~/model")
    assert repr(gt.load(tmp_path / "model")) == "LinkPredictor(epochs=1, neighbors=(4,))"


def test_divergence_raises():
    with pytest.raises(gt.GraphtideError, match="diverged"):
        fit_predictor(learning_rate=1e30)


def test_ids_stay_text_through_save_and_load(tmp_path):
    ids = ["16777217", "16777216", "007", "7", "NA", "-8845298781299428018", "123456789012345678901"]
    frame = simulate_messages(200, node_count=7)[["src", "dst", "time"]]
    frame = frame.replace({f"n{code}": node_id for code, node_id in enumerate(ids)})
    gt.LinkPredictor(epochs=1).fit(gt.read_events(frame, id_format="text")).save(tmp_path / "model")
    scored = gt.load(tmp_path / "model").score(pd.DataFrame({"src": "7", "dst": [*ids, "unknown"]}))
    assert scored["dst"].tolist()[:-1] == ids
    assert scored["score"].nunique() == 8


def test_ap_on_uci_exceeds_the_published_value(data_directory):
    frame = pd.read_csv(Path(data_directory, "events", "CollegeMsg.txt.gz"), sep=" ", names=["src", "dst", "time"])
    assert gt.LinkPredictor(epochs=2, refit=False).fit(frame).report.test.ap > 0.9358
