import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import f1_score, roc_auc_score

import graphtide as gt
from graphtide.nodes.classification.evaluation import compute_metrics
from graphtide.nodes.classification.splitting import split_stratified

from simulated import simulate_contacts

LOG, LABELS = simulate_contacts()
GRAPH = gt.read_events(LOG).snapshots(every="1d", undirected=True)


def compute_accuracy(table, labels):
    joined = labels.astype(str).merge(table, on="node", validate="1:1")
    assert len(joined) == len(labels)
    return (joined["label_x"] == joined["label_y"]).mean()


@pytest.fixture(scope="module")
def model():
    return gt.NodeClassifier(epochs=3).fit(GRAPH, LABELS[:21])


def test_classifier_learns_from_few_labels_without_features(model):
    table = model.predict()
    assert table.columns.tolist() == ["node", "label", "p_007", "p_gray", "p_red"]
    np.testing.assert_allclose(table.iloc[:, 2:].sum(axis=1), 1)
    assert compute_accuracy(table, LABELS[:21]) == 1
    assert compute_accuracy(table, LABELS[21:]) == model.evaluate(LABELS).model.accuracy > 0.9
    assert set(model.report.baselines) == {"majority", "label_propagation"}


@pytest.mark.parametrize("seed", range(20))
def test_split_is_stratified(seed):
    classes = np.arange(60) % 3
    _, validation, test = split_stratified(classes, np.random.default_rng(seed), "")
    assert np.bincount(classes[validation]).tolist() == np.bincount(classes[test]).tolist() == [3, 3, 3]


@pytest.mark.parametrize("seed", range(5))
def test_split_gives_every_rare_class_a_training_label(seed):
    classes = np.array([0] * 12 + [1] * 2 + [2, 3, 4, 5])
    splits = split_stratified(classes, np.random.default_rng(seed), "")
    assert set(classes[splits[0]]) == set(classes)
    assert sorted(np.concatenate(splits)) == list(range(len(classes)))


def test_report_lists_class_sizes_and_similar_spellings():
    labels = dict(zip(LABELS["node"][:21], LABELS["label"][:21], strict=True)) | {30: "Red.", 31: "#N/A"}
    report = gt.NodeClassifier(epochs=1).fit(GRAPH, labels).report
    assert report.class_sizes == {"007": 7, "gray": 7, "red": 7, "Red.": 1}
    assert "'red' 7, 'Red.' 1)" in str(report)
    assert "'Red.', 'red' are spelled almost alike" in str(report)


def test_unseen_nodes_are_classified(model):
    log, labels = simulate_contacts(node_count=75, seed=1)
    later = log.assign(time=log["time"] + pd.Timedelta("4D"))
    for table in (
        model.predict(edges=later),
        model.predict(gt.read_events(later).snapshots(every="1d", undirected=True)),
    ):
        assert compute_accuracy(table, labels[60:]) > 0.8


def test_features_are_learned_on_an_uninformative_graph():
    rng, nodes = np.random.default_rng(0), 300
    classes = rng.integers(2, size=nodes)
    graph = gt.Snapshots.from_arrays(rng.normal(size=(3, nodes)) + 3 * classes, *rng.integers(nodes, size=(2, 900)))
    report = gt.NodeClassifier(epochs=5, refit=False).fit(graph, dict(enumerate(classes)), "value").report
    assert report.uses_network
    assert report.test.accuracy > 0.9 > 0.7 > report.baselines["label_propagation"].test.accuracy


def test_labels_propagate_to_nodes_with_only_outgoing_edges():
    rng = np.random.default_rng(0)
    user = rng.integers(60, size=600)
    log = pd.DataFrame({"src": user, "dst": 100 + 2 * rng.integers(10, size=600) + user % 2, "time": np.arange(600)})
    model = gt.NodeClassifier(epochs=1).fit(gt.read_events(log).snapshots(every=200), {n: n % 2 for n in range(20)})
    assert model.evaluate({n: n % 2 for n in range(60)}).model.accuracy == 1


def test_target_labels_do_not_leak_into_the_inputs():
    log, labels = simulate_contacts(node_count=900, event_count=4000)
    shuffled = labels.assign(label=labels["label"].sample(frac=1, random_state=0).to_numpy())
    graph = gt.read_events(log).snapshots(every="1d", undirected=True)
    report = gt.NodeClassifier(epochs=3, refit=False).fit(graph, shuffled).report
    assert report.epochs[-1].train_loss > 1
    assert report.test.accuracy < 0.45
    assert report.test.log_loss == pytest.approx(np.log(3), abs=0.05)


def simulate_path_graphs(sample_count, hops=6):
    """Path graphs over 3 snapshots. Only the first node's readings encode the last node's class. Noise is i.i.d."""
    rng = np.random.default_rng(0)
    classes, values = rng.integers(2, size=sample_count), rng.normal(size=(sample_count, 3, hops + 1)) * 0.1
    values[:, :, 0] += 2 * classes[:, None] - 1
    graphs = [gt.Snapshots.from_arrays(sample, np.arange(hops), np.arange(hops) + 1) for sample in values]
    return graphs, [{hops: label} for label in classes]


def test_fixed_point_has_a_larger_receptive_field_than_one_iteration():
    graphs, labels = simulate_path_graphs(200)
    settings = {"direct_path": False, "epochs": 10, "refit": False}  # The ensemble has its own receptive field.
    reports = (gt.NodeClassifier(implicit=i, **settings).fit(graphs, labels, "value").report for i in (True, False))
    implicit, one_iteration = ((report.validation.accuracy + report.test.accuracy) / 2 for report in reports)
    assert implicit > 0.95
    assert one_iteration < 0.7


def test_a_distant_signal_is_learned_beside_noise():
    graphs, labels = simulate_path_graphs(100, hops=10)
    model = gt.NodeClassifier(epochs=15, refit=False, threads=1).fit(graphs, labels, "value")
    assert model.report.test.accuracy > 0.95


def test_graphs_of_a_list_may_differ_in_size(tmp_path):
    graphs, labels = zip(
        *(pair for hops in (1, 3) for pair in zip(*simulate_path_graphs(4, hops), strict=True)), strict=True
    )
    gt.NodeClassifier(epochs=1, refit=False).fit(graphs, labels, "value").save(tmp_path / "model")
    model = gt.load(tmp_path / "model")
    assert (model.report.graphs, model.report.nodes) == (8, 24)
    assert list(model.evaluate(labels[0], graphs[0]).baselines) == ["majority", "logistic_regression", "sign"]
    assert model.predict(graphs[0])["node"].tolist() == ["0", "1"]


@pytest.mark.parametrize("settings", [{}, {"preset": "paper"}, {"label_inputs": False}], ids=str)
def test_save_and_load_round_trip(tmp_path, settings):
    model = gt.NodeClassifier(epochs=1, refit=False, **settings).fit(GRAPH, LABELS[:21])
    model.save(tmp_path / "model")
    pd.testing.assert_frame_equal(gt.load(tmp_path / "model").predict(), model.predict(), check_exact=True)
    assert (model.network.propagation_weights is None) == ("preset" in settings)


def test_predictions_are_invariant_to_row_order(model):
    graph = gt.read_events(LOG.sample(frac=1, random_state=0)).snapshots(every="1d", undirected=True)
    shuffled_model = gt.NodeClassifier(epochs=3).fit(graph, LABELS[:21].sample(frac=1, random_state=0))
    pd.testing.assert_frame_equal(shuffled_model.predict(), model.predict(), check_exact=True)


def test_metrics_ignore_absent_classes():
    scores = np.array([[0.7, 0.2, 0.1], [0.4, 0.5, 0.1], [0.1, 0.8, 0.1]])
    metrics = compute_metrics(np.array([0, 0, 1]), scores)
    assert (metrics.accuracy, metrics.macro_f1, metrics.auroc) == pytest.approx((2 / 3, 2 / 3, 1))
    assert compute_metrics(np.array([0, 0, 0]), scores).auroc is None


@pytest.mark.parametrize("class_count", [2, 4])
def test_metrics_equal_those_of_scikit_learn(class_count):
    rng = np.random.default_rng(0)
    targets, scores = (
        rng.integers(class_count, size=60),
        rng.multinomial(8, [1 / class_count] * class_count, 60) / 8,
    )  # with ties
    metrics, ranked = compute_metrics(targets, scores), scores[:, 1] if class_count == 2 else scores
    assert metrics.auroc == pytest.approx(roc_auc_score(targets, ranked, multi_class="ovo"))
    assert metrics.macro_f1 == pytest.approx(f1_score(targets, scores.argmax(1), average="macro"))


def test_calibration_error_is_the_gap_between_confidence_and_accuracy():
    metrics = compute_metrics(np.array([0, 0, 0, 1]), np.tile([0.95, 0.05], (4, 1)))
    assert (metrics.calibration_error, metrics.log_loss) == pytest.approx((0.2, -np.log(0.95**3 * 0.05) / 4))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda _: gt.NodeClassifier().fit(GRAPH, LABELS[:3]), "too few"),
        (lambda _: gt.NodeClassifier().fit(GRAPH, LABELS[::3]), "2 to 500 classes"),
        (lambda _: gt.NodeClassifier(window=9).fit(GRAPH, LABELS), "reads 9 snapshots"),
        (lambda _: gt.NodeClassifier().fit([GRAPH] * 5, LABELS), "list of labels"),
        (lambda _: gt.NodeClassifier(horizon=2), "no option 'horizon'"),
        (lambda model: model.evaluate(LABELS[:21]), "labels of other nodes"),
        (lambda model: model.evaluate(LABELS.assign(label="blue")), "has no class 'blue'"),
    ],
)
def test_invalid_input_raises(model, call, message):
    with pytest.raises(gt.InputError, match=message):
        call(model)
