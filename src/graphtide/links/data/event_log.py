"""Events and query pairs as arrays of integer codes: the inputs of the kernels."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from graphtide.runtime.jit import BoolArray, FloatArray, IntArray
from graphtide.runtime.mapped_arrays import iterate_chunks


class EventLog(NamedTuple):
    """Events in time order.

    A *half-edge* is an event seen from one of its two nodes: `2 * event` from the source, `2 * event + 1` from the
    destination. Likewise, its directed relation is `2 * relation` or `2 * relation + 1`.
    """

    src: IntArray
    dst: IntArray
    time: IntArray
    relation: IntArray
    numbers: FloatArray
    categories: IntArray

    @property
    def size(self) -> int:
        return len(self.time)

    def take(self, events: slice | IntArray | BoolArray) -> EventLog:
        return EventLog._make(column[events] for column in self)

    def iterate_chunks(self) -> Iterator[EventLog]:
        return map(self.take, iterate_chunks(self.size))

    def count_by_node(self, node_count: int) -> IntArray:
        """[nodes, 2]: each node's number of events as a source, and as a destination."""
        counts = np.zeros((node_count, 2), np.int32)
        self.add_node_counts(counts, 1)
        return counts

    def add_node_counts(self, counts: IntArray, sign: int) -> None:
        for chunk in self.iterate_chunks():
            for side, nodes in enumerate(chunk[:2]):
                np.add.at(counts[:, side], nodes, np.int32(sign))

    def count_before(self, time: int) -> int:
        return int(np.searchsorted(self.time, time))

    def find_period(self, start: int, duration: int) -> tuple[int, int]:
        """The indices that bound the events from the time `start`, for `duration` ticks."""
        return self.count_before(start), self.count_before(min(start + duration, np.iinfo(np.int64).max))


class Pairs(NamedTuple):
    """Node pairs to score, each at its own time."""

    src: IntArray
    dst: IntArray
    time: IntArray
    relation: IntArray

    @classmethod
    def from_candidates(cls, log: EventLog, events: IntArray, candidates: IntArray) -> Pairs:
        """Each of `events`, repeated with every destination in its row of `candidates`."""
        rows = np.repeat(events, candidates.shape[1])
        return cls(log.src[rows], candidates.ravel(), log.time[rows], log.relation[rows])

    @classmethod
    def from_parts(cls, parts: Iterable[Pairs]) -> Pairs:
        return cls._make(map(np.concatenate, zip(*parts, strict=True)))

    @property
    def size(self) -> int:
        return len(self.time)

    def take(self, rows: slice | IntArray | BoolArray) -> Pairs:
        return Pairs._make(column[rows] for column in self)


class NodeTable(NamedTuple):
    """Scaled node attributes, with a row for every node even when there are no columns."""

    numbers: FloatArray
    categories: IntArray

    @property
    def size(self) -> int:
        return len(self.numbers)


class TimeSpan(NamedTuple):
    """The training events' first time and duration. Fixed after fitting; it scales every time and age (Eq. 1)."""

    start: int
    length: int


def pad_rows(array: NDArray[Any], rows: int, fill: int = 0, overallocate: bool = True) -> NDArray[Any]:
    """`array`, or a copy padded with `fill` to at least `rows` rows. `overallocate` amortizes growth."""
    if len(array) >= rows:
        return array
    grown = np.full((rows + overallocate * rows // 8, *array.shape[1:]), fill, array.dtype)
    grown[: len(array)] = array
    return grown
