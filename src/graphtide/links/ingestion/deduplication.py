"""Matching delivered rows against the stored events, so that a redelivered event counts once."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from graphtide.data.events import Events
from graphtide.data.schema import Clock
from graphtide.errors import InputError
from graphtide.links.data.event_log import EventLog
from graphtide.links.data.event_store import NO_EVENT_ID, EventStore
from graphtide.links.data.hashing import hash_texts
from graphtide.runtime.jit import BoolArray, IntArray, kernel

NO_MATCH = -1
# A batch id with this prefix is a hash of a file, and so does not declare a separate delivery.
CONTENT_ID_PREFIX = "sha256:"


def find_duplicates(
    store: EventStore, events: Events, log: EventLog, event_ids: IntArray, batch_id: str | None
) -> BoolArray:
    """Which rows of `log`, the encoded `events`, the store has already."""
    if event_ids.any():
        return _find_duplicate_ids(store, events, log, event_ids)
    matches = match_rows(store, log)
    is_duplicate: BoolArray = matches != NO_MATCH
    if batch_id is None or batch_id.startswith(CONTENT_ID_PREFIX) or not is_duplicate.any():
        return is_duplicate
    # A named batch is a separate delivery, whose rows may truly repeat stored ones. It overlaps the store only if the
    # matches span several times, or are several distinct events and all that the store has at their time.
    stored, matched = store.history.log, log.take(is_duplicate)
    events_at_time = stored.count_before(matched.time[0] + 1) - stored.count_before(matched.time[0])
    is_overlap = np.ptp(matched.time) or (events_at_time == matched.size and len(set(hash_rows(matched))) > 1)
    return is_duplicate & bool(is_overlap)


def match_rows(store: EventStore, log: EventLog, without_ids: bool = False) -> IntArray:
    """For each row, the index of an equal stored event, or NO_MATCH. A stored event matches at most one row."""
    stored, times = store.history.log, np.unique(log.time)
    starts, stops = np.searchsorted(stored.time, times), np.searchsorted(stored.time, times, "right")
    sizes = stops - starts
    candidates = np.repeat(starts - (np.cumsum(sizes) - sizes), sizes) + np.arange(sizes.sum())
    if without_ids:
        candidates = candidates[store.metadata.event_id[candidates] == NO_EVENT_ID]
    matches = np.full(log.size, NO_MATCH)
    if len(candidates):
        candidates = candidates[np.isin(stored.src[candidates], log.src)]
        stored_hashes, row_hashes = hash_rows(stored.take(candidates)), hash_rows(log)
        stored_order, row_order = np.argsort(stored_hashes, kind="stable"), np.argsort(row_hashes, kind="stable")
        stored_hashes, row_hashes = stored_hashes[stored_order], row_hashes[row_order]
        # The n-th of several equal rows matches the n-th equal stored event.
        index = np.searchsorted(stored_hashes, row_hashes) + np.arange(log.size) - row_hashes.searchsorted(row_hashes)
        is_matched = index < np.searchsorted(stored_hashes, row_hashes, "right")
        matches[row_order[is_matched]] = candidates[stored_order[index[is_matched]]]
    return matches


def count_missing_events(store: EventStore, other: EventStore | Events) -> int:
    """How many of the observed events of `store` are absent from `other`, by ids, event type and time."""

    def count_keys(log: EventLog, ids: list[str], types: Iterable[str], clock: Clock) -> pd.Series[int]:
        if store.encoding.is_undirected:  # Either endpoint may be listed first.
            hashes = hash_texts(ids)
            is_swapped = hashes[log.src] > hashes[log.dst]
            log = log._replace(src=np.where(is_swapped, log.dst, log.src), dst=np.where(is_swapped, log.src, log.dst))
        seconds = (log.time / clock.ticks_per_second).view(np.int64)
        log = log._replace(
            time=seconds, numbers=np.empty((log.size, 0), np.float32), categories=np.empty((log.size, 0), np.int32)
        )
        return pd.Series(hash_by_name(log, zip(ids, strict=True), zip(types, strict=True))).value_counts()

    def count_stored_keys(store: EventStore, events: BoolArray | slice) -> pd.Series[int]:
        types = [event_type for _, event_type, _ in store.encoding.relations]
        return count_keys(store.history.log.take(events), store.nodes.ids, types, store.encoding.table.clock)

    if isinstance(other, Events):
        log = EventLog(other.src, other.dst, other.time, other.type, np.empty(0), np.empty(0, np.int32))
        available = count_keys(log, other.nodes.get_level_values("id").tolist(), other.types, other.schema.clock)
    else:
        available = count_stored_keys(other, slice(None))
    required = count_stored_keys(store, store.metadata.batch_number > 0)
    return int(required.sub(available, fill_value=0).clip(lower=0).sum())


def hash_rows(log: EventLog) -> IntArray:
    """A 64-bit hash of each event's content."""
    keys = np.column_stack((log.src, log.dst, log.time, log.relation, log.categories)).astype(np.int64, copy=False)
    return _mix_columns(keys, np.ascontiguousarray(log.numbers).view(np.int32))


def hash_by_name(log: EventLog, node_names: Iterable[Iterable[str]], relations: Iterable[Iterable[str]]) -> IntArray:
    """As `hash_rows`, but independent of the codes. `node_names` has each code's type and id."""
    nodes, relation_hashes = (hash_texts(map("\0".join, names)) for names in (node_names, relations))
    return hash_rows(log._replace(src=nodes[log.src], dst=nodes[log.dst], relation=relation_hashes[log.relation]))


def _find_duplicate_ids(store: EventStore, events: Events, log: EventLog, event_ids: IntArray) -> BoolArray:
    rows = pd.DataFrame({"id": event_ids, "content": hash_rows(log)})
    is_repeated = rows.duplicated().to_numpy()
    if (conflicts := rows["id"].duplicated().to_numpy() & ~is_repeated).any():
        raise InputError(
            f"{events.locate_row(int(conflicts.argmax()))}: another row has the same event id but other values. "
            "Keep one row for each event id."
        )
    stored = store.find_event_ids(event_ids)
    index = pd.Index(store.metadata.event_id[stored]).get_indexer(pd.Index(event_ids))
    has_stored_id, is_duplicate = index >= 0, is_repeated.copy()
    stored_content = hash_rows(store.history.log.take(stored[index[has_stored_id]]))
    is_duplicate[has_stored_id] |= stored_content == rows["content"].to_numpy()[has_stored_id]
    # The events given to `fit` have no ids, so a full export matches those by content.
    unmatched = np.flatnonzero(~has_stored_id & ~is_repeated)
    is_duplicate[unmatched] = match_rows(store, log.take(unmatched), without_ids=True) != NO_MATCH
    return is_duplicate


@kernel
def _mix_columns(keys: IntArray, number_bits: IntArray) -> IntArray:
    hashes = np.empty(len(keys), np.int64)
    for row in range(len(keys)):
        mixed = np.uint64(0)
        for column in range(keys.shape[1] + number_bits.shape[1]):
            value = keys[row, column] if column < keys.shape[1] else number_bits[row, column - keys.shape[1]]
            mixed = (mixed + np.uint64(value) + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
            mixed = (mixed ^ mixed >> np.uint64(32)) * np.uint64(0x2545F4914F6CDD1D)
            mixed ^= mixed >> np.uint64(29)
        hashes[row] = mixed
    return hashes
