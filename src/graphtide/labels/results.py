"""The results of a label model's `observe` and `explain`."""

from pydantic import BaseModel

from graphtide.links.results import ObserveResult
from graphtide.reporting.tables import format_table, quote_unprintable


class LabelObserveResult(ObserveResult, frozen=True):
    labels: int = 0
    """The number of labels that were added or corrected."""

    def __str__(self) -> str:
        return super().__str__() + f"\nAdded or corrected {self.labels:,} labels." * bool(self.labels)

    __repr__ = __str__


class Contribution(BaseModel, frozen=True):
    inputs: str
    """A group of inputs, such as one feature or the source's earlier events."""
    change_without: float
    """The change in `value` when the group takes its values from typical training rows."""


class LabelExplanation(BaseModel, frozen=True):
    subject: str
    """The node, or the event's source and destination."""
    time: str
    quantity: str
    value: float
    """The probability of the positive or the likeliest class, or the predicted number."""
    typical_value: float
    """Its mean in training."""
    contributions: list[Contribution]
    """Sorted by magnitude, largest first. The groups are correlated, so the changes do not add up."""

    def __str__(self) -> str:
        headline = (
            f"{quote_unprintable(self.subject)} at {self.time}: the {self.quantity} is {self.value:.4f}, against "
            f"{self.typical_value:.4f} on average."
        )
        rows = [(row.inputs, row.change_without) for row in self.contributions]
        return f"{headline}\n\n{format_table(['Inputs', 'change with typical values'], rows)}"

    __repr__ = __str__
