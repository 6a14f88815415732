"""Every setting of a link model. Equation numbers are those of the HT-Graph paper."""

from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt, field_validator, model_validator

from graphtide.errors import format_option
from graphtide.settings import Duration, ModelSettings

# TIGER's restart probability: enough to make the encoder robust to estimated memory.
RESTART_RATE = 0.01
# By model, the settings that it refuses to have changed. A model without "memory" here must implement `remember`.
_UNUSED_SETTINGS = {
    "mlp": (
        *("preset", "statistics", "restarter", "restart_rate", "event_encoder", "memory", "block_size", "aggregator"),
        *("propagation", "semantic_attention", "layers", "heads", "embed_neighbors", "joint_neighborhood"),
        *("distance_encoding", "own_state", "decoder_ages", "bucket_times"),
    )
}


class LinkSettings(ModelSettings):
    """The architecture, training and evaluation settings of a link model."""

    PAPER: ClassVar[dict[str, Any]] = {
        "neighbors": (16, 32),
        "block_size": 200,
        "batch_size": 200,
        "learning_rate": 0.001,
        "dropout": 0.1,
        "negatives": 1,
        "embed_neighbors": True,
        "bucket_times": False,
        "own_state": False,
        "decoder_ages": False,
        "statistics": False,
        "ranking_loss": False,
        "polish": 0,
        "average_weights": False,
        "restarter": "neighbor",
    }

    ACCURATE: ClassVar[dict[str, Any]] = {"epochs": 6, "polish": 8, "head_width": 128, "neighbors": (32, 8)}

    preset: Literal["default", "accurate", "paper"] = "default"  # type: ignore[assignment]
    """`accurate` trains a larger model for longer. `paper` uses the paper's settings, without graphtide's additions."""
    model: Literal["htgraph", "mlp"] = "htgraph"
    """HT-Graph, or a faster MLP on the pair features and attributes alone."""
    horizon: Duration | None = None
    """The period that `recommend` ranks for, such as 7d. By default that of 6% of the events. 0 skips this."""
    epochs: PositiveInt | None = None
    """The maximum passes over all training events. By default 6, but a long stream gets 1 or 2 over its latest."""
    patience: PositiveInt = 2
    """Stop early after this many epochs without a lower validation error."""
    batch_size: PositiveInt | None = None
    """Events per gradient step, rounded to divide a block evenly. By default 1% of the training events, 32 to 500."""
    negatives: PositiveInt = 3
    """Negatives per training event. With the ranking loss, half are earlier destinations of the source."""
    learning_rate: PositiveFloat = 0.005
    """Adam's learning rate."""
    dropout: Annotated[float, Field(ge=0, lt=1)] = 0.0
    """The dropout probability on the embeddings that enter the head, the final MLP."""
    ranking_loss: bool = True
    """Add a softmax loss over each event's candidates to the binary loss of Eq. 14."""
    polish: NonNegativeInt = 3
    """Head fine-tuning: shuffled passes of the final MLP over the latest events, after training. 0 disables it."""

    restarter: Literal["zero", "static", "sequence", "neighbor"] | None = None
    """The memory estimator for training that starts mid-stream (Eq. 15-19). By default neighbor, if one is needed."""
    restart_rate: Annotated[float, Field(ge=0, le=1)] | None = None
    """The probability of a restart at each block in training. By default 0.01 if there is a restarter."""

    train_from: str | None = None
    """Train on the events from this time on, by default on at most 2 million. Earlier ones still count as history."""
    validation_from: str | None = None
    """The time at which validation starts. By default after 70% of the events."""
    test_from: str | None = None
    """The time at which the test starts. By default after 85% of the events."""
    inductive: bool = False
    """The paper's inductive protocol: hide 10% of the nodes from training, and report on their events."""
    refit: bool = True
    """After the report, continue training on the validation and test events."""

    width: Annotated[int, Field(gt=0, le=512)] = 16
    """The dimension of a node's memory and embedding."""
    head_width: PositiveInt = 64
    """The dimension of the first hidden layer of the head, the final MLP."""
    neighbors: Annotated[tuple[PositiveInt, ...], Field(min_length=1)] = (16, 8)
    """The neighbor store's capacity per node, for each hop (Eq. 2, 3)."""
    relations: bool = True
    """Distinguish relations: (source type, event type, destination type) triples."""
    event_encoder: bool = True
    """Encode an event's time and attributes as well as its relation (Eq. 1)."""
    memory: bool = True
    """Keep a GRU memory per node (Eq. 4-6)."""
    block_size: PositiveInt | None = None
    """Events per memory update. By default 2% of the training events, 32 to 1,000."""
    aggregator: Literal["mean", "last"] = "mean"
    """How a node's messages in one block are combined (Eq. 5)."""
    propagation: NonNegativeInt = 1
    """The number of hops that a memory update propagates to (Eq. 7)."""
    semantic_attention: bool = True
    """Initialize a node's embedding by attention over its neighbors, by hop and relation (Eq. 8)."""
    layers: NonNegativeInt = 1
    """Layers of temporal attention (Eq. 9)."""
    heads: PositiveInt = 2
    """Heads per layer of temporal attention."""
    embed_neighbors: bool = False
    """Attend over the neighbors' embeddings in Eq. 9, instead of their memory. Much slower."""
    joint_neighborhood: bool = True
    """Give the decoder attention over the neighbors of both nodes of a pair (Eq. 11-13)."""
    distance_encoding: bool = True
    """Give the decoder each neighbor's hop distance from both nodes of a pair (Eq. 10)."""
    own_state: bool = True
    """Add a node's own memory and attributes to Eq. 8, as a residual connection."""
    decoder_ages: bool = True
    """Give the decoder the time since the last event with each neighbor."""
    bucket_times: bool = True
    """Bucket the times of neighbors and messages, with ages on a log scale."""
    statistics: bool = True
    """Give the head pair features: recency, decayed counts and neighborhood overlap."""
    max_counts: Annotated[int, Field(ge=100)] = 2**24
    """About how many decayed counts to keep, at 74 bytes each. Beyond it, the least recently updated are evicted."""
    tastes: bool = True
    """Add collaborative filtering to the pair features: online item2vec embeddings and matrix factorization."""

    @model_validator(mode="before")
    @classmethod
    def _apply_accurate_preset(cls, values: dict[str, Any]) -> dict[str, Any]:
        return (cls.ACCURATE if values.get("preset") == "accurate" else {}) | values

    @field_validator("neighbors", mode="before")
    @classmethod
    def _accept_one_hop(cls, sizes: object) -> object:
        return (sizes,) if isinstance(sizes, int) else sizes

    @model_validator(mode="after")
    def _check_propagation(self) -> Self:
        if self.propagation > self.hops:
            raise ValueError(
                f"{format_option('propagation')} cannot reach {self.propagation} hops: "
                f"{format_option('neighbors')} has only {self.hops}."
            )
        return self

    @model_validator(mode="after")
    def _check_settings_apply(self) -> Self:
        if self.horizon not in (None, "0") and not self.statistics:
            raise ValueError(
                f"{format_option('horizon')} needs the pair features. Give {format_option('statistics', True)}."
            )
        for name in _UNUSED_SETTINGS.get(self.model, ()):
            value = getattr(self, name)
            if value != type(self).model_fields[name].default and (name, value) != ("preset", "accurate"):
                raise ValueError(f"{format_option(name, value)} applies only to {format_option('model', 'htgraph')}.")
        return self

    @property
    def has_memory(self) -> bool:
        return self.memory and "memory" not in _UNUSED_SETTINGS.get(self.model, ())

    @property
    def hops(self) -> int:
        return len(self.neighbors)

    def relies_on_head(self, training_event_count: int) -> bool:
        """Whether `epochs` is unset, and head fine-tuning has so many events that other training adds little."""
        return bool(self.epochs is None and self.statistics and self.polish and training_event_count >= 20_000)

    def resolve_epochs(self, training_event_count: int, has_attributes: bool, workers: int) -> tuple[int, int]:
        """The maximum number of epochs, and how many of the latest training events each covers."""
        if not self.relies_on_head(training_event_count):
            return self.epochs or 6, training_event_count
        # Attributes are encoded before the head, so only the epochs train their weights.
        epochs, events_per_worker = (2, 1_000_000) if has_attributes else (1, 30_000)
        return epochs, min(training_event_count, events_per_worker * workers)

    def resolve_restarts(self, workers: int) -> Self:
        """A copy with `restarter` and `restart_rate` resolved. A run that never restarts has no restarter."""
        mid_stream = workers > 1 or self.train_from is not None
        rate = RESTART_RATE * (mid_stream or bool(self.restarter)) if self.restart_rate is None else self.restart_rate
        restarter = (self.restarter or "neighbor") if self.has_memory and (mid_stream or rate) else None
        return self.model_copy(update={"restarter": restarter, "restart_rate": rate})
