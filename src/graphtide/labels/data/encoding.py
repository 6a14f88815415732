"""What fitting freezes about a label model's target and inputs."""

from typing import Literal

from pydantic import BaseModel, PositiveInt

from graphtide.links.data.encoding import Encoding

type Subject = Literal["events", "nodes", "activity"]
BINARY_CLASSES = "0", "1"


class Target(BaseModel, frozen=True):
    subject: Subject
    column: str = ""
    classes: tuple[str, ...] = BINARY_CLASSES
    """Empty for numbers. Of two classes, the last is the positive one."""
    time_column: str | None = None
    """The column of the times at which the labels became known."""
    delay: int | None = None
    """The ticks from a label's time until it is known. For activity, the horizon."""
    node_types: tuple[str, ...] = ()
    """The types of the nodes that have labels."""

    @property
    def is_binary(self) -> bool:
        return len(self.classes) == 2

    @property
    def output_count(self) -> int:
        return len(self.classes) or 1


class FeatureEncoding(BaseModel, frozen=True):
    time_scale: PositiveInt
    """In ticks. Decay times are multiples of it."""
    uses_calendar: bool
    relations: tuple[int, ...]
    """The relations that have an indicator column, most frequent first."""
    event_categories: tuple[int, ...]
    node_categories: tuple[int, ...]
    """Likewise, as codes of the scalers."""
    aggregated_numbers: tuple[int, ...]
    """The columns of `EventLog.numbers` whose means over earlier events are inputs."""
    label_center: tuple[float, ...] | None = None
    """The mean training label, or the class frequencies. None if earlier labels are not inputs."""
    label_scale: float = 1


class LabelEncoding(BaseModel, frozen=True):
    events: Encoding
    target: Target
    features: FeatureEncoding
    columns: tuple[int, ...] = ()
    """The inputs that the ensemble reads: those that were not constant in training."""
