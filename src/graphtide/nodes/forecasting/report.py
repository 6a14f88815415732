"""Forecast metrics in the targets' original units, and the document that presents them."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydantic import AliasChoices, BaseModel, Field

from graphtide.reporting.base import Renderable, TrainingReport
from graphtide.reporting.baselines import Baseline
from graphtide.reporting.comparison import compare_with_best_baseline
from graphtide.reporting.document import Document, LineChart, Section, Table
from graphtide.reporting.tables import format_skipped_rows, quote_unprintable

# Not imported from `runtime.jit`, because reading a report must not import torch.
type FloatArray = NDArray[np.floating[Any]]


class ForecastMetrics(BaseModel, frozen=True):
    """The errors of one target over all nodes and horizon steps. A metric is None if it has no readings."""

    forecasts: int
    mae: float | None
    rmse: float | None
    mape: float | None
    """In percent, over the nonzero readings."""
    mape_left_out: int
    """The number of readings of 0."""
    coverage: float | None
    """The fraction of readings within their prediction interval."""


@dataclass
class ErrorAccumulator:
    """Running sums from which `ForecastMetrics` are computed, batch by batch."""

    count: int = 0
    zero_count: int = 0
    absolute_error: float = 0.0
    squared_error: float = 0.0
    relative_error: float = 0.0
    covered_count: int | None = None

    def add_forecasts(self, truth: FloatArray, forecast: FloatArray) -> None:
        errors, is_nonzero = np.abs(forecast - truth), truth != 0
        self.count += errors.size
        self.zero_count += int((~is_nonzero).sum())
        self.absolute_error += float(errors.sum())
        self.squared_error += float(np.square(errors).sum())
        self.relative_error += float((errors[is_nonzero] / np.abs(truth[is_nonzero])).sum())

    def add_coverage(self, is_covered: NDArray[np.bool_]) -> None:
        self.covered_count = (self.covered_count or 0) + int(is_covered.sum())

    def compute_metrics(self) -> ForecastMetrics:
        count = self.count
        return ForecastMetrics(
            forecasts=count,
            mae=self.absolute_error / count if count else None,
            rmse=(self.squared_error / count) ** 0.5 if count else None,
            mape=100 * self.relative_error / (count - self.zero_count) if count > self.zero_count else None,
            mape_left_out=self.zero_count,
            coverage=self.covered_count / count if count and self.covered_count is not None else None,
        )


MetricsByTarget = dict[str, ForecastMetrics]


class GroupErrors(BaseModel, frozen=True):
    name: str
    forecasts: int
    mae: float
    baseline_mae: float


class ErrorBreakdown(BaseModel, frozen=True):
    """The MAE of one target in groups of forecasts, beside that of the baseline with the lowest overall MAE."""

    baseline: str
    by_step: list[GroupErrors]
    by_fold: list[GroupErrors]
    """A rolling backtest: up to five consecutive time ranges, each named by its first time."""
    by_node: list[GroupErrors]
    """Up to 1,000 nodes, by decreasing MAE."""
    tercile_coverage: list[float | None]
    """The coverage of the intervals in the low, middle and high third of the forecast values."""

    def build_sections(self, target_name: str) -> list[Section]:
        def build_table(label: str, groups: list[GroupErrors]) -> Table:
            rows = [(group.name, group.forecasts, group.mae, group.baseline_mae) for group in groups]
            return Table([label, "forecasts", "MAE", f"MAE of {self.baseline}"], rows)

        wins = sum(group.mae < group.baseline_mae for group in self.by_node)
        backtest = "Rolling backtest: each forecast uses earlier readings only, and the weights are fixed."
        by_node = f"The model beats {self.baseline} at {wins:,} of {len(self.by_node):,} nodes."
        # The text stays short: at most six steps, including the first and the last.
        steps = [
            self.by_step[index] for index in np.unique(np.linspace(0, len(self.by_step) - 1, 6).round().astype(int))
        ]
        return [
            *[Section(f"{target_name} by step", tables=[build_table("step", steps)])] * (len(steps) > 1),
            Section(f"{target_name} by time", [backtest], [build_table("from", self.by_fold)]),
            Section(f"{target_name} by node", [by_node], [build_table("highest errors", self.by_node[:3])]),
        ]


class Evaluation(Renderable, frozen=True):
    """The metrics of a forecaster and of the baselines, on the same readings."""

    model: MetricsByTarget
    baselines: dict[str, MetricsByTarget]
    interval: float | None
    horizon: int | None = None
    breakdown: dict[str, ErrorBreakdown] = Field(default_factory=dict)

    def build_document(self, split_name: str = "Later") -> Document:
        sections, comparisons = [], []
        for target, model in self.model.items():
            target_name = quote_unprintable(target)
            baselines = {name: by_target[target] for name, by_target in self.baselines.items()}
            for field in ("mae", "rmse"):
                label = f"{field.upper()} of {target_name}"
                values = {name: getattr(row, field) for name, row in baselines.items()}
                comparisons += compare_with_best_baseline(label, getattr(model, field), values, lower_is_better=True)
            steps = {None: "horizon steps", 1: "1 step ahead"}.get(self.horizon, f"1 to {self.horizon} steps ahead")
            description, breakdown = (
                [f"In the original units, over all nodes and {steps}. Lower is better."],
                self.breakdown.get(target),
            )
            if model.mape_left_out:
                description.append(f"MAPE excludes readings of 0: {model.mape_left_out:,}.")
            if model.coverage is not None and self.interval is not None:
                description.append(f"The {100 * self.interval:g}% intervals covered {model.coverage:.1%} of readings.")
            if breakdown and breakdown.tercile_coverage:
                fractions = ", ".join("-" if value is None else f"{value:.1%}" for value in breakdown.tercile_coverage)
                description.append(f"In the low, middle and high third of the forecasts: {fractions}.")
            header, metrics = [f"{split_name}: {target_name}", "forecasts", "MAE", "RMSE", "MAPE, %"], {"IDGNN": model}
            rows = [(name, row.forecasts, row.mae, row.rmse, row.mape) for name, row in (metrics | baselines).items()]
            table = Table(header, rows, highlight_first_row=True)
            sections.append(Section(f"Errors in {target_name}", description, [table]))
            sections += breakdown.build_sections(target_name) if breakdown and model.forecasts else []
        return Document(sections, "Node forecasting", comparisons=comparisons)


class NodeSeries(BaseModel, frozen=True):
    """The readings and forecasts of one target at one node. None marks a missing value."""

    target: str
    node: str
    truth: list[float | None]
    forecast: list[float | None]
    low: list[float | None] = []
    high: list[float | None] = []


class ForecastSample(BaseModel, frozen=True):
    """One-step-ahead test forecasts of a few nodes, for plotting."""

    times: list[str]
    series: list[NodeSeries] = Field(validation_alias=AliasChoices("series", "traces"))  # format 2

    def build_section(self) -> Section:
        charts = [
            LineChart(
                f"{quote_unprintable(series.target)} at node {quote_unprintable(series.node)}",
                self.times,
                {"forecast": series.forecast, "ground truth": series.truth},
                interval=(series.low, series.high) if series.low else None,
            )
            for series in self.series
        ]
        description = [
            f"One step ahead, over the last {len(self.times):,} test snapshots.",
            "The nodes range from high readings to low ones, and were not selected by their errors.",
        ]
        return Section("Forecast and ground truth", description, charts=charts)


class ForecastReport(TrainingReport, frozen=True):
    """The quality of a forecaster on held-out snapshots."""

    snapshots: int
    validation_from: str
    test_from: str
    interval: float | None
    validation: MetricsByTarget
    test: MetricsByTarget
    baselines: dict[str, Baseline[MetricsByTarget]]
    sample: ForecastSample | None = None
    window: int | None = None
    horizon: int | None = None
    periods: list[float] = Field(default_factory=list)
    """The seasonal periods in snapshots. The seasonal baselines use the first."""
    ensemble: dict[str, dict[str, float]] = Field(default_factory=dict)
    """Per target, the nonzero weights of the network and the baselines in the evaluated forecasts."""
    breakdown: dict[str, ErrorBreakdown] = Field(default_factory=dict)
    """Of the test split."""
    incremental_snapshots: int = Field(
        default=0,
        validation_alias=AliasChoices("incremental_snapshots", "further_snapshots"),  # format 2
    )
    """The number of snapshots that `partial_fit` has trained on since these metrics were computed."""

    def build_document(self) -> Document:
        baselines = {name: baseline.test for name, baseline in self.baselines.items()}
        details = {name: getattr(self, name) for name in ("interval", "horizon", "breakdown")}
        document = Evaluation(model=self.test, baselines=baselines, **details).build_document("Test")
        if self.sample and self.sample.series:
            document = document._replace(sections=[*document.sections, self.sample.build_section()])
        summary = [
            f"{self.snapshots:,} snapshots of {self.nodes:,} nodes{format_skipped_rows(self.left_out)}.",
            f"Validation from {self.validation_from}, test from {self.test_from}.",
        ]
        if self.horizon is not None:
            periods = ", ".join(f"{period:g}" for period in self.periods) or "none"
            summary.append(f"In snapshots: window {self.window}, horizon {self.horizon}, seasonal periods {periods}.")
        for target, weights in self.ensemble.items():
            if list(weights) != ["network"]:
                terms = " + ".join(f"{weight:.2f} {name}" for name, weight in weights.items())
                summary.append(f"The forecast of {quote_unprintable(target)} is {terms}.")
        count = self.incremental_snapshots
        caveats = [f"Since this report, the model has been trained on {count:,} later snapshots."] if count else []
        return self._add_training_details(document._replace(summary=summary, caveats=caveats))
