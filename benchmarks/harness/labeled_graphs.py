"""Graphs with a class for every node: real ones, and simulated ones of shapes that the real ones lack."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from harness.data_files import require_data_file
from harness.snapshot_series import read_primary_school


class LabeledGraph(NamedTuple):
    edges: pd.DataFrame  # src, dst, time
    features: pd.DataFrame | None  # indexed by node
    labels: pd.Series  # indexed by node
    every: str | int = 1


def read_pubmed(with_features: bool = True) -> LabeledGraph:
    edges, features, labels = (
        pd.read_csv(require_data_file("tables/pubmed", f"{name}.csv.gz")) for name in ("edges", "nodes", "labels")
    )
    return LabeledGraph(
        edges, features.copy().set_index("node") if with_features else None, labels.set_index("node")["label"]
    )


def read_school() -> LabeledGraph:
    contacts, labels = read_primary_school()
    return LabeledGraph(contacts, None, labels, "1h")


def simulate_graph(
    features: str | None,
    mixing: str,
    *,
    node_count: int = 3000,
    class_count: int = 5,
    out_degree: float = 3,
    signal: float = 0.7,
    seed: int = 0,
) -> LabeledGraph:
    """A degree-corrected block model over 12 time steps.

    Args:
        features: "words" for a sparse bag of words, "table" for numbers with interactions, or "noise".
        mixing: A fraction `signal` of the edges of class c go to the class c ("homophily"), c + 1 ("cycle"), or to
            one of those two depending on the time ("drift"). The other edges, and all for "random", go anywhere.
    """
    rng = np.random.default_rng(seed)
    sizes = np.linspace(2, 1, class_count)
    labels, popularity = rng.choice(class_count, node_count, p=sizes / sizes.sum()), rng.lognormal(size=node_count)
    edge_count = int(node_count * out_degree)
    src, time = rng.integers(node_count, size=edge_count), rng.integers(12, size=edge_count)
    shift = {"homophily": 0, "cycle": 1, "drift": 2 - time // 4, "random": 0}[mixing]
    is_informative = rng.random(edge_count) < signal * (mixing != "random")
    dst_class, dst = (
        np.where(is_informative, (labels[src] + shift) % class_count, rng.choice(labels, edge_count)),
        src * 0,
    )
    for label in range(class_count):
        weights = popularity * (labels == label)
        dst[dst_class == label] = rng.choice(node_count, (dst_class == label).sum(), p=weights / weights.sum())
    matrix = _simulate_features(features, labels, rng) if features else None
    table = None if matrix is None else pd.DataFrame(matrix).add_prefix("feature_").rename_axis("node")
    edges = pd.DataFrame({"src": src, "dst": dst, "time": time})
    series = pd.Series(labels, name="label").rename_axis("node")
    return LabeledGraph(edges, table, series if features else series.loc[np.union1d(src, dst)])


def _simulate_features(feature_type: str, labels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    node_count, class_count = len(labels), labels.max() + 1
    if feature_type == "words":
        topics = np.exp(0.7 * rng.normal(size=(class_count, 1000))) / np.arange(10, 1010)
        return (rng.multinomial(18, (topics / topics.sum(1, keepdims=True))[labels]) > 0).astype(float)
    values = rng.normal(size=(node_count, 12))
    if feature_type == "table":  # Each class has two opposite centers, so its mean is uninformative.
        values[:, :3] += 1.5 * rng.normal(size=(class_count, 3))[labels] * rng.choice([-1, 1], (node_count, 1))
        values[:, 3] = np.exp(values[:, 3] + 0.3 * labels)
    return values
