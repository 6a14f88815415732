"""The labels that a model holds, beside its event store."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from graphtide.links.data.event_log import EventLog
from graphtide.links.ingestion.deduplication import hash_rows
from graphtide.runtime.jit import BoolArray, FloatArray, IntArray
from graphtide.storage.files import Arrays

_ARRAY_PREFIX = "labels."


class LabelLog(NamedTuple):
    """Labels in time order. A label has a copy of its event, so that it can arrive before or after other events."""

    rows: EventLog  # For a node label, both endpoints are the node, and there are no attributes.
    values: FloatArray  # class indices, or numbers
    known_time: IntArray

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> LabelLog:
        rows = EventLog._make(arrays[_ARRAY_PREFIX + name] for name in EventLog._fields)
        return cls(rows, arrays[_ARRAY_PREFIX + "values"], arrays[_ARRAY_PREFIX + "known_time"])

    @classmethod
    def create_empty(cls) -> LabelLog:
        empty = np.empty(0, np.int64)
        return cls(build_node_rows(empty, empty), np.empty(0), empty)

    @property
    def size(self) -> int:
        return len(self.values)

    def to_arrays(self) -> Arrays:
        arrays = self.rows._asdict() | {"values": self.values, "known_time": self.known_time}
        return {_ARRAY_PREFIX + name: np.ascontiguousarray(array) for name, array in arrays.items()}

    def take(self, indices: slice | IntArray | BoolArray) -> LabelLog:
        return LabelLog(self.rows.take(indices), self.values[indices], self.known_time[indices])

    def append(self, other: LabelLog) -> LabelLog:
        values, known_time = np.append(self.values, other.values), np.append(self.known_time, other.known_time)
        return LabelLog(concatenate_logs(self.rows, other.rows), values, known_time)

    def find_changed(self, other: LabelLog) -> BoolArray:
        """Which labels of `other` are of a row whose stored labels differ from those in `other`."""
        stored = self.take(self._find_same_rows(other))
        hashes = hash_rows(other.rows)
        if not stored.size:
            return np.ones(other.size, bool)
        keys = {
            "row": np.append(hashes, hash_rows(stored.rows)),
            "value": np.append(other.values, stored.values),
            "known_time": np.append(other.known_time, stored.known_time),
        }
        balances = pd.Series(np.repeat([1, -1], [other.size, stored.size])).groupby(list(keys.values())).sum()
        return np.isin(hashes, balances.index.get_level_values(0)[balances.to_numpy() != 0])

    def merge(self, other: LabelLog) -> LabelLog:
        """The labels of `other` replace those of equal rows."""
        if not other.size or not self.size:
            return other if other.size else self
        is_kept = np.ones(self.size, bool)
        is_kept[self._find_same_rows(other)] = False
        kept = self if is_kept.all() else self.take(is_kept)
        merged = kept.append(other)
        is_sorted = not kept.size or kept.rows.time[-1] <= other.rows.time[0]
        return merged if is_sorted else merged.take(np.argsort(merged.rows.time, kind="stable"))

    def _find_same_rows(self, other: LabelLog) -> IntArray:
        if not other.size or not self.size:
            return np.empty(0, np.int64)
        start, stop = self.rows.count_before(other.rows.time[0]), self.rows.count_before(other.rows.time[-1] + 1)
        return start + np.flatnonzero(np.isin(hash_rows(self.rows.take(slice(start, stop))), hash_rows(other.rows)))


def build_node_rows(nodes: IntArray, times: IntArray) -> EventLog:
    """Nodes at given times, in the form of events, so that both kinds of label share their code."""
    codes, count = nodes.astype(np.int32), len(nodes)
    attributes = np.empty((count, 0), np.float32), np.empty((count, 0), np.int32)
    return EventLog(codes, codes, times.astype(np.int64), np.zeros(count, np.int32), *attributes)


def concatenate_logs(*logs: EventLog) -> EventLog:
    return EventLog._make(map(np.concatenate, zip(*logs, strict=True)))
