from copy import deepcopy

import numpy as np
import pandas as pd
import pytest
import torch

import graphtide as gt
from graphtide.nodes import training

from simulated import build_roads, simulate_contacts, simulate_sensors

READINGS = simulate_sensors(300)
PAST, LATER, LAST = READINGS[:240], READINGS[240:1500], READINGS[1500:]
LOG, LABELS = simulate_contacts()
NEXT_LOG, MORE_LABELS = simulate_contacts(node_count=75, seed=1)
NEXT_LOG["time"] += pd.Timedelta("4D")


@pytest.fixture(scope="module")
def fitted_models():
    regressor = gt.NodeRegressor(window=4, horizon=2, epochs=2, refit=False)
    graph = gt.read_events(LOG).snapshots(every="1d", undirected=True)
    return regressor.fit(gt.read_snapshots(PAST, build_roads()), "speed"), gt.NodeClassifier(epochs=2).fit(
        graph, LABELS[:21]
    )


@pytest.fixture
def regressor(fitted_models):
    return deepcopy(fitted_models[0])


@pytest.fixture
def classifier(fitted_models):
    return deepcopy(fitted_models[1])


def test_regressor_update_lowers_the_error_and_advances_the_forecast_origin(regressor, tmp_path):
    start, before = LAST["time"].min(), regressor.report
    stale = regressor.predict(READINGS, start=start).merge(LAST, on=["time", "node"])
    regressor.partial_fit(LATER).save(tmp_path)
    assert regressor.evaluate(LAST).model["speed"].mae < (stale["speed_x"] - stale["speed_y"]).abs().mean()
    assert regressor.predict()["time"].min() == start
    assert regressor.report.test == before.test
    assert "trained on 210 later snapshots" in str(gt.load(tmp_path).report)
    pd.testing.assert_frame_equal(gt.load(tmp_path).predict(), regressor.predict())


def test_regressor_update_accepts_new_nodes_and_a_snapshot_after_a_gap(regressor):
    regressor.partial_fit(simulate_sensors(50, node_count=8)[320:], build_roads(8))
    assert regressor.predict()["node"].nunique() == 8
    assert regressor.partial_fit(LAST[:6]).predict()["time"].min() == LAST["time"].iloc[6]


def test_update_rejects_a_timestamp_outlier(regressor, classifier):
    for update, rows in ((regressor.partial_fit, LATER), (lambda log: classifier.partial_fit(edges=log), NEXT_LOG)):
        mistyped_row = rows[-1:].assign(time=rows["time"].iloc[-1] + pd.Timedelta("31D"))
        with pytest.raises(gt.InputError, match="looks mistyped"):
            update(pd.concat([rows, mistyped_row]))
        update(rows)


def test_update_accepts_a_gap_of_familiar_length_but_not_an_empty_outlier(regressor):
    def shift_hours(rows, hours):
        return rows.assign(time=rows["time"] + pd.Timedelta(hours=hours))

    days = pd.concat([LATER[:60], shift_hours(LATER[60:120], 12)])
    with pytest.raises(gt.InputError, match="looks mistyped"):
        regressor.partial_fit(pd.concat([days, shift_hours(days[-1:], 700).assign(speed=np.nan)]))
    table = regressor.partial_fit(pd.concat([days, shift_hours(days[-1:], 8)])).predict()
    assert table.query("note == ''")["node"].nunique() == 1


def test_stale_edge_row_does_not_erase_the_graph(classifier):
    for call in (classifier.partial_fit, classifier.predict):
        with pytest.raises(gt.InputError, match="would be lost"):
            call(edges=pd.concat([NEXT_LOG, LOG[:1]]))
    assert classifier.predict(edges=pd.concat([LOG, NEXT_LOG])).equals(classifier.predict(edges=NEXT_LOG))


def test_partial_snapshot_does_not_replace_the_stored_one():
    log = LOG.assign(time=LOG["time"].dt.floor("D") + pd.to_timedelta(np.arange(len(LOG)) % 24, "h"))
    is_past = log["time"] < log["time"].max().replace(hour=8)
    model = gt.NodeClassifier(epochs=1).fit(gt.read_events(log[is_past]).snapshots("1d"), LABELS[:21])
    with pytest.raises(gt.InputError, match="Give every snapshot whole"):
        model.partial_fit(edges=log[~is_past])
    assert model.predict(edges=log).equals(model.predict(gt.read_events(log).snapshots("1d")))


def test_loaded_model_cannot_overwrite_a_newer_fit(regressor, tmp_path):
    regressor.save(tmp_path)
    stale = gt.load(tmp_path)
    gt.NodeRegressor(window=2, epochs=1, refit=False).fit(gt.read_snapshots(PAST, build_roads()), "speed").save(
        tmp_path
    )
    with pytest.raises(gt.ModelFolderError, match="Write conflict"):
        stale.save(tmp_path)
    regressor.save(tmp_path)
    assert gt.load(tmp_path).settings.window == 4


def test_failed_update_leaves_the_model_unchanged(regressor, monkeypatch):
    before, step = regressor.predict(), training.Trainer.step

    def step_and_interrupt(*arguments):
        step(*arguments)
        raise KeyboardInterrupt

    with pytest.raises(gt.InputError, match="Give later ones"):
        regressor.partial_fit(PAST)
    monkeypatch.setattr(training.Trainer, "step", step_and_interrupt)
    with pytest.raises(KeyboardInterrupt):
        regressor.partial_fit(LATER)
    pd.testing.assert_frame_equal(regressor.predict(), before)
    assert not regressor.report.incremental_snapshots


def test_stale_model_cannot_overwrite_an_update(regressor, tmp_path):
    regressor.save(tmp_path)
    gt.load(tmp_path).partial_fit(LATER[:12]).save(tmp_path)
    with pytest.raises(gt.ModelFolderError, match="Write conflict"):
        regressor.partial_fit(LATER[:6]).save(tmp_path)


def test_classifier_update_accepts_new_nodes_and_corrected_labels(classifier, tmp_path):
    classifier.partial_fit({70: "007", 0: "gray", 1: "007"}, edges=NEXT_LOG).save(tmp_path)
    table = gt.load(tmp_path).predict().set_index("node")
    assert len(table) == 75
    assert table.loc["70", "p_007"] == table.loc["0", "p_gray"] == table.loc["3", "p_red"] == 1
    assert classifier.evaluate(MORE_LABELS).model.accuracy > 0.85
    assert "with 2 new labels" in str(classifier.report)


def test_classifier_update_rejects_a_new_class_and_old_tables(classifier):
    before = classifier.partial_fit(edges=NEXT_LOG).predict()
    with pytest.raises(gt.InputError, match="has no class 'blue'"):
        classifier.partial_fit({30: "blue"})
    for old_inputs in ({}, {"labels": LABELS[:21]}, {"edges": LOG}, {"edges": NEXT_LOG}):
        with pytest.raises(gt.InputError, match="has been trained on these"):
            classifier.partial_fit(**old_inputs)
    pd.testing.assert_frame_equal(classifier.predict(), before)


def test_inductive_classifier_updates_without_storing_labels(tmp_path):
    values = np.random.default_rng(0).normal(size=(5, 2, 12))
    graphs = [gt.Snapshots.from_arrays(sample, [0, 1], [1, 2]) for sample in values]
    labels = [dict(enumerate(np.where(sample[-1] > 0, "up", "down"))) for sample in values]
    model = gt.NodeClassifier(epochs=1, refit=False).fit(graphs[:4], labels[:4], "value")
    before = deepcopy(model.network)
    with pytest.raises(gt.InputError, match="no label for any node"):
        model.partial_fit(readings=graphs[4])
    model.partial_fit(labels[4], graphs[4]).save(tmp_path)
    assert not all(map(torch.equal, before.parameters(), model.network.parameters(), strict=True))
    assert model.predict()["p_up"].between(0, 1, inclusive="neither").all()
    with pytest.raises(gt.InputError, match="has been trained on these"):
        gt.load(tmp_path).partial_fit(labels[4], graphs[4])


@pytest.mark.parametrize("file_name", ["update_fingerprints.txt", "lessons.txt"])
def test_update_fingerprints_load_from_current_and_legacy_file_names(classifier, tmp_path, file_name):
    classifier._write_state(classifier._model, tmp_path)
    (tmp_path / file_name).write_text("a\nb")
    assert classifier._read_state(classifier._model[:3], tmp_path, []).update_fingerprints == ("a", "b")
