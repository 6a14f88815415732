"""The results of backtesting top-k lists, and their sections of a report."""

from collections.abc import Mapping, Sequence

from pydantic import BaseModel

from graphtide.reporting.comparison import BaselineComparison
from graphtide.reporting.document import Section, Table

LIST_LENGTH = 10
# A source or item with at most this many events before the cutoff is cold.
MAX_COLD_EVENTS = 2

type Interval = tuple[float, float]


class ListMetrics(BaseModel, frozen=True):
    """Means over the sources that have a relevant destination in the period, for lists of LIST_LENGTH."""

    ndcg: float
    ndcg_interval: Interval
    """A 95% bootstrap interval over the sources."""
    recall: float
    recall_interval: Interval
    hit_rate: float
    """The fraction of lists with at least one relevant destination."""
    hit_rate_interval: Interval
    coverage: float
    """The fraction of the catalog that is in some list."""
    cold_source_ndcg: float | None
    cold_item_recall: float | None
    """The fraction of the relevant pairs with a cold destination that are in a list."""


class ExampleList(BaseModel, frozen=True):
    src: str
    dst: list[str]
    is_hit: list[bool]


class ListBacktest(BaseModel, frozen=True):
    """Lists that were frozen at `start`, against the events of the following `horizon`."""

    start: str
    horizon: str
    new_only: bool
    sources: int
    cold_sources: int
    model: ListMetrics
    baselines: dict[str, ListMetrics]
    gain_interval: Interval
    """A 95% paired bootstrap interval of the model's NDCG minus that of the best baseline."""
    expected_hits: float | None = None
    """The sum of the probabilities in the lists of a sample of known sources, active in the period or not."""
    actual_hits: int | None = None
    examples: list[ExampleList] = []

    @property
    def label(self) -> str:
        return "New destinations" if self.new_only else "All destinations"

    def compare_with_best_baseline(self) -> BaselineComparison:
        """A difference counts only if its interval excludes zero."""
        name, best = max(self.baselines.items(), key=lambda item: item[1].ndcg)
        low, high = self.gain_interval
        metric = f"NDCG@{LIST_LENGTH}, {self.label.lower()}"
        return BaselineComparison(
            metric, self.model.ndcg, name, best.ndcg, "win" if low > 0 else "loss" if high < 0 else "tie"
        )


def build_list_sections(backtests: Sequence[ListBacktest]) -> list[Section]:
    if not backtests:
        return []
    first = backtests[0]
    description = [
        f"What recommend would have listed at {first.start}, against what happened in the next {first.horizon}.",
        *map(_summarize_backtest, backtests),
        "NDCG is 1 for a perfect list. Recall: the share of a source's destinations that its list had. Hit rate: lists "
        "with at least one.",
        f"Coverage: the share of the catalog in some list. Cold: at most {MAX_COLD_EVENTS} earlier events.",
    ]
    tables = [
        _build_table(backtest.label, {"graphtide": backtest.model} | backtest.baselines) for backtest in backtests
    ]
    rows = [
        (
            example.src,
            ", ".join(
                f"{dst} ✓" if is_hit else dst for dst, is_hit in zip(*list(dict(example).values())[1:], strict=True)
            ),
        )
        for example in first.examples
    ]
    note = "Sources drawn at random. A tick marks a destination that the source then had in the period."
    examples = [Section("Example lists", [note], [Table(["Source", "List"], rows)], html_only=True)] if rows else []
    return [Section(f"Top-{LIST_LENGTH} lists for the next period", description, tables), *examples]


def _summarize_backtest(backtest: ListBacktest) -> str:
    name, best = max(backtest.baselines.items(), key=lambda item: item[1].hit_rate)
    calibration = ""
    if backtest.expected_hits is not None:
        calibration = (
            f" For a sample of all known sources, the probabilities predicted {backtest.expected_hits:,.0f} hits, "
            f"and there were {backtest.actual_hits:,}."
        )
    return (
        f"{backtest.label}: {backtest.model.hit_rate:.0%} of {backtest.sources:,} active sources had one from their "
        f"list, against {best.hit_rate:.0%} with {name}.{calibration}"
    )


def _build_table(title: str, metrics: Mapping[str, ListMetrics]) -> Table:
    header = [title, "NDCG", "95% interval", "recall", "hit rate", "coverage", "cold-source NDCG", "cold-item recall"]
    rows = [
        (
            *(name, row.ndcg, "{:.3f} to {:.3f}".format(*row.ndcg_interval), row.recall, row.hit_rate),
            *(row.coverage, row.cold_source_ndcg, row.cold_item_recall),
        )
        for name, row in metrics.items()
    ]
    return Table(header, rows, highlight_first_row=True, bar_column=1)
