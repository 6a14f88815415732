"""Predictions for later events, and for nodes."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from graphtide.data.events import Events
from graphtide.data.readers.times import TimeValue
from graphtide.data.times import format_time
from graphtide.errors import InputError, format_option
from graphtide.labels.data.encoding import BINARY_CLASSES, Target
from graphtide.labels.data.ingestion import encode_labels, encode_rows
from graphtide.labels.data.label_log import build_node_rows
from graphtide.labels.data.reading import LabelColumns
from graphtide.labels.features.blocks import FeatureBlock
from graphtide.labels.features.stream import LabelStream
from graphtide.labels.models.ensemble import LabelEnsemble
from graphtide.links.data.event_store import EventStore
from graphtide.links.data.node_index import UNKNOWN, NodeIndex
from graphtide.links.inference.id_resolution import (
    check_node_types,
    resolve_node_types,
    resolve_nodes,
    resolve_query_time,
)
from graphtide.links.ingestion.deduplication import NO_MATCH, match_rows
from graphtide.runtime.jit import FloatArray, IntArray


class NodeQuery(NamedTuple):
    nodes: NodeIndex
    codes: IntArray
    time: int


def compute_event_features(stream: LabelStream, events: Events, columns: LabelColumns | None) -> FeatureBlock:
    """Each event's inputs, from the stream and from the strictly earlier ones of `events`, which must not be empty."""
    store = stream.event_store
    check_not_before_training(store, events)
    rows = encode_rows(events, store)
    new_events = rows if rows.time[0] > store.history.last_time else rows.take(match_rows(store, rows) == NO_MATCH)
    labels = None if columns is None else encode_labels(rows, columns, stream.encoding.target, store)
    return stream.compute_features(rows, new_events, labels)


def check_not_before_training(store: EventStore, events: Events) -> None:
    if len(events) and events.time[0] < (time := min(store.batches.trained_time, store.last_time)):
        clock = store.encoding.table.clock
        raise InputError(
            f"{events.locate_row(0)}: the time {format_time(events.time[0], clock)} is before the last event that the "
            f"model was trained on, at {format_time(time, clock)}. For a backtest, train on the events before it."
        )


def resolve_node_query(
    stream: LabelStream, ids: list[str] | None, node_type: str | None, at: TimeValue | None
) -> NodeQuery:
    """Without `ids`, every node of a labelled type or, for activity, every node that has been a source."""
    store, target = stream.event_store, stream.encoding.target
    # The cutoffs of activity are one tick after an event, so that the horizon starts with the next one.
    time = store.last_time + 1 if at is None and target.subject == "activity" else resolve_query_time(store, at)
    allowed_types = np.array(list(map(store.nodes.type_names.index, target.node_types)))
    node_types = resolve_node_types(store, allowed_types, node_type)
    if ids is not None:
        if not ids:
            raise InputError(f"{format_option('nodes')} is empty. Give at least one id, or omit it.")
        check_node_types(store, ids, allowed_types, "labelled node")
        nodes, codes = resolve_nodes(store, ids, node_types, f"Give {format_option('node_type')}.")
        return NodeQuery(nodes, np.where(codes == UNKNOWN, len(store.nodes), codes), time)
    is_selected = np.isin(store.nodes.types, node_types)
    if target.subject == "activity":
        log = store.history.log
        sources = np.append(log.src, log.dst) if store.encoding.is_undirected else log.src
        is_selected &= np.bincount(sources, minlength=len(is_selected)) > 0
    codes = np.flatnonzero(is_selected)
    codes = codes[np.argsort(store.nodes.take(codes).compute_sort_ranks())]
    return NodeQuery(store.nodes.take(codes), codes, time)


def compute_node_features(stream: LabelStream, query: NodeQuery) -> FeatureBlock:
    return stream.compute_features(build_node_rows(query.codes, np.full(len(query.codes), query.time)))


def predict_nodes(stream: LabelStream, ensemble: LabelEnsemble, query: NodeQuery, counts: bool) -> pd.DataFrame:
    target, nodes = ensemble.target, query.nodes.to_frame()
    columns: dict[str, Any] = {"node": nodes["id"]} | ({"type": nodes["type"]} if len(target.node_types) > 1 else {})
    scores = ensemble.compute_scores(compute_node_features(stream, query).values)
    columns |= build_prediction_columns(ensemble.convert_scores(scores.mean), target)
    if counts:
        columns["expected_events"] = columns["prediction"] * (1 + np.exp(scores.log_extra_events))
    return pd.DataFrame(columns)


def build_prediction_columns(outputs: FloatArray, target: Target) -> dict[str, Any]:
    """`prediction` is a number, the probability of 1, or else the likeliest class, beside each class's probability."""
    if target.classes in ((), BINARY_CLASSES):
        return {"prediction": outputs[:, -1]}
    probabilities = {f"p_{name}": outputs[:, index] for index, name in enumerate(target.classes)}
    return {"prediction": np.array(target.classes, object)[outputs.argmax(1)]} | probabilities
