"""A convex combination of the network and the baselines, fitted on forecasts that the network was not trained on."""

from typing import Literal, NamedTuple

import numpy as np

from graphtide.runtime.jit import BoolArray, FloatArray

_STEP_SIZES = np.array([0.05, 0.1, 0.2, 0.35, 0.5, 0.75, 1])
_MAX_ITERATIONS = 6
_MIN_GAIN, _MIN_ROUNDING_GAIN = 0.01, 0.001  # A smaller relative decrease of the loss is taken to be noise.


class Ensemble(NamedTuple):
    member_weights: FloatArray  # [network and baselines, targets]. Each column sums to 1.
    is_rounded: BoolArray  # [targets]. The median of a count is an integer, and 0 for a mostly-zero one.

    @classmethod
    def fit(cls, members: FloatArray, actual: FloatArray, loss: Literal["l1", "l2"]) -> Ensemble:
        """`members` is [network and baselines, ..., targets], and `actual` is NaN where it is missing."""
        weights, is_rounded = np.zeros((len(members), actual.shape[-1])), np.zeros(actual.shape[-1], bool)
        for target in range(actual.shape[-1]):
            is_valid = ~np.isnan(actual[..., target] + members[0, ..., target])
            forecasts, truth = members[..., target][:, is_valid], actual[..., target][is_valid]
            weights[:, target] = _fit_weights(np.ascontiguousarray(forecasts - truth), 1 if loss == "l1" else 2)
            combined = weights[:, target] @ forecasts
            errors = [np.abs(forecast - truth).sum() for forecast in (combined.round(), combined)]
            is_count = loss == "l1" and (truth == truth.round()).all()
            is_rounded[target] = is_count and errors[0] < (1 - _MIN_ROUNDING_GAIN) * errors[1]
        return cls(weights, is_rounded)

    def combine_forecasts(self, members: FloatArray) -> FloatArray:
        combined: FloatArray = np.einsum("m...t,mt->...t", members, self.member_weights)
        combined[..., self.is_rounded] = combined[..., self.is_rounded].round()
        return combined


def _fit_weights(errors: FloatArray, power: int) -> FloatArray:
    """Frank-Wolfe steps from the network alone. The result has no higher a loss than any baseline."""
    vertices = np.eye(len(errors))
    weights, member_losses = vertices[0], (np.abs(errors) ** power).sum(1)
    for _ in range(_MAX_ITERATIONS):
        current = weights @ errors
        loss = (np.abs(current) ** power).sum()
        losses = np.array([(np.abs(current + size * (errors - current)) ** power).sum(1) for size in _STEP_SIZES])
        step, member = np.unravel_index(losses.argmin(), losses.shape)
        if losses.min() >= (1 - _MIN_GAIN) * loss and loss <= member_losses.min():
            break
        weights = weights + _STEP_SIZES[step] * (vertices[member] - weights)
    result: FloatArray = weights
    return result
