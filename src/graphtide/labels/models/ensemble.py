"""The mean of a network's and the trees' outputs, and its calibration."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from graphtide.labels.data.encoding import LabelEncoding
from graphtide.labels.models.network import PerceptronEnsemble
from graphtide.runtime.jit import FloatArray
from graphtide.training.boosting import TreeEnsemble

BACKGROUND_ROWS = 32
_CHUNK_ROWS = 8192


class Scores(NamedTuple):
    """Uncalibrated logits or standardized numbers, of shape [rows, outputs]."""

    network: FloatArray
    trees: FloatArray | None  # None with too many classes
    log_extra_events: FloatArray  # for activity: log(expected events - 1), given that the node acts

    @property
    def mean(self) -> FloatArray:
        return self.network if self.trees is None else (self.network + self.trees) / 2


class LabelEnsemble(nn.Module):
    """Its methods take all input columns, and use `encoding.columns`."""

    network_offset: Tensor
    tree_offset: Tensor
    """These undo the class balancing of each member's training rows."""
    calibration_scale: Tensor
    calibration_bias: Tensor
    prior: Tensor
    """The class frequencies in training, or the mean of a numeric label."""
    target_deviation: Tensor
    background: Tensor
    """Training rows, whose inputs replace those of a row that is explained."""

    def __init__(self, encoding: LabelEncoding) -> None:
        super().__init__()
        self.target, self.columns = encoding.target, np.array(encoding.columns, int)
        output_count, feature_count = self.target.output_count, len(self.columns)
        self.network = PerceptronEnsemble(feature_count, output_count + (self.target.subject == "activity"))
        self.trees = TreeEnsemble(feature_count, 1 if self.target.is_binary else output_count)
        for name in ("network_offset", "tree_offset", "calibration_bias", "prior"):
            self.register_buffer(name, torch.zeros(output_count, dtype=torch.float64))
        for name in ("calibration_scale", "target_deviation"):
            self.register_buffer(name, torch.ones(1, dtype=torch.float64))
        self.register_buffer("background", torch.zeros(BACKGROUND_ROWS, feature_count))

    def compute_scores(self, features: FloatArray) -> Scores:
        selected, output_count = features.take(self.columns, axis=1), self.target.output_count
        with torch.inference_mode():
            chunks = torch.from_numpy(selected).split(_CHUNK_ROWS)
            outputs = torch.cat(
                [self.network(self.network.standardize_features(chunk)).mean(0) for chunk in chunks]
            ).numpy()
        trees = expand_logits(self.trees.predict(selected), output_count) if self.trees.iteration_count else None
        return Scores(
            outputs[:, :output_count] + self.network_offset.numpy(),
            None if trees is None else trees + self.tree_offset.numpy(),
            outputs[:, -1],
        )

    def predict(self, features: FloatArray) -> FloatArray:
        """Calibrated class probabilities, or numbers, of shape [rows, outputs]."""
        return self.convert_scores(self.compute_scores(features).mean)

    def convert_scores(self, scores: FloatArray) -> FloatArray:
        return self.apply_link(self.calibration_scale.numpy() * scores + self.calibration_bias.numpy())

    def apply_link(self, scores: FloatArray) -> FloatArray:
        if not self.target.classes:
            return float(self.prior) + float(self.target_deviation) * scores
        odds = np.exp(scores - scores.max(1, keepdims=True))
        probabilities: FloatArray = odds / odds.sum(1, keepdims=True)
        return probabilities


def expand_logits(raw_predictions: FloatArray, output_count: int) -> FloatArray:
    """The trees of two classes have one output, which is the logit of the second."""
    return raw_predictions * (-0.5, 0.5) if raw_predictions.shape[1] < output_count else raw_predictions
