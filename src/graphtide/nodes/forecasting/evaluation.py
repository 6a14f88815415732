"""Rolling evaluation of a forecaster and the baselines: overall, and by step, node, fold and forecast tercile."""

from collections import defaultdict

import numpy as np

from graphtide.nodes.forecasting.baselines import list_baseline_names
from graphtide.nodes.forecasting.forecaster import Forecaster, require_forecasts
from graphtide.nodes.forecasting.inputs.dataset import ForecastDataset
from graphtide.nodes.forecasting.report import (
    ErrorAccumulator,
    ErrorBreakdown,
    Evaluation,
    ForecastMetrics,
    GroupErrors,
)
from graphtide.nodes.snapshot_utils import format_nodes, format_snapshot_time
from graphtide.runtime.jit import BoolArray, FloatArray, IntArray

_FOLD_COUNT, _MAX_NODES, _MAX_COVERAGE_VALUES = 5, 1000, 2_000_000


class _GroupTotals:
    """Per group, the number of forecasts and the absolute errors of each method."""

    def __init__(self, method_count: int, group_count: int) -> None:
        self._totals = np.zeros((1 + method_count, group_count))

    def add_errors(self, groups: IntArray, totals: FloatArray) -> None:
        np.add.at(self._totals.T, groups.ravel(), totals.reshape(len(totals), -1).T)

    def list_groups(self, names: list[str], baseline_index: int) -> list[GroupErrors]:
        return [
            GroupErrors(name=name, forecasts=int(count), mae=model / count, baseline_mae=baseline / count)
            for name, (count, model, baseline) in zip(names, self._totals[[0, 1, 2 + baseline_index]].T, strict=True)
            if count
        ]


class _TargetEvaluator:
    def __init__(self, dataset: ForecastDataset) -> None:
        self._dataset, self._baseline_names = dataset, list_baseline_names(dataset.encoding)
        self._fold_starts = [int(fold[0]) for fold in np.array_split(dataset.target_range, _FOLD_COUNT) if len(fold)]
        self.sums = {method: ErrorAccumulator() for method in ("model", *self._baseline_names)}
        sizes = dataset.settings.horizon, dataset.node_count, len(self._fold_starts)
        self._by_step, self._by_node, self._by_fold = (_GroupTotals(len(self.sums), size) for size in sizes)
        self._coverage_sample: list[tuple[FloatArray, BoolArray]] = []
        self._stride = 1 + len(dataset) * sizes[0] * sizes[1] // _MAX_COVERAGE_VALUES

    def add_batch(self, indices: IntArray, actual: FloatArray, outputs: FloatArray, baselines: FloatArray) -> None:
        """Arrays end with the axes [windows, nodes, horizon]. `outputs` are the forecast and its bounds."""
        forecasts, mask = np.concatenate((outputs[:1], baselines)), ~np.isnan(actual + outputs[0])
        truth = actual[mask]
        for sums, values in zip(self.sums.values(), forecasts, strict=True):
            sums.add_forecasts(truth, values[mask])
        if len(outputs) > 1:
            is_covered = (outputs[1][mask] <= truth) & (truth <= outputs[2][mask])
            self.sums["model"].add_coverage(is_covered)
            self._coverage_sample.append((outputs[0][mask][:: self._stride].copy(), is_covered[:: self._stride]))
        totals = np.concatenate((mask[None], np.where(mask, np.abs(forecasts - actual), 0)))
        by_time, times = totals.sum(2), self._dataset.get_target_snapshots(indices)[0]
        self._by_step.add_errors(np.arange(mask.shape[2]), by_time.sum(1))
        self._by_node.add_errors(np.arange(mask.shape[1]), totals.sum(1).sum(-1))
        self._by_fold.add_errors(np.searchsorted(self._fold_starts, times, "right") - 1, by_time)

    def build_breakdown(self) -> ErrorBreakdown:
        snapshots, steps = self._dataset.snapshots, range(1, self._dataset.settings.horizon + 1)
        best = int(np.argmin([self.sums[name].absolute_error for name in self._baseline_names]))
        nodes = self._by_node.list_groups(format_nodes(snapshots.nodes), best)
        fold_names = [format_snapshot_time(snapshots, start) for start in self._fold_starts]
        return ErrorBreakdown(
            baseline=self._baseline_names[best],
            by_step=self._by_step.list_groups(list(map(str, steps)), best),
            by_fold=self._by_fold.list_groups(fold_names, best),
            by_node=sorted(nodes, key=lambda group: -group.mae)[:_MAX_NODES],
            tercile_coverage=self._compute_tercile_coverage(),
        )

    def _compute_tercile_coverage(self) -> list[float | None]:
        """A tercile is empty if many forecasts are equal, since those stay together."""
        if not self._coverage_sample or not self.sums["model"].count:
            return []
        forecasts, is_covered = map(np.concatenate, zip(*self._coverage_sample, strict=True))
        terciles = np.quantile(forecasts, [1 / 3, 2 / 3]).searchsorted(forecasts)
        return [float(sample.mean()) if len(sample := is_covered[terciles == index]) else None for index in range(3)]


def evaluate_forecaster(forecaster: Forecaster, dataset: ForecastDataset) -> Evaluation:
    """Evaluate the model and the baselines on the same targets: those whose window has a reading."""
    evaluators = {name: _TargetEvaluator(dataset) for name in dataset.encoding.target_names}
    for indices, outputs, members in forecaster.iterate_forecasts(dataset):
        for target, evaluator in enumerate(evaluators.values()):
            arrays = members.actual, outputs, members.forecasts[1:]
            evaluator.add_batch(indices, *(array[..., target] for array in arrays))
    require_forecasts(sum(evaluator.sums["model"].count for evaluator in evaluators.values()), dataset)
    metrics = defaultdict[str, dict[str, ForecastMetrics]](dict)
    for name, evaluator in evaluators.items():
        for method, sums in evaluator.sums.items():
            metrics[method][name] = sums.compute_metrics()
    return Evaluation(
        model=metrics.pop("model"),
        baselines=metrics,
        interval=dataset.settings.interval,
        horizon=dataset.settings.horizon,
        breakdown={name: evaluator.build_breakdown() for name, evaluator in evaluators.items()},
    )
