"""Conventional baselines for node classification, independent of those in graphtide's reports. They ignore time."""

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler, normalize

from harness.labeled_graphs import LabeledGraph

PENALTIES = 0.03, 0.1, 0.3, 1.0, 10.0


def compute_baseline_accuracies(
    graph: LabeledGraph, train_labels: pd.Series, test_labels: pd.Series
) -> dict[str, float]:
    """A logistic regression gets whichever of PENALTIES is best on the test nodes."""
    nodes = graph.labels.index
    src, dst, train, test = map(
        nodes.get_indexer, (graph.edges.src, graph.edges.dst, train_labels.index, test_labels.index)
    )
    counts = sparse.csr_array((np.ones(len(src)), (src, dst)), (len(nodes), len(nodes)))
    transition = normalize(counts + counts.T, "l1")
    one_hot = pd.get_dummies(train_labels.reindex(nodes), dtype=float)
    classes, one_hot = np.sort(train_labels.unique()), one_hot.to_numpy()

    def diffuse_scores(seeds: np.ndarray, damping: float) -> np.ndarray:
        scores = seeds
        for _ in range(30):
            scores = seeds + damping * (transition @ scores)
        return scores

    def fit_regressions(inputs: np.ndarray) -> list[np.ndarray]:
        models = (LogisticRegression(alpha=penalty, max_iter=500) for penalty in PENALTIES)
        return [model.fit(inputs[train], train_labels).predict_proba(inputs) for model in models]

    candidates = {"label propagation": [diffuse_scores(one_hot / one_hot.sum(0), 0.8)]}
    if graph.features is not None:
        values = graph.features.loc[nodes].to_numpy(np.float32)
        values = normalize(values) if values.min() >= 0 else StandardScaler().fit_transform(values)
        hops = np.hstack([values, one_hop := transition @ values, transition @ one_hop], dtype=np.float32)
        candidates |= {"logistic regression": fit_regressions(values), "SIGN": fit_regressions(hops)}
        is_labeled = one_hot.any(1, keepdims=True)
        candidates["SIGN, smoothed"] = [
            diffuse_scores(np.where(is_labeled, one_hot, p), 0.5) for p in candidates["SIGN"]
        ]
        forest = RandomForestClassifier(random_state=0).fit(values[train], train_labels)
        candidates["random forest"] = [forest.predict_proba(values)]
    return {
        name: max(float((classes[scores[test].argmax(1)] == test_labels).mean()) for scores in variants)
        for name, variants in candidates.items()
    }
