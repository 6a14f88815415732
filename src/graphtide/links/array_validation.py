"""Validating a saved model's arrays on loading, since the kernels check no bounds.

A failure is a ValueError, which `translate_decode_errors` reports as a damaged model.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from graphtide.links.data.encoding import Encoding
from graphtide.links.data.event_log import EventLog, NodeTable
from graphtide.links.data.event_store import MAX_TICKS, BatchRegistry, EventBatch, EventMetadata, EventStore
from graphtide.links.data.neighbor_store import EMPTY
from graphtide.links.data.node_index import UNKNOWN, NodeIndex
from graphtide.links.data.scaling import FeatureScaler
from graphtide.links.features.decayed_counts import COUNT_RECORD
from graphtide.links.state.stream_state import Savepoint, StreamState
from graphtide.runtime.jit import FloatArray, IntArray
from graphtide.storage.files import Arrays


def check_store(
    encoding: Encoding,
    nodes: NodeIndex,
    node_table: NodeTable,
    log: EventLog,
    metadata: EventMetadata,
    batches: BatchRegistry,
) -> None:
    _check_condition(
        0 <= batches.trained_events <= log.size > 0, f"trained_events={batches.trained_events} is out of range"
    )
    _check_condition(batches.last_batch_number < np.iinfo(np.int32).max, "the last batch number is too large")
    _check_nodes(nodes)
    _check_attributes(node_table, encoding.node_scaler, len(nodes))
    _check_log(log, metadata.event_id, encoding, len(nodes))
    _check_codes("batch numbers", metadata.batch_number, (log.size,), batches.last_batch_number + 1)
    is_deleted = np.array(nodes.types) == UNKNOWN
    _check_condition(not (is_deleted[log.src].any() or is_deleted[log.dst].any()), "an event has a node without a type")
    _check_condition((log.time[1:] >= log.time[:-1]).all(), "the events are out of order")
    sizes = encoding.span.length, encoding.batch_size, encoding.block_size, encoding.shortest_gap
    _check_condition(min(sizes) > 0, "a size in the encoding is not positive")
    _check_condition(encoding.count_lifetime >= 0, "count_lifetime is negative")


def check_batch(batch: EventBatch, store: EventStore) -> None:
    encoding, node_count = store.encoding.with_relations(batch.relations), len(store.nodes) + len(batch.nodes)
    if len(batch.nodes.types) or len(batch.nodes):
        _check_nodes(batch.nodes)
        is_new = UNKNOWN not in batch.nodes.types and (store.nodes.find_codes(batch.nodes) == UNKNOWN).all()
        _check_condition(is_new, "the write-ahead log adds a node twice, or one without a type")
    _check_log(batch.log, batch.event_ids, encoding, node_count)
    _check_codes("attribute nodes", batch.attribute_nodes, (batch.attributes.size,), node_count)
    _check_attributes(batch.attributes, encoding.node_scaler, batch.attributes.size)


def check_state(arrays: Arrays, savepoints: list[Savepoint], empty_state: StreamState, store: EventStore) -> None:
    """`empty_state` has one node. Its arrays give the expected types and row shapes."""
    settings, row_count = empty_state.settings, len(arrays["memory"])
    templates = empty_state.arrays | {"memory": np.zeros((1, settings.width), np.float32)}
    committed, block_starts = arrays["positions"].T
    row_counts = {"previous": 2 * committed[-1], "count_records": len(arrays["count_records"])}
    row_counts |= dict.fromkeys(("used_rows", "active_node_count", "committed"), 1)
    for name, template in templates.items():
        _check_shape_and_dtype(name, arrays[name], template, row_counts.get(name, row_count * len(template)))
    open_block_sizes = committed - block_starts
    _check_condition(
        row_count >= len(store.nodes)
        and committed.dtype == np.int64
        and committed[-1] == arrays["committed"][0] <= store.event_count
        and min(block_starts.min(), open_block_sizes.min(), np.diff(committed).min(initial=1) - 1) >= 0
        and not (settings.has_memory and open_block_sizes.max() >= settings.block_size),
        "the state does not match the events",
    )
    # Each link points to an earlier half-edge, so that every chain ends.
    previous = arrays["previous"]
    _check_condition(((previous >= EMPTY) & (previous < np.arange(len(previous)))).all(), "an event chain is broken")
    records = arrays["count_records"].view(COUNT_RECORD)
    used_count = np.count_nonzero(records["last_relation"])
    _check_condition(used_count == arrays["used_rows"][0] < len(records), "the count table is full")
    _check_state_values(arrays, records, store)

    # After each rollback, no neighbor may refer to an undone event, which `forget` may then remove from the log.
    half_edges = arrays["half_edge"].copy()
    _check_condition(half_edges.max() < len(previous), "a neighbor refers to an uncommitted event")
    per_node_arrays = {name for name, template in templates.items() if len(template) and name not in row_counts}
    for savepoint in reversed(savepoints):
        _check_condition(
            savepoint.rows.keys() == per_node_arrays | {"active_node_count"}, "a savepoint has other arrays"
        )
        for name, (rows, values) in savepoint.rows.items():
            _check_shape_and_dtype(name, values, templates[name], len(rows))
            is_in_range = rows.dtype.kind == "i" and rows.ndim == 1 and ((rows >= 0) & (rows < len(arrays[name]))).all()
            _check_condition(is_in_range, f"a savepoint has a row that {name} lacks")
        (rows, values), neighbor_rows = savepoint.rows["half_edge"], savepoint.rows["neighbor"][0]
        half_edges[rows] = values
        is_undone = np.array_equal(rows, neighbor_rows) and half_edges.max() < 2 * savepoint.committed
        _check_condition(is_undone, "a savepoint does not undo its events")
        _check_state_values({name: pair[1] for name, pair in savepoint.rows.items()}, savepoint.count_records, store)


def _check_state_values(arrays: Arrays, count_records: NDArray[Any], store: EventStore) -> None:
    neighbors, half_edges, last_relations = arrays["neighbor"], arrays["half_edge"], count_records["last_relation"]
    _check_codes("neighbors", neighbors + 1, neighbors.shape, len(store.nodes) + 1)
    _check_condition(((neighbors == EMPTY) == (half_edges == EMPTY)).all(), "a neighbor has no event")
    _check_condition(half_edges.min(initial=EMPTY) == EMPTY, "a half-edge is negative")
    _check_condition(
        max(count_records[side].max(initial=0) for side in ("src", "dst")) < len(store.nodes), "a count has no node"
    )
    _check_codes("last relations", last_relations, (len(count_records),), len(store.encoding.relations) + 1)
    for numbers in (arrays["memory"], arrays.get("embeddings", 0), arrays.get("factors", 0), count_records["counts"]):
        _check_condition(np.isfinite(numbers).all(), "a number in the state is not finite")


def _check_shape_and_dtype(name: str, array: NDArray[Any], template: NDArray[Any], row_count: int) -> None:
    expected = template.dtype, (row_count, *template.shape[1:])
    _check_condition((array.dtype, array.shape) == expected, f"{name} has the wrong shape or type")


def check_numbers(name: str, numbers: FloatArray, shape: tuple[int, ...]) -> None:
    _check_condition(numbers.dtype == np.float32 and numbers.shape == shape, f"the {name} have the wrong shape or type")
    _check_condition(np.isfinite(numbers).all(), f"a number in the {name} is not finite")


def _check_nodes(nodes: NodeIndex) -> None:
    _check_condition(len(nodes.types) == len(nodes) and set(map(type, nodes.ids)) <= {str}, "a node has no id")
    _check_condition(set(nodes.types) <= set(range(UNKNOWN, len(nodes.type_names))), "a node has an unknown type")
    is_deleted = (np.array(nodes.types) == UNKNOWN) & (np.array(nodes.ids, object) == "")
    _check_condition((is_deleted | (nodes.find_codes(nodes) == np.arange(len(nodes)))).all(), "a node is listed twice")


def _check_log(log: EventLog, event_ids: IntArray, encoding: Encoding, node_count: int) -> None:
    for name, column in (("times", log.time), ("event ids", event_ids)):
        _check_condition(column.dtype == np.int64 and column.shape == (log.size,), f"the {name} are not int64")
    start = encoding.span.start
    time_range = int(log.time.max(initial=start)) - min(int(log.time.min(initial=start)), 0)
    _check_condition(time_range < MAX_TICKS, "the times are too far apart")
    _check_codes("sources", log.src, (log.size,), node_count)
    _check_codes("destinations", log.dst, (log.size,), node_count)
    _check_codes("relations", log.relation, (log.size,), len(encoding.relations))
    _check_attributes(log, encoding.event_scaler, log.size)
    endpoint_types = {node_type for src, _, dst in encoding.relations for node_type in (src, dst)}
    _check_condition(endpoint_types <= set(encoding.node_types), "a relation has an unknown node type")


def _check_attributes(table: EventLog | NodeTable, scaler: FeatureScaler, row_count: int) -> None:
    check_numbers("features", table.numbers, (row_count, scaler.sizes.numbers))
    _check_codes("categories", table.categories, (row_count, len(scaler.categories)), scaler.sizes.categories)


def _check_codes(name: str, codes: IntArray, shape: tuple[int, ...], stop: int) -> None:
    _check_condition(codes.dtype == np.int32 and codes.shape == shape, f"the {name} have the wrong shape or type")
    _check_condition(not codes.size or 0 <= codes.min() <= codes.max() < stop, f"the {name} have a code out of range")


def _check_condition(condition: bool | np.bool_, problem: str) -> None:
    if not condition:
        raise ValueError(problem)
