"""Saving, observing, updating and explaining."""

from copy import deepcopy

import pandas as pd
import pytest

import graphtide as gt
from graphtide.errors import NoNewDataError
from graphtide.labels import attached
from graphtide.labels.attached import AttachedLabelPredictor

from simulated_labels import DAY


def test_a_loaded_model_gives_the_same_predictions(delayed_model, activity_model, node_model, payments, tmp_path):
    for index, (model, events) in enumerate([(delayed_model, payments[1]), (activity_model, None), (node_model, None)]):
        model.save(tmp_path / str(index))
        loaded = gt.load(tmp_path / str(index), threads=1)
        pd.testing.assert_frame_equal(loaded.predict(events), model.predict(events), check_exact=True)
        assert loaded.report == model.report


def test_attached_models_share_their_writes(delayed_model, payments, tmp_path, monkeypatch):
    later, expected = payments[1], deepcopy(delayed_model)
    expected.save(tmp_path)
    first, second = (AttachedLabelPredictor.load(tmp_path) for _ in range(2))
    for writer, reader, rows in ((first, second, later[:100]), (second, first, later[100:200])):
        assert writer.observe(rows) == expected.observe(rows)
        for model in (reader, gt.load(tmp_path)):
            pd.testing.assert_frame_equal(model.predict(later[200:]), expected.predict(later[200:]))
        monkeypatch.setattr(attached, "MAX_LOG_BYTES", 0)  # The next write saves the whole model.
    with pytest.raises(gt.ModelFolderError, match="observed events that would be lost"):
        delayed_model.save(tmp_path)


def test_a_label_is_corrected_and_a_replaced_event_loses_its_label(delayed_model, payments):
    model, row = deepcopy(delayed_model), payments[1][:1].assign(id="a", fraud=0)
    count = model._model.stream.labels.size
    results = [model.observe(table, event_id="id") for table in (row, row, row.assign(fraud=1))]
    assert [(result.events, result.labels) for result in results] == [(1, 1), (0, 0), (0, 1)]
    assert model._model.stream.labels.values[count:].tolist() == [1]
    assert model.observe(row.assign(amount=1.5, fraud=None), event_id="id").replaced == 1
    assert model._model.stream.labels.size == count
    assert model.observe(payments[0][:3].assign(amount=2.5), skip_late=True).labels == 0


def test_an_update_learns_from_new_labels(node_model, visits):
    model, users = deepcopy(node_model), [*visits["user"].unique(), "no events"]
    with pytest.raises(NoNewDataError):
        model.partial_fit()
    labels = pd.DataFrame({"node": users, "time": visits["time"].max() + 1, "label": 1})
    assert model.evaluate(labels=labels).positives == len(users)
    assert model.observe(labels=labels).labels == len(users)
    before = model.predict()
    after = model.partial_fit().predict()
    assert "no events" in after["node"].tolist()
    assert after["prediction"].mean() > before["prediction"].mean() + 0.1
    assert model.report.updates == 1
    with pytest.raises(NoNewDataError):
        model.partial_fit(labels=labels)


def test_activity_is_evaluated_on_later_events(activity_model, visits):
    later = visits[visits["time"] > visits["time"].max() - 10 * DAY].assign(time=lambda frame: frame["time"] + 10 * DAY)
    assert activity_model.evaluate(later).model.auroc > 0.8
    with pytest.raises(gt.InputError, match="span the horizon"):
        activity_model.evaluate(later[:5])


def test_an_explanation_names_the_inputs_that_matter(fraud_model, activity_model, payments):
    events = payments[1][:5].copy()
    events.loc[2, "amount"] *= 8
    explanation = fraud_model.explain(events, row=3)
    assert explanation.value == pytest.approx(fraud_model.predict(events)["prediction"][2], abs=1e-6)
    assert "'amount'" in explanation.contributions[0].inputs
    assert explanation.contributions[0].change_without < -0.1
    node, probability = activity_model.predict().sort_values("prediction").iloc[-1]
    explanation = activity_model.explain(node=node)
    assert explanation.value == pytest.approx(probability, abs=1e-6)
    assert explanation.contributions[0].inputs == "events from the node"


def test_invalid_calls_are_refused_and_change_nothing(fraud_model, activity_model, payments):
    history, later = payments
    status = fraud_model.status
    for call, message in [
        (lambda: fraud_model.predict(), "Give the events"),
        (lambda: fraud_model.predict(history), "before the last event that the model was trained on"),
        (lambda: fraud_model.predict(later, at=5), "at does not apply"),
        (lambda: fraud_model.predict(later, counts=True), "only to a model of activity"),
        (lambda: fraud_model.predict(later.drop(columns="amount")), "no column 'amount'"),
        (lambda: fraud_model.predict(later.assign(prediction=1)), "would be overwritten"),
        (lambda: fraud_model.observe(later.assign(fraud=2)), "not one of the model's classes"),
        (lambda: fraud_model.observe(later, labels=later), "only to a model of node labels"),
        (lambda: fraud_model.explain(later, row=0), "row cannot be 0"),
        (lambda: fraud_model.evaluate(later.drop(columns="fraud")), "needs new labels"),
        (lambda: activity_model.predict(nodes="p1"), "only as a 'item'"),
        (lambda: activity_model.explain(), "Give node"),
    ]:
        with pytest.raises(gt.InputError, match=message):
            call()
    assert fraud_model.status == status
