"""Boosted trees against scikit-learn's, their early stopping, and their saved arrays."""

import numpy as np
import pytest
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor

from graphtide.training import boosting
from graphtide.training.boosting import TreeEnsemble, ValidationRows, fit_boosted_trees
from graphtide.training.tree_growth import L2_PENALTY, MAX_LEAVES


def simulate_rows(class_count, seed=0):
    """Each value is common enough to have its own bin."""
    rng = np.random.default_rng(seed)
    features = rng.integers(-4, 5, (1000, 4)).astype(np.float32)
    values = features[:, 0] * features[:, 1] / 4 + features[:, 2] + rng.normal(size=1000)
    return features, np.digitize(values, [0, 2][: class_count - 1]) * 1.0 if class_count else values


def fit_trees(class_count, max_iterations, validation=None):
    rows = simulate_rows(class_count)
    return fit_boosted_trees(*rows, class_count, max_iterations, validation, np.random.default_rng(0))


@pytest.mark.parametrize("class_count", [0, 2, 3])
def test_loaded_trees_equal_those_of_scikit_learn(class_count, monkeypatch):
    monkeypatch.setattr(boosting, "_FEATURE_FRACTION", 1)
    features, targets = simulate_rows(class_count)
    estimator = (HistGradientBoostingClassifier if class_count else HistGradientBoostingRegressor)(
        max_iter=5, max_leaf_nodes=MAX_LEAVES, l2_regularization=L2_PENALTY, min_samples_leaf=20
    ).fit(features, targets)
    expected = (estimator.decision_function if class_count else estimator.predict)(features).reshape(1000, -1)
    loaded = TreeEnsemble(4, expected.shape[1])
    loaded.load_state_dict(fit_trees(class_count, 5).state_dict())
    differences = loaded.predict(features) - expected
    # A softmax is invariant to a shift of all logits.
    np.testing.assert_allclose(differences, differences[0, 0] if class_count == 3 else 0, atol=1e-4)


@pytest.mark.parametrize("class_count", [0, 2, 3])
def test_training_stops_when_the_validation_loss_stalls(class_count):
    features, targets = simulate_rows(class_count, seed=1)
    assert fit_trees(class_count, 40, ValidationRows(features, targets, np.ones(1000))).iteration_count == 40
    assert fit_trees(class_count, 40, ValidationRows(features, targets[::-1], np.ones(1000))).iteration_count < 20


def test_a_rare_value_at_either_end_has_its_own_bin():
    features = np.repeat(np.float32([[-1], [0], [1]]), [40, 9920, 40], axis=0)
    trees = fit_boosted_trees(features, features[:, 0], 0, 60, None, np.random.default_rng(0))
    np.testing.assert_allclose(trees.predict(features), features, atol=0.01)


@pytest.mark.parametrize(("column", "value"), [(0, 4), (1, 0), (2, 10_000)])
def test_invalid_indices_are_refused(column, value):
    state = fit_trees(0, 5).state_dict()
    state["nodes"][0, column] = value
    with pytest.raises(ValueError, match="out of range"):
        TreeEnsemble(4, 1).load_state_dict(state)
