"""Comparison of a model with the best baseline on each metric."""

from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

TIE_TOLERANCE = 0.01
"""A difference within this fraction of the baseline's value is a tie."""

type Outcome = Literal["win", "tie", "loss"]


class BaselineComparison(NamedTuple):
    metric: str
    model_value: float
    baseline_name: str
    baseline_value: float
    outcome: Outcome


def compare_with_best_baseline(
    metric: str,
    model_value: float | None,
    baseline_values: Mapping[str, float | None],
    *,
    lower_is_better: bool = False,
    min_gain: float = 0,
) -> list[BaselineComparison]:
    """Return one comparison, or none if either side has no value. A gain of at most `min_gain` is also a tie."""
    values = {name: value for name, value in baseline_values.items() if value is not None}
    if model_value is None or not values:
        return []
    sign = -1 if lower_is_better else 1
    best = max(values, key=lambda name: sign * values[name])
    gain, tolerance = sign * (model_value - values[best]), TIE_TOLERANCE * abs(values[best])
    outcome: Outcome = "win" if gain > max(tolerance, min_gain) else "loss" if gain < -tolerance else "tie"
    return [BaselineComparison(metric, model_value, best, values[best], outcome)]


def summarize_comparisons(comparisons: Sequence[BaselineComparison]) -> tuple[Outcome, str]:
    """Return the worst outcome, and a headline that states it."""
    outcomes, total = [comparison.outcome for comparison in comparisons], len(comparisons)
    wins, ties, losses = outcomes.count("win"), outcomes.count("tie"), outcomes.count("loss")
    if not total:
        return "tie", "The test set has no metric on which to compare the model with a baseline."
    if wins == total:
        return "win", "The model beats every baseline."
    if losses == total:
        return "loss", "The model loses to a simple baseline."
    if ties == total:
        return "tie", "The model only ties with the best baseline."
    if losses:
        return "loss", f"The model loses to a baseline on {losses} of {total} metrics, and wins on {wins or 'none'}."
    return "tie", f"The model ties with the best baseline on {ties} of {total} metrics, and wins on {wins}."
