"""Gradient-boosted trees: fitting them, and saving and evaluating them as arrays."""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from graphtide.runtime.jit import FloatArray, IntArray, inner_kernel
from graphtide.training.tree_growth import FEATURE, LEAF, LEFT, TreeGrower

_LEARNING_RATE, _FEATURE_FRACTION = 0.1, 0.3
_EARLY_STOPPING_ITERATIONS, _MIN_LOSS_DELTA = 15, 1e-4
_BLOCK_ROWS = 128


class ValidationRows(NamedTuple):
    features: FloatArray
    targets: FloatArray
    weights: FloatArray


class TreeEnsemble(nn.Module):
    """Its buffers take the sizes of the state dict that it loads. They must stay on the CPU."""

    nodes: Tensor  # [nodes, 3]: the feature, and the child for a value <= threshold and for a greater one
    values: Tensor  # [nodes]: a split's threshold, or a leaf's value
    roots: Tensor  # [iterations, outputs]
    intercepts: Tensor  # [outputs]

    def __init__(self, feature_count: int, output_count: int) -> None:
        """An ensemble without trees, which predicts 0."""
        super().__init__()
        self.feature_count = feature_count
        self.register_buffer("nodes", torch.zeros((0, 3), dtype=torch.int32))
        self.register_buffer("values", torch.zeros(0, dtype=torch.float64))
        self.register_buffer("roots", torch.zeros((0, output_count), dtype=torch.int32))
        self.register_buffer("intercepts", torch.zeros(output_count, dtype=torch.float64))

    @property
    def iteration_count(self) -> int:
        return len(self.roots)

    def predict(self, features: FloatArray) -> FloatArray:
        """The raw predictions, before the inverse link function, of shape [rows, outputs]."""
        if features.shape[1:] != (self.feature_count,):
            raise ValueError(f"Expected {self.feature_count} features, got the shape {features.shape}")
        out = np.tile(self.intercepts.numpy(), (len(features), 1))
        arrays = self.nodes.numpy(), self.values.numpy(), self.roots.numpy()
        _add_leaf_values(np.require(features, np.float32, ("C", "W")), *arrays, out)
        return out

    def _load_from_state_dict(self, state_dict: dict[str, Tensor], prefix: str, *arguments: Any) -> None:
        for name in ("nodes", "values", "roots"):
            buffer = getattr(self, name)
            setattr(self, name, buffer.new_zeros((len(state_dict[prefix + name]), *buffer.shape[1:])))
        super()._load_from_state_dict(state_dict, prefix, *arguments)
        self._check_indices()

    def _check_indices(self) -> None:
        """The kernel checks no bounds. Children must follow their parent, so that every path ends."""
        nodes, roots = self.nodes.numpy(), self.roots.numpy()
        splits = np.flatnonzero(nodes[:, FEATURE] != LEAF)
        features, children = nodes[splits, FEATURE], nodes[splits, LEFT:]
        if not (
            len(self.values) == len(nodes)
            and ((roots >= 0) & (roots < len(nodes))).all()
            and ((features >= 0) & (features < self.feature_count)).all()
            and ((children > splits[:, None]) & (children < len(nodes))).all()
        ):
            raise ValueError("a tree has an index that is out of range")


def fit_boosted_trees(
    features: FloatArray,
    targets: FloatArray,
    class_count: int,
    max_iterations: int,
    validation: ValidationRows | None,
    rng: np.random.Generator,
) -> TreeEnsemble:
    """Minimize the log loss of class indices, or without classes the squared error, until `validation` stalls.

    Every class must occur in `targets`. Two classes have one output, which is the logit of the second.
    """
    expected, feature_count = _encode_targets(targets, class_count), features.shape[1]
    intercepts = expected.mean(1, np.float64)
    if class_count:
        intercepts = np.log(intercepts / (1 - intercepts) if class_count == 2 else intercepts)
    grower = TreeGrower(features, min_leaf_size=int(np.clip(len(targets) // 50, 5, 40)))
    scores, trees, losses = np.tile(intercepts[:, None].astype(np.float32), len(targets)), [], [np.inf]
    if validation is not None:
        validation_scores = np.tile(intercepts[:, None], len(validation.targets))
        validation_features = np.require(validation.features, np.float32, ("C", "W"))
    for _ in range(max_iterations):
        for output, predicted in enumerate(_apply_inverse_link(scores, class_count)):
            sample = np.sort(rng.permutation(feature_count)[: int(np.ceil(_FEATURE_FRACTION * feature_count))])
            hessians = predicted * (1 - predicted) if class_count else np.ones_like(predicted)
            nodes, values, steps = grower.grow_tree(predicted - expected[output], hessians, sample)
            values[nodes[:, FEATURE] == LEAF] *= _LEARNING_RATE
            scores[output] += _LEARNING_RATE * steps
            trees.append((nodes, values))
            if validation is not None:
                root = np.zeros((1, 1), np.int32)
                _add_leaf_values(validation_features, nodes, values, root, validation_scores[output, :, None])
        if validation is not None:
            losses.append(min(losses[-1], _compute_loss(validation_scores, validation, class_count)))
            if losses[-1] > losses[max(len(losses) - 1 - _EARLY_STOPPING_ITERATIONS, 0)] - _MIN_LOSS_DELTA:
                break

    ensemble, sizes = TreeEnsemble(feature_count, len(intercepts)), [len(nodes) for nodes, _ in trees]
    nodes, values = map(np.concatenate, zip(*trees, strict=True))
    roots = np.cumsum([0, *sizes[:-1]], dtype=np.int32)
    nodes[:, LEFT:] += np.repeat(roots, sizes)[:, None]
    arrays = nodes, values, roots.reshape(-1, len(intercepts)), intercepts
    ensemble.nodes, ensemble.values, ensemble.roots, ensemble.intercepts = map(torch.from_numpy, arrays)
    return ensemble


def _encode_targets(targets: FloatArray, class_count: int) -> FloatArray:
    """Return [outputs, rows]."""
    classes = np.arange(class_count == 2, class_count)[:, None]
    return np.asarray(targets == classes if class_count else targets[None], np.float32)


def _apply_inverse_link(scores: FloatArray, class_count: int) -> FloatArray:
    if class_count <= 2:
        return 0.5 + 0.5 * np.tanh(scores / 2) if class_count else scores
    odds: FloatArray = np.exp(scores - scores.max(0))
    odds /= odds.sum(0)
    return odds


def _compute_loss(scores: FloatArray, rows: ValidationRows, class_count: int) -> float:
    predicted, expected = _apply_inverse_link(scores, class_count), _encode_targets(rows.targets, class_count)
    if not class_count:
        return float(np.average((predicted - expected)[0] ** 2 / 2, weights=rows.weights))
    likelihoods = 1 - np.abs(predicted - expected)[0] if class_count == 2 else (predicted * expected).sum(0)
    return float(np.average(-np.log(likelihoods + 1e-15), weights=rows.weights))


@inner_kernel
def _add_leaf_values(
    features: FloatArray, nodes: IntArray, values: FloatArray, roots: IntArray, out: FloatArray
) -> None:
    for start in range(0, len(features), _BLOCK_ROWS):  # A block of rows and one tree fit in the cache together.
        for iteration in range(roots.shape[0]):
            for output in range(roots.shape[1]):
                for row in range(start, min(start + _BLOCK_ROWS, len(features))):
                    node = roots[iteration, output]
                    while nodes[node, FEATURE] != LEAF:
                        node = nodes[node, LEFT + (features[row, nodes[node, FEATURE]] > values[node])]
                    out[row, output] += values[node]
