"""Stratified splits and masked-label folds.

scikit-learn's stratified splitters reject a class with one label, and more classes than held-out nodes. These accept
both, and give every class a training label first.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from graphtide.errors import InputError
from graphtide.nodes.classification.propagation import UNLABELED
from graphtide.runtime.jit import IntArray

_FOLD_COUNT = 5
# With few labels, the folds are drawn repeatedly, so that an epoch has at least this many targets.
_MIN_TARGETS_PER_EPOCH, _MAX_REPEATS = 200, 4


class Fold(NamedTuple):
    """Two disjoint sets of labels, each with one class index or UNLABELED per row."""

    inputs: IntArray
    targets: IntArray


class Splits(NamedTuple):
    """Held-out nodes stay in the graph. The test labels are inputs of no fold."""

    training: list[Fold]
    validation: Fold
    test: Fold


def split_nodes(labels: IntArray, rng: np.random.Generator) -> Splits:
    """Transductive split of one graph."""
    nodes = np.flatnonzero(labels != UNLABELED)
    training, validation, test = (nodes[indices] for indices in split_stratified(labels[nodes], rng, "labeled nodes"))
    return _build_splits(labels, _draw_target_rows(labels, training, rng), validation, test)


def split_graphs(labels: IntArray, node_count: int, graph_splits: list[IntArray]) -> Splits:
    """Inductive split of several graphs. `graph_splits` has the indices of the training, validation and test graphs."""
    groups = [*np.array_split(graph_splits[0], min(_FOLD_COUNT, len(graph_splits[0]))), *graph_splits[1:]]
    *training, validation, test = ((group[:, None] * node_count + np.arange(node_count)).ravel() for group in groups)
    return _build_splits(labels, training, validation, test)


def build_folds(labels: IntArray, rng: np.random.Generator) -> list[Fold]:
    """Cross-validation folds of all labels."""
    return [_mask_labels(labels, rows) for rows in _draw_target_rows(labels, np.flatnonzero(labels != UNLABELED), rng)]


def split_stratified(classes: IntArray, rng: np.random.Generator, item_name: str) -> list[IntArray]:
    """Return training, validation and test indices, with approximately 70, 15 and 15% of each class."""
    if len(classes) < 4:
        raise InputError(f"{len(classes)} {item_name} are too few to train, validate and test on. Give at least 4.")
    training, held_out = np.split(_shuffle_stratified(classes, rng), [-2 * max(1, round(0.15 * len(classes)))])
    held_out = held_out[np.argsort(classes[held_out], kind="stable")]
    return [training, held_out[::2], held_out[1::2]]


def _shuffle_stratified(classes: IntArray, rng: np.random.Generator) -> IntArray:
    """Return a random permutation that starts with one item per class, and whose slices keep the class proportions."""
    order = rng.permutation(len(classes))
    rank_in_class = pd.Series(classes[order]).groupby(classes[order]).cumcount().to_numpy()
    quantiles = (rank_in_class + rng.random(len(classes)) * (rank_in_class > 0)) / np.bincount(classes)[classes[order]]
    return order[np.argsort(quantiles, kind="stable")]


def _draw_target_rows(labels: IntArray, nodes: IntArray, rng: np.random.Generator) -> list[IntArray]:
    repeats = min(-(-_MIN_TARGETS_PER_EPOCH // len(nodes)), _MAX_REPEATS)
    orders = [nodes[_shuffle_stratified(labels[nodes], rng)] for _ in range(repeats)]
    return [rows for order in orders for rows in np.array_split(order, _FOLD_COUNT) if len(rows)]


def _build_splits(labels: IntArray, training: Sequence[IntArray], validation: IntArray, test: IntArray) -> Splits:
    test_fold = _mask_labels(labels, test)
    *training_folds, validation_fold = (_mask_labels(test_fold.inputs, rows) for rows in (*training, validation))
    return Splits(training_folds, validation_fold, test_fold)


def _mask_labels(labels: IntArray, rows: IntArray) -> Fold:
    inputs, targets = labels.copy(), np.full_like(labels, UNLABELED)
    inputs[rows], targets[rows] = UNLABELED, labels[rows]
    return Fold(inputs, targets)
