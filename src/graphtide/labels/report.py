"""The metrics of a label model, and the document that presents them."""

from pydantic import BaseModel, Field

from graphtide.reporting.base import Renderable, TrainingReport
from graphtide.reporting.comparison import BaselineComparison, compare_with_best_baseline
from graphtide.reporting.document import Document, LineChart, Section, Table
from graphtide.reporting.tables import format_skipped_rows

_METRIC_NAMES = {
    "auroc": "AUROC",
    "average_precision": "AP",
    "accuracy": "accuracy",
    "macro_f1": "macro F1",
    "log_loss": "log loss",
    "mae": "MAE",
    "rmse": "RMSE",
}
_LOSSES = "log_loss", "mae", "rmse"
_FEW_LABELS, _MAX_LISTED = 30, 10


class Metrics(BaseModel, frozen=True):
    """A metric is None if it does not apply to the task, or if the labels have only one class."""

    auroc: float | None = None
    average_precision: float | None = None
    accuracy: float | None = None
    macro_f1: float | None = None
    log_loss: float | None = None
    mae: float | None = None
    rmse: float | None = None


class CalibrationBin(BaseModel, frozen=True):
    predicted: float
    observed: float


class OperatingPoint(BaseModel, frozen=True):
    """The result of flagging every row whose probability is at least `threshold`."""

    threshold: float
    flagged: float
    """The fraction of all rows."""
    precision: float
    recall: float


class Evaluation(Renderable, frozen=True):
    """The metrics of a label model and of the baselines, on the same labels."""

    labels: int
    positives: int | None = None
    model: Metrics
    baselines: dict[str, Metrics]
    standard_errors: dict[str, Metrics]
    """By baseline, of its difference from the model."""
    calibration: list[CalibrationBin] = Field(default_factory=list)
    operating_points: list[OperatingPoint] = Field(default_factory=list)

    def build_document(self, split_name: str = "New labels") -> Document:
        fields = [field for field, value in self.model if value is not None]
        rows = [
            (name, *(getattr(metrics, field) for field in fields))
            for name, metrics in ({"model": self.model} | self.baselines).items()
        ]
        table = Table([split_name, *map(_METRIC_NAMES.__getitem__, fields)], rows, highlight_first_row=True)
        positives = "" if self.positives is None else f", {self.positives:,} of them positive"
        description = [f"On {self.labels:,} labels{positives}. The prior is the mean training label."]
        if "boosting" in self.baselines:
            description.append("Boosting is the model's gradient-boosted trees alone, on the same aggregates.")
        sections = [Section("Model and baselines", description, [table])]
        if self.operating_points:
            points = [
                (f"{point.flagged:.2%}", point.threshold, point.precision, point.recall)
                for point in self.operating_points
            ]
            description = ["Flagging the rows whose probability is at least the threshold."]
            sections.append(
                Section("Review budgets", description, [Table(["Flagged", "threshold", "precision", "recall"], points)])
            )
        if self.calibration:
            sections.append(self._build_calibration_section())
        caveats = []
        if self.positives is not None and min(self.positives, self.labels - self.positives) < _FEW_LABELS:
            caveats.append(f"One class has fewer than {_FEW_LABELS} of these labels, so the metrics are uncertain.")
        comparisons = [comparison for field in fields for comparison in self._compare_metric(field)]
        return Document(sections, "Label prediction", comparisons=comparisons, caveats=caveats)

    def _compare_metric(self, field: str) -> list[BaselineComparison]:
        """A gain within two standard errors is a tie."""
        values = {name: getattr(metrics, field) for name, metrics in self.baselines.items()}
        best = (min if field in _LOSSES else max)(values, key=values.__getitem__)
        error = getattr(self.standard_errors.get(best, Metrics()), field)
        return compare_with_best_baseline(
            _METRIC_NAMES[field],
            getattr(self.model, field),
            values,
            lower_is_better=field in _LOSSES,
            min_gain=float("inf") if error is None else 2 * error,
        )

    def _build_calibration_section(self) -> Section:
        lines = {name: [getattr(row, name) for row in self.calibration] for name in ("observed", "predicted")}
        ticks = [str(index + 1) for index in range(len(self.calibration))]
        chart = LineChart("Rate of positives", ticks, lines, "decile of the predicted probability")
        return Section("Calibration", ["The lines coincide if the probabilities are calibrated."], charts=[chart])


class LabelReport(TrainingReport, frozen=True):
    """The quality of a label model on its latest labels, which it was not trained on."""

    description: str
    """What the model predicts."""
    events: int
    labels: int
    class_sizes: dict[str, int]
    purged_labels: int
    """The number of labels that the evaluation omits, because their windows reach into the next part of the split."""
    validation_from: str
    test_from: str
    inputs: int
    trees: int
    """The number of boosting iterations."""
    validation: Metrics
    test: Evaluation
    leaking_features: list[str]
    """The features that alone predict the label almost perfectly."""
    updates: int = 0
    """The number of `partial_fit` calls since these metrics were computed."""

    def build_document(self) -> Document:
        sizes = [f"{name!r} {size:,}" for name, size in self.class_sizes.items()]
        size_list = f" ({', '.join(sizes[:_MAX_LISTED])}{', ...' * (len(sizes) > _MAX_LISTED)})" if sizes else ""
        purged = f" {self.purged_labels:,} labels whose windows cross the split are in no part." * bool(
            self.purged_labels
        )
        summary = [
            self.description,
            f"{self.events:,} events{format_skipped_rows(self.left_out)}, {self.nodes:,} nodes and {self.labels:,} "
            f"labels{size_list}.",
            f"Validation starts at {self.validation_from} and the test at {self.test_from}.{purged}",
            f"The model is a network and {self.trees:,} iterations of boosted trees, on {self.inputs:,} inputs.",
        ]
        document = self.test.build_document("Test")
        caveats = [
            f"The {name} alone predicts the label almost perfectly. If it is not known before the label is, exclude "
            "it and train again."
            for name in self.leaking_features[:_MAX_LISTED]
        ]
        caveats += [*document.caveats, *[f"Updates since this report: {self.updates:,}."] * bool(self.updates)]
        return self._add_training_details(document._replace(summary=summary, caveats=caveats))
