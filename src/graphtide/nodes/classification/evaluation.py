"""The metrics of the model and the baselines."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
from scipy.special import softmax

from graphtide.nodes.classification.adjacency import Adjacency
from graphtide.nodes.classification.model import Prediction
from graphtide.nodes.classification.propagation import UNLABELED, propagate_labels, to_one_hot
from graphtide.nodes.classification.report import Evaluation, Metrics
from graphtide.nodes.classification.splitting import Fold
from graphtide.runtime.jit import FloatArray, IntArray

_CALIBRATION_BIN_COUNT = 10


def evaluate_prediction(
    prediction: Prediction, fold: Fold, adjacency: Adjacency | None, class_counts: IntArray
) -> Evaluation:
    """Evaluate on the targets of `fold`. Without `adjacency`, label propagation is not a baseline."""
    mask, prior, logits = fold.targets != UNLABELED, class_counts / class_counts.sum(), prediction.predictor_logits
    targets = fold.targets[mask]
    baselines = {"majority": np.tile(prior, (len(targets), 1))}
    if adjacency is not None and (fold.inputs != UNLABELED).any():
        propagated = propagate_labels(adjacency.transition, to_one_hot(fold.inputs, len(prior)))
        # The prior breaks the tie for a node that no label reaches.
        baselines["label_propagation"] = propagated[mask] + 1e-9 * prior
    if "logistic_regression" in logits:
        for name in ("logistic_regression", "sign"):
            baselines[name] = softmax((logits[name] + logits["prior"])[mask].astype(np.float64), 1)
    return Evaluation(
        model=compute_metrics(targets, prediction.probabilities[mask]),
        baselines={name: compute_metrics(targets, scores) for name, scores in baselines.items()},
    )


def compute_confusion_matrix(
    targets: IntArray, predictions: IntArray, names: Sequence[str]
) -> dict[str, dict[str, int]]:
    """Count the nodes by true class and predicted class."""
    rows: dict[str, dict[str, int]] = {}
    for (actual, predicted), count in sorted(Counter(zip(targets.tolist(), predictions.tolist(), strict=True)).items()):
        rows.setdefault(names[actual], {})[names[predicted]] = count
    return rows


def compute_metrics(targets: IntArray, scores: FloatArray) -> Metrics:
    probabilities = scores / scores.sum(1, keepdims=True)
    predictions = probabilities.argmax(1)
    is_correct, confidence = predictions == targets, probabilities.max(1)
    bins = np.minimum(confidence * _CALIBRATION_BIN_COUNT, _CALIBRATION_BIN_COUNT - 1).astype(np.int64)
    totals = np.bincount(np.append(targets, predictions))
    f1_scores = 2 * np.bincount(targets, is_correct, len(totals))[totals > 0] / totals[totals > 0]
    return Metrics(
        nodes=len(targets),
        accuracy=float(is_correct.mean()),
        macro_f1=float(f1_scores.mean()),
        auroc=_compute_auroc(targets, probabilities),
        log_loss=float(-np.log(probabilities[np.arange(len(targets)), targets].clip(1e-15)).mean()),
        calibration_error=float(np.abs(np.bincount(bins, confidence - is_correct)).sum() / len(targets)),
    )


def _compute_auroc(targets: IntArray, probabilities: FloatArray) -> float | None:
    """The one-vs-one mean. scikit-learn's makes two calls per pair of classes, which takes minutes for 500 classes."""
    classes, codes, sizes = np.unique(targets, return_inverse=True, return_counts=True)
    if len(classes) < 2:
        return None
    total = 0.0
    for code, scores in enumerate(probabilities.T[classes]):
        positives = np.sort(scores[codes == code])
        ranks = np.searchsorted(positives, scores, "left") + np.searchsorted(positives, scores, "right")
        total += np.delete(np.bincount(codes, 1 - ranks / (2 * len(positives))) / sizes, code).sum()
    return float(total / (len(classes) * (len(classes) - 1)))
