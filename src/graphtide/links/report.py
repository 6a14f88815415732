"""Link prediction metrics, and the document that presents them."""

from collections.abc import Mapping, Sequence

from pydantic import AliasChoices, BaseModel, Field

from graphtide.links.list_report import ListBacktest, build_list_sections
from graphtide.reporting.base import Renderable, TrainingReport
from graphtide.reporting.baselines import Baseline
from graphtide.reporting.comparison import compare_with_best_baseline
from graphtide.reporting.document import Document, LineChart, Section, Table
from graphtide.reporting.tables import format_skipped_rows

# A longer split is subsampled to this size. More events would not change the third decimal of a metric.
MAX_EVALUATED_EVENTS = 200_000
# MRR and Hits@k rank up to MAX_RANKED_EVENTS events, each against RANKING_NEGATIVES sampled negatives.
MAX_RANKED_EVENTS, RANKING_NEGATIVES = 2000, 100
_SMALL_TEST_SET = 200
_DISPLAY_NAMES = {"htgraph": "HT-Graph", "mlp": "MLP"}


class FullRankingMetrics(BaseModel, frozen=True):
    """The rank of the true destination among all that `recommend(horizon=0)` scores. Any other is a miss."""

    events: int
    mrr: float
    recall_at_1: float
    recall_at_10: float
    recall_at_100: float


class Metrics(BaseModel, frozen=True):
    """Metrics against sampled negatives. A metric is None if no event had a negative."""

    events: int
    ap: float | None
    auc: float | None
    historical_ap: float | None
    historical_auc: float | None
    max_negatives: int = Field(validation_alias=AliasChoices("max_negatives", "rivals"))  # formats 1 and 2
    """The largest number of negatives that an event was ranked against."""
    mrr: float | None
    hits_at_1: float | None
    hits_at_3: float | None
    hits_at_10: float | None
    against_all: FullRankingMetrics | None = None
    """Set for the whole test set and for `evaluate`, but not for subsets."""


class PeriodMetrics(BaseModel, frozen=True):
    """Average precision on one contiguous time range of the evaluated events."""

    start: str
    events: int
    ap: float | None
    baseline_ap: dict[str, float | None]


class DetailedMetrics(Metrics, frozen=True):
    """The model's overall metrics, with breakdowns by subset."""

    by_relation: dict[str, Metrics]
    by_nodes: dict[str, Metrics]
    """`known` if both endpoints had training events (for `evaluate`: any event in the model), otherwise `new`."""
    over_time: list[PeriodMetrics] = []


class Evaluation(Renderable, frozen=True):
    """The metrics of a model and of the baselines, on the same events and negatives."""

    model: DetailedMetrics
    baselines: dict[str, Metrics]
    model_name: str = "htgraph"
    lists: list[ListBacktest] = Field(default=[])
    """The backtests of `recommend`, for all destinations and for new ones."""

    def build_document(self, split_name: str = "Later events", validation: Metrics | None = None) -> Document:
        model, model_name = self.model, _DISPLAY_NAMES.get(self.model_name, self.model_name)
        metrics = {model_name: model} | self.baselines
        full_rankings = {name: row.against_all for name, row in metrics.items() if row.against_all}
        sampled_description = [
            "AP, AUC: each event against one random destination. hist. AP: against one earlier partner of its source.",
            f"MRR, Hits: up to {MAX_RANKED_EVENTS:,} events, each against {model.max_negatives:,} others (up to half "
            "are earlier partners).",
            "Sampled negatives overstate quality. Higher is better.",
        ]
        subsets = {f"{name} nodes": row for name, row in model.by_nodes.items()}
        subsets |= {"validation": validation} if validation else {}
        subset_description = "Known nodes: events whose endpoints both had training events. New nodes: all others."
        sections = [
            *build_list_sections(self.lists),
            *_build_full_ranking_section(full_rankings),
            Section(
                "The next event, against sampled negatives",
                sampled_description,
                [_build_table(split_name, metrics, True)],
            ),
            *_build_time_section(model_name, model.over_time),
            Section("By subset", [subset_description], [_build_table(f"{model_name} on", subsets)]),
        ]
        if len(model.by_relation) > 1:
            relations = dict(sorted(model.by_relation.items(), key=lambda item: -item[1].events))
            description = f"{len(relations):,} relations, most frequent first. Metrics from few events are noisy."
            sections.append(Section("By relation", [description], [_build_table("Relation", relations)]))

        comparisons = [backtest.compare_with_best_baseline() for backtest in self.lists]
        labels = {
            "mrr": "MRR, sampled negatives",
            "ap": "AP, random negatives",
            "historical_ap": "AP, earlier partners",
        }
        for field, label in labels.items():
            baseline_values = {name: getattr(row, field) for name, row in self.baselines.items()}
            # Two standard errors of a mean of values from 0 to 1 are at most this.
            min_gain = max(1, min(model.events, MAX_RANKED_EVENTS) if field == "mrr" else model.events) ** -0.5
            comparisons += compare_with_best_baseline(label, getattr(model, field), baseline_values, min_gain=min_gain)
        return Document(sections, "Link prediction", comparisons=comparisons)


class LinkReport(TrainingReport, frozen=True):
    """The quality of a link model on held-out events."""

    model_name: str = "htgraph"
    events: int
    time_outliers: list[str] = Field(default_factory=list)
    """The first few times that are far from all others, with their rows. Those events were not trained on."""
    validation_from: str
    test_from: str
    horizon: str | None = None
    """The duration that `recommend` ranks for. None without a period ranker."""
    inductive: bool
    validation: DetailedMetrics
    test: DetailedMetrics
    baselines: dict[str, Baseline[Metrics]]
    lists: list[ListBacktest] = Field(default=[])
    """The backtests of `recommend` at the start of the test, for all destinations and for new ones."""
    # The alias is the key in format 2.
    incremental_events: int = Field(default=0, validation_alias=AliasChoices("incremental_events", "further_events"))
    """The number of events that `partial_fit` has trained on since these metrics were computed."""

    def build_document(self) -> Document:
        summary = [
            f"{self.events:,} events among {self.nodes:,} nodes{format_skipped_rows(self.left_out)}.",
            f"Validation from {self.validation_from}, test from {self.test_from}.",
            *[f"Lists are for a horizon of {self.horizon}."] * bool(self.horizon),
        ]
        caveats = []
        if self.test.events < _SMALL_TEST_SET:
            caveats.append(f"The test set has only {self.test.events:,} events, so differences may be due to chance.")
        if self.time_outliers:
            caveats.append(
                f"Not trained on, since their timestamps are outliers: {'; '.join(self.time_outliers)}. "
                "If they are mistyped, correct the table or forget those events."
            )
        if self.inductive:
            caveats.append("Inductive: only the events of nodes that were held out from training are evaluated.")
        if self.incremental_events:
            caveats.append(
                f"Since this report, the model has been trained on {self.incremental_events:,} later events."
            )
        baselines = {name: baseline.test for name, baseline in self.baselines.items()}
        test = Evaluation(model=self.test, baselines=baselines, model_name=self.model_name, lists=self.lists)
        document = test.build_document("Test", self.validation)._replace(summary=summary, caveats=caveats)
        return self._add_training_details(document, "Validation error: the mean of 1 - AP and 1 - MRR")


def _build_table(title: str, metrics: Mapping[str, Metrics], highlight_first_row: bool = False) -> Table:
    header = [title, "events", "AP", "AUC", "hist. AP", "MRR", "Hits@1", "Hits@10"]
    rows = [
        (name, row.events, row.ap, row.auc, row.historical_ap, row.mrr, row.hits_at_1, row.hits_at_10)
        for name, row in metrics.items()
    ]
    return Table(header, rows, highlight_first_row, bar_column=5)


def _build_full_ranking_section(rankings: Mapping[str, FullRankingMetrics]) -> list[Section]:
    header = ["All candidates", "events", "MRR", "Recall@1", "Recall@10", "Recall@100"]
    rows = [(name, *dict(ranking).values()) for name, ranking in rankings.items()]
    table = Table(header, rows, highlight_first_row=True, bar_column=4)
    description = "The rank of a sampled event's destination, given its source and time and all earlier events."
    return [Section("The next event, against all candidates", [description], [table])] if rankings else []


def _build_time_section(model_name: str, periods: Sequence[PeriodMetrics]) -> list[Section]:
    if len(periods) < 2:
        return []
    starts, model_ap = [period.start for period in periods], [period.ap for period in periods]
    baseline_ap = {name: [period.baseline_ap[name] for period in periods] for name in periods[0].baseline_ap}
    best_ap = [max((ap for ap in period.baseline_ap.values() if ap is not None), default=None) for period in periods]
    gains = [None if ap is None or best is None else ap - best for ap, best in zip(model_ap, best_ap, strict=True)]
    charts = [
        LineChart("AP against random negatives", starts, {model_name: model_ap} | baseline_ap),
        LineChart("Gain in AP over the best baseline", starts, {"gain": gains, "tie": [0] * len(gains)}),
    ]
    description = f"The events in {len(periods)} periods of about equal size. If the gain shrinks, update the model."
    return [Section("Quality over time", [description], charts=charts)]
