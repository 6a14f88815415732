"""Validating what a label model observes, before anything changes."""

from typing import NamedTuple

import numpy as np

from graphtide.data.readers.sources import Source
from graphtide.errors import InputError, format_option
from graphtide.labels.data.ingestion import build_empty_batch, encode_labels, encode_node_labels, encode_rows
from graphtide.labels.data.label_log import LabelLog
from graphtide.labels.data.reading import load_later_labels, open_later_tables, read_node_labels
from graphtide.labels.features.stream import LabelStream
from graphtide.labels.results import LabelObserveResult
from graphtide.links.data.event_store import EventBatch
from graphtide.links.ingestion.deduplication import NO_MATCH, hash_rows, match_rows
from graphtide.links.ingestion.preparation import prepare_batch
from graphtide.links.ingestion.reading import read_raw_batches


class Observation(NamedTuple):
    batch: EventBatch
    labels: LabelLog  # those that are new or changed
    result: LabelObserveResult  # without `last_time`

    @property
    def is_empty(self) -> bool:
        return not (self.batch.log.size or len(self.batch.attribute_nodes) or self.labels.size)

    def apply_to(self, stream: LabelStream) -> None:
        if not self.is_empty:
            stream.add_batch(self.batch)
            stream.add_labels(self.labels)


def prepare_observation(
    stream: LabelStream,
    events: Source | None,
    node_labels: Source | None,
    batch_id: str | None = None,
    event_id: str | None = None,
    node_table: Source | None = None,
    skip_late: bool = False,
) -> Observation:
    store, target = stream.event_store, stream.encoding.target
    schema = store.encoding.table
    if node_labels is not None and target.subject != "nodes":
        raise InputError(f"{format_option('labels')} applies only to a model of node labels. Omit it.")
    if events is None and (node_labels is None or batch_id or event_id or node_table is not None or skip_late):
        raise InputError(f"There are no events. Give them as {format_option('events')}.")
    batch, labels, result = build_empty_batch(store), LabelLog.create_empty(), LabelObserveResult(last_time="")
    if events is not None:
        tables = open_later_tables(events, schema)
        (raw_batch,) = read_raw_batches(tables, schema, batch_id, event_id, node_table)
        prepared, duplicate_count = prepare_batch(store, raw_batch, skip_late)
        rows, repeated = raw_batch.events, () if prepared else (str(batch_id),)
        if prepared is None:  # The batch id identifies only the events, so node features and labels still apply.
            prepared, _ = prepare_batch(
                store, raw_batch._replace(events=rows[:0], event_ids=raw_batch.event_ids[:0], batch_id=None)
            )
        assert prepared is not None
        batch, times = prepared, prepared.log.time
        result = result.add_counts(
            events=len(times),
            new_nodes=len(batch.nodes),
            new_types=tuple(dict.fromkeys(event_type for _, event_type, _ in batch.relations)),
            node_features=len(batch.attribute_nodes),
            duplicates=duplicate_count,
            replaced=len(store.find_event_ids(batch.event_ids)),
            out_of_order=int((times < store.last_time).sum()),
            tied=int((times == store.last_time).sum()),
            late=0 if repeated else len(rows) - duplicate_count - len(times),
            left_out=rows.left_out,
            repeated=repeated,
        )
        if (columns := load_later_labels(rows, tables, target)) is not None:
            labels = encode_labels(encode_rows(rows, store, batch.nodes.copy()), columns, target, store)
            if result.late or repeated:  # A row that is not stored has no label either.
                is_stored = match_rows(store, labels.rows) != NO_MATCH
                labels = labels.take(is_stored | np.isin(hash_rows(labels.rows), hash_rows(batch.log)))
    if node_labels is not None:
        table = read_node_labels(node_labels, schema, target.column, target.time_column)
        labels = encode_node_labels(table, target, store, batch.nodes)
    labels = labels.take(stream.labels.find_changed(labels))
    return Observation(batch, labels, result.add_counts(labels=labels.size))
