"""What a label model learns, its examples and split, and its metrics."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import average_precision_score, f1_score, roc_auc_score

import graphtide as gt
from graphtide.labels.data.encoding import Target
from graphtide.labels.features.attributes import ATTRIBUTE_PREFIX
from graphtide.labels.features.blocks import FeatureBlock
from graphtide.labels.training.calibration import fit_calibration
from graphtide.labels.training.evaluation import compute_metrics
from graphtide.labels.training.examples import build_activity_examples, choose_split, sample_by_class
from graphtide.labels.training.leakage import find_leaking_features

from simulated_labels import DAY, FAST_SETTINGS, build_weekly_labels, simulate_payments


def test_event_labels_are_learned_from_features_and_history(fraud_model, payments):
    later = payments[1].sample(frac=1, random_state=0)
    result = fraud_model.predict(later.drop(columns="fraud"))
    pd.testing.assert_frame_equal(result.drop(columns="prediction"), later.drop(columns="fraud"))
    auroc = roc_auc_score(later["fraud"], result["prediction"])
    assert auroc > 0.82 > 0.75 > roc_auc_score(later["fraud"], later["amount"])
    assert result["prediction"].mean() == pytest.approx(later["fraud"].mean(), abs=0.04)
    assert fraud_model.evaluate(later).model.auroc == pytest.approx(auroc)
    assert fraud_model.report.leaking_features == []
    assert all(word in fraud_model.report.to_html() for word in ("Calibration", "Review budgets", "boosting"))


def test_shuffled_labels_cannot_be_predicted():
    frame = simulate_payments(5000)
    frame["fraud"] = np.random.default_rng(0).permutation(frame["fraud"])
    model = gt.LabelPredictor(label="fraud", label_delay=0, refit=False, test_from=frame["time"][2500], **FAST_SETTINGS)
    assert model.fit(frame).report.test.model.auroc == pytest.approx(0.5, abs=0.04)


def test_test_data_does_not_affect_the_evaluated_weights(payments):
    frame = payments[0][:800]
    changed = frame.assign(amount=frame["amount"].where(frame.index < 740, 1e6))
    changed.loc[740:, "fraud"] = 1
    settings = FAST_SETTINGS | {"label": "fraud", "label_delay": "1h", "refit": False, "max_examples": 400}
    first, second = (gt.LabelPredictor(**settings).fit(table) for table in (frame, changed))
    assert first.report.test != second.report.test
    for name, weights in first._model.network.state_dict().items():
        assert weights.equal(second._model.network.state_dict()[name]), name


def test_rare_labels_keep_their_rate_when_most_rows_are_unlabelled_or_not_sampled():
    frame = simulate_payments(9000).drop(columns="fraud")
    rng = np.random.default_rng(0)
    labels = pd.Series(rng.random(9000) < 0.3 * (frame["amount"] > frame["amount"].quantile(0.9)), dtype=float)
    history = frame.assign(label=labels.where(rng.random(9000) < 0.45))[:8000]
    model = gt.LabelPredictor(label="label", max_examples=1200, epochs=6, trees=40, threads=1).fit(history)
    predictions = model.predict(frame[8005:])["prediction"]
    assert model.report.labels == history["label"].count()
    assert predictions.mean() == pytest.approx(0.03, abs=0.012)
    assert roc_auc_score(labels[8005:], predictions) > 0.9


def test_classes_and_numbers(payments):
    history, later = (frame.drop(columns="fraud") for frame in payments)

    def get_size(frame):
        return np.where(frame["channel"] == "web", "online", np.where(frame["amount"] > 50, "large", "None"))

    model = gt.LabelPredictor(label="size", **FAST_SETTINGS).fit(history.assign(size=get_size(history)))
    result = model.predict(later)
    assert (result["prediction"] == get_size(later)).mean() > 0.95
    np.testing.assert_allclose(result[["p_None", "p_large", "p_online"]].sum(axis=1), 1)
    assert model.report.test.model.macro_f1 > 0.9

    def get_fee(frame):
        return 1000 + 50 * np.log(frame["amount"]) + 80 * (frame["channel"] == "web")

    model = gt.LabelPredictor(label="fee", **FAST_SETTINGS).fit(history.assign(fee=get_fee(history)))
    assert (model.predict(later)["prediction"] - get_fee(later)).abs().mean() < 0.3 * get_fee(later).std()
    assert model.report.test.model.mae < 0.3 * model.report.test.baselines["prior"].mae


def test_node_attributes_are_inputs(payments):
    history = payments[0][:600].drop(columns="fraud")
    tiers = pd.DataFrame({"node": [f"shop {index}" for index in range(15)], "tier": ["a", "b", "c"] * 5})
    is_flagged = history["dst"].map(tiers.set_index("node")["tier"]) == "b"
    model = gt.LabelPredictor(label="flag", **FAST_SETTINGS)
    model.fit(history.assign(flag=is_flagged), node_table=tiers)
    assert model.report.leaking_features == ["feature 'tier' of the destination"]
    assert "'tier' of the destination alone predicts the label" in str(model.report)
    model.observe(history[-1:], node_table=pd.DataFrame({"node": ["new a", "new b"], "tier": ["a", "b"]}))
    first, second = model.predict(payments[1][:2].assign(dst=["new a", "new b"]))["prediction"]
    assert first < 0.5 < second


def test_activity_and_node_labels_are_learned(activity_model, node_model, visits):
    for model in (activity_model, node_model):
        result = model.predict()
        assert result.columns.tolist() == ["node", "prediction"]
        assert result["node"].tolist() == sorted(visits["user"].unique())
        assert model.report.test.model.auroc > 0.8
    result = activity_model.predict(counts=True)
    weekly_count = (visits["time"] > visits["time"].max() - 21 * DAY).sum() / 3
    assert result["expected_events"].sum() == pytest.approx(weekly_count, rel=0.3)
    assert (result["expected_events"] >= result["prediction"]).all()


def test_activity_examples_equal_their_definition_and_no_window_crosses_the_split(activity_model):
    log, settings = activity_model._model.stream.event_store.history.log, activity_model.settings
    examples = build_activity_examples(log, 7 * DAY, False, settings)
    rows = examples.labels.rows
    for index in range(0, examples.size, 37):
        ages = rows.time[index] - log.time[log.src == rows.src[index]]
        assert examples.event_counts[index] == ((ages <= 0) & (ages > -7 * DAY)).sum()
        assert examples.is_evaluated[index] == (ages[ages > 0].min() <= 28 * DAY)
    assert rows.time[-1] + 7 * DAY == log.time[-1] + 1
    masks = choose_split(examples, settings, activity_model.encoding.events.table.clock).get_masks(examples)
    training, validation, test = (rows.time[mask] for mask in masks)
    assert training.max() + 7 * DAY <= validation.min()
    assert validation.max() + 7 * DAY <= test.min()


def test_mistyped_years_do_not_move_the_cutoffs(activity_model, visits):
    outliers = visits[:2].assign(time=[visits["time"][0] - 9000 * DAY, visits["time"].max() + 3650 * DAY])
    model = gt.LabelPredictor(activity="7d", refit=False, **FAST_SETTINGS).fit(pd.concat([visits, outliers]))
    assert model.report.test_from == activity_model.report.test_from
    assert (model.status.deferred_events, model.status.last_time) == (1, activity_model.status.last_time)


def test_overlapping_node_labels_are_purged(visits):
    labels = build_weekly_labels(visits)
    model = gt.LabelPredictor(label_time="known", refit=False, **FAST_SETTINGS)
    report = model.fit(visits, labels.assign(known=labels["time"] + 14 * DAY)).report
    last_weeks = [int(time) - 7 * DAY for time in (report.validation_from, report.test_from)]
    assert report.purged_labels == labels["time"].isin(last_weeks).sum() > 0


def test_ranking_metrics_equal_scikit_learn():
    rng = np.random.default_rng(0)
    scores, values, weights = rng.integers(1, 9, 200) / 10, rng.integers(2, size=200) * 1.0, rng.integers(3, size=200)
    metrics = compute_metrics(np.column_stack((1 - scores, scores)), values, weights * 1.0, Target(subject="events"))
    assert metrics.auroc == pytest.approx(roc_auc_score(values, scores, sample_weight=weights))
    assert metrics.average_precision == pytest.approx(average_precision_score(values, scores, sample_weight=weights))


def test_macro_f1_equals_that_of_scikit_learn():
    rng, target = np.random.default_rng(0), Target(subject="events", classes=tuple("abcde"))
    probabilities, values, weights = rng.random((200, 5)) * [1, 1, 0, 1, 1], rng.choice([0, 1, 4], 200), rng.random(200)
    expected = f1_score(values, probabilities.argmax(1), average="macro", sample_weight=weights)
    assert compute_metrics(probabilities, values * 1.0, weights, target).macro_f1 == pytest.approx(expected)


@pytest.mark.parametrize("has_classes", [False, True])
def test_only_a_feature_that_determines_the_label_leaks(has_classes):
    number, noise, other = np.random.default_rng(0).normal(size=(3, 3000))
    groups = [f"{ATTRIBUTE_PREFIX}{name}" for name in ("exact", "noisy", "unrelated", "constant")]
    block = FeatureBlock(groups, np.column_stack((number, number + noise / 2, other, 0 * other)))
    assert find_leaking_features(block, (number > 2.3) * 1.0 if has_classes else number**2, has_classes) == groups[:1]


@pytest.mark.parametrize(("slope", "fixed_scale", "expected_scale"), [(2, None, 2), (9, None, 4), (2, 0.5, 0.5)])
def test_calibration_of_numbers_respects_the_bounds_of_the_scale(slope, fixed_scale, expected_scale):
    scores = np.random.default_rng(0).normal(1, size=(20_000, 1))
    scale, bias = fit_calibration(scores, slope * scores[:, 0] + 3, np.ones(20_000), fixed_scale)
    assert (scale, bias[0]) == pytest.approx((expected_scale, 3 + (slope - expected_scale) * scores.mean()), rel=0.01)


def test_calibration_recovers_a_scale_and_a_bias():
    rng = np.random.default_rng(0)
    logits = rng.normal(size=20_000)
    values = rng.random(20_000) < 1 / (1 + np.exp(1 - 0.5 * logits))
    scale, bias = fit_calibration(np.column_stack((0 * logits, logits)), values * 1.0, np.ones(20_000))
    assert (scale, bias[1] - bias[0]) == pytest.approx((0.5, -1), abs=0.05)


def test_sampling_keeps_rare_classes_whole():
    values = np.repeat([0.0, 1, 2], [900, 20, 300])
    indices, weights = sample_by_class(values, True, 220, np.random.default_rng(0))
    assert np.bincount(values[indices].astype(int)).tolist() == [100, 20, 100]
    assert np.bincount(values[indices].astype(int), weights).tolist() == [900, 20, 300]


@pytest.mark.parametrize(
    ("settings", "change", "message"),
    [
        ({}, {}, "Give one of label"),
        ({"label": "fraud", "activity": "1d"}, {}, "label does not apply with activity"),
        ({"label": "fraud", "workers": 2}, {}, "workers does not apply"),
        ({"label": "frod"}, {}, "has no column 'frod'"),
        ({"label": "time"}, {}, "cannot also be"),
        ({"label": "fraud"}, {"fraud": 0}, "has only the label '0'"),
        ({"label": "fraud"}, {"fraud": None}, "has no labels"),
        ({"label": "fraud"}, {"fraud": lambda frame: frame.index > 290}, "Every training label"),
        ({"label": "fraud"}, {"fraud": lambda frame: (frame.index % 2).where(frame.index < 9)}, "too few"),
        ({"label": "fraud", "label_delay": "soon"}, {}, 'label_delay="soon" is not a duration'),
        ({"label": "fraud", "label_delay": "1y"}, {}, "shorter label_delay"),
        ({"label": "fraud", "label_time": "known"}, {"known": lambda frame: frame["time"] - 1}, "is before the time"),
        ({"activity": "3d"}, {}, "three horizons"),
    ],
)
def test_invalid_training_input_is_refused(payments, settings, change, message):
    with pytest.raises(gt.InputError, match=message):
        gt.LabelPredictor(**settings).fit(payments[0][:300].assign(**change))
