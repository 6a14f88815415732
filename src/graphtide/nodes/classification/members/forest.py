"""A random forest of scikit-learn's trees, stored as arrays so that a model directory needs no pickle."""

from functools import partial
from typing import Literal, NamedTuple

import numpy as np
from scipy import sparse
lazy from sklearn import config_context
lazy from sklearn.tree import DecisionTreeClassifier  # Slow to import, and predict() does not need it.

from graphtide.nodes.classification.members.linear import Matrix
from graphtide.runtime.jit import FloatArray, IntArray, kernel

_MAX_COLUMNS, _MAX_SAMPLE_SIZE = 512, 3000
_MIN_LEAF_SIZE, _MIN_COLUMN_FRACTION = 2, 0.05
_ROWS_PER_BLOCK, _LOCKSTEP_ROWS = 1024, 8


class Forest(NamedTuple):
    """The nodes of all trees, concatenated."""

    columns: IntArray  # those of the input that the trees read
    roots: IntArray
    split_columns: IntArray  # negative for a leaf
    thresholds: FloatArray
    children: IntArray  # [tree nodes, 2]
    leaf_offsets: IntArray  # With the next two fields, a CSR matrix of class probabilities by tree node.
    leaf_classes: IntArray
    leaf_probabilities: FloatArray

    def predict_probabilities(self, features: Matrix, class_count: int) -> FloatArray:
        features, sums = features[:, self.columns], np.zeros((features.shape[0], class_count), np.float32)
        for start in range(0, len(sums), _ROWS_PER_BLOCK):
            rows = slice(start, start + _ROWS_PER_BLOCK)
            _add_leaf_probabilities(self, _to_dense(features[rows], "C"), sums[rows])
        return sums / len(self.roots)


@partial(kernel, boundscheck=True)  # The indices may come from a file.
def _add_leaf_probabilities(forest: Forest, inputs: FloatArray, sums: FloatArray) -> None:
    """A few rows descend each tree in lockstep and without branches, so that their memory accesses overlap."""
    nodes = np.empty(_LOCKSTEP_ROWS, np.int64)
    for start in range(0, len(inputs), _LOCKSTEP_ROWS):
        row_count = min(_LOCKSTEP_ROWS, len(inputs) - start)
        for root in forest.roots:
            nodes[:], is_descending = root, True
            while is_descending:
                is_descending = False
                for row in range(row_count):  # A leaf is its own child.
                    node = nodes[row]
                    is_greater = inputs[start + row, forest.split_columns[node]] > forest.thresholds[node]
                    nodes[row] = forest.children[node, int(is_greater)]
                    is_descending |= nodes[row] > node
            for row in range(row_count):
                for entry in range(forest.leaf_offsets[nodes[row]], forest.leaf_offsets[nodes[row] + 1]):
                    sums[start + row, forest.leaf_classes[entry]] += forest.leaf_probabilities[entry]


def fit_forest(features: Matrix, labels: IntArray, tree_count: int, seed: int) -> Forest:
    columns, rng = _select_columns(features, labels), np.random.default_rng(seed)
    inputs = _to_dense(features[:, columns], "F")
    column_count = max(round(inputs.shape[1] ** 0.5), round(_MIN_COLUMN_FRACTION * inputs.shape[1]))
    random_state, trees = np.random.RandomState(rng.integers(2**32)), []
    with config_context(skip_parameter_validation=True):
        for _ in range(tree_count):
            sample = rng.integers(len(labels), size=min(len(labels), _MAX_SAMPLE_SIZE))
            tree = DecisionTreeClassifier(
                min_samples_leaf=_MIN_LEAF_SIZE, max_features=column_count, random_state=random_state
            )
            trees.append(tree.fit(inputs, labels, np.bincount(sample, minlength=len(labels)), check_input=False).tree_)
    sizes = [tree.node_count for tree in trees]
    roots = np.cumsum([0, *sizes[:-1]])
    children = np.concatenate([np.column_stack([tree.children_left, tree.children_right]) for tree in trees])
    is_leaf = children[:, :1] < 0
    children = np.where(is_leaf, np.arange(len(children))[:, None], children + np.repeat(roots, sizes)[:, None])
    values = sparse.csr_array(np.concatenate([tree.value[:, 0] for tree in trees], dtype=np.float32) * is_leaf)
    split_columns = np.where(is_leaf[:, 0], -1, np.concatenate([tree.feature for tree in trees]))
    thresholds, leaf_classes = np.concatenate([tree.threshold for tree in trees]), np.unique(labels)[values.indices]
    return Forest(columns, roots, split_columns, thresholds, children, values.indptr, leaf_classes, values.data)


def _to_dense(matrix: Matrix, order: Literal["C", "F"]) -> FloatArray:
    return np.asarray(matrix if isinstance(matrix, np.ndarray) else matrix.toarray(order), np.float32, order)


def _select_columns(features: Matrix, labels: IntArray) -> IntArray:
    """Return the columns whose variance the class explains best."""
    if features.shape[1] <= _MAX_COLUMNS:
        return np.arange(features.shape[1])
    membership = sparse.csr_array((np.ones(len(labels)), (labels, np.arange(len(labels)))))
    correction = features.sum(0) ** 2 / len(labels)
    between = (1 / np.maximum(membership.sum(1), 1)) @ (membership @ features) ** 2 - correction
    scores = between / ((features**2).sum(0) - correction + 1e-6)
    return np.sort(np.argsort(-scores, kind="stable")[:_MAX_COLUMNS])
