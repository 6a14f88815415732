"""The settings of `LabelPredictor`. The command line imports this module, so it depends only on pydantic."""

from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import Field, PositiveFloat, PositiveInt, field_validator, model_validator

from graphtide.errors import format_option
from graphtide.settings import Duration, ModelSettings


class LabelSettings(ModelSettings):
    PAPER: ClassVar[dict[str, Any]] = {}

    preset: Literal["default"] = "default"
    """Label models have one preset."""
    label: str | None = None
    """The column of labels: of the events, or of the table of node labels. An empty cell is an unlabelled row."""
    activity: Duration | None = None
    """Predict whether a node will be a source within this duration: 30d, 12h, or a number if the times are numbers."""
    label_delay: Duration | None = None
    """How long after its time a label is known. Earlier labels are then inputs too. By default they are not."""
    label_time: str | None = None
    """A column with the time at which each label became known, instead of one delay for all."""
    task: Literal["auto", "classification", "regression"] = "auto"
    """By default, labels are classes if they are text or have two values, and otherwise numbers."""
    exclude: tuple[str, ...] = ()
    """Columns that must not be features. Unless features are named, every other column of the events is one."""
    validation_from: str | None = None
    """The time of the first validation label. By default the split is about 70/15/15 in time order."""
    test_from: str | None = None
    """The time of the first test label."""
    refit: bool = True
    """After the evaluation, also train on the validation and test labels."""
    epochs: PositiveInt = 20
    """The maximum number of epochs of the network. An epoch is at most 50 batches."""
    trees: PositiveInt = 300
    """The maximum number of boosting iterations."""
    learning_rate: PositiveFloat = 0.004
    """The network's learning rate."""
    max_examples: Annotated[int, Field(ge=100)] = 150_000
    """With more labels than this, a sample is used that keeps the rare classes whole. The trees use a quarter."""

    @field_validator("exclude", mode="before")
    @classmethod
    def _coerce_names(cls, names: object) -> object:
        return (names,) if isinstance(names, str) else names

    @model_validator(mode="after")
    def _check_combination(self) -> Self:
        if self.label_delay is not None and self.label_time is not None:
            raise ValueError(f"Give either {format_option('label_delay')} or {format_option('label_time')}, not both.")
        for name in ("label", "label_delay", "label_time", "task") if self.activity is not None else ():
            if getattr(self, name) not in (None, "auto"):
                raise ValueError(f"{format_option(name)} does not apply with {format_option('activity')}. Omit one.")
        return self

    @property
    def uses_label_inputs(self) -> bool:
        """Whether the time at which each label was known is given, without which a label cannot be an input."""
        return self.label_delay is not None or self.label_time is not None
