"""The record of one training epoch, as every report stores it."""

from pydantic import AliasChoices, BaseModel, Field


class EpochRecord(BaseModel, frozen=True):
    """The aliases are the keys of reports saved in formats 1 and 2."""

    train_examples: int = Field(validation_alias=AliasChoices("train_examples", "train_events", "train_windows"))
    """The number of events (link models) or windows (node models) trained on."""
    train_seconds: float
    train_loss: float
    validation_error: float = Field(validation_alias=AliasChoices("validation_error", "validation_loss"))
    """The metric that early stopping monitors. Lower is better."""
