"""Finding the user's features that give the label away."""

import numpy as np

from graphtide.labels.features.attributes import ATTRIBUTE_PREFIX
from graphtide.labels.features.blocks import FeatureBlock
from graphtide.labels.training.examples import sample_by_class
from graphtide.runtime.jit import FloatArray

_MAX_ROWS = 2000
# In balanced accuracy, or in R squared. A nearest neighbor has up to twice the error of the best predictor.
_MIN_SCORE = 0.96


def find_leaking_features(features: FeatureBlock, values: FloatArray, has_classes: bool) -> list[str]:
    """The attributes by which, alone, the nearest other row predicts a row's label almost perfectly."""
    rng = np.random.default_rng(0)
    rows = rng.permutation(sample_by_class(values, has_classes, _MAX_ROWS, rng)[0])
    sample, targets, groups, leaking = features.values[rows], values[rows], np.array(features.groups), []
    if not np.ptp(targets):
        return []
    for group in dict.fromkeys(name for name in features.groups if name.startswith(ATTRIBUTE_PREFIX)):
        # The columns encode one attribute, so equal or close values are adjacent in their lexicographic order.
        order = np.lexsort((columns := sample[:, groups == group]).T)
        gaps = np.abs(np.diff(columns[order], axis=0, prepend=np.inf, append=np.inf)).sum(1)
        actual = targets[order]
        predicted = actual[np.arange(len(order)) + np.where(gaps[:-1] <= gaps[1:], -1, 1)]
        if has_classes:
            score = np.average(predicted == actual, weights=1 / np.bincount(actual.astype(int))[actual.astype(int)])
        else:
            score = 1 - np.mean((predicted - actual) ** 2) / actual.var()
        if score >= _MIN_SCORE:
            leaking.append(group)
    return leaking
