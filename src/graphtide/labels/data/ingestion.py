"""From tables that have been read to a model's event store and labels. Nothing here modifies an existing store."""

from typing import NamedTuple

import numpy as np

from graphtide.data.durations import parse_duration
from graphtide.data.events import Events
from graphtide.errors import InputError, format_option
from graphtide.labels.data.encoding import Target
from graphtide.labels.data.label_log import LabelLog, build_node_rows
from graphtide.labels.data.reading import LabelColumns, NodeLabels, infer_classes, parse_labels
from graphtide.labels.settings import LabelSettings
from graphtide.links.data.encoding import Encoding
from graphtide.links.data.event_log import EventLog, NodeTable
from graphtide.links.data.event_store import EventBatch, EventStore, encode_events
from graphtide.links.data.node_index import UNKNOWN, NodeIndex
from graphtide.links.data.time_outliers import find_gap_range, find_inliers
from graphtide.links.ingestion.preparation import check_event_count, check_time_range, find_node_codes
from graphtide.runtime.jit import IntArray


class TrainingData(NamedTuple):
    events: Events
    target: Target
    labels: LabelColumns | NodeLabels | None

    @classmethod
    def from_tables(
        cls, events: Events, labels: LabelColumns | NodeLabels | None, settings: LabelSettings
    ) -> TrainingData:
        clock, node_types = events.schema.clock, events.nodes.get_level_values("type")
        check_event_count(len(events))
        check_time_range(events, events.time, events.time[[0, -1]])
        if events.time[0] == events.time[-1]:
            raise InputError(f"Every event has the same time. Check {format_option('time')}.")
        if labels is None:
            horizon = parse_duration(str(settings.activity), clock, "activity")
            source_types = tuple(sorted(node_types[np.unique(events.src)].unique()))
            return cls(events, Target(subject="activity", delay=horizon, node_types=source_types), None)
        column = labels.columns.values if isinstance(labels, NodeLabels) else labels.values
        delay = settings.label_delay
        target = Target(
            subject="nodes" if isinstance(labels, NodeLabels) else "events",
            column=column.name,
            classes=infer_classes(column, settings.task),
            time_column=settings.label_time,
            delay=None if delay is None else parse_duration(delay, clock, "label_delay", allow_zero=True),
            node_types=tuple(sorted(labels.nodes.unique("type"))) if isinstance(labels, NodeLabels) else (),
        )
        return cls(events, target, labels)

    def build_store(self, stop_time: int) -> tuple[EventStore, LabelLog]:
        """The scalers are fitted on the events before `stop_time`, or on the first two, without time outliers."""
        events, inliers = self.events, find_inliers(self.events.time, self.events.schema.clock)
        is_training = np.zeros(len(events), bool)
        is_training[inliers.start : max(int(np.searchsorted(events.time, stop_time)), inliers.start + 2)] = True
        encoding = Encoding.fit(events, is_training, int(events.time[inliers.start]))
        span, longest_gap = (
            encoding.span._replace(length=max(encoding.span.length, 1)),
            find_gap_range(events.time[inliers])[1],
        )
        encoding = encoding.model_copy(update={"span": span, "longest_gap": longest_gap})
        store = EventStore.from_events(events, encoding)
        batch, labels = build_empty_batch(store), LabelLog.create_empty()
        if isinstance(self.labels, NodeLabels):
            labels = encode_node_labels(self.labels, self.target, store, batch.nodes)
            store.add_batch(batch)
            store.mark_trained(store.batches.last_batch_number, store.batches.trained_time)
        elif self.labels is not None:
            rows = encode_events(events, np.arange(len(events.nodes), dtype=np.int32), encoding)
            labels = encode_labels(rows, self.labels, self.target, store)
        return store, labels


def build_empty_batch(store: EventStore) -> EventBatch:
    nodes, attributes = NodeIndex(store.nodes.type_names, [], []), store.encoding.node_scaler.encode_missing(0)
    log = store.history.log.take(slice(0))
    return EventBatch(nodes, (), log, np.empty(0, np.int64), np.empty(0, np.int32), NodeTable(*attributes))


def encode_rows(events: Events, store: EventStore, new_nodes: NodeIndex | None = None) -> EventLog:
    """The codes of `new_nodes` follow those of `store`. Any other unknown node is appended to them."""
    check_time_range(events, events.time, store.history.log.time[[0, -1]])
    nodes, codes = find_node_codes(store, events)
    _assign_new_codes(nodes, codes, store, NodeIndex(nodes.type_names, [], []) if new_nodes is None else new_nodes)
    return encode_events(events, codes, store.encoding.with_relations(store.encoding.find_new_relations(events)))


def encode_labels(rows: EventLog, columns: LabelColumns, target: Target, store: EventStore) -> LabelLog:
    """The labelled ones of `rows`, sorted by time."""
    labels = LabelLog(rows, *parse_labels(columns, rows.time, target, store.encoding.table.clock))
    labelled = np.flatnonzero(~np.isnan(labels.values))
    return labels.take(labelled[np.argsort(rows.time[labelled], kind="stable")])


def encode_node_labels(labels: NodeLabels, target: Target, store: EventStore, new_nodes: NodeIndex) -> LabelLog:
    """A labelled node without events is appended to `new_nodes`."""
    nodes = NodeIndex.from_multi_index(labels.nodes, store.nodes.type_names)
    codes = store.nodes.find_codes(nodes)
    _assign_new_codes(nodes, codes, store, new_nodes)
    return encode_labels(build_node_rows(codes[labels.codes], labels.time), labels.columns, target, store)


def _assign_new_codes(nodes: NodeIndex, codes: IntArray, store: EventStore, new_nodes: NodeIndex) -> None:
    """Replace UNKNOWN in `codes`, which are those of `nodes` in `store`."""
    # A node of an unknown type keeps the code UNKNOWN, and its relation is refused.
    if len(unknown := np.flatnonzero((codes == UNKNOWN) & (np.array(nodes.types) != UNKNOWN))):
        nodes = nodes.take(unknown)
        new_nodes.extend(nodes.take(np.flatnonzero(new_nodes.find_codes(nodes) == UNKNOWN)))
        codes[unknown] = len(store.nodes) + new_nodes.find_codes(nodes)
