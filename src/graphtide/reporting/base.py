"""Base classes for results that are pydantic models and also render as documents."""

from abc import abstractmethod
from html import escape
from pathlib import Path

from pydantic import BaseModel

from graphtide.errors import InputError
from graphtide.reporting.document import Document, LineChart, Section
from graphtide.reporting.epochs import EpochRecord
from graphtide.reporting.text import render_text
lazy from graphtide.reporting.html import render_html


class Renderable(BaseModel, frozen=True):
    """A result whose `str` and `repr` are its document as text."""

    @abstractmethod
    def build_document(self) -> Document: ...

    def __str__(self) -> str:
        return render_text(self.build_document())

    __repr__ = __str__


class TrainingReport(Renderable, frozen=True):
    """The fields and the HTML output that the reports of all tasks share."""

    nodes: int
    left_out: int
    """The number of input rows that were skipped, such as those without a node id."""
    epochs: list[EpochRecord]
    best_epoch: int
    refit: bool

    def to_html(self, *, title: str | None = None) -> str:
        """Return a self-contained page, which needs no other file, no network and no scripts."""
        return render_html(self.build_document(), title)

    def save(self, path: str | Path, *, title: str | None = None) -> None:
        """Write the HTML page to `path`."""
        page = self.to_html(title=title)
        try:
            Path(path).expanduser().write_text(page, "utf-8")
        except OSError as error:
            raise InputError(f"Cannot write {path}: {error.strerror}. Choose another path.") from None

    def _repr_html_(self) -> str:
        # The iframe isolates the styles of the page from those of the notebook.
        style = "width:100%;height:720px;border:1px solid #dde2e8;border-radius:8px"
        return f'<iframe sandbox title="graphtide report" style="{style}" srcdoc="{escape(self.to_html())}"></iframe>'

    def _add_training_details(self, document: Document, error_name: str = "Validation loss") -> Document:
        """Append the refit caveat to a task's document and, with several epochs, the best one and the curves."""
        refit_caveat = "These metrics precede the refit, which also trained on the validation and test data."
        document = document._replace(caveats=[*document.caveats, *[refit_caveat] * self.refit])
        if len(self.epochs) == 1:
            return document
        ticks, marker = [str(index + 1) for index in range(len(self.epochs))], (self.best_epoch - 1, "best")
        losses = [epoch.train_loss for epoch in self.epochs]
        errors = [epoch.validation_error for epoch in self.epochs]
        charts = [
            LineChart("Training loss", ticks, {"training": losses}, "epoch", marker=marker),
            LineChart(error_name, ticks, {"validation": errors}, "epoch", marker=marker),
        ]
        description = "Early stopping kept the weights of the epoch with the lowest validation error."
        return document._replace(
            summary=[*document.summary, f"Best of {len(self.epochs)} epochs: {self.best_epoch}."],
            sections=[*document.sections, Section("Learning curves", [description], charts=charts)],
        )
