"""The settings of the node estimators."""

from collections.abc import Iterable
from typing import Annotated, Any, ClassVar, Literal

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt, field_validator, model_validator

from graphtide.errors import format_option
from graphtide.settings import ModelSettings


class NodeSettings(ModelSettings):
    """The settings common to forecasting and classification."""

    PAPER: ClassVar[dict[str, Any]] = {
        "trainer": "bilevel",
        "normalization": "symmetric",
        "patience": 15,
        "learning_rate": 0.01,
        "weight_decay": 0.0,
        "dropout": 0.0,
        "head_width": 16,
        "direct_path": False,
        "average_weights": False,
    }

    window: PositiveInt | None = None
    """The number of snapshots in the input. By default up to 24 for forecasting, and 32 for classification."""
    epochs: PositiveInt = 200
    """The maximum number of passes over the training windows."""
    patience: PositiveInt | None = None
    """Early stopping: epochs without a decrease of the validation loss. By default 8, or 15 for classification."""
    batch_size: PositiveInt | None = None
    """Windows per gradient step. By default about 4,000 nodes in total, at most 32 windows and 1/8 of all."""
    learning_rate: PositiveFloat = 0.005
    """The learning rate of AdamW."""
    weight_decay: NonNegativeFloat = 0.1
    """The weight decay of AdamW."""
    dropout: Annotated[float, Field(ge=0, lt=1)] = 0.0
    """The dropout probability of the readout's hidden layer."""
    trainer: Literal["exact", "bilevel"] = "exact"
    """The exact implicit gradient, or the paper's stochastic bilevel estimate."""
    refit: bool = True
    """After evaluation, continue training on all data, including the validation and test splits."""

    width: Annotated[int, Field(gt=0, le=512)] = 16
    """The dimension of the node embeddings."""
    head_width: PositiveInt = 48
    """The size of the readout's hidden layer."""
    activation: Literal["relu", "tanh", "sigmoid"] = "relu"
    """The non-expansive activation. On a CPU, relu is several times faster."""
    normalization: Literal["mean", "symmetric"] = "mean"
    """Adjacency normalization: the mean over in-neighbors, or symmetric as in GCN."""
    kappa: Annotated[float, Field(gt=0, lt=1)] = 0.95
    """The norm bound of the weight matrices. A value nearer 1 propagates further and converges more slowly."""
    tolerance: PositiveFloat = 1e-3
    """The relative change at which the fixed-point solver stops."""
    max_sweeps: PositiveInt = 500
    """The maximum number of fixed-point iterations, after which the solver fails."""
    implicit: bool = True
    """Solve for the fixed point. If off, the embedding is the result of one iteration."""
    direct_path: bool = True
    """Skip connection: pass a node's own readings to the readout, and add the ensemble's class logits."""

    @model_validator(mode="after")
    def _check_trainer(self) -> Any:
        if self.trainer == "bilevel" and not self.implicit:
            raise ValueError(f"{format_option('implicit', False)} requires {format_option('trainer', 'exact')}.")
        return self


class ForecastSettings(NodeSettings):
    PAPER: ClassVar[dict[str, Any]] = NodeSettings.PAPER | {
        "loss": "l2",
        "from_level": False,
        "recency": 1,
        "calendar": False,
        "profiles": False,
        "leaders": False,
        "seasonal_lags": False,
        "node_embeddings": False,
        "neighbor_features": False,
        "ensemble": False,
    }

    horizon: PositiveInt = 1
    """How many steps ahead to forecast."""
    interval: Annotated[float, Field(gt=0, lt=1)] | None = None
    """Add prediction intervals with this nominal coverage, such as 0.9."""
    periods: tuple[Annotated[float, Field(ge=2)], ...] | None = None
    """The seasonal periods in snapshots, such as 24 168 for hourly readings. By default they are detected."""
    holidays: tuple[str, ...] = ()
    """The dates of past and future holidays, or the times of their snapshots if the readings have no dates."""
    validation_from: str | None = None
    """The time at which validation starts. By default after 70% of the forecastable snapshots."""
    test_from: str | None = None
    """The time at which the test starts. By default after 85%."""
    loss: Literal["l1", "l2"] = "l1"
    """Absolute error forecasts a median, and squared error a mean."""
    from_level: bool = True
    """Instance normalization: subtract a node's mean over the window, and divide by its mean absolute deviation."""
    recency: Annotated[float, Field(ge=1)] | None = None
    """The loss weight of the newest window relative to the oldest. By default 20, or 1 if there are few cycles."""
    calendar: bool = True
    """Add Fourier features of the day, week and year, for each period that the training split spans twice."""
    profiles: bool = True
    """Add each node's seasonal profile: its mean reading by phase of the shortest calendar period."""
    leaders: bool = True
    """Add leading indicators: the latest changes of up to three nodes that predicted this node in training."""
    seasonal_lags: bool = True
    """Add a node's readings at the same phase of the earlier cycles of each seasonal period."""
    node_embeddings: bool = True
    """Learn a vector for each node, if the training split has at least 100 snapshots."""
    neighbor_features: bool = True
    """Add the latest changes of a node's in-neighbors and out-neighbors, with edge weights also read as distances."""
    ensemble: bool = True
    """Combine the network with the baselines, and round counts, where that lowers the validation loss."""

    @field_validator("holidays", mode="before")
    @classmethod
    def _format_holidays(cls, values: Any) -> Any:
        """Like a split time, a holiday may be a number or a date."""
        if isinstance(values, str) or not isinstance(values, Iterable):
            values = [values]
        return tuple(map(str, values))

    @model_validator(mode="after")
    def _check_periods(self) -> Any:
        if self.periods and not self.seasonal_lags:
            raise ValueError(f"{format_option('periods')} requires {format_option('seasonal_lags', True)}.")
        return self

    @property
    def window_length(self) -> int:
        """`window`, once fit() has chosen it."""
        assert self.window is not None
        return self.window


class ClassSettings(NodeSettings):
    label_inputs: bool = True
    """Use the known labels of other nodes as inputs. Only for a single graph."""
