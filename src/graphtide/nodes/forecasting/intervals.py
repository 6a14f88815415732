"""Prediction intervals by conformalized quantile regression, calibrated separately in each tercile of the forecast."""

from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.optim.adam import adam

from graphtide.nodes.forecasting.inputs.lags import compute_signed_log
from graphtide.nodes.forecasting.members import MemberForecasts
from graphtide.runtime.jit import FloatArray

_HIDDEN_WIDTH, _BATCH_SIZE, _MAX_STEPS, _LEARNING_RATE = 24, 1024, 600, 0.02
_MIN_TERCILE_SIZE = 100  # A smaller tercile gets the factor of all calibration readings.
# A target is saturated, like a speed at its limit, if this fraction of its readings is within 2% of the maximum.
_MIN_SATURATED_FRACTION, _SATURATION_MARGIN = 0.01, 0.02
# The optimizer classes of torch take seconds to import their dependencies.
_fused_adam = partial(adam, fused=True, amsgrad=False, beta1=0.9, beta2=0.99, weight_decay=0, eps=1e-8, maximize=False)


class IntervalModel(NamedTuple):
    """Each array starts with a target axis. An MLP outputs the log distances from a forecast to its two bounds."""

    hidden_weights: FloatArray  # [targets, features, width]
    output_weights: FloatArray  # [targets, width + features, 2]
    tercile_edges: FloatArray  # [targets, 2]
    tercile_factors: FloatArray  # [targets, 3]: the conformal multipliers of the distances
    ceilings: FloatArray  # infinite unless the target is saturated

    @classmethod
    def fit(cls, training: MemberForecasts, forecast: FloatArray, interval: float) -> IntervalModel:
        """Return an uncalibrated model of the residuals of `forecast`."""
        residuals, weights, ceilings = (training.actual - forecast) / training.scale, [], []
        for target in range(forecast.shape[-1]):
            is_valid = ~np.isnan(residuals[..., target])
            features = _compute_features(training, forecast, target)[is_valid]
            weights.append(_fit_quantile_network(features, residuals[..., target][is_valid], interval))
            ceilings.append(_find_ceiling(training.actual[..., target][is_valid]))
        hidden, output = map(np.stack, zip(*weights, strict=True))
        return cls(hidden, output, np.zeros((len(hidden), 2)), np.ones((len(hidden), 3)), np.array(ceilings))

    def calibrate(self, held_out: MemberForecasts, forecast: FloatArray, interval: float) -> IntervalModel:
        """Return a copy that covers `interval` of the held-out readings in each tercile. Each target must have some."""
        below, above = self._predict_distances(held_out, forecast)
        scores = np.maximum((forecast - held_out.actual) / below, (held_out.actual - forecast) / above)
        edges, factors = np.zeros_like(self.tercile_edges), np.zeros_like(self.tercile_factors)
        for target in range(len(edges)):
            is_valid = ~np.isnan(scores[..., target])
            values, target_scores = forecast[..., target][is_valid], scores[..., target][is_valid]
            edges[target] = np.quantile(values, [1 / 3, 2 / 3])
            terciles = edges[target].searchsorted(values)
            for tercile in range(3):
                sample = target_scores[terciles == tercile]
                sample = sample if len(sample) >= _MIN_TERCILE_SIZE else target_scores
                factors[target, tercile] = np.quantile(sample, interval, method="higher")
        maximums = np.fmax.reduce(held_out.actual.reshape(-1, len(edges)))
        return self._replace(tercile_edges=edges, tercile_factors=factors, ceilings=np.fmax(self.ceilings, maximums))

    def predict_bounds(self, members: MemberForecasts, forecast: FloatArray) -> tuple[FloatArray, FloatArray]:
        below, above = self._predict_distances(members, forecast)
        terciles = (forecast[..., None] > self.tercile_edges).sum(-1)
        factors = self.tercile_factors[np.arange(len(self.ceilings)), terciles]
        # A window that has exceeded the ceiling shows that it no longer holds.
        ceilings = np.where(members.window_max > self.ceilings + 1e-3 * members.scale, np.inf, self.ceilings)
        return forecast - factors * below, np.minimum(forecast + factors * above, np.maximum(ceilings, forecast))

    def _predict_distances(self, members: MemberForecasts, forecast: FloatArray) -> FloatArray:
        distances = []
        for target, weights in enumerate(zip(self.hidden_weights, self.output_weights, strict=True)):
            features = _compute_features(members, forecast, target)
            distances.append(_run_network(*map(torch.from_numpy, (features, *weights))).numpy())
        scaled: FloatArray = np.moveaxis(np.stack(distances, -1), -2, 0) * members.scale
        return scaled


def _compute_features(members: MemberForecasts, forecast: FloatArray, target: int) -> FloatArray:
    """The step, the level, the window's volatility, and how far each member is from `forecast`."""
    level, scale, column_scale = forecast[..., target], members.scale[..., target], members.column_scales[target]
    differences = compute_signed_log((members.forecasts[..., target] - level) / scale)
    above_minimum = np.maximum(level - members.column_minimums[target], 0) / column_scale
    features: tuple[FloatArray, ...] = (
        np.ones(1),
        np.log1p(np.arange(level.shape[-1])),
        np.log(scale / column_scale),
        np.log(above_minimum + 0.01) / 2,
        compute_signed_log((level - members.column_centers[target]) / column_scale),
        *np.moveaxis(np.log(members.volatility[..., target, :] + 0.05), -1, 0),
        *differences,
        *np.log(np.abs(differences) + 0.1),
    )
    return np.nan_to_num(np.stack(np.broadcast_arrays(*features), -1, dtype=np.float32))


def _run_network(features: Tensor, hidden_weight: Tensor, output_weight: Tensor) -> Tensor:
    hidden_part, linear_part = output_weight.tensor_split([_HIDDEN_WIDTH])
    return ((features @ hidden_weight).relu() @ hidden_part + features @ linear_part).clamp(-12, 12).exp()


def _fit_quantile_network(features: FloatArray, residuals: FloatArray, interval: float) -> tuple[FloatArray, ...]:
    """Minimize the pinball loss of both bounds. Few rows get few steps, which limits overfitting."""
    x, y = torch.from_numpy(features), torch.from_numpy(np.outer(residuals, [-1, 1]).astype(np.float32))
    generator, level = torch.Generator().manual_seed(0), (1 + interval) / 2
    hidden_weight = torch.randn(x.shape[1], _HIDDEN_WIDTH, generator=generator) / x.shape[1] ** 0.5
    weights = [hidden_weight.requires_grad_(), torch.zeros(_HIDDEN_WIDTH + x.shape[1], 2, requires_grad=True)]
    means, squares = ([torch.zeros_like(weight) for weight in weights] for _ in range(2))
    step_counts, step_count = [torch.zeros(()) for _ in weights], min(len(x) // 50, _MAX_STEPS)
    for step in range(step_count):
        rows = torch.randint(len(x), (_BATCH_SIZE,), generator=generator)
        distances = _run_network(x[rows], *weights)
        # Relative to the distance, so that the narrow intervals of quiet regimes count as much as the wide ones.
        errors = (y[rows] - distances) / distances.detach()
        gradients = list(torch.autograd.grad(torch.maximum(level * errors, (level - 1) * errors).mean(), weights))
        with torch.no_grad():
            _fused_adam(
                weights, gradients, means, squares, [], step_counts, lr=_LEARNING_RATE * (1 - step / step_count)
            )
    return tuple(weight.detach().numpy() for weight in weights)


def _find_ceiling(readings: FloatArray) -> float:
    if len(readings) < 1000:
        return np.inf
    is_near_maximum = readings >= readings.max() - _SATURATION_MARGIN * np.ptp(readings)
    return float(readings.max()) if is_near_maximum.mean() >= _MIN_SATURATED_FRACTION else np.inf
