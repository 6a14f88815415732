"""The stacked ensemble whose logits the network corrects.

Stage 1 weights the learners and the label propagation variants, which gives every node class probabilities: its
beliefs. Stage 2 weights the same predictors again, together with those that aggregate the neighbors' beliefs.
All weights are fitted on out-of-fold logits.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
from pydantic import BaseModel
from scipy.special import softmax

from graphtide.nodes.classification.encoding import ClassificationEncoding
from graphtide.nodes.classification.inputs import GraphInputs
from graphtide.nodes.classification.members.forest import Forest
from graphtide.nodes.classification.members.learners import LearnerInputs, Learners, Projection
from graphtide.nodes.classification.members.linear import LinearModel, fit_stacking_weights, select_regularization
from graphtide.nodes.classification.propagation import (
    UNLABELED,
    Logits,
    compute_compatibility_logits,
    compute_label_logits,
    compute_smoothing_logits,
    to_one_hot,
)
from graphtide.nodes.classification.splitting import Fold
from graphtide.runtime.jit import FloatArray, IntArray
from graphtide.runtime.threads import run_in_slices
from graphtide.storage.files import read_arrays, read_json, write_arrays, write_json

# The weights that very few labels give. Those of other predictors are 0.
_PRIOR_WITHOUT_FEATURES = {"propagation": 1.0}
_PRIOR_WITH_FEATURES = {
    "propagation": 0.3,
    "diffusion": 0.3,
    "sign": 0.2,
    "logistic_regression": 0.2,
    "feature_forest": 0.2,
    "prior": 0.5,
}
_STACKING_PENALTY = 2.0
# The L2 penalties are selected on as many folds as have this many targets.
_TUNING_TARGET_COUNT, _MAX_TUNING_FOLDS = 1000, 5
_MIN_FOREST_LABELS, _FOLD_TREE_COUNT, _FINAL_TREE_COUNT = 60, 40, 100

type Weights = dict[str, float]


class StackingWeights(BaseModel, frozen=True):
    first_stage: Weights
    second_stage: Weights
    ensemble: float = 1
    """With `network`, the weights of the ensemble's and of the network's logits in the final ones."""
    network: float = 0


@dataclass(frozen=True)
class Ensemble:
    projection: Projection
    learners: Learners
    weights: StackingWeights

    def compute_predictor_logits(
        self, inputs: GraphInputs, learner_inputs: LearnerInputs, labels: IntArray, encoding: ClassificationEncoding
    ) -> Logits:
        logits = _compute_first_stage(self.learners, inputs, learner_inputs, labels, encoding)
        return logits | _compute_second_stage(logits, self.weights.first_stage, inputs, labels, encoding)

    def save(self, directory: Path) -> None:
        parts: dict[str, Any] = {"projection": self.projection}
        parts |= {f"forest.{name}": forest for name, forest in self.learners.forests.items()}
        parts |= {f"linear.{name}": model for name, model in self.learners.linear.items()}
        arrays = {f"{name}.{key}": array for name, part in parts.items() for key, array in part._asdict().items()}
        write_arrays(arrays | {"log_prior": self.learners.log_prior}, directory / "ensemble.safetensors")
        write_json(self.weights, directory / "ensemble.json")

    @classmethod
    def load(cls, directory: Path) -> Self:
        arrays = read_arrays(directory / "ensemble.safetensors")

        def build_part[Part](part_type: Callable[..., Part], prefix: str) -> Part:
            return part_type(**{key.removeprefix(prefix): arrays[key] for key in arrays if key.startswith(prefix)})

        def build_parts[Part](part_type: Callable[..., Part], prefix: str) -> dict[str, Part]:
            names = sorted({key.split(".")[1] for key in arrays if key.startswith(prefix)})
            return {name: build_part(part_type, f"{prefix}{name}.") for name in names}

        learners = Learners(arrays["log_prior"], build_parts(LinearModel, "linear."), build_parts(Forest, "forest."))
        weights = read_json(StackingWeights, directory / "ensemble.json")
        return cls(build_part(Projection, "projection."), learners, weights)


class FoldLogits(NamedTuple):
    """The logits of the predictors for all rows, computed from the input labels of `fold` alone."""

    fold: Fold
    logits: Logits


class EnsembleTrainer:
    """The L2 penalties are selected once, on `tuning_folds`."""

    def __init__(
        self,
        inputs: GraphInputs,
        learner_inputs: LearnerInputs,
        encoding: ClassificationEncoding,
        tuning_folds: Sequence[Fold],
        seed: int,
    ) -> None:
        self._inputs, self._learner_inputs, self._encoding, self._seed = inputs, learner_inputs, encoding, seed
        labels = np.maximum(*tuning_folds[0])
        rows = [(np.flatnonzero(a != UNLABELED), np.flatnonzero(b != UNLABELED)) for a, b in tuning_folds]
        rows = rows[: min(-(-_TUNING_TARGET_COUNT // len(rows[0][1])), _MAX_TUNING_FOLDS)]
        selected = map_in_threads(
            lambda features: select_regularization(features, labels, len(encoding.classes), rows),
            list(learner_inputs.linear.values()),
        )
        self._regularization = dict(zip(learner_inputs.linear, selected, strict=True))
        self._has_forest = (labels != UNLABELED).sum() >= max(_MIN_FOREST_LABELS, 4 * len(encoding.classes))

    def fit_learners(self, labels: IntArray, tree_count: int = _FINAL_TREE_COUNT) -> Learners:
        arguments = len(self._encoding.classes), self._regularization, tree_count * int(self._has_forest), self._seed
        return Learners.fit(self._learner_inputs, labels, *arguments)

    def fit_folds(self, folds: Sequence[Fold]) -> list[tuple[Learners, FoldLogits]]:
        """Return the learners of each fold, and its logits of stage 1."""

        def fit_fold(fold: Fold) -> tuple[Learners, FoldLogits]:
            learners = self.fit_learners(fold.inputs, _FOLD_TREE_COUNT)
            logits = _compute_first_stage(learners, self._inputs, self._learner_inputs, fold.inputs, self._encoding)
            return learners, FoldLogits(fold, logits)

        return map_in_threads(fit_fold, folds)

    def fit_weights(self, folds: Sequence[FoldLogits], fitted_count: int) -> tuple[StackingWeights, list[FloatArray]]:
        """Fit on the first `fitted_count` of `folds`. Also return the ensemble's logits for each of `folds`."""
        first_stage = self._fit_stage(folds[:fitted_count])

        def add_second_stage(item: FoldLogits) -> FoldLogits:
            added = _compute_second_stage(item.logits, first_stage, self._inputs, item.fold.inputs, self._encoding)
            return FoldLogits(item.fold, item.logits | added)

        folds = map_in_threads(add_second_stage, folds)
        weights = StackingWeights(first_stage=first_stage, second_stage=self._fit_stage(folds[:fitted_count]))
        return weights, [sum_logits(item.logits, weights.second_stage) for item in folds]

    def _fit_stage(self, folds: Sequence[FoldLogits]) -> Weights:
        names, masks = list(folds[0].logits), [fold.targets != UNLABELED for fold, _ in folds]
        logits = [
            np.stack([item.logits[name][mask] for name in names], -1) for item, mask in zip(folds, masks, strict=True)
        ]
        targets = np.concatenate([item.fold.targets[mask] for item, mask in zip(folds, masks, strict=True)])
        prior = _PRIOR_WITH_FEATURES if self._inputs.features.shape[1] else _PRIOR_WITHOUT_FEATURES
        # A node that is a target of several folds is still one observation.
        penalty = _STACKING_PENALTY * len(targets) / np.logical_or.reduce(masks).sum()
        prior_weights = np.array([prior.get(name, 0.0) for name in names])
        weights = fit_stacking_weights(np.concatenate(logits), targets, prior_weights, penalty)
        return dict(zip(names, weights.tolist(), strict=True))


def sum_logits(logits: Logits, weights: Mapping[str, float]) -> FloatArray:
    total = np.zeros_like(logits["prior"])
    for name, weight in weights.items():
        total += weight * logits[name]
    return total


def map_in_threads[Item, Result](function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    results: dict[int, Result] = {}

    def run_slice(start: int, stop: int) -> None:
        for index in range(start, stop):
            results[index] = function(items[index])

    run_in_slices(run_slice, len(items))
    return [results[index] for index in range(len(items))]


def _compute_first_stage(
    learners: Learners,
    inputs: GraphInputs,
    learner_inputs: LearnerInputs,
    labels: IntArray,
    encoding: ClassificationEncoding,
) -> Logits:
    logits = learners.compute_logits(learner_inputs)
    if encoding.label_inputs:
        logits |= compute_label_logits(
            inputs.adjacency, to_one_hot(labels, len(encoding.classes)), encoding.is_directed
        )
    return logits


def _compute_second_stage(
    logits: Logits, weights: Weights, inputs: GraphInputs, labels: IntArray, encoding: ClassificationEncoding
) -> Logits:
    beliefs = softmax(sum_logits(logits, weights), 1)
    if not encoding.label_inputs:
        return compute_smoothing_logits(inputs.adjacency, beliefs)
    one_hot = to_one_hot(labels, len(encoding.classes))
    beliefs = np.where((labels != UNLABELED)[:, None], one_hot, beliefs)
    compatibility = compute_compatibility_logits(inputs.adjacency, beliefs, one_hot, encoding.is_directed)
    return compute_smoothing_logits(inputs.adjacency, beliefs) | compatibility
