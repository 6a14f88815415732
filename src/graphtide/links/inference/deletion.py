"""Choosing the events and nodes that `forget` removes."""

import numpy as np

from graphtide.errors import InputError, format_option
from graphtide.links.data.event_store import EventStore
from graphtide.links.data.node_index import UNKNOWN
from graphtide.links.inference.id_resolution import resolve_node_types, resolve_nodes
from graphtide.links.ingestion.preparation import Delivery, find_stored_events
from graphtide.links.results import ForgetResult
from graphtide.runtime.jit import IntArray


def select_for_deletion(
    store: EventStore, rows: Delivery | None, ids: list[str] | None, node_type: str | None, batch_id: str | None
) -> tuple[IntArray, IntArray, ForgetResult]:
    """The indices of the events to remove, the codes of the nodes to remove, and the counts to report."""
    if sum(selector is not None for selector in (rows, ids, batch_id)) != 1:
        raise InputError(f"Give exactly one of {', '.join(map(format_option, ('events', 'node', 'batch')))}.")
    nodes: IntArray = np.empty(0, np.int32)
    if rows is not None:
        events = find_stored_events(store, rows)
        unmatched_count, missing = len(rows.events) - len(events), "None of these rows is a stored event"
    elif ids is not None:
        node_types = resolve_node_types(store, np.arange(len(store.nodes.type_names)), node_type)
        known_ids = [node_id for node_id in dict.fromkeys(ids) if store.nodes.find_node_types(node_id)]
        codes = resolve_nodes(store, known_ids, node_types, f"Give {format_option('node_type')}.")[1]
        nodes = codes[codes != UNKNOWN]
        events = store.find_node_events(nodes)
        unmatched_count, missing = len(set(ids)) - len(nodes), f"The model has no node {next(iter(ids), '')!r}"
    else:
        number, _ = store.batches.named.get(str(batch_id), (-1, ""))
        events = np.flatnonzero(store.metadata.batch_number == number)
        unmatched_count, missing = int(number < 0), f"The model has no record of the events of the batch {batch_id!r}"
    if unmatched_count and not (len(events) or len(nodes)):
        raise InputError(f"{missing}, so nothing was removed.")
    if len(events) == store.event_count:
        raise InputError("This would remove every event. Delete the model instead.")

    history = store.history
    endpoints = np.union1d(history.log.src[events], history.log.dst[events])
    remaining = np.setdiff1d(store.find_node_events(endpoints), events, assume_unique=True)
    orphans = np.setdiff1d(endpoints, np.append(history.log.src[remaining], history.log.dst[remaining]))
    for column, missing_row in zip(history.node_table, store.encoding.node_scaler.encode_missing(1), strict=True):
        orphans = orphans[(column[orphans] == missing_row).all(1)]
    nodes = np.union1d(nodes, orphans)
    trained_count = int(store.get_trained_mask(events).sum())
    return (
        events,
        nodes,
        ForgetResult(events=len(events), nodes=len(nodes), trained_events=trained_count, unmatched=unmatched_count),
    )
