"""Estimating a link model's memory use before allocating. Imports no torch, so that `inspect` can use it."""

from typing import NamedTuple, Self

import numpy as np

from graphtide.links.settings import LinkSettings
from graphtide.runtime.mapped_arrays import iterate_chunks
lazy from graphtide.data.events import Events
lazy from graphtide.runtime.jit import IntArray

MAX_EVENTS = 2**30 - 1  # An event has two half-edges, whose indices are int32.
MAX_CACHED_HEAD_VALUES = 1 << 28  # the limit on cached float16 input values in head fine-tuning
WINDOW_EVENTS = 2_000_000  # the default training window of a longer stream
ITEM2VEC_WIDTH = 32
COUNT_RECORD_BYTES = 48
COUNT_TABLE_LOAD = 0.65  # the target load factor of the decayed count table

_PROCESS_BYTES = 700 * 2**20  # torch, the kernels, and one step's temporary arrays
_ID_BYTES, _SKETCH_BYTES = 80, 144
_HEAD_VALUES_PER_EVENT = 4000  # about 200 inputs for each of 18 candidates
_SAMPLE_SIZE, _MAX_SAMPLED_SPANS = 1 << 16, 32


class DatasetSize(NamedTuple):
    events: int
    nodes: int
    count_keys: int

    @classmethod
    def from_events(cls, events: Events) -> Self:
        typed = len(events.types) > 1 or len(events.schema.node_types) > 2
        count_keys = estimate_count_keys(events.src, events.dst, events.type if typed else None)
        return cls(len(events), len(events.nodes), count_keys)

    def estimate_state_bytes(self, settings: LinkSettings) -> int:
        """One copy of the neighbor store and the feature state."""
        per_node = 8 * sum(settings.neighbors) + 4 + _SKETCH_BYTES + 8 * ITEM2VEC_WIDTH * settings.tastes
        count_table = (
            int(min(self.count_keys, settings.max_counts) * COUNT_RECORD_BYTES / COUNT_TABLE_LOAD) * settings.statistics
        )
        return self.nodes * per_node + 8 * self.events + count_table

    def estimate_training_bytes(self, settings: LinkSettings, workers: int = 1) -> int:
        """The peak memory of a fit with `workers` processes on one machine, without the table and the mapped log."""
        has_window = settings.relies_on_head(self.events) and not settings.inductive
        sampled_events = min(self.events, 2 * WINDOW_EVENTS) if has_window else self.events
        # A static restarter's two tables are stored as online, averaged and best weights, a gradient and two moments.
        vectors_per_node = {None: 2, "static": 16}.get(settings.restarter, 4)
        # The last term is the negative sampler's pools and the temporary arrays that build them.
        worker_bytes = _PROCESS_BYTES + 4 * settings.width * vectors_per_node * self.nodes + 24 * sampled_events
        # A worker holds the state at its chunk's start and a working copy, both within the training span.
        state_copies = max(1.0, 0.7 * (workers + (workers > 1 or settings.train_from is not None)))
        head_values = min(MAX_CACHED_HEAD_VALUES, _HEAD_VALUES_PER_EVENT * self.events)
        shared_bytes = _ID_BYTES * self.nodes + 2 * head_values * bool(settings.polish)
        return int(shared_bytes + workers * worker_bytes + state_copies * self.estimate_state_bytes(settings))


def choose_count_lifetime(src: IntArray, dst: IntArray, relation: IntArray | None, max_keys: int) -> int:
    """How many consecutive events have about `max_keys` keys of the decayed count table, or fewer."""
    event_count = len(src)
    while True:
        key_count = estimate_count_keys(src, dst, relation, event_count)
        if key_count <= max_keys:  # The keys grow no faster than the events, so this extrapolation is safe.
            return min(MAX_EVENTS, event_count * max_keys // max(key_count, 1))
        event_count = max(1, event_count * max_keys * 4 // (5 * key_count))


def estimate_count_keys(src: IntArray, dst: IntArray, relation: IntArray | None, lifetime: int = 0) -> int:
    """Estimate the number of keys of the decayed count table: pairs, sources and destinations, also per relation.

    Keys are sampled by hash, so either all occurrences of a key are sampled or none. With a `lifetime`, the estimate is
    the maximum over spans of that many events.
    """
    if 0 < lifetime < len(src):
        step = max(lifetime, len(src) // _MAX_SAMPLED_SPANS)
        spans = (slice(max(0, stop - lifetime), stop) for stop in range(len(src), 0, -step))
        return max(
            estimate_count_keys(src[rows], dst[rows], relation if relation is None else relation[rows])
            for rows in spans
        )
    total = 0.0
    for columns in ((src, dst), (src,), (dst,)):
        rate, untyped, typed = min(1.0, _SAMPLE_SIZE / max(len(src), 1)), [], []
        for rows in iterate_chunks(len(src)):
            hashes = np.zeros(1, np.uint64)
            for column in columns:
                hashes = (hashes + column[rows].astype(np.uint64)) * np.uint64(0x9E3779B97F4A7C15)
            sampled = np.flatnonzero(hashes <= np.uint64(int(rate * (2**64 - 2**11))))
            untyped.append(np.unique(hashes[sampled]))
            if relation is not None:
                typed.append(np.unique(hashes[sampled] + relation[rows][sampled].astype(np.uint64)))
        untyped_count, typed_count = (len(np.unique(np.concatenate(keys))) if keys else 0 for keys in (untyped, typed))
        # A source or destination has a second key, which counts its new pairs.
        total += (untyped_count * (1 + (len(columns) == 1)) + typed_count) / rate
    return int(total)
