"""Base classes for validated settings."""

from datetime import timedelta
from difflib import get_close_matches
from numbers import Real
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator

from graphtide.errors import InputError, format_option

_SPLIT_TIME_FIELDS = "train_from", "validation_from", "test_from"


def stringify_duration(value: object) -> object:
    """A duration is parsed later, once the data's time unit is known."""
    if isinstance(value, timedelta):
        return f"{value.total_seconds():f}s"
    return str(value) if isinstance(value, Real) else value


Duration = Annotated[str, BeforeValidator(stringify_duration)]


class Settings(BaseModel):
    """Frozen, validated settings. The command line derives its flags and their help from the fields."""

    model_config = ConfigDict(frozen=True, extra="forbid", use_attribute_docstrings=True, allow_inf_nan=False)

    @classmethod
    def from_values(cls, **values: Any) -> Self:
        """Validate `values`, raising an `InputError` with a one-line message if any is invalid."""
        try:
            return cls(**values)
        except ValidationError as error:
            raise InputError(format_validation_error(error, cls)) from None


class ModelSettings(Settings):
    """The settings that all models share."""

    PAPER: ClassVar[dict[str, Any]]

    preset: Literal["default", "paper"] = "default"
    """`paper` uses the paper's settings as the defaults, without graphtide's additions. It is slower."""
    seed: Annotated[int, Field(ge=0, lt=2**63)] = 0
    """The same seed gives the same model on the same machine and thread count."""
    average_weights: bool = True
    """Predict with an exponential moving average of the weights."""

    @model_validator(mode="before")
    @classmethod
    def _apply_preset(cls, values: dict[str, Any]) -> dict[str, Any]:
        # A split time may be a number or a datetime. It is parsed later, once the data's time unit is known.
        times = {name: str(values[name]) for name in _SPLIT_TIME_FIELDS if values.get(name) is not None}
        return (cls.PAPER if values.get("preset") == "paper" else {}) | values | times

    def format_overrides(self) -> str:
        """Format the settings that differ from the preset's defaults as keyword arguments."""
        defaults = dict(type(self)(preset=self.preset)) | {"preset": "default"}
        return ", ".join(f"{name}={value!r}" for name, value in self if value != defaults[name])


def format_validation_error(error: ValidationError, settings_type: type[BaseModel] = Settings) -> str:
    """Join pydantic's errors into one line. Unknown names are matched against the fields of `settings_type`."""
    messages = []
    for detail in error.errors():
        name = detail["loc"][0] if detail["loc"] else None
        if detail["type"] == "extra_forbidden":
            matches = get_close_matches(str(name), settings_type.model_fields, 1)
            messages.append(f"There is no option {name!r}." + (f" Did you mean {matches[0]!r}?" if matches else ""))
        elif name is None:
            messages.append(detail["msg"].removeprefix("Value error, "))
        else:
            messages.append(f"The option {format_option(str(name))} cannot be {detail['input']!r}: {detail['msg']}.")
    return " ".join(messages)
