"""Multinomial logistic regression, the choice of its L2 penalty, and the stacking of several predictors' logits."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize
from scipy.sparse import csr_array

from graphtide.runtime.jit import FloatArray, IntArray

type Matrix = FloatArray | csr_array

_PENALTIES = 4.0 ** np.arange(4, -4, -1)
_LOGIT_SCALES = np.append(0, 1.5 ** np.arange(-2, 9))
_MAX_ITERATIONS, _RELATIVE_TOLERANCE = 100, 1e-4
_INTERCEPT_PENALTY = 0.1  # keeps the intercept of a class without labels finite


class LinearModel(NamedTuple):
    weights: FloatArray  # [features, classes]
    intercepts: FloatArray

    def compute_logits(self, features: Matrix) -> FloatArray:
        logits: FloatArray = features @ self.weights + self.intercepts
        return logits


class Regularization(NamedTuple):
    penalty: float
    logit_scale: float
    """Calibrates the logits. A strong penalty often ranks classes best, but is underconfident."""


def fit_logistic_regression(
    features: Matrix, labels: IntArray, class_count: int, regularization: Regularization
) -> LinearModel:
    model = _minimize_penalized_loss(features, labels, class_count, regularization.penalty)
    return _scale_logits(model, regularization.logit_scale, features)


def select_regularization(
    features: Matrix, labels: IntArray, class_count: int, folds: Sequence[tuple[IntArray, IntArray]]
) -> Regularization:
    """Lower the penalty until the loss of the `folds`, pairs of training and held-out rows, stops decreasing."""
    targets = np.concatenate([labels[held_out] for _, held_out in folds])
    best_loss, best = np.inf, Regularization(_PENALTIES[0], 1)
    for penalty in _PENALTIES:
        parts = []
        for rows, held_out in folds:
            model = _minimize_penalized_loss(training := features[rows], labels[rows], class_count, penalty)
            mean_logits = model.compute_logits(training).mean(0)
            parts.append((model.compute_logits(features[held_out]) - mean_logits, mean_logits))
        losses = [
            compute_cross_entropy(np.concatenate([scale * centered + mean for centered, mean in parts]), targets)[0]
            for scale in _LOGIT_SCALES
        ]
        if min(losses) >= best_loss:
            break
        best_loss, best = min(losses), Regularization(float(penalty), float(_LOGIT_SCALES[np.argmin(losses)]))
    return best


def fit_stacking_weights(logits: FloatArray, targets: IntArray, prior: FloatArray, penalty: float) -> FloatArray:
    """Return non-negative weights for `logits`, [targets, classes, predictors], with an L2 penalty toward `prior`.

    All classes share the weights, so a few labels suffice. Minimizing the cross-entropy calibrates the weighted sum.
    """
    logits = logits.astype(np.float64)

    def compute_loss_and_gradient(weights: FloatArray) -> tuple[float, FloatArray]:
        loss, logit_gradient = compute_cross_entropy(logits @ weights, targets)
        gradient = np.tensordot(logit_gradient, logits, 2) + 2 * penalty * (weights - prior)
        return loss + penalty * float(np.square(weights - prior).sum()), gradient

    return _run_lbfgs(compute_loss_and_gradient, prior, [(0, None)] * len(prior), tolerance=1e-8)


def compute_cross_entropy(logits: FloatArray, targets: IntArray) -> tuple[float, FloatArray]:
    """Return the sum over the rows, and its gradient."""
    shifted, rows = logits - logits.max(1, keepdims=True), np.arange(len(targets))
    gradient = np.exp(shifted)
    sums = gradient.sum(1, keepdims=True)
    gradient /= sums
    gradient[rows, targets] -= 1
    return float(np.log(sums).sum(dtype=np.float64) - shifted[rows, targets].sum(dtype=np.float64)), gradient


def _minimize_penalized_loss(features: Matrix, labels: IntArray, class_count: int, penalty: float) -> LinearModel:
    penalties = np.append(np.full(features.shape[1], penalty), _INTERCEPT_PENALTY)[:, None]
    # The variables are scaled by the diagonal of the Hessian, and the features centered, for faster convergence.
    mean = np.asarray(features.mean(0), np.float32)
    variances = np.append(np.maximum((features * features).mean(0) - mean**2, 0), 1)[:, None]
    scales = (0.1 * len(labels) * variances + penalties) ** -0.5

    def build_model(variables: FloatArray) -> LinearModel:
        parameters = (variables.reshape(-1, class_count) * scales).astype(np.float32)
        return LinearModel(parameters[:-1], parameters[-1] - mean @ parameters[:-1])

    def compute_loss_and_gradient(variables: FloatArray) -> tuple[float, FloatArray]:
        loss, logit_gradient = compute_cross_entropy(build_model(variables).compute_logits(features), labels)
        parameters, intercept_gradient = variables.reshape(-1, class_count) * scales, logit_gradient.sum(0)
        gradient = np.vstack([features.T @ logit_gradient - np.outer(mean, intercept_gradient), intercept_gradient])
        loss += float((penalties * parameters**2).sum()) / 2
        return loss, ((gradient + penalties * parameters) * scales).ravel()

    return build_model(_run_lbfgs(compute_loss_and_gradient, np.zeros(len(scales) * class_count)))


def _scale_logits(model: LinearModel, scale: float, features: Matrix) -> LinearModel:
    """Scale around the mean logits of `features`, which preserves the class prior."""
    mean_logits = model.compute_logits(features).mean(0)
    return LinearModel(scale * model.weights, scale * (model.intercepts - mean_logits) + mean_logits)


def _run_lbfgs(
    function: Callable[[FloatArray], tuple[float, FloatArray]],
    start: FloatArray,
    bounds: object = None,
    tolerance: float = _RELATIVE_TOLERANCE,
) -> FloatArray:
    options = {"maxiter": _MAX_ITERATIONS, "ftol": tolerance}
    solution: FloatArray = minimize(function, start, jac=True, method="L-BFGS-B", bounds=bounds, options=options).x
    return solution
