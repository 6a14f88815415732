"""A position in an event log, and the state at that position."""

from collections.abc import Iterator
from contextlib import contextmanager
from copy import copy
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from graphtide.links.data.event_log import EventLog, NodeTable, Pairs, pad_rows
from graphtide.links.data.history import EventHistory
from graphtide.links.data.memory_estimate import ITEM2VEC_WIDTH
from graphtide.links.data.neighbor_store import EMPTY, NeighborStore
from graphtide.links.features.decayed_counts import (
    COUNT_RECORD,
    MAX_KEYS_PER_EVENT,
    DecayedCountTable,
    delete_event_keys,
    insert_records,
)
from graphtide.links.features.factorization import find_updated_factors
from graphtide.links.features.item2vec import find_updated_nodes
from graphtide.links.features.neighbor_sketch import NeighborSketch
from graphtide.links.features.pair_features import FeatureState, PairFeatures, list_feature_names
from graphtide.links.settings import LinkSettings
from graphtide.links.state.graph import PART_COUNT, TemporalGraph, commit_parts
from graphtide.links.state.query import Neighborhoods, query_pairs
from graphtide.runtime.jit import IntArray
from graphtide.runtime.threads import run_in_slices

type Arrays = dict[str, NDArray[Any]]

_MIN_TIME, _MAX_TIME = np.iinfo(np.int64).min, np.iinfo(np.int64).max
# The count table reserves capacity for the worst case, so events are committed in chunks of this size.
_COMMIT_CHUNK = 1 << 12


class Savepoint(NamedTuple):
    """The values that some later events overwrite. Restoring it takes time in proportion to those events."""

    committed: int
    block_start: int
    count_records: NDArray[Any]
    rows: dict[str, tuple[IntArray, NDArray[Any]]]  # by array name: row indices, and those rows


def merge_savepoints(older: Savepoint, newer: Savepoint, log: EventLog) -> Savepoint:
    """One savepoint that undoes the events of both. Where both have a value, the older one applies."""
    rows = {}
    for name, (indices, values) in older.rows.items():
        newer_indices, newer_values = newer.rows[name]
        is_added = np.isin(newer_indices, indices, invert=True)
        rows[name] = np.append(indices, newer_indices[is_added]), np.concatenate((values, newer_values[is_added]))
    # A record with a later time was written by the older savepoint's events.
    is_unwritten = newer.count_records["last_time"] < log.time[older.committed]
    return older._replace(count_records=np.append(older.count_records, newer.count_records[is_unwritten]), rows=rows)


class StreamState:
    """The neighbor store and the feature state are updated after every event, and a model's memory in *blocks*.

    A block closes at the first change of time after `block_size` events, so its bounds depend only on the log. A new
    state is at the first event, or at the end of the history's prefix.
    """

    def __init__(self, history: EventHistory, settings: LinkSettings) -> None:
        assert settings.block_size is not None
        self.settings, self._block_size = settings, settings.block_size
        self.is_undirected = history.encoding.is_undirected
        self.block_start = 0  # the first event of the open block
        encoding, prefix = history.encoding, history.prefix
        self._memory_start = _MIN_TIME if encoding.window_start is None else encoding.window_start
        # A prefix replaces the arrays, so they are not allocated.
        node_count, event_count = (0, 0) if prefix else (history.node_table.size, history.log.size)
        key_count = history.estimate_count_keys() if settings.statistics and not prefix else 0
        per_relation = encoding.typed and settings.relations
        embeddings = np.zeros((node_count * settings.statistics * settings.tastes, ITEM2VEC_WIDTH), np.float32)
        feature_state = FeatureState(
            DecayedCountTable.create_empty(encoding.span, per_relation, encoding.count_lifetime, key_count),
            NeighborSketch.create_empty(node_count),
            embeddings,
            np.zeros(embeddings.shape, np.float32),
            history.node_table,
            len(list_feature_names(per_relation)) * settings.statistics,
        )
        store, log = NeighborStore.create_empty(node_count, event_count, settings.neighbors), history.log
        self.graph = TemporalGraph(
            self._mask_relations(log), encoding.span, store, feature_state, np.zeros(1, np.int64)
        )
        if prefix:
            self.block_start = prefix.block_start
            self.set_arrays({name: builder.build() for name, builder in prefix.arrays.items()})

    @property
    def committed(self) -> int:
        return int(self.graph.committed[0])

    @property
    def node_table(self) -> NodeTable:
        return self.graph.feature_state.node_table

    @property
    def arrays(self) -> Arrays:
        """Every array that committing an event writes, by name."""
        store, (counts, sketch, embeddings, factors, *_) = self.graph.neighbor_store, self.graph.feature_state
        return {
            "neighbor": store.neighbor,
            "half_edge": store.half_edge,
            "previous": store.previous,
            "count_records": counts.records.view(np.int64),  # NumPy copies plain arrays faster than structured ones.
            "used_rows": counts.used_rows,
            **sketch._asdict(),
            "embeddings": embeddings,
            "factors": factors,
            "committed": self.graph.committed,
        }

    def set_arrays(self, arrays: Arrays) -> None:
        """Adopt arrays with the names of `arrays`, without copying them."""
        graph, store, features = self.graph, self.graph.neighbor_store, self.graph.feature_state
        counts = features.counts._replace(
            records=arrays["count_records"].view(COUNT_RECORD), used_rows=arrays["used_rows"]
        )
        sketch = NeighborSketch._make(arrays[name] for name in NeighborSketch._fields)
        self.graph = graph._replace(
            neighbor_store=store._replace(
                **{name: arrays[name] for name in ("neighbor", "half_edge", "previous")},
                scratch_marks=np.zeros(len(arrays["neighbor"]), np.int32),
                scratch_queue=store.scratch_queue.copy(),
            ),
            feature_state=features._replace(
                counts=counts, sketch=sketch, embeddings=arrays["embeddings"], factors=arrays["factors"]
            ),
            committed=arrays["committed"],
        )

    def copy(self) -> Self:
        """An independent state on the same log."""
        other = copy(self)
        other.set_arrays({name: array.copy() for name, array in self.arrays.items()})
        return other

    @contextmanager
    def borrow_neighbor_store(self, time: int) -> Iterator[Self]:
        """Yield a state that advances only this one's neighbor store, up to `time`, and roll that back on exit."""
        other, store, endpoints = copy(self), self.graph.neighbor_store, self._find_endpoints(time)
        features = self.graph.feature_state._replace(feature_count=0)
        other.graph = self.graph._replace(feature_state=features, committed=self.graph.committed.copy())
        rows = store.neighbor[endpoints], store.half_edge[endpoints]
        try:
            yield other
        finally:
            store.neighbor[endpoints], store.half_edge[endpoints] = rows

    def set_history(self, history: EventHistory) -> None:
        """Switch to a history that starts with the committed events, and may have more nodes and events."""
        arrays, node_count = self.arrays, history.node_table.size
        grown = {"previous": pad_rows(arrays["previous"], 2 * history.log.size, EMPTY)}
        for name in (*self._ENDPOINT_ARRAYS, *["embeddings", "factors"] * bool(len(arrays["embeddings"]))):
            fill = EMPTY if name in NeighborStore._fields else 0
            grown[name] = pad_rows(arrays[name], node_count, fill, overallocate=False)
        if any(array is not arrays[name] for name, array in grown.items()):
            self.set_arrays(arrays | grown)
        feature_state = self.graph.feature_state._replace(node_table=history.node_table)
        self.graph = self.graph._replace(log=self._mask_relations(history.log), feature_state=feature_state)

    def hide_events(self, history: EventHistory, time: int) -> None:
        """Switch to the events of `history` before `time`, so that later queries read a stale state."""
        self.set_history(history.select_events(slice(history.log.count_before(time))))

    def sort_by_recency(self, nodes: IntArray) -> IntArray:
        """`nodes`, which have committed events, by their latest one, newest first. No order of codes affects it."""
        return nodes.astype(np.int32).take(np.argsort(-self.graph.neighbor_store.half_edge[nodes, 0]))

    # An event writes these only in the rows of its source and destination.
    _ENDPOINT_ARRAYS = "neighbor", "half_edge", "words", "popcount", "arrival_rank", "arrival_time"

    def create_savepoint(self, time: int) -> Savepoint:
        """A savepoint of the current state, valid until an event at or after `time` is committed."""
        log, store, arrays = self.graph.log, self.graph.neighbor_store, self.arrays
        start, stop = self.committed, log.count_before(time)
        endpoints = self._find_endpoints(time)
        rows = dict.fromkeys(self._ENDPOINT_ARRAYS, endpoints) | {"active_node_count": np.zeros(1, np.int32)}
        if len(arrays["embeddings"]):
            rows["embeddings"] = find_updated_nodes(store, log, range(start, stop), endpoints)
            rows["factors"] = find_updated_factors(log, range(start, stop))
        records = self.graph.feature_state.counts.get_records(log, range(start, stop))
        return Savepoint(
            start, self.block_start, records, {name: (index, arrays[name][index]) for name, index in rows.items()}
        )

    def restore_savepoint(self, savepoint: Savepoint) -> None:
        """Roll back. The log must still contain the events that were committed after `savepoint`."""
        arrays = self.arrays
        delete_event_keys(
            self.graph.feature_state.counts, self.graph.log, savepoint.committed, self.committed, _MAX_TIME
        )
        self._reserve_keys(len(savepoint.count_records))
        insert_records(self.graph.feature_state.counts, savepoint.count_records)
        for name, (indices, values) in savepoint.rows.items():
            arrays[name][indices] = values
        self.graph.committed[0], self.block_start = savepoint.committed, savepoint.block_start

    def skip_to(self, time: int) -> None:
        """Commit the events before `time` without yielding their blocks."""
        while self.block_end_time < time:
            self.block_start = self.graph.log.count_before(self.block_end_time + 1)
        self._commit_events(self.graph.log.count_before(time))

    def iterate_blocks(self, time: int) -> Iterator[range]:
        """Commit the events before `time`. Yields each block's events, with the state at the end of that block."""
        if self.block_end_time < self._memory_start:
            self.skip_to(min(time, self._memory_start))
        while self.block_end_time < time:
            events = range(self.block_start, self.graph.log.count_before(self.block_end_time + 1))
            self._commit_events(events.stop)
            self.block_start = events.stop
            yield events
        self._commit_events(self.graph.log.count_before(time))

    def count_blocks_before(self, time: int) -> int:
        """An upper bound on the blocks that `iterate_blocks(time)` yields."""
        return (self.graph.log.count_before(time) - self.block_start) // self._block_size

    @property
    def block_end_time(self) -> int:
        """The time of the open block's last events."""
        last, times = self.block_start + self._block_size - 1, self.graph.log.time
        return int(times[last]) if self.settings.has_memory and last < len(times) else _MAX_TIME

    def query_pairs(self, pairs: Pairs, expansion_depth: int) -> tuple[Pairs, PairFeatures, Neighborhoods]:
        """Advance through `pairs`, which are in time order. Also returns them with the relations that a model sees."""
        pairs = self._mask_relations(pairs)
        self._reserve_capacity(self.graph.log.count_before(pairs.time[-1]))
        features = PairFeatures.create_zeros(pairs.size, self.graph.feature_state.feature_count)
        return pairs, features, query_pairs(self.graph, pairs, expansion_depth, features)

    def _find_endpoints(self, time: int) -> IntArray:
        """The distinct nodes of the uncommitted events before `time`."""
        events = slice(self.committed, self.graph.log.count_before(time))
        return np.unique(np.concatenate((self.graph.log.src[events], self.graph.log.dst[events])))

    def _commit_events(self, stop: int) -> None:
        for start in range(self.committed, stop, _COMMIT_CHUNK):
            self._reserve_capacity(chunk_stop := min(start + _COMMIT_CHUNK, stop))
            if chunk_stop < stop:  # A shorter chunk is not worth a second thread.
                run_in_slices(commit_parts, PART_COUNT, self.graph, start, chunk_stop)
            else:
                commit_parts(0, PART_COUNT, self.graph, start, chunk_stop)
            self.graph.committed[0] = chunk_stop

    def _reserve_capacity(self, stop: int) -> None:
        self._reserve_keys(MAX_KEYS_PER_EVENT * (stop - self.committed) * bool(self.graph.feature_state.feature_count))

    def _reserve_keys(self, key_count: int) -> None:
        features = self.graph.feature_state
        counts = features.counts.with_capacity(key_count)
        if counts is not features.counts:
            self.graph = self.graph._replace(feature_state=features._replace(counts=counts))

    def _mask_relations[Rows: (EventLog, Pairs)](self, rows: Rows) -> Rows:
        return rows if self.settings.relations else rows._replace(relation=np.zeros(rows.size, np.int32))
