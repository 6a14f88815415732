"""A label model's events and labels, and the inputs that they give at any time."""

from copy import copy
from typing import Self

import numpy as np

from graphtide.labels.data.encoding import LabelEncoding
from graphtide.labels.data.label_log import LabelLog, concatenate_logs
from graphtide.labels.features.aggregates import HistoryAggregates
from graphtide.labels.features.attributes import AttributeEncoder
from graphtide.labels.features.blocks import FeatureBlock
from graphtide.links.data.event_log import EventLog
from graphtide.links.data.event_store import EventBatch, EventStore
from graphtide.links.ingestion.deduplication import NO_MATCH, match_rows

CHUNK_EVENTS = 1 << 16
# At least this many of the last events stay uncommitted, so that a slightly late event or query needs no replay.
UNCOMMITTED_EVENTS = 32
_MIN_TIME = int(np.iinfo(np.int64).min)


class LabelStream:
    """The aggregates are derived on first use, and again after a change that precedes `_committed_time`."""

    _pending_labels: LabelLog | None  # the uncommitted ones, by known time

    def __init__(self, encoding: LabelEncoding, event_store: EventStore, labels: LabelLog) -> None:
        self.encoding, self.event_store, self.labels = encoding, event_store, labels
        self._attributes = AttributeEncoder(encoding)
        self._reset_aggregates()

    def copy(self) -> Self:
        return type(self)(self.encoding, self.event_store.copy(), self.labels)

    def add_batch(self, batch: EventBatch) -> None:
        replaces_events = len(self.event_store.find_event_ids(batch.event_ids)) > 0
        self.event_store.add_batch(batch)
        if replaces_events and self.encoding.target.subject == "events":
            self.labels = self.labels.take(match_rows(self.event_store, self.labels.rows) != NO_MATCH)
        if replaces_events or (batch.log.time < self._committed_time).any():
            self._reset_aggregates()

    def add_labels(self, labels: LabelLog) -> None:
        expected_size, self.labels = self.labels.size + labels.size, self.labels.merge(labels)
        if not labels.size or not self._uses_labels:
            return
        if self.labels.size < expected_size or (labels.known_time < self._committed_time).any():
            self._reset_aggregates()
        elif self._pending_labels is not None:
            self._pending_labels = _sort_by_known_time(self._pending_labels.append(labels))

    def replay_features(self, rows: EventLog) -> FeatureBlock:
        """The inputs of `rows`, which are sorted by time, from a replay of the whole stream."""
        replay = copy(self)
        replay._reset_aggregates()
        blocks = replay._commit_until(int(rows.time[-1]) + 1, rows)
        return FeatureBlock(blocks[0].groups, np.concatenate([block.values for block in blocks]))

    def compute_features(
        self, rows: EventLog, events: EventLog | None = None, labels: LabelLog | None = None
    ) -> FeatureBlock:
        """The inputs of `rows`, as if the stream also had `events` and `labels`, which are among `rows`."""
        log, stream = self.event_store.history.log, self
        if rows.time[0] < self._committed_time:
            stream = copy(self)
            stream._reset_aggregates()
        if log.size - log.count_before(stream._committed_time) > 2 * UNCOMMITTED_EVENTS:
            stream._commit_until(int(min(log.time[-UNCOMMITTED_EVENTS], rows.time[0])), rows.take(slice(0)))
        pending = log.take(slice(log.count_before(stream._committed_time), log.count_before(rows.time[-1])))
        if events is not None and events.count_before(rows.time[-1]):
            pending = concatenate_logs(pending, events)
            pending = pending.take(np.argsort(pending.time, kind="stable"))
        known = stream._get_pending_labels(int(rows.time[-1]))
        if labels is not None and self._uses_labels:
            known = _sort_by_known_time(known.take(np.argsort(known.rows.time, kind="stable")).merge(labels))
        return stream._scan_events(pending, known, rows, commit=False)

    @property
    def _uses_labels(self) -> bool:
        return self.encoding.features.label_center is not None

    def _reset_aggregates(self) -> None:
        self._aggregates, self._committed_time = HistoryAggregates(self.encoding), _MIN_TIME
        self._pending_labels = None

    def _get_pending_labels(self, stop_time: int) -> LabelLog:
        if self._pending_labels is None:
            self._pending_labels = _sort_by_known_time(self.labels.take(slice(None if self._uses_labels else 0)))
        return self._pending_labels.take(slice(np.searchsorted(self._pending_labels.known_time, stop_time)))

    def _commit_until(self, stop_time: int, rows: EventLog) -> list[FeatureBlock]:
        """Commit what precedes `stop_time`, in chunks of whole timestamps, and return the inputs of `rows` by chunk."""
        log, blocks = self.event_store.history.log, []
        start, stop = log.count_before(self._committed_time), log.count_before(stop_time)
        try:
            for time in sorted({*log.time[start + CHUNK_EVENTS : stop : CHUNK_EVENTS].tolist(), stop_time}):
                if time > self._committed_time:
                    events, chunk_rows = (
                        part.take(slice(part.count_before(self._committed_time), part.count_before(time)))
                        for part in (log, rows)
                    )
                    labels = self._get_pending_labels(time)
                    blocks.append(self._scan_events(events, labels, chunk_rows, commit=True))
                    assert self._pending_labels is not None
                    self._committed_time, self._pending_labels = (
                        time,
                        self._pending_labels.take(slice(labels.size, None)),
                    )
        except BaseException:  # Some tables may have the chunk, and others not.
            self._reset_aggregates()
            raise
        return blocks

    def _scan_events(self, events: EventLog, labels: LabelLog, rows: EventLog, commit: bool) -> FeatureBlock:
        attributes = self._attributes.encode_rows(rows, self.event_store.history.node_table)
        return FeatureBlock.concatenate([*attributes, *self._aggregates.scan(events, labels, rows, commit)])


def _sort_by_known_time(labels: LabelLog) -> LabelLog:
    return labels.take(np.argsort(labels.known_time, kind="stable"))
