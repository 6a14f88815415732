"""The content of a report: plain text and numbers, with no markup. `text.py` and `html.py` render it."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from graphtide.reporting.comparison import BaselineComparison
from graphtide.reporting.tables import Cell

type Series = Sequence[float | None]


class Table(NamedTuple):
    header: Sequence[str]
    rows: Sequence[Sequence[Cell]]
    highlight_first_row: bool = False  # for the model's row above the baselines'
    bar_column: int | None = None  # the index of a column of values in [0, 1] to draw as bars


class LineChart(NamedTuple):
    """User-supplied names belong in `caption` only: the browser can render any script, and matplotlib cannot."""

    caption: str
    tick_labels: Sequence[str]
    lines: Mapping[str, Series]  # the first is emphasized
    x_label: str = ""
    interval: tuple[Series, Series] | None = None  # lower and upper bounds
    marker: tuple[int, str] | None = None  # the tick index and label of a vertical line


class ConfusionMatrix(NamedTuple):
    class_names: Sequence[str]
    counts: Sequence[Sequence[int]]  # [true class][predicted class]
    is_last_class_pooled: bool  # if so, the last diagonal cell includes misclassifications


class Section(NamedTuple):
    title: str
    description: Sequence[str] = ()  # one line each in the text rendering
    tables: Sequence[Table] = ()
    charts: Sequence[LineChart] = ()
    matrix: ConfusionMatrix | None = None
    html_only: bool = False


class Document(NamedTuple):
    sections: Sequence[Section]
    title: str = ""
    summary: Sequence[str] = ()
    comparisons: Sequence[BaselineComparison] = ()
    caveats: Sequence[str] = ()
