"""Resolving the node ids, event types and times that a user names in a query."""

from datetime import timedelta

import numpy as np

from graphtide.data.durations import parse_duration
from graphtide.data.readers.times import TimeValue, parse_time
from graphtide.data.times import format_time
from graphtide.errors import InputError, format_option
from graphtide.io.names import format_names
from graphtide.links.data.encoding import Encoding
from graphtide.links.data.event_store import MAX_TICKS, EventStore
from graphtide.links.data.node_index import UNKNOWN, NodeIndex
from graphtide.links.ingestion.preparation import get_default_query_time
from graphtide.runtime.jit import IntArray
from graphtide.settings import stringify_duration

type DurationValue = str | float | timedelta

# If node types share a smaller fraction of their ids, an id of another type is more likely an error than a new node.
_MAX_SHARED_ID_FRACTION = 0.1


def resolve_query_time(store: EventStore, at: TimeValue | None) -> int:
    if at is None:
        return get_default_query_time(store)
    clock = store.encoding.table.clock
    time = parse_time(at, clock)
    if not store.last_time <= time < MAX_TICKS + min(int(store.history.log.time[0]), 0):
        raise InputError(
            f"{format_option('at')} cannot be {format_time(time, clock)}: the model's last event is at "
            f"{format_time(store.last_time, clock)}. Give that time or a later one that fits 64-bit ticks."
        )
    return time


def resolve_horizon(store: EventStore, horizon: DurationValue | None) -> int | None:
    if horizon is None:
        return None
    return parse_duration(str(stringify_duration(horizon)), store.encoding.table.clock, "horizon", allow_zero=True)


def resolve_relations(encoding: Encoding, event_type: str | None) -> IntArray:
    """The relation codes of `event_type`, or all of them."""
    names = [name for _, name, _ in encoding.relations]
    if event_type is not None and str(event_type).strip() not in names:
        raise InputError(f"The model has no event type {event_type!r}. It has {format_names(sorted(set(names)))}.")
    return np.flatnonzero([event_type is None or name == str(event_type).strip() for name in names])


def resolve_node_types(store: EventStore, allowed_types: IntArray, node_type: str | None) -> list[int]:
    """The distinct `allowed_types`, or the one of them that `node_type` names."""
    distinct = np.unique(allowed_types).tolist()
    names = [store.nodes.type_names[code] for code in distinct]
    if node_type is not None and node_type not in names:
        raise InputError(f"The node type {node_type!r} is not valid here. Give one of {format_names(names)}.")
    return distinct if node_type is None else [distinct[names.index(node_type)]]


def resolve_nodes(store: EventStore, ids: list[str], node_types: list[int], advice: str) -> tuple[NodeIndex, IntArray]:
    """Each id as a node of one of `node_types`, and its code, which is UNKNOWN for a new node."""
    nodes = store.nodes
    codes = np.stack([nodes.find_codes(NodeIndex(nodes.type_names, [code] * len(ids), ids)) for code in node_types])
    is_known = codes != UNKNOWN
    if len(node_types) > 1 and (is_ambiguous := is_known.sum(0) != 1).any():
        node_id = ids[index := int(is_ambiguous.argmax())]
        names = [nodes.type_names[code] for code, known in zip(node_types, is_known[:, index], strict=True) if known]
        problem = (
            f"names nodes of the types {format_names(names)}" if names else "is new, and its node type is ambiguous"
        )
        raise InputError(f"{node_id!r} {problem}. {advice}")
    return NodeIndex(nodes.type_names, np.array(node_types)[is_known.argmax(0)].tolist(), ids), codes.max(0)


def check_node_types(store: EventStore, ids: list[str], allowed_types: IntArray, role: str, advice: str = "") -> None:
    """Refuse ids that are known only under node types that cannot have `role`, rather than treat them as new."""
    nodes = store.nodes
    allowed = {nodes.type_names[code] for code in allowed_types.tolist()}
    if len(allowed) == len(nodes.type_names):
        return
    mismatched = [node_id for node_id in ids if (types := nodes.find_node_types(node_id)) and allowed.isdisjoint(types)]
    if mismatched and nodes.compute_shared_id_fraction() <= _MAX_SHARED_ID_FRACTION * (len(mismatched) == len(ids)):
        raise InputError(
            f"The model knows {mismatched[0]!r} only as a {nodes.find_node_types(mismatched[0])[0]!r}, and a {role} "
            f"must be a {' or '.join(map(repr, sorted(allowed)))}. {advice}".strip()
        )
