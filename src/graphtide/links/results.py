"""The results of `status`, `observe`, `forget` and `explain`."""

from typing import Any, Self

from pydantic import BaseModel

from graphtide.reporting.tables import format_skipped_rows, format_table, quote_unprintable


class ModelStatus(BaseModel, frozen=True):
    events: int
    trained_events: int
    """The other events were observed, but not trained on."""
    deferred_events: int
    """Stored events whose times are far after all others. They do not count toward `last_time`."""
    nodes: int
    last_time: str


class ObserveResult(BaseModel, frozen=True):
    events: int = 0
    """The number of events that were added."""
    new_nodes: int = 0
    new_types: tuple[str, ...] = ()
    """The event types that the model did not have."""
    node_features: int = 0
    """The number of nodes whose features were added or changed."""
    duplicates: int = 0
    """The number of rows that were ignored because the model already had them."""
    replaced: int = 0
    """The number of added events that replaced a stored event with the same event id."""
    out_of_order: int = 0
    """The number of added events that are older than the model's previous last event."""
    tied: int = 0
    """The number of added events with the time of the model's previous last event."""
    late: int = 0
    """The number of events that `skip_late` skipped."""
    left_out: int = 0
    """The number of rows that were skipped for not being events, such as those without a source or destination."""
    repeated: tuple[str, ...] = ()
    """The ids of the batches that were ignored because they had already been observed."""
    deferred: int = 0
    """The number of stored events whose times are far after all others."""
    last_time: str
    """The time of the model's last event after the call, apart from deferred ones."""

    def add_counts(self, **counts: Any) -> Self:
        return self.model_copy(update={name: getattr(self, name) + count for name, count in counts.items()})

    def __str__(self) -> str:
        lines = [f"The batch {batch_id!r} has been observed already, and was ignored." for batch_id in self.repeated]
        if self.events or not self.repeated:
            skipped_rows = format_skipped_rows(self.left_out)
            lines.append(f"Observed {self.events:,} events with {self.new_nodes:,} new nodes{skipped_rows}.")
        details = {
            f"Ignored {self.duplicates:,} rows that the model already has.": self.duplicates,
            f"Inserted {self.out_of_order:,} late events in time order.": self.out_of_order,
            f"Skipped {self.late:,} late events.": self.late,
            f"Replaced {self.replaced:,} events with the same event ids.": self.replaced,
            f"Set the features of {self.node_features:,} nodes.": self.node_features,
            f"New event types: {', '.join(map(repr, self.new_types))}.": self.new_types,
            f"{self.deferred:,} events have outlier timestamps, and are deferred until more events follow them. "
            "If their times are mistyped, forget them.": self.deferred,
        }
        lines += [line for line, is_shown in details.items() if is_shown]
        return "\n".join([*lines, f"The model's last event is at {self.last_time}."])

    __repr__ = __str__


class ForgetResult(BaseModel, frozen=True):
    events: int
    nodes: int
    trained_events: int
    """The number of removed events that the weights were trained on."""
    unmatched: int
    """The number of given rows or ids that the model did not have."""

    def __str__(self) -> str:
        lines = [f"Removed {self.events:,} events and {self.nodes:,} nodes."]
        if self.unmatched:
            lines.append(f"The model did not have {self.unmatched:,} of the given rows or ids.")
        if self.trained_events:
            lines.append(
                f"The weights, the feature scalers and the report were fitted with {self.trained_events:,} of these "
                "events, and are unchanged. They store no node id. To remove that influence too, train again."
            )
        return "\n".join(lines)

    __repr__ = __str__


class PastEvent(BaseModel, frozen=True):
    time: str
    src: str
    dst: str
    type: str


class RelatedEvent(PastEvent, frozen=True):
    share: float
    """Its destination's share of the positive terms in the source's affinity for the recommended one."""


class RecommendationExplanation(BaseModel, frozen=True):
    horizon: str
    score: float
    """The score of `recommend`: the log-odds of an event within `horizon`."""
    probability: float
    typical_score: float
    """The mean score of the source's candidates."""
    contributions: dict[str, float]
    """The Shapley value of each group of features. They sum to `score - typical_score`."""
    related_events: list[RelatedEvent]

    def __str__(self) -> str:
        rows = [("a typical candidate", self.typical_score), *self.contributions.items()]
        parts = [
            f"In a list for the next {self.horizon}, it scores {self.score:.3f}, or {self.probability:.2%}.",
            format_table(["Part of that score", "value"], rows),
        ]
        related = [list(dict(event).values()) for event in self.related_events]
        return "\n\n".join(
            [*parts, *[format_table(["Related event", "src", "dst", "type", "share"], related)] * bool(related)]
        )


class SharedNeighbor(BaseModel, frozen=True):
    node: str
    node_type: str
    src_hop: int
    dst_hop: int
    attention: float | None
    """Its weight in the decoder's attention over the neighbors of both endpoints. None without such a decoder."""
    change_without: float
    """The change in the score when this node is removed from both neighborhoods."""


class Explanation(BaseModel, frozen=True):
    src: str
    dst: str
    type: str
    time: str
    score: float
    cold_start: bool
    """Whether the source or the destination has no events."""
    events: int
    """The number of earlier events from the source to the destination, of any type."""
    reverse_events: int
    latest: list[PastEvent]
    change_without_history: float
    """The change in the score without the pair's counts, and with each endpoint removed from the other's neighbors."""
    shared_neighbors: list[SharedNeighbor]
    """Sorted by the magnitude of `change_without`, largest first."""
    recommendation: RecommendationExplanation | None = None
    """The pair's score in `recommend`. None for a model without a period ranker."""

    def __str__(self) -> str:
        pair = quote_unprintable(f"{self.src} -{self.type}-> {self.dst}")
        parts = [f"{pair} scores {self.score:.3f} at {self.time}.{' An endpoint has no events.' * self.cold_start}"]
        if self.latest:
            parts += [
                f"The pair has {self.events:,} earlier events, and {self.reverse_events:,} in the reverse direction. "
                f"Without them, the score changes by {self.change_without_history:+.3f}.",
                format_table(["Latest", "src", "dst", "type"], [list(dict(event).values()) for event in self.latest]),
            ]
        else:
            parts.append("The pair has no earlier events.")
        header = ["Shared neighbor", "type", "hop from src", "hop from dst", "attention", "change without it"]
        rows = [list(dict(neighbor).values()) for neighbor in self.shared_neighbors]
        parts.append(format_table(header, rows) if rows else "The endpoints share no stored neighbor.")
        return "\n\n".join([*parts, *([str(self.recommendation)] if self.recommendation else [])])

    __repr__ = __str__
