"""The metrics of a label model and of its baselines."""

import numpy as np

from graphtide.labels.data.encoding import Target
from graphtide.labels.report import CalibrationBin, Evaluation, Metrics, OperatingPoint
from graphtide.labels.training.examples import Examples
from graphtide.runtime.jit import FloatArray

REVIEW_BUDGETS = 0.001, 0.01, 0.05, 0.1, 0.2
THRESHOLDS = 0.1, 0.25, 0.5, 0.75, 0.9
_CALIBRATION_BINS, _JACKKNIFE_GROUPS = 10, 10
_MIN_PROBABILITY = 1e-15


def evaluate_predictions(predictions: dict[str, FloatArray], examples: Examples, target: Target) -> Evaluation:
    """`predictions` has the key `model`, and the baselines' names."""
    values, weights = examples.labels.values, examples.weights
    scores = {name: compute_metrics(rows, values, weights, target) for name, rows in predictions.items()}
    # Rows of one source are correlated, so the jackknife leaves out whole sources.
    groups = np.unique(examples.labels.rows.src, return_inverse=True)[1] % _JACKKNIFE_GROUPS
    groups = groups if groups.max() + 1 == _JACKKNIFE_GROUPS else np.arange(len(values)) % _JACKKNIFE_GROUPS
    orders = {name: np.argsort(-rows[:, -1], kind="stable") for name, rows in predictions.items()}
    replicates = {
        name: [
            compute_metrics(
                rows[orders[name]], values[orders[name]], (weights * (groups != group))[orders[name]], target
            )
            for group in range(_JACKKNIFE_GROUPS)
        ]
        for name, rows in predictions.items()
        if len(values) > 1
    }
    baselines = {name: row for name, row in scores.items() if name != "model"}
    errors = {name: _compute_standard_errors(replicates["model"], replicates[name]) for name in baselines if replicates}
    evaluation = Evaluation(
        labels=round(weights.sum()), model=scores["model"], baselines=baselines, standard_errors=errors
    )
    if not target.is_binary:
        return evaluation
    ranked = predictions["model"][orders["model"], 1], values[orders["model"]], weights[orders["model"]]
    return evaluation.model_copy(
        update={
            "positives": round(float(weights @ values)),
            "calibration": _compute_calibration(*ranked),
            "operating_points": _compute_operating_points(*ranked),
        }
    )


def compute_metrics(predictions: FloatArray, values: FloatArray, weights: FloatArray, target: Target) -> Metrics:
    if not target.classes:
        errors = predictions[:, 0] - values
        mae, mse = (float(np.average(losses, weights=weights)) for losses in (np.abs(errors), errors**2))
        return Metrics(mae=mae, rmse=mse**0.5)
    likelihoods = np.maximum(predictions[np.arange(len(values)), values.astype(int)], _MIN_PROBABILITY)
    log_loss = float(np.average(-np.log(likelihoods), weights=weights))
    if target.is_binary:
        auroc, average_precision = _compute_ranking_metrics(predictions[:, 1], values, weights)
        return Metrics(auroc=auroc, average_precision=average_precision, log_loss=log_loss)
    actual, predicted = values.astype(int), predictions.argmax(1)
    totals = np.bincount(np.append(actual, predicted), np.tile(weights, 2))
    correct = np.bincount(actual, weights * (predicted == actual), len(totals))
    macro_f1 = np.mean(2 * correct[totals > 0] / totals[totals > 0])
    return Metrics(accuracy=float(correct.sum() / weights.sum()), macro_f1=float(macro_f1), log_loss=log_loss)


def _compute_ranking_metrics(
    scores: FloatArray, values: FloatArray, weights: FloatArray
) -> tuple[float, float] | tuple[None, None]:
    """AUROC and average precision. On sorted scores this is many times faster than scikit-learn's functions."""
    order = np.argsort(-scores, kind="stable")
    is_last_of_tie = np.append(np.diff(scores[order]) != 0, True)
    true, false = (np.append(0, np.cumsum((weights * part)[order])[is_last_of_tie]) for part in (values, 1 - values))
    if not true[-1] or not false[-1]:
        return None, None
    precision = true[1:] / np.maximum(true + false, _MIN_PROBABILITY)[1:]
    return float(np.trapezoid(true, false) / true[-1] / false[-1]), float(np.diff(true) @ precision / true[-1])


def _compute_standard_errors(model: list[Metrics], baseline: list[Metrics]) -> Metrics:
    """The jackknife standard error of each difference."""
    first, second = (np.array([list(dict(row).values()) for row in rows], float) for rows in (model, baseline))
    errors = (first - second).std(0) * (len(model) - 1) ** 0.5
    return Metrics(**{name: error for name, error in zip(Metrics.model_fields, errors, strict=True) if error >= 0})


def _compute_calibration(probabilities: FloatArray, values: FloatArray, weights: FloatArray) -> list[CalibrationBin]:
    """The rows are sorted by descending probability. The bins have equal weights."""
    bins = np.unique((np.cumsum(weights) - weights) * _CALIBRATION_BINS // weights.sum(), return_inverse=True)[1]
    predicted, observed = (
        np.bincount(bins, weights * part) / np.bincount(bins, weights) for part in (probabilities, values)
    )
    return [
        CalibrationBin(predicted=mean, observed=rate)
        for mean, rate in zip(predicted[::-1], observed[::-1], strict=True)
    ]


def _compute_operating_points(
    probabilities: FloatArray, values: FloatArray, weights: FloatArray
) -> list[OperatingPoint]:
    """The rows are sorted by descending probability."""
    flagged, found, points = np.cumsum(weights), np.cumsum(weights * values), []
    budget_thresholds = probabilities[np.searchsorted(flagged, np.multiply(REVIEW_BUDGETS, flagged[-1]))]
    for threshold in sorted({*THRESHOLDS, *budget_thresholds.tolist()}, reverse=True):
        if found[-1] and (count := np.count_nonzero(probabilities >= threshold)):
            fraction, precision, recall = np.divide(
                (flagged[count - 1], found[count - 1], found[count - 1]), (flagged[-1], flagged[count - 1], found[-1])
            )
            points.append(OperatingPoint(threshold=threshold, flagged=fraction, precision=precision, recall=recall))
    return points
