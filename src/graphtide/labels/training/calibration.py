"""Temperature scaling with a bias per class."""

import numpy as np

from graphtide.runtime.jit import FloatArray

# The precision of a Gaussian prior on the identity, in labels. It decides if there are few.
_PRIOR_PRECISION = 20
_SCALE_BOUNDS = 0.05, 4
_MAX_ITERATIONS, _MIN_STEP = 100, 1e-5


def fit_calibration(
    scores: FloatArray, targets: FloatArray, weights: FloatArray, fixed_scale: float | None = None
) -> tuple[float, FloatArray]:
    """The scale and biases that minimize the log loss of class `scores`, or the squared error of one column."""
    center = np.average(scores, axis=0, weights=weights)[:, None]  # so that the scale does not shift the mean
    centered, has_classes = np.ascontiguousarray(scores.T - center), scores.shape[1] > 1
    expected = targets == np.arange(scores.shape[1])[:, None] if has_classes else targets[None]

    def compute_loss(change: FloatArray) -> tuple[float, FloatArray]:
        """Also return the predictions. `change` is that of the scale, and then those of the biases."""
        predictions = (1 + change[0]) * centered + center + change[1:]
        if has_classes:
            logits = predictions - predictions.max(0)
            sums = (predictions := np.exp(logits)).sum(0)
            losses, predictions = np.log(sums) - (logits * expected).sum(0), predictions / sums
        else:
            losses = (predictions - expected)[0] ** 2 / 2
        return weights @ losses + _PRIOR_PRECISION * np.square(change).sum() / 2, predictions

    # Newton's method with step halving. SciPy's optimizers take longer to import than it takes to run.
    low, high = np.subtract(_SCALE_BOUNDS if fixed_scale is None else (fixed_scale, fixed_scale), 1)
    change = np.append(np.clip(0, low, high), np.zeros(len(center)))[:, None]
    loss, predictions = compute_loss(change)
    for _ in range(_MAX_ITERATIONS):
        residuals = predictions - expected
        gradient = np.append((residuals * centered).sum(0) @ weights, residuals @ weights)
        hessian = _compute_hessian(centered, predictions, weights) + _PRIOR_PRECISION * np.eye(len(change))
        step = -np.linalg.solve(hessian, gradient := gradient + _PRIOR_PRECISION * change[:, 0])
        step[0] = np.clip(step[0], low - change[0, 0], high - change[0, 0])
        step[1:] = -np.linalg.solve(hessian[1:, 1:], gradient[1:] + hessian[1:, 0] * step[0])
        while np.abs(step).max() > _MIN_STEP and (result := compute_loss(change + step[:, None]))[0] > loss:
            step /= 2
        if not np.abs(step).max() > _MIN_STEP:
            break
        change, (loss, predictions) = change + step[:, None], result
    return float(1 + change[0, 0]), (change[1:] - change[0] * center)[:, 0]


def _compute_hessian(centered: FloatArray, predictions: FloatArray, weights: FloatArray) -> FloatArray:
    """Of the loss in the scale and the biases. Both arrays are [outputs, rows], and one output is a number."""
    curvatures = predictions * weights if len(predictions) > 1 else weights[None]
    hessian = np.diag(np.append((curvatures * centered**2).sum(), curvatures.sum(1)))
    hessian[0, 1:] = hessian[1:, 0] = (curvatures * centered).sum(1)
    if len(predictions) > 1:
        means = np.vstack(((predictions * centered).sum(0), predictions))
        hessian -= means * weights @ means.T
    return hessian
