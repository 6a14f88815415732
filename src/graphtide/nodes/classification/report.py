"""Node classification metrics, and the document that presents them."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from unicodedata import normalize

from pydantic import AliasChoices, BaseModel, Field

from graphtide.io.names import format_names
from graphtide.reporting.base import Renderable, TrainingReport
from graphtide.reporting.baselines import Baseline
from graphtide.reporting.comparison import compare_with_best_baseline
from graphtide.reporting.document import ConfusionMatrix, Document, Section, Table
from graphtide.reporting.tables import format_skipped_rows

_MAX_LISTED, _MAX_MATRIX_CLASSES, _SMALL_TEST_SET = 10, 14, 100


class Metrics(BaseModel, frozen=True):
    nodes: int
    accuracy: float
    macro_f1: float
    auroc: float | None
    """The one-vs-one mean over the classes that occur, or None if only one occurs."""
    log_loss: float | None = None
    calibration_error: float | None = None
    """The mean gap between confidence and accuracy in 10 bins. With `log_loss`, None in formats 1 and 2."""


class Evaluation(Renderable, frozen=True):
    """The metrics of a classifier and of the baselines, on the same labels."""

    model: Metrics
    baselines: dict[str, Metrics]

    def build_document(self, split_name: str = "New labels") -> Document:
        min_gain = 1.5 / self.model.nodes  # A gain of one node is a tie. The extra half absorbs rounding errors.
        comparisons = []
        for field, label in (("accuracy", "Accuracy"), ("macro_f1", "Macro F1")):
            values = {name: getattr(row, field) for name, row in self.baselines.items()}
            comparisons += compare_with_best_baseline(label, getattr(self.model, field), values, min_gain=min_gain)
        rows = [
            (name, row.nodes, row.accuracy, row.macro_f1, row.auroc)
            for name, row in ({"model": self.model} | self.baselines).items()
        ]
        header = [split_name, "nodes", "accuracy", "macro F1", "AUROC"]
        table = Table(header, rows, highlight_first_row=True, bar_column=2)
        description = ["On held-out labels. Higher is better."]
        if self.model.log_loss is not None:
            description.append(
                f"The model's log loss is {self.model.log_loss:.3f}, "
                f"and its calibration error is {self.model.calibration_error:.3f}."
            )
        section = Section("Model and baselines", description, [table])
        return Document([section], "Node classification", comparisons=comparisons)


class ClassificationReport(TrainingReport, frozen=True):
    """The quality of a classifier on held-out labels."""

    graphs: int
    labels: int
    unmatched_labels: int
    """The number of labels whose nodes are not in the graph."""
    classes: int
    class_sizes: dict[str, int] = Field(default_factory=dict)
    """The number of labels of each class."""
    validation: Metrics
    test: Metrics
    baselines: dict[str, Baseline[Metrics]]
    uses_network: bool
    """False if IDGNN got the weight 0 on the validation labels."""
    network_weight: float | None = None
    """The weight of IDGNN's logits. That of the ensemble is about 1 minus this."""
    without_network: Metrics | None = None
    """The test metrics of the ensemble alone."""
    omitted_features: tuple[str, ...] = ()
    """The columns of the node table that were not used, because they are copies of the labels."""
    confusion: dict[str, dict[str, int]] = Field(default_factory=dict)
    """The nonzero counts of test nodes, by true class and then predicted class."""
    updates: int = 0
    """The number of `partial_fit` calls since these metrics were computed."""
    # The alias is the key in format 2.
    incremental_labels: int = Field(default=0, validation_alias=AliasChoices("incremental_labels", "further_labels"))
    """The number of new or corrected labels in those calls."""

    def build_document(self) -> Document:
        graphs = f" in {self.graphs:,} graphs" if self.graphs > 1 else ""
        sizes = [f"{name!r} {size:,}" for name, size in Counter(self.class_sizes).most_common(_MAX_LISTED)]
        size_list = f" ({', '.join(sizes)}{', ...' * (len(self.class_sizes) > _MAX_LISTED)})" if sizes else ""
        summary = [
            f"{self.nodes:,} nodes{graphs}{format_skipped_rows(self.left_out)}, {self.labels:,} of them labelled with "
            f"{self.classes:,} classes{size_list}."
        ]
        if self.unmatched_labels:
            summary.append(f"Labels of nodes that are not in the graph: {self.unmatched_labels:,}.")
        if self.without_network is not None and self.uses_network:
            summary.append(
                f"IDGNN has the weight {self.network_weight:.2f}. The ensemble alone has the test accuracy "
                f"{self.without_network.accuracy:.3f} and the log loss {self.without_network.log_loss:.3f}."
            )
        baselines = {name: baseline.test for name, baseline in self.baselines.items()}
        document = Evaluation(model=self.test, baselines=baselines).build_document("Test")
        sections = [*document.sections, *(_build_confusion_sections(self.confusion) if self.confusion else ())]
        document = document._replace(sections=sections, summary=summary, caveats=self._list_caveats())
        return self._add_training_details(document)

    def _list_caveats(self) -> list[str]:
        caveats = [
            f"The classes {format_names(names)} are spelled almost alike. "
            "If they are one class, fix the labels and retrain."
            for names in _find_near_duplicates(self.class_sizes)[:_MAX_LISTED]
        ]
        if not self.uses_network:
            remainder = "label propagation" if self.without_network is None else "the ensemble"
            caveats.append(f"IDGNN gave no gain on validation labels, so the model uses {remainder} alone.")
        if self.omitted_features:
            caveats.append(f"Node features that copy the labels were not used: {format_names(self.omitted_features)}.")
        if self.test.nodes < _SMALL_TEST_SET:
            caveats.append(f"The test set is small: one node changes the accuracy by {1 / self.test.nodes:.2f}.")
        if self.updates:
            caveats.append(f"Updates since this report: {self.updates:,}, with {self.incremental_labels:,} new labels.")
        return caveats


def _find_near_duplicates(class_names: Iterable[str]) -> list[list[str]]:
    """Group the names that differ only in case, whitespace, Unicode form or trailing periods."""
    groups = defaultdict(list)
    for name in class_names:
        groups["".join(normalize("NFKC", name).casefold().split()).rstrip(".")].append(name)
    return [group for group in groups.values() if len(group) > 1]


def _build_confusion_sections(confusion: Mapping[str, Mapping[str, int]]) -> list[Section]:
    counts = Counter({(true, predicted): count for true, row in confusion.items() for predicted, count in row.items()})
    true_totals, predicted_totals = Counter[str](), Counter[str]()
    for (true, predicted), count in counts.items():
        true_totals[true] += count
        predicted_totals[predicted] += count
    names = sorted(true_totals.keys() | predicted_totals.keys(), key=lambda name: (-true_totals[name], name))
    matrix, tables = _build_confusion_matrix(counts, names), []
    description = ["Test nodes by true class (rows) and predicted class (columns). Shading is relative to the row."]
    if matrix.is_last_class_pooled:
        description.append(
            f"The {_MAX_MATRIX_CLASSES} largest of {len(names):,} classes are shown; the rest are pooled."
        )
        if errors := [(*pair, count) for pair, count in counts.most_common() if pair[0] != pair[1]][:_MAX_LISTED]:
            tables.append(Table(["Most frequent errors: true class", "predicted class", "nodes"], errors))
    totals = true_totals, predicted_totals
    rows = [
        (name, true_totals[name], *(counts[name, name] / total[name] if total[name] else None for total in totals))
        for name in names
    ]
    class_table = Table(["Class", "nodes", "recall", "precision"], rows, bar_column=2)
    return [
        Section("Confusion matrix", description, tables, matrix=matrix, html_only=True),
        Section("By class", ["Recall and precision on the test nodes."], [class_table], html_only=True),
    ]


def _build_confusion_matrix(counts: Mapping[tuple[str, str], int], names_by_size: list[str]) -> ConfusionMatrix:
    is_pooled = len(names_by_size) > _MAX_MATRIX_CLASSES + 1
    names = sorted(names_by_size[:_MAX_MATRIX_CLASSES] if is_pooled else names_by_size)
    indices, size = {name: index for index, name in enumerate(names)}, len(names) + is_pooled
    matrix = [[0] * size for _ in range(size)]
    for (true, predicted), count in counts.items():
        matrix[indices.get(true, -1)][indices.get(predicted, -1)] += count
    return ConfusionMatrix(names + [f"{len(names_by_size) - len(names):,} others"] * is_pooled, matrix, is_pooled)
