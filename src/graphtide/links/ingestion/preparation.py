"""Validating and encoding a user's events and queries for an `EventStore`. Nothing here modifies the store."""

import hashlib
from typing import NamedTuple, cast

import numpy as np
import pandas as pd

from graphtide.data.events import Events, Queries
from graphtide.data.times import format_time
from graphtide.errors import InputError, format_option
from graphtide.links.data.event_log import NodeTable, Pairs
from graphtide.links.data.event_store import MAX_TICKS, EventBatch, EventStore, encode_events
from graphtide.links.data.memory_estimate import MAX_EVENTS
from graphtide.links.data.node_index import UNKNOWN, NodeIndex
from graphtide.links.ingestion.ambiguous_ids import check_new_ids
from graphtide.links.ingestion.deduplication import NO_MATCH, find_duplicates, hash_by_name, match_rows
from graphtide.runtime.jit import BoolArray, IntArray


class RawEventBatch(NamedTuple):
    """One table that a user observes, before validation and encoding."""

    events: Events
    event_ids: IntArray  # hashed, or NO_EVENT_ID
    batch_id: str | None = None


def prepare_batch(
    store: EventStore, raw_batch: RawEventBatch, skip_late: bool = False
) -> tuple[EventBatch | None, int]:
    """What `raw_batch` adds to `store`, and its number of duplicate rows. None if its batch id is known."""
    events, event_ids, batch_id = raw_batch
    check_time_range(events, events.time, store.history.log.time[[0, -1]])
    relations = store.encoding.find_new_relations(events)
    encoding = store.encoding.with_relations(relations)
    table_nodes, codes = find_node_codes(store, events)
    # Rows are encoded with the table's own node codes, and recoded once it is known which nodes are added.
    log = encode_events(events, np.arange(len(codes), dtype=np.int32), encoding)

    digest = ""
    if batch_id is not None:
        row_hashes = hash_by_name(
            log, zip(map(str, table_nodes.types), table_nodes.ids, strict=True), encoding.relations
        )
        digest = hashlib.sha256(np.sort(row_hashes ^ event_ids).tobytes()).hexdigest()[:16]
        if batch_id in store.batches.by_id:
            _check_digest(batch_id, store.batches.by_id[batch_id][1], digest)
            return None, 0

    provisional = np.where(codes == UNKNOWN, len(store.nodes) + np.arange(len(codes), dtype=np.int32), codes)
    recoded = log._replace(src=provisional[log.src], dst=provisional[log.dst])
    is_duplicate = find_duplicates(store, events, recoded, event_ids, batch_id)
    is_added = ~is_duplicate & (log.time >= store.last_time if skip_late else True)
    log = log.take(is_added)
    check_event_count(store.event_count + log.size)

    endpoints = np.union1d(log.src, log.dst)
    unknown = endpoints[codes[endpoints] == UNKNOWN]
    codes[unknown] = len(store.nodes) + np.arange(len(unknown))
    new_nodes = table_nodes.take(unknown)
    attribute_nodes, attributes = _prepare_attributes(store, events.node_features, new_nodes)
    log = log._replace(src=codes[log.src], dst=codes[log.dst])
    batch = EventBatch(new_nodes, relations, log, event_ids[is_added], attribute_nodes, attributes, batch_id, digest)
    return batch, int(is_duplicate.sum())


def check_raw_batches(store: EventStore, raw_batches: list[RawEventBatch]) -> None:
    """Raise any error that adding `raw_batches` in turn would raise."""
    digests: dict[str, str] = {}
    for raw_batch in raw_batches:
        batch, _ = prepare_batch(store, raw_batch)
        if batch is not None and batch.batch_id is not None:
            _check_digest(batch.batch_id, digests.setdefault(batch.batch_id, batch.digest), batch.digest)


def find_stored_events(store: EventStore, raw_batch: RawEventBatch) -> IntArray:
    """The indices of the stored events that the rows of `raw_batch` identify, by event id or else by content."""
    events, event_ids, _ = raw_batch
    encoding = store.encoding.with_relations(store.encoding.find_new_relations(events))
    log, by_id = encode_events(events, find_node_codes(store, events)[1], encoding), store.find_event_ids(event_ids)
    matches = match_rows(store, log.take(~np.isin(event_ids, store.metadata.event_id[by_id])), bool(event_ids.any()))
    return np.union1d(by_id, matches[matches != NO_MATCH])


def encode_queries(store: EventStore, queries: Queries) -> Pairs:
    """Unknown nodes take the placeholder rows. Queries without times are for the default query time."""
    codes, placeholder_row = find_node_codes(store, queries)[1], len(store.nodes)
    src, dst = codes[queries.src], codes[queries.dst]
    src[src == UNKNOWN] = placeholder_row
    dst = np.where(dst == UNKNOWN, placeholder_row + (queries.src != queries.dst), dst).astype(np.int32)
    time = np.full(len(queries), get_default_query_time(store)) if queries.time is None else queries.time
    return Pairs(src, dst, time, store.encoding.encode_relations(queries))


def find_type_mismatches(store: EventStore, queries: Queries) -> BoolArray:
    """Which queries have an id that is known only under another node type, where types do not share ids."""
    is_mismatch = np.zeros(len(queries.nodes), bool)
    if len(store.nodes.type_names) > 1:
        table_nodes, codes = find_node_codes(store, queries)
        for index in np.flatnonzero(codes == UNKNOWN).tolist():
            is_mismatch[index] = bool(store.nodes.find_node_types(table_nodes.ids[index]))
        is_mismatch &= is_mismatch.any() and not store.nodes.compute_shared_id_fraction()
    return is_mismatch[queries.src] | is_mismatch[queries.dst]


def get_default_query_time(store: EventStore) -> int:
    return min(store.last_time + store.encoding.shortest_gap, MAX_TICKS)


def check_not_before_last_event(store: EventStore, rows: Events | Queries) -> None:
    """The weights were trained up to the last event, so a result for an earlier time would leak."""
    if rows.time is None or not len(rows):
        return
    check_time_range(rows, rows.time, store.history.log.time[[0, -1]])
    if rows.time.min() < store.last_time:
        row, clock = int(rows.time.argmin()), store.encoding.table.clock
        raise InputError(
            f"{rows.locate_row(row)}: the time {format_time(rows.time[row], clock)} is before the model's last event, "
            f"at {format_time(store.last_time, clock)}. For a backtest, train on the events before it, and score "
            f"with the rest as {format_option('events')}."
        )


def check_event_count(event_count: int) -> None:
    if event_count > MAX_EVENTS:
        raise InputError(f"{event_count:,} events exceed a model's limit of {MAX_EVENTS:,}. Reduce the input.")


def check_time_range(rows: Events | Queries, times: IntArray, stored_range: IntArray) -> None:
    """Refuse `times` whose difference from each other, or from the stored ones, would overflow."""
    first, last = int(times.min(initial=stored_range[0])), int(times.max(initial=stored_range[-1]))
    if max(last - first, last) >= MAX_TICKS:
        median = np.median(np.append(times, stored_range))
        row = times.argmin() if median - first > last - median else times.argmax()
        raise InputError(
            f"{rows.locate_row(int(row))}: this time is too far from the others for 64-bit differences. "
            "Correct or remove the row, or give times in a coarser unit."
        )


def _check_digest(batch_id: str, expected: str, actual: str) -> None:
    if expected not in ("", actual):
        raise InputError(
            f"The batch id {batch_id!r} was used for other events. Give these events a batch id of their own."
        )


def find_node_codes(store: EventStore, rows: Events | Queries) -> tuple[NodeIndex, IntArray]:
    """The nodes of `rows` and their codes. Refuses swapped columns and ambiguous ids, which look like new nodes."""
    nodes, table_nodes = store.nodes, NodeIndex.from_multi_index(rows.nodes, store.nodes.type_names)
    codes = nodes.find_codes(table_nodes)
    unknown_rows = np.flatnonzero((codes[rows.src] == UNKNOWN) & (codes[rows.dst] == UNKNOWN))
    if 2 * len(unknown_rows) > len(rows) and len(nodes.type_names) > 1:
        src, dst = table_nodes.take(rows.src[unknown_rows]), table_nodes.take(rows.dst[unknown_rows])
        src.types, dst.types = dst.types, src.types
        is_swapped = (nodes.find_codes(src) != UNKNOWN) & (nodes.find_codes(dst) != UNKNOWN)
        # If types share ids, as when both count from 1, a new node of one type is often a known id of the other.
        if 2 * is_swapped.sum() > len(rows) and not nodes.compute_shared_id_fraction():
            row = int(is_swapped.argmax())
            raise InputError(
                f"{rows.locate_row(int(unknown_rows[row]))}: the model knows the source {src.ids[row]!r} only as a "
                f"{nodes.type_names[src.types[row]]!r}, and the destination {dst.ids[row]!r} only as a "
                f"{nodes.type_names[dst.types[row]]!r}. Most rows are like this one, so swap the two columns."
            )
    if (codes == UNKNOWN).any():
        is_used = np.zeros(len(codes), bool)  # A slice of events keeps all nodes of its table.
        is_used[rows.src] = is_used[rows.dst] = True
        new = np.flatnonzero(is_used & (codes == UNKNOWN))

        def locate_node(index: int) -> str:
            return rows.locate_row(int(((rows.src == new[index]) | (rows.dst == new[index])).argmax()))

        check_new_ids(store, table_nodes.take(new), locate_node)
    return table_nodes, codes


def _prepare_attributes(
    store: EventStore, attributes: pd.DataFrame | None, new_nodes: NodeIndex
) -> tuple[IntArray, NodeTable]:
    """The codes and rows of the nodes whose attributes change. Appends the unknown ones to `new_nodes`."""
    scaler = store.encoding.node_scaler
    if attributes is None:
        return np.empty(0, np.int32), NodeTable(*scaler.encode_missing(0))
    required = {**dict.fromkeys(scaler.numbers, "numeric"), **dict.fromkeys(scaler.categories, "categorical")}
    given = {name: "numeric" if dtype == np.float64 else "categorical" for name, dtype in attributes.dtypes.items()}
    if given != required:
        raise InputError(
            f"The node features are {given}, but the model was trained with {required or 'none'}. "
            f"Give the table itself as {format_option('node_table')}, or train again with these features."
        )
    table_nodes = NodeIndex.from_multi_index(cast(pd.MultiIndex, attributes.index), store.nodes.type_names)
    if UNKNOWN in table_nodes.types:
        node_type = attributes.index[table_nodes.types.index(UNKNOWN)][0]
        raise InputError(f"The node table has the node type {node_type!r}, which the model lacks. Remove those rows.")
    codes = store.nodes.find_codes(table_nodes)
    is_new = codes == UNKNOWN
    new_nodes.extend(table_nodes.take(np.flatnonzero(is_new & (new_nodes.find_codes(table_nodes) == UNKNOWN))))
    check_new_ids(store, new_nodes, lambda _: "The node table")
    codes[is_new] = len(store.nodes) + new_nodes.find_codes(table_nodes)[is_new]
    rows, is_changed = scaler.transform(attributes), is_new.copy()
    for stored, column in zip(store.history.node_table, rows, strict=True):
        is_changed[~is_new] |= (stored[codes[~is_new]] != column[~is_new]).any(1)
    return codes[is_changed], NodeTable._make(column[is_changed] for column in rows)
