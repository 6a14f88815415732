"""Nodes and events as arrays of codes: the input of a replay or of a worker."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

from graphtide.links.data.encoding import Encoding
from graphtide.links.data.event_log import EventLog, NodeTable
from graphtide.links.data.memory_estimate import estimate_count_keys
from graphtide.runtime.jit import BoolArray, IntArray
from graphtide.runtime.mapped_arrays import ArrayBuilder


class StatePrefix(NamedTuple):
    """The stream state after the first `event_count` events, from which any number of replays can start."""

    event_count: int
    block_start: int
    arrays: dict[str, ArrayBuilder]


@dataclass(frozen=True)
class EventHistory:
    """The node arrays end in placeholder rows, which represent unknown nodes in queries."""

    encoding: Encoding
    node_types: IntArray
    node_table: NodeTable
    log: EventLog
    prefix: StatePrefix | None = None

    @property
    def last_time(self) -> int:
        return int(self.log.time[-1])

    @property
    def window_start(self) -> int:
        """The index of the first event of the training window."""
        return 0 if self.encoding.window_start is None else self.log.count_before(self.encoding.window_start)

    def estimate_count_keys(self) -> int:
        """The most keys that the decayed count table will hold, so that a replay need not rehash it."""
        log, encoding = self.log, self.encoding
        return estimate_count_keys(log.src, log.dst, log.relation if encoding.typed else None, encoding.count_lifetime)

    def select_events(self, events: slice | BoolArray) -> Self:
        log, prefix = self.log.take(events), self.prefix
        has_prefix = prefix and isinstance(events, slice) and not events.start and log.size >= prefix.event_count
        return replace(self, log=log, prefix=prefix if has_prefix else None)

    def get_active_mask(self) -> BoolArray:
        """For each node, whether it has an event."""
        is_active: BoolArray = self.log.count_by_node(len(self.node_types)).max(1) > 0
        return is_active
