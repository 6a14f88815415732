"""The request and response bodies of a link model. Their docstrings appear in the OpenAPI schema."""

from typing import Literal

from pydantic import Field

from graphtide.links.results import ModelStatus
from graphtide.server import limits
from graphtide.server.schemas import Id, Ids, Rows, StrictBody, Time


class Query(StrictBody):
    at: Time | None = None
    """The query time. Default: just after the last event."""


class NodeQuery(Query):
    node_type: str | None = None
    """The node type of the given ids, if they are ambiguous."""


class ScoreRequest(Query):
    pairs: Rows
    """Sources and destinations, with times and event types if `at` and `type` do not give them."""
    type: str | None = None
    """The event type of every pair."""


class RecommendRequest(NodeQuery):
    nodes: Ids
    k: int = Field(default=10, ge=1, le=limits.MAX_K)
    type: str | None = None
    """The event type. Default: any, and `type` gives the likeliest."""
    new_only: bool = False
    """Exclude the destinations that the source has already interacted with."""
    candidates: Ids | None = None
    """Rank only these destinations."""
    exhaustive: bool = False
    """Score every candidate, instead of retrieving a subset."""
    horizon: str | float | None = None
    """Add the probability of an event within this duration, such as 7d. 0 ranks for the next event instead."""
    reverse: bool = False
    """`nodes` are destinations, and each gets its likeliest sources."""
    exclude: Ids | None = None
    """Ids that no list may have."""
    exclude_pairs: Rows | None = None
    """Sources and destinations that must not be listed together."""


class SimilarRequest(StrictBody):
    nodes: Ids
    k: int = Field(default=10, ge=1, le=limits.MAX_K)
    node_type: str | None = None
    """The node type of the given ids, if they are ambiguous."""


class EmbedRequest(NodeQuery):
    nodes: Ids


class ExplainRequest(NodeQuery):
    src: Id
    dst: Id
    type: str | None = None
    """The event type."""


class ObserveRequest(StrictBody):
    events: Rows
    """Events of any time. Rows that the model already has are ignored."""
    event_id: str | None = None
    """A key that identifies each event. A row with a stored id but other values replaces that event."""
    node_table: Rows | None = None
    """New or changed node features, with the columns of the node table used in training."""
    skip_late: bool = False
    """Skip events that are older than the model's last event, instead of inserting them."""


class ForgetRequest(StrictBody):
    """Give one of `events`, `node` and `batch`."""

    events: Rows | None = None
    """The events to remove, with the keys that `/observe` takes."""
    node: Ids | None = None
    """The nodes to remove, with their events and features."""
    batch: str | None = None
    """The `Idempotency-Key` of an observed batch. The events that it added are removed."""
    event_id: str | None = None
    """The key that identifies each of `events`. Default: rows are matched by content."""
    node_type: str | None = None
    """The node type of the given ids, if they are ambiguous."""


class ScoreResponse(StrictBody):
    scores: list[float | None]
    """One for each pair, in order. A logit against random destinations, not a probability."""
    type_mismatch: list[bool] | None = None
    """For each pair, whether it has an id that is known only under another node type. Present only if some has."""


class Recommendation(StrictBody):
    """`src_type`, `type` and `dst_type` are present only if they can differ between rows."""

    src: str
    dst: str
    rank: int
    score: float | None
    probability: float | None = None
    """Present only with `horizon`."""
    src_type: str | None = None
    type: str | None = None
    dst_type: str | None = None
    cold_start: bool
    """Whether the queried node has no events."""


class RecommendResponse(StrictBody):
    recommendations: list[Recommendation]


class SimilarNode(StrictBody):
    node: str
    similar: str
    rank: int
    score: float
    type: str | None = None
    """Present only if `nodes` have several node types."""


class SimilarResponse(StrictBody):
    similar: list[SimilarNode]


class Embedding(StrictBody):
    node: str
    type: str | None = None
    """Present only if the model has several node types."""
    cold_start: bool
    vector: list[float | None]


class EmbedResponse(StrictBody):
    embeddings: list[Embedding]


class LinkHealth(ModelStatus, frozen=True):
    kind: Literal["links"] = "links"
