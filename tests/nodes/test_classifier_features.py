"""Node features, heterophily, node types, calibration and explanations, on simulated graphs."""

import shutil
from copy import deepcopy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from fastapi.testclient import TestClient
from scipy import sparse
from sklearn.linear_model import LogisticRegression
from sklearn.tree import DecisionTreeClassifier

import graphtide as gt
from graphtide.nodes.classification import fitting
from graphtide.nodes.classification.members.forest import fit_forest
from graphtide.nodes.classification.members.linear import Regularization, fit_logistic_regression, fit_stacking_weights
from graphtide.server.app import create_app

NODE_COUNT, LABEL_COUNT = 900, 300
CLASSES = np.arange(NODE_COUNT) % 3
LABELS = pd.Series(CLASSES)
FAST_SETTINGS = {"epochs": 2, "refit": False}


def simulate_edges(shift, signal):
    """A fraction `signal` of the edges go from the class c to the class c + `shift`."""
    rng = np.random.default_rng(0)
    src, dst = rng.integers(NODE_COUNT, size=(2, 3 * NODE_COUNT))
    dst = np.where(rng.random(len(src)) < signal, dst - dst % 3 + (src + shift) % 3, dst)
    return pd.DataFrame({"src": src, "dst": dst, "time": rng.integers(6, size=len(src))})


def simulate_table():
    """`bio` names the class of half of the nodes, and `size` is large in absolute value for the class 0."""
    rng = np.random.default_rng(1)
    words = np.where(rng.random(NODE_COUNT) < 0.5, np.array(["apple", "birch", "cedar"])[CLASSES], "plain")
    size = rng.normal(size=NODE_COUNT) + 3 * (CLASSES == 0) * rng.choice([-1, 1], NODE_COUNT)
    bio = [f"Likes {word}, number{node}" for node, word in enumerate(words)]
    return pd.DataFrame({"node": range(NODE_COUNT), "bio": bio, "size": size, "city": rng.choice([*"xy"], NODE_COUNT)})


EDGES, TABLE = simulate_edges(0, 0.4), simulate_table()
GRAPH = gt.read_snapshots(edges=EDGES, every=1, node_table=TABLE)


@pytest.fixture(scope="module")
def model():
    return gt.NodeClassifier(epochs=3).fit(GRAPH, LABELS[:LABEL_COUNT])


def test_model_beats_the_baselines_and_is_calibrated(model):
    evaluation = model.evaluate(LABELS)
    assert list(evaluation.baselines) == ["majority", "label_propagation", "logistic_regression", "sign"]
    assert evaluation.baselines["logistic_regression"].accuracy > 0.6
    assert evaluation.model.accuracy > 0.05 + max(metrics.accuracy for metrics in evaluation.baselines.values())
    assert evaluation.model.calibration_error < 0.05


def test_features_and_forest_survive_saving(model, tmp_path):
    model.save(tmp_path / "model")
    assert model._model.ensemble.learners.forests
    pd.testing.assert_frame_equal(gt.load(tmp_path / "model").predict(), model.predict(), check_exact=True)


def test_test_labels_affect_no_weight_or_validation_metric(monkeypatch):
    reports, split_nodes = [], fitting.split_nodes

    def split_with_other_test_labels(labels, rng):
        splits = split_nodes(labels, rng)
        is_test = splits.test.targets >= 0
        labels[is_test] = splits.test.targets[is_test] = (labels[is_test] + 1) % 3
        return splits

    for split in (split_nodes, split_with_other_test_labels):
        monkeypatch.setattr(fitting, "split_nodes", split)
        reports.append(gt.NodeClassifier(**FAST_SETTINGS).fit(GRAPH, LABELS[:LABEL_COUNT]).report)
    assert reports[0].validation == reports[1].validation
    assert reports[0].test.accuracy > 0.7 > 0.3 > reports[1].test.accuracy


def test_heterophily_is_learned_without_features():
    graph = gt.read_snapshots(edges=simulate_edges(1, 0.8), every=1)
    evaluation = gt.NodeClassifier(**FAST_SETTINGS).fit(graph, LABELS[:LABEL_COUNT]).evaluate(LABELS)
    assert evaluation.model.accuracy > 0.85 > 0.34 > evaluation.baselines["label_propagation"].accuracy


def test_only_labeled_node_types_are_classified():
    table = pd.DataFrame({"node": range(NODE_COUNT), "type": "item", "genre": np.array([*"abc"])[CLASSES]})
    options = {"src_type": "user", "dst_type": "item", "node_table": table, "node_features": "genre"}
    graph = gt.read_events(simulate_edges(0, 1), **options).snapshots(1)
    labels = pd.DataFrame({"node": range(NODE_COUNT), "type": "user", "label": CLASSES})
    model = gt.NodeClassifier(**FAST_SETTINGS).fit(graph, labels[:45])
    assert set(model.predict()["type"]) == {"user"}
    assert model.evaluate(labels).model.accuracy > 0.99
    neighbor = model.explain(100, node_type="user").neighbors[0]
    assert (neighbor.node.split()[0], neighbor.label) == ("item", None)
    with pytest.raises(gt.InputError, match="is not classified"):
        model.explain(100, node_type="item")


def test_new_node_is_classified_by_its_features(model):
    table = pd.DataFrame({"node": ["new"], "bio": "likes cedar", "size": 0, "city": "unseen"})
    assert model.predict(node_table=table).set_index("node").loc["new", "label"] == "2"
    updated = deepcopy(model).partial_fit(node_table=table)
    assert updated.predict().set_index("node").loc["new", "label"] == "2"


def test_separate_graph_needs_the_features(model):
    graph = gt.read_snapshots(edges=EDGES, every=1)
    with pytest.raises(gt.InputError, match="graph has none"):
        model.predict(graph)
    pd.testing.assert_frame_equal(model.predict(graph, node_table=TABLE), model.predict())


def test_graphs_of_a_list_may_have_node_features():
    rng = np.random.default_rng(0)
    features = rng.normal(size=(9, 12, 2))
    graphs = [gt.Snapshots.from_arrays(np.empty((1, 12, 0)), [0], [1], node_features=matrix) for matrix in features]
    labels = [dict(enumerate(matrix[:, 0] > 0)) for matrix in features]
    model = gt.NodeClassifier(**FAST_SETTINGS).fit(graphs[:-1], labels[:-1])
    assert model.evaluate(labels[-1], graphs[-1]).model.accuracy > 0.9


def test_copies_of_the_labels_are_not_features():
    known = LABELS[:45].reindex(range(NODE_COUNT))
    table = TABLE[["node"]].assign(**{"Class": CLASSES, "topic": known, "team": CLASSES})
    graph = gt.read_snapshots(edges=EDGES.drop(columns="time"), node_table=table)
    model = gt.NodeClassifier(**FAST_SETTINGS).fit(graph, LABELS[:45])
    assert model.report.omitted_features == ("Class", "topic")
    assert model.evaluate(LABELS).model.accuracy > 0.95


def test_explanation_names_the_word_and_agrees_with_predict(model):
    node = next(node for node in range(LABEL_COUNT, NODE_COUNT) if "cedar" in TABLE["bio"][node])
    before, explanation = model.predict(), model.explain(node)
    assert (explanation.label, explanation.inputs[0].input) == ("2", "bio: cedar")
    assert explanation.probability == pytest.approx(before.set_index("node").loc[str(node), "p_2"])
    assert explanation.inputs[0].effect > 0.5 > -0.5 > model.explain(node, label=1).inputs[0].effect
    assert "bio: cedar" in str(explanation)
    pd.testing.assert_frame_equal(model.predict(), before)


def test_neighbor_effects_have_the_sign_of_their_class(model):
    table = pd.DataFrame({"node": ["new"], "bio": "likes plain", "size": 0, "city": "x"})
    edges = pd.DataFrame({"src": "new", "dst": [1, 4, 2], "time": 6})
    explanation = model.explain("new", edges=edges, node_table=table, label=1)
    assert {row.node: (row.label, row.is_labeled, row.effect > 0) for row in explanation.neighbors} == {
        "1": ("1", True, True),
        "4": ("1", True, True),
        "2": ("2", True, False),
    }
    assert model.explain(4).stored_label == "1"
    with pytest.raises(gt.InputError, match="no class '7'"):
        model.explain(4, label=7)


def test_explanation_names_a_column_of_readings():
    values = np.random.default_rng(0).normal(size=(3, 45, 2)) + [0, 4] * CLASSES[:45, None]
    graph = gt.Snapshots.from_arrays(values, [0, 1, 1], [1, 1, 2], columns=["noise", "signal"])
    model = gt.NodeClassifier(**FAST_SETTINGS).fit(graph, LABELS[3:45], graph.columns)
    assert model.explain(2).inputs[0].input == "readings of signal"


def test_server_accepts_a_node_table_and_explains(model, tmp_path):
    model.save(tmp_path / "model")
    row = {"node": "new", "bio": "likes cedar", "size": 0, "city": "x"}
    with TestClient(create_app(tmp_path / "model"), "http://localhost") as client:
        assert client.post("/predict", json={"node_table": [row]}).json()["predictions"][-1]["label"] == "2"
        explanation = client.post("/explain", json={"node": "new", "node_table": [row]}).json()
        assert explanation["inputs"][0]["input"] == "bio: cedar"
        assert client.post("/explain", json={"node": "new"}).status_code == 422


def test_model_of_format_2_can_be_explained_updated_and_saved(tmp_path):
    model = gt.load(shutil.copytree(Path(__file__).parents[1] / "saved/format-2/classes", tmp_path / "model"))
    node, label = model.predict().query("label == label.iloc[0]").iloc[-1][["node", "label"]]
    assert model.explain(node).neighbors
    other_label = next(name for name in model._model.encoding.classes if name != label)
    model.partial_fit({node: other_label}).save(tmp_path / "model")
    assert gt.load(tmp_path / "model").predict().set_index("node").loc[node, "label"] == other_label


def test_logistic_regression_equals_that_of_scikit_learn():
    features = np.random.default_rng(0).normal(size=(300, 4)).astype(np.float32) + CLASSES[:300, None] * np.eye(1, 4)
    expected = LogisticRegression(alpha=20).fit(features, CLASSES[:300])
    for matrix in (features, sparse.csr_array(features)):
        model = fit_logistic_regression(matrix, CLASSES[:300], 3, Regularization(20, 1))
        np.testing.assert_allclose(model.weights.T, expected.coef_, atol=0.02)


def test_forest_arrays_equal_the_trees_of_scikit_learn(monkeypatch):
    trees, fit_tree = [], DecisionTreeClassifier.fit
    monkeypatch.setattr(DecisionTreeClassifier, "fit", lambda *a, **k: trees.append(a[0]) or fit_tree(*a, **k))
    rng, labels = np.random.default_rng(0), np.array([0, 1, 3])[CLASSES[:120]]
    features = rng.normal(size=(120, 600)).astype(np.float32)
    features[:, -1] += labels
    forest = fit_forest(sparse.csr_array(features), labels, 4, 0)
    assert (len(forest.columns), forest.columns[-1]) == (512, 599)
    expected = np.mean([tree.predict_proba(features[:, forest.columns]) for tree in trees], 0)
    actual = forest.predict_probabilities(sparse.csr_array(features), 4)
    np.testing.assert_allclose(actual, np.insert(expected, 2, 0, 1), atol=1e-6)


def test_stacking_recovers_the_temperature_and_ignores_a_misleading_predictor():
    rng = np.random.default_rng(0)
    logits = 2 * rng.normal(size=(3000, 3))
    targets, misleading = (logits + rng.gumbel(size=logits.shape)).argmax(1), rng.normal(size=logits.shape)
    misleading[np.arange(3000), targets] -= 1
    weights = fit_stacking_weights(np.stack([2 * logits, misleading], -1), targets, np.ones(2), 1)
    assert weights.tolist() == pytest.approx([0.5, 0], abs=0.03)
