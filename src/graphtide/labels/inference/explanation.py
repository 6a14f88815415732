"""Explaining one prediction by replacing groups of its inputs."""

import numpy as np
import pandas as pd

from graphtide.labels.features.blocks import FeatureBlock
from graphtide.labels.models.ensemble import BACKGROUND_ROWS, LabelEnsemble
from graphtide.labels.results import Contribution, LabelExplanation

MAX_CONTRIBUTIONS = 12


def explain_prediction(ensemble: LabelEnsemble, features: FeatureBlock, subject: str, time: str) -> LabelExplanation:
    """`features` has one row."""
    target, (prediction,) = ensemble.target, ensemble.predict(features.values)
    output = 1 if target.is_binary else int(prediction.argmax())
    codes, groups = pd.factorize(np.array(features.groups, object)[ensemble.columns])
    contributions = []
    for code, group in enumerate(groups):
        rows = features.values.repeat(BACKGROUND_ROWS, axis=0)
        rows[:, ensemble.columns[codes == code]] = ensemble.background.numpy()[:, codes == code]
        change = ensemble.predict(rows)[:, output].mean() - prediction[output]
        contributions.append(Contribution(inputs=group, change_without=change))
    quantity = f"probability of {target.classes[output]!r}" if target.classes else "predicted label"
    return LabelExplanation(
        subject=subject,
        time=time,
        quantity="probability of an event within the horizon" if target.subject == "activity" else quantity,
        value=prediction[output],
        typical_value=float(ensemble.prior[output]),
        contributions=sorted(contributions, key=lambda row: -abs(row.change_without))[:MAX_CONTRIBUTIONS],
    )
