"""Link metrics, pooled over all events. Column 0 of a score matrix is the true event."""

from typing import NamedTuple

import numpy as np

from graphtide.errors import GraphtideError
from graphtide.runtime.jit import BoolArray, FloatArray


class Scores(NamedTuple):
    values: FloatArray  # [events, 1 + negatives]
    valid: BoolArray

    def select_with_negatives(self, mask: BoolArray | bool = True) -> Scores:
        """The rows selected by `mask` that have at least one valid negative."""
        if np.isnan(self.values).any():
            raise GraphtideError("Some scores are NaN, so they cannot be ranked. The weights are corrupt; retrain.")
        rows = mask & self.valid[:, 1:].any(1)
        return Scores(self.values[rows], self.valid[rows])


def compute_ap_and_auc(scores: Scores) -> tuple[float, float] | tuple[None, None]:
    """Average precision and ROC AUC. Equal to scikit-learn's, whose import and checks would add 1 s to each report."""
    values, valid = scores.select_with_negatives()
    if not len(values):
        return None, None
    positives, negatives = np.sort(values[:, 0]), np.sort(values[:, 1:][valid[:, 1:]])
    below, not_above = np.searchsorted(negatives, positives, "left"), np.searchsorted(negatives, positives, "right")
    true_positives = len(positives) - np.searchsorted(positives, positives)
    precisions = true_positives / (true_positives + len(negatives) - below)
    return float(np.mean(precisions)), float(np.mean(below + not_above) / (2 * len(negatives)))


def compute_ranks(scores: Scores) -> FloatArray:
    """Each true event's rank among its negatives, starting at 1. Ties get their mean rank."""
    values, valid = scores.select_with_negatives()
    positives, negatives, valid = values[:, :1], values[:, 1:], valid[:, 1:]
    ranks: FloatArray = 1 + ((negatives > positives) & valid).sum(1) + ((negatives == positives) & valid).sum(1) / 2
    return ranks
