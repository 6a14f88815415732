"""A fitted model's state, kept equal to one ordered pass over the stored events as those change.

A late, replaced or removed event rolls the replay back to a savepoint before its time, and the next read replays
from there. Events at the last time can be rolled back in the same way, since more of them may arrive.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from copy import copy
from dataclasses import replace
from typing import Any, Self

import numpy as np

from graphtide.links.data.event_log import Pairs
from graphtide.links.data.event_store import EventBatch, EventStore
from graphtide.links.data.history import EventHistory
from graphtide.links.data.memory_estimate import WINDOW_EVENTS
from graphtide.links.models.base import LinkModel
from graphtide.links.models.factory import extend_relations
from graphtide.links.models.replay import Replay
from graphtide.links.ranking.candidates import Cutoff
from graphtide.links.ranking.retrieval import CandidateRetriever
from graphtide.links.state.stream_state import Savepoint, merge_savepoints
from graphtide.runtime.jit import FloatArray, IntArray
from graphtide.runtime.progress import ProgressCallback

# Savepoints cover this fraction of the log (at most of WINDOW_EVENTS), or this many events. An earlier change replays
# from the first event.
_SAVEPOINT_FRACTION, _MIN_SAVEPOINT_EVENTS = 1 / 8, 4096
# Shorter runs of events share one savepoint.
_MIN_SAVEPOINT_SPACING = 256


class OnlineState:
    """The savepoints are spaced geometrically, so a rollback undoes at most about twice the events that it must."""

    def __init__(
        self,
        event_store: EventStore,
        network: LinkModel[Any, Any],
        threads: int,
        replay: Replay | None = None,
        savepoints: list[Savepoint] | None = None,
    ) -> None:
        """Without a `replay`, the first read builds one."""
        self.event_store, self.network, self._threads = event_store, network, threads
        self._replay, self.savepoints = replay, savepoints or []
        self.retriever = CandidateRetriever()
        self._is_history_stale = False

    @classmethod
    def from_history(cls, store: EventStore, history: EventHistory, network: LinkModel[Any, Any], threads: int) -> Self:
        """A state that starts from the prefix of `history`, which has the first events of `store`."""
        replay = Replay.from_beginning(network, history, threads)
        return cls(store, network, threads, replay.with_history(store.history))

    def copy(self) -> Self:
        other = copy(self)
        other.event_store, other.savepoints = self.event_store.copy(), self.savepoints.copy()
        other.retriever, other._replay = CandidateRetriever(), None
        if self._replay is not None:
            other._replay = self._replay.copy().with_history(other.event_store.history)
        return other

    def seek_to(self, time: int, on_progress: ProgressCallback = lambda _: None) -> Replay:
        """The replay with exactly the events before `time`. The caller must not advance it."""
        self._roll_back(time)
        with self._modify_replay() as replay:
            log = replay.state.graph.log
            stop = log.count_before(time)
            first_undoable = stop - max(_MIN_SAVEPOINT_EVENTS, int(_SAVEPOINT_FRACTION * min(stop, WINDOW_EVENTS)))
            if first_undoable > 0 and replay.state.committed < log.count_before(log.time[first_undoable]):
                self.savepoints.clear()
                replay.advance_to(log.time[first_undoable], on_progress)
            while (remaining := stop - replay.state.committed) > 0:
                last_event = stop - 1 - (remaining // 2 if remaining > _MIN_SAVEPOINT_SPACING else 0)
                self.savepoints.append(replay.advance_with_savepoint(int(log.time[last_event]) + 1))
                self._compact_savepoints(replay, first_undoable)
                on_progress(remaining - (stop - replay.state.committed))
        return replay

    def get_cutoff(self, time: int) -> Cutoff:
        """Valid until the next call of any method."""
        state, store = self.seek_to(time).state, self.event_store
        return Cutoff(state, store.history, self.retriever, len(store.nodes), time)

    def score(self, pairs: Pairs, on_progress: ProgressCallback = lambda _: None) -> FloatArray:
        """Score pairs that are no earlier than the last event."""
        scores = np.empty(pairs.size, np.float32)
        earlier_events = np.searchsorted(self.event_store.history.log.time, pairs.time)
        for count in np.unique(earlier_events):
            selected = pairs.take(rows := earlier_events == count)
            scores[rows] = self.seek_to(int(selected.time.min())).score(selected, on_progress)
        return scores

    def add_batch(self, batch: EventBatch) -> None:
        """Add events, of any times, and node attributes."""
        if (time := self._find_rollback_time(batch)) is not None:
            self._roll_back(time)
        self._is_history_stale = True
        self.retriever.invalidate_pools()
        self.event_store.add_batch(batch)
        self.network = extend_relations(self.network, self.event_store.encoding) if batch.relations else self.network

    def count_replayed_events(self, batch: EventBatch) -> int:
        """About how many events adding `batch` replays. Those at the last time are replayed by the next read."""
        if (time := self._find_rollback_time(batch)) is None:
            return 0
        log = self.event_store.history.log
        start, stop = log.count_before(time), log.count_before(self.event_store.last_time)
        has_savepoint = start >= stop or (self.savepoints and self.savepoints[0].committed <= start)
        return batch.log.size + max(0, stop - start * bool(has_savepoint))

    def _find_rollback_time(self, batch: EventBatch) -> int | None:
        """The earliest time whose events `batch` affects. The memory reads a node's attributes at all its events."""
        store = self.event_store
        stored = np.append(store.find_event_ids(batch.event_ids), store.find_node_events(batch.attribute_nodes)[:1])
        times = np.append(batch.log.time, store.history.log.time[stored]) if len(stored) else batch.log.time
        return int(times.min()) if len(times) else None

    def remove_events(self, events: IntArray, nodes: IntArray) -> None:
        """Remove stored events by index, and `nodes`, which must have no other events."""
        if len(events):
            self._roll_back(int(self.event_store.history.log.time[events].min()))
        self._is_history_stale = True
        self.retriever.invalidate_pools()
        self.event_store.remove_events(events)
        self.event_store.remove_nodes(nodes)

    def switch_store(self, other: EventStore) -> None:
        """Adopt a later version of the store, rolling back to the first event in which the two differ."""
        old, new = self.event_store.history, other.history
        size, node_count = min(old.log.size, new.log.size), len(self.event_store.nodes)
        differs, has_new_attributes = np.zeros(size, bool), np.zeros(node_count, bool)
        for flags, old_table, new_table in (
            (differs, old.log, new.log),
            (has_new_attributes, old.node_table, new.node_table),
        ):
            for old_column, new_column in zip(old_table, new_table, strict=True):
                is_unequal = old_column[: len(flags)] != new_column[: len(flags)]
                flags |= is_unequal if is_unequal.ndim == 1 else is_unequal.any(1)
        differs |= has_new_attributes[old.log.src[:size]] | has_new_attributes[old.log.dst[:size]]
        first = int(np.append(differs, True).argmax())
        if times := [int(log.time[first]) for log in (old.log, new.log) if first < log.size]:
            self._roll_back(min(times))
        self.event_store, self.retriever, self._is_history_stale = other, CandidateRetriever(), True
        self.network = extend_relations(self.network, other.encoding)

    def _roll_back(self, time: int) -> None:
        """Undo the events from `time` on. Call it before the store changes: a rollback reads the undone events."""
        replay = self._replay
        if (
            replay is None
            or not replay.state.committed
            or replay.state.graph.log.time[replay.state.committed - 1] < time
        ):
            return
        log, self._replay = replay.state.graph.log.take(slice(replay.state.committed)), None
        stop = log.count_before(time)
        if self.savepoints and self.savepoints[0].committed <= stop:
            while replay.state.committed > stop:
                replay.restore_savepoint(self.savepoints.pop())
            self.retriever.roll_back(log, replay.state.committed)
            self._replay = replay

    def _compact_savepoints(self, replay: Replay, first_undoable: int) -> None:
        """Merge two savepoints once as many events follow them as they cover, and drop those that are too old."""
        savepoints, state = self.savepoints, replay.state
        for index in range(len(savepoints) - 3, -1, -1):
            if index + 2 < len(savepoints):
                start, stop = savepoints[index].committed, savepoints[index + 2].committed
                if stop - start <= state.committed - stop:
                    savepoints[index] = merge_savepoints(savepoints[index], savepoints.pop(index + 1), state.graph.log)
        while len(savepoints) > 1 and savepoints[1].committed <= first_undoable:
            del savepoints[0]

    @contextmanager
    def _modify_replay(self) -> Iterator[Replay]:
        """An interrupted block may leave the state inconsistent, so the next call then rebuilds it."""
        replay, self._replay = self._replay, None
        if replay is None or self._is_history_stale:
            if replay is None:
                self.savepoints, self.retriever = [], CandidateRetriever()
                replay = Replay.from_beginning(self.network, self.event_store.history, self._threads)
            else:
                replay = replace(replay.with_history(self.event_store.history), network=self.network)
            self._is_history_stale = False
        yield replay
        self._replay = replay
