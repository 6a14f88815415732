"""The nodes and events that a model holds, in an order that depends only on their content."""

from bisect import bisect_right
from copy import copy
from itertools import pairwise
from typing import Any, NamedTuple, Self, cast

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pydantic import BaseModel

from graphtide.data.events import Events
from graphtide.links.data.encoding import Encoding, Relation
from graphtide.links.data.event_log import EventLog, NodeTable, pad_rows
from graphtide.links.data.history import EventHistory
from graphtide.links.data.node_index import UNKNOWN, NodeIndex
from graphtide.links.data.time_outliers import compute_gap_threshold, count_trailing_outliers
from graphtide.links.data.undirected import orient_events
from graphtide.runtime.jit import BoolArray, IntArray
from graphtide.runtime.mapped_arrays import ArrayBuilder, iterate_chunks

# Ages are int64 differences. This limit leaves a margin for queries after the last event; for dates, it is in 2252.
MAX_TICKS = 2**63 - 2**58
NO_EVENT_ID = 0
# Unknown nodes are indistinguishable, so a query needs one placeholder row for each endpoint.
_PLACEHOLDER_NODE_COUNT = 2
_MAX_BISECTED_EVENTS = 16


class EventMetadata(NamedTuple):
    """Columns beside the log that no model reads."""

    batch_number: IntArray  # of the batch that added the event, from 1; 0 for the events given to `fit`
    event_id: IntArray  # a 64-bit hash of the user's event id, or NO_EVENT_ID


class BatchRegistry(BaseModel):
    last_batch_number: int = 0
    by_id: dict[str, tuple[int, str]] = {}
    """By batch id: its number and the digest of its rows. Format 2 recorded neither, which reads as (-1, "")."""
    trained_events: int
    last_trained_batch_number: int = 0
    trained_time: int = MAX_TICKS
    """The weights were trained on the events up to both this batch number and this time."""


class EventBatch(NamedTuple):
    """What one observed table adds. An event replaces a stored one that has its event id."""

    nodes: NodeIndex  # the new ones, whose codes follow the store's
    relations: tuple[Relation, ...]  # the new ones, whose codes follow the encoding's
    log: EventLog
    event_ids: IntArray
    attribute_nodes: IntArray  # the nodes whose attributes change
    attributes: NodeTable
    batch_id: str | None = None
    digest: str = ""


class EventStore:
    """Insertion is O(new events + stored events from the earliest new timestamp on)."""

    def __init__(
        self,
        encoding: Encoding,
        nodes: NodeIndex,
        node_table: NodeTable,
        log: EventLog,
        metadata: EventMetadata,
        batches: BatchRegistry,
    ) -> None:
        """Takes ownership of the arrays. `log` must be in canonical order."""
        self.encoding, self.nodes, self.batches = encoding, nodes, batches
        self._node_types, self._node_table = np.array(nodes.types, np.int32), node_table
        self._log, self._metadata = log, metadata
        self.event_count = self._sorted_count = log.size
        self.node_count = int(np.count_nonzero(self._node_types != UNKNOWN))
        # A superset of the stored event ids: sorted ones as of the first lookup, and those added since.
        self._sorted_event_ids: IntArray | None = None
        self._recent_event_ids: set[int] = set()
        self._reserve_node_rows(overallocate=False)

    @classmethod
    def from_events(cls, events: Events, encoding: Encoding) -> Self:
        """The events' nodes keep their codes. Nodes that only the node table has follow them."""
        nodes, attributes = events.nodes, events.node_features
        if attributes is not None:
            nodes = cast(pd.MultiIndex, nodes.append(attributes.index[nodes.get_indexer(attributes.index) < 0]))
        attributes = pd.DataFrame(index=range(len(nodes))) if attributes is None else attributes.reindex(nodes)
        index, codes = (
            NodeIndex.from_multi_index(nodes, encoding.node_types),
            np.arange(len(events.nodes), dtype=np.int32),
        )
        builders = [ArrayBuilder() for _ in EventLog._fields]
        starts = np.unique(
            np.searchsorted(events.time, [events.time[rows.start] for rows in iterate_chunks(len(events))])
        )
        for start, stop in pairwise((*starts.tolist(), len(events))):
            chunk = encode_events(events[start:stop], codes, encoding)
            same_time = chunk.time[1:] == chunk.time[:-1]
            tied = np.flatnonzero(np.append(same_time, False) | np.append(False, same_time))
            order = _order_canonically(chunk, tied, index, encoding.relations)
            for builder, column in zip(builders, chunk, strict=True):
                column[tied] = column[order]
                builder.append(column)
        return cls(
            encoding,
            index,
            NodeTable(*encoding.node_scaler.transform(attributes)),
            EventLog._make(builder.build() for builder in builders),
            EventMetadata(np.zeros(len(events), np.int32), np.zeros(len(events), np.int64)),
            BatchRegistry(trained_events=len(events), trained_time=int(events.time[-1])),
        )

    @property
    def history(self) -> EventHistory:
        """A view, valid until the store changes."""
        self._sort_added_events()
        log = self._log.take(slice(self.event_count))
        return EventHistory(self.encoding, self._node_types, self._node_table, log)

    @property
    def metadata(self) -> EventMetadata:
        self._sort_added_events()
        return EventMetadata._make(column[: self.event_count] for column in self._metadata)

    @property
    def trailing_outlier_count(self) -> int:
        """How many of the last events are time outliers."""
        encoding = self.encoding
        threshold = compute_gap_threshold(encoding.table.clock, encoding.longest_gap, encoding.span.length)
        return count_trailing_outliers(self.history.log.time, threshold)

    @property
    def last_time(self) -> int:
        """The timestamp of the last event that is not a trailing outlier."""
        return int(self.history.log.time[-1 - self.trailing_outlier_count])

    def copy(self) -> Self:
        other = copy(self)
        other.nodes, other._node_types = self.nodes.copy(), self._node_types.copy()
        other.batches = self.batches.model_copy(update={"by_id": self.batches.by_id.copy()})
        other._recent_event_ids = self._recent_event_ids.copy()
        other._node_table = NodeTable._make(column.copy() for column in self._node_table)
        other._log = EventLog._make(column[: self.event_count].copy() for column in self._log)
        other._metadata = EventMetadata._make(column[: self.event_count].copy() for column in self._metadata)
        return other

    def add_batch(self, batch: EventBatch) -> None:
        self.remove_events(self.find_event_ids(batch.event_ids))
        self.encoding, first_new_node = self.encoding.with_relations(batch.relations), len(self.nodes)
        self.nodes.extend(batch.nodes)
        self.node_count += len(batch.nodes)
        self._reserve_node_rows(overallocate=True)
        self._node_types[first_new_node : len(self.nodes)] = batch.nodes.types
        for column, values in zip(self._node_table, batch.attributes, strict=True):
            column[batch.attribute_nodes] = values

        self.batches.last_batch_number += 1
        if batch.batch_id is not None:
            self.batches.by_id[batch.batch_id] = self.batches.last_batch_number, batch.digest
        start, stop = self.event_count, self.event_count + batch.log.size
        self._log = EventLog._make(pad_rows(column, stop) for column in self._log)
        self._metadata = EventMetadata._make(pad_rows(column, stop) for column in self._metadata)
        metadata = EventMetadata(np.full(batch.log.size, self.batches.last_batch_number), batch.event_ids)
        for column, added in zip(self._columns, (*batch.log, *metadata), strict=True):
            column[start:stop] = added
        self.event_count = stop
        if self._sorted_event_ids is not None:
            self._recent_event_ids.update(batch.event_ids.tolist())

    def remove_events(self, events: IntArray) -> None:
        """`events` are indices into the current history."""
        if not len(events):
            return
        self.batches.trained_events -= int(self.get_trained_mask(events).sum())
        start = int(events.min())
        kept = start + np.delete(np.arange(self.event_count - start), events - start)
        for column in self._columns:
            column[start : start + len(kept)] = column[kept]
        self.event_count = self._sorted_count = start + len(kept)

    def remove_nodes(self, nodes: IntArray) -> None:
        """Delete the ids and attributes of `nodes`, which must have no events."""
        self.nodes.delete_nodes(nodes)
        self.node_count -= len(nodes)
        self._node_types[nodes] = UNKNOWN
        for column, missing in zip(self._node_table, self.encoding.node_scaler.encode_missing(1), strict=True):
            column[nodes] = missing

    def find_event_ids(self, event_ids: IntArray) -> IntArray:
        """The indices of the stored events that have one of `event_ids`. Scans the log only if there are some."""
        event_ids = event_ids[event_ids != NO_EVENT_ID]
        if len(event_ids):
            if self._sorted_event_ids is None:
                stored = self._metadata.event_id[: self.event_count]
                self._sorted_event_ids = np.sort(np.append(stored[stored != NO_EVENT_ID], NO_EVENT_ID))
            nearest = self._sorted_event_ids.take(np.searchsorted(self._sorted_event_ids, event_ids), mode="clip")
            if (nearest == event_ids).any() or not self._recent_event_ids.isdisjoint(event_ids.tolist()):
                return np.flatnonzero(pd.Index(self.metadata.event_id, copy=False).isin(event_ids))
        return np.empty(0, np.int64)

    def find_node_events(self, nodes: IntArray) -> IntArray:
        """The indices of the events that have one of `nodes` as an endpoint."""
        nodes = nodes[nodes < len(self.nodes)]
        if not len(nodes):
            return np.empty(0, np.int64)
        log, is_selected = self.history.log, np.zeros(len(self.nodes), bool)
        is_selected[nodes] = True
        return np.flatnonzero(is_selected[log.src] | is_selected[log.dst])

    def get_trained_mask(self, events: IntArray | slice) -> BoolArray:
        is_old_batch = self.metadata.batch_number[events] <= self.batches.last_trained_batch_number
        return is_old_batch & (self.history.log.time[events] <= self.batches.trained_time)

    def mark_trained(self, batch_number: int, time: int) -> None:
        self.batches.last_trained_batch_number, self.batches.trained_time = batch_number, time
        self.batches.trained_events = int(self.get_trained_mask(slice(None)).sum())

    @property
    def _columns(self) -> tuple[NDArray[Any], ...]:
        return *self._log, *self._metadata

    def _sort_added_events(self) -> None:
        """Merge the appended events, late ones included, into the log. It runs lazily, once for many batches."""
        if self._sorted_count == self.event_count:
            return
        times = self._log.time[: self.event_count]
        sorted_times, added = times[: self._sorted_count], np.arange(self._sorted_count, self.event_count)
        if len(added) <= _MAX_BISECTED_EVENTS:
            # Sorting would cost time in proportion to the tied events, which in date-only data are a whole day's.
            added, stored = np.array(sorted(added.tolist(), key=self._get_sort_key)), range(self._sorted_count)
            bounds = (np.searchsorted(sorted_times, times[added], side).tolist() for side in ("left", "right"))
            positions = [
                bisect_right(stored, self._get_sort_key(event), low, high, key=self._get_sort_key)
                for event, low, high in zip(added, *bounds, strict=True)
            ]
            start = positions[0]
            order = np.insert(np.arange(start, self._sorted_count), np.array(positions) - start, added)
        else:
            start = int(np.searchsorted(sorted_times, times[added].min()))
            order = start + np.argsort(times[start:], kind="stable")
            affected = np.isin(times[order], times[added])
            order[affected] = _order_canonically(self._log, order[affected], self.nodes, self.encoding.relations)
        for column in self._columns:
            column[start : self.event_count] = column[order]
        self._sorted_count = self.event_count

    def _get_sort_key(self, event: int) -> tuple[Any, ...]:
        """The key by which `_order_canonically` sorts."""
        log, nodes = self._log, self.nodes
        endpoints = [(nodes.types[node], nodes.ids[node]) for node in (log.src[event], log.dst[event])]
        attributes = log.categories[event, ::-1].tolist(), log.numbers[event, ::-1].tolist()
        return int(log.time[event]), endpoints, self.encoding.relations[log.relation[event]], attributes

    def _reserve_node_rows(self, overallocate: bool) -> None:
        self._node_types = pad_rows(
            self._node_types, len(self.nodes) + _PLACEHOLDER_NODE_COUNT, overallocate=overallocate
        )
        if row_count := len(self._node_types) - self._node_table.size:
            columns = zip(self._node_table, self.encoding.node_scaler.encode_missing(row_count), strict=True)
            self._node_table = NodeTable._make(map(np.concatenate, columns))


def encode_events(events: Events, node_codes: IntArray, encoding: Encoding) -> EventLog:
    """`node_codes` has the store's code for each of `events.nodes`."""
    relation, attributes = encoding.encode_relations(events), encoding.event_scaler.transform(events.features)
    src, dst = orient_events(events) if encoding.is_undirected else (events.src, events.dst)
    return EventLog(node_codes[src], node_codes[dst], events.time.copy(), relation, *attributes)


def _order_canonically(log: EventLog, events: IntArray, index: NodeIndex, relations: tuple[Relation, ...]) -> IntArray:
    """`events` sorted by time, node ids, relation name and attributes, so that their arrival has no effect."""
    if len(events) < 2:
        return events
    endpoints, nodes = pd.factorize(np.concatenate((log.src[events], log.dst[events])))
    src, dst = index.take(nodes).compute_sort_ranks()[endpoints].reshape(2, -1)
    relation = np.argsort(sorted(range(len(relations)), key=relations.__getitem__))[log.relation[events]]
    keys = np.stack((relation, src * len(nodes) + dst, log.time[events]))
    order = np.lexsort(keys)
    events, keys = events[order], keys[:, order]
    # There may be thousands of attribute columns, so they order only the events that are otherwise equal.
    equals_next = (keys[:, 1:] == keys[:, :-1]).all(0)
    if len(tied := np.flatnonzero(np.append(equals_next, False) | np.append(False, equals_next))):
        rows = events[tied]
        events[tied] = rows[np.lexsort((*log.numbers[rows].T, *log.categories[rows].T, *keys[:, tied]))]
    return events
