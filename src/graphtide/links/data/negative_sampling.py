"""Sampling negative destinations: distinct, of the true destination's node type, and never a true event."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from graphtide.links.data.event_log import EventLog, Pairs
from graphtide.links.data.history import EventHistory
from graphtide.links.data.indexing import group_by_code
from graphtide.links.data.memory_estimate import WINDOW_EVENTS
from graphtide.links.data.undirected import mirror_events
from graphtide.runtime.jit import BoolArray, IntArray, kernel

NO_NODE = -1
_RANDOM_ATTEMPTS = 8
_MIN_TIME = -(2**63)


class _Pools(NamedTuple):
    """The nodes to sample from, in order of first event, so that the samples do not depend on node codes."""

    node_type: IntArray
    destinations: IntArray  # sorted by node type
    destination_starts: IntArray  # [node types + 1]
    partners: IntArray  # sorted by source, then by node type, then by time
    partner_events: IntArray  # the first event with each partner
    partner_starts: IntArray  # [nodes + 1]
    skip_source: bool


class Candidates(NamedTuple):
    """Each event with its negatives. An entry that could not be filled repeats the true destination."""

    pairs: Pairs  # in the row-major order of `valid`
    valid: BoolArray  # [events, 1 + negatives]; the first column is the true event


class NegativeSampler:
    """Samples from the nodes that are a destination anywhere in `history`.

    If there are no self-loops, the source itself is a trivial negative, so `for_evaluation` excludes it. Training
    keeps it, or the model would never learn that self-loops are unlikely.

    On a long stream, it serves only the training window and the WINDOW_EVENTS before it, and draws historical negatives
    from those events.
    """

    def __init__(self, history: EventHistory, for_evaluation: bool = False) -> None:
        # In an undirected stream, both endpoints of an event are each other's destination.
        is_undirected, self._start = history.encoding.is_undirected, max(0, history.window_start - WINDOW_EVENTS)
        older, log = history.log.take(slice(self._start)), history.log.take(slice(self._start, None))
        log, event_indices = mirror_events(log) if is_undirected else (log, None)
        self._log, self._event_indices = log, event_indices
        node_type, type_count = history.node_types, len(history.encoding.node_types)
        columns = *[older.src] * is_undirected, older.dst, log.dst
        destinations = pd.unique(np.concatenate([pd.unique(column) for column in columns]))
        order, starts = group_by_code(node_type[destinations], type_count)
        by_type, _ = group_by_code(node_type[log.dst], type_count)
        by_source, source_starts = group_by_code(log.src[by_type], len(node_type))
        first_events = _keep_first_events(log.dst, by_type[by_source], source_starts)
        skip_source = for_evaluation and not (history.log.src == history.log.dst).any()
        self._pools = _Pools(
            node_type, destinations[order], starts, log.dst[first_events], first_events, source_starts, skip_source
        )

    @property
    def has_multiple_destinations(self) -> bool:
        """Whether any node type has at least two destinations."""
        return bool(np.diff(self._pools.destination_starts).max() > 1)

    def sample_negatives(
        self,
        events: IntArray,
        rng: np.random.Generator,
        count: int,
        historical_count: int = 0,
        fill_with_uniform: bool = True,
    ) -> Candidates:
        """`count` negatives for each of `events`, which must be sorted.

        Up to `historical_count` come first, from the source's earlier destinations. The rest are uniform, or absent.
        """
        events = events - self._start
        assert events.min(initial=0) >= 0
        events = events if self._event_indices is None else self._event_indices[events]
        candidates = np.full((len(events), 1 + count), NO_NODE, np.int32)
        _fill_candidates(self._log, self._pools, events, historical_count, count * fill_with_uniform, rng, candidates)
        valid = candidates != NO_NODE
        return Candidates(
            Pairs.from_candidates(self._log, events, np.where(valid, candidates, candidates[:, :1])), valid
        )


@kernel
def _keep_first_events(dst: IntArray, events: IntArray, starts: IntArray) -> IntArray:
    """Keep each source's first event with each destination, and update `starts` in place to match."""
    last_source, kept_count = np.full(len(starts), NO_NODE, np.int32), 0
    for source in range(len(starts) - 1):
        source_events, starts[source] = events[starts[source] : starts[source + 1]], kept_count
        for event in source_events:
            if last_source[dst[event]] != source:
                last_source[dst[event]], events[kept_count] = source, event
                kept_count += 1
    starts[-1] = kept_count
    return events[:kept_count].copy()


@kernel
def _find_earlier_partners(log: EventLog, pools: _Pools, src: int, node_type: int, time: int) -> IntArray:
    """The destinations of `node_type` that `src` had before `time`, by binary search."""
    bounds = np.empty(2, np.int64)
    for side, key in enumerate(((node_type, _MIN_TIME), (node_type, time))):
        low, high = pools.partner_starts[src], pools.partner_starts[src + 1]
        while low < high:
            middle = (low + high) // 2
            if (pools.node_type[pools.partners[middle]], log.time[pools.partner_events[middle]]) < key:
                low = middle + 1
            else:
                high = middle
        bounds[side] = low
    return pools.partners[bounds[0] : bounds[1]]


@kernel
def _fill_candidates(
    log: EventLog,
    pools: _Pools,
    events: IntArray,
    historical_count: int,
    total: int,
    rng: np.random.Generator,
    out: IntArray,
) -> None:
    excluded = np.zeros(len(pools.node_type), np.bool_)
    run_start = run_stop = 0
    for row, event in enumerate(events):
        src, time, node_type = log.src[event], log.time[event], pools.node_type[log.dst[event]]
        if not run_start <= event < run_stop:
            # A source's events at one time are contiguous in the log. All their destinations are positives.
            for other in range(run_start, run_stop):
                excluded[log.dst[other]] = False
            run_start = run_stop = event
            while run_start > 0 and log.time[run_start - 1] == time and log.src[run_start - 1] == src:
                run_start -= 1
            while run_stop < len(log.time) and log.time[run_stop] == time and log.src[run_stop] == src:
                run_stop += 1
            for other in range(run_start, run_stop):
                excluded[log.dst[other]] = True

        out[row, 0], negatives, filled = log.dst[event], out[row, 1:], 0
        if pools.skip_source:
            excluded[src] = True
        if historical_count:
            partners = _find_earlier_partners(log, pools, src, node_type, time)
            filled = _sample_from_pool(partners, excluded, rng, negatives[:historical_count])
        pool = pools.destinations[pools.destination_starts[node_type] : pools.destination_starts[node_type + 1]]
        filled += _sample_from_pool(pool, excluded, rng, negatives[filled:total])
        if pools.skip_source:
            excluded[src] = False
        for node in negatives[:filled]:
            excluded[node] = False


@kernel
def _sample_from_pool(pool: IntArray, excluded: BoolArray, rng: np.random.Generator, out: IntArray) -> int:
    """Fill `out` with distinct nodes of `pool` that are not `excluded`, and exclude them. Returns their count."""
    for filled in range(len(out) if len(pool) else 0):
        index = attempts = 0
        # Repeated rejections mean that the pool is nearly exhausted, so fall back to a linear scan.
        while attempts == 0 or excluded[pool[index]]:
            if attempts == _RANDOM_ATTEMPTS + len(pool):
                return filled
            index = int(rng.random() * len(pool)) if attempts < _RANDOM_ATTEMPTS else (index + 1) % len(pool)
            attempts += 1
        out[filled], excluded[pool[index]] = pool[index], True
    return len(out) if len(pool) else 0
