"""Simulated streams of typed events, for tests and benchmarks."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from graphtide.errors import InputError
from graphtide.runtime.mapped_arrays import iterate_chunks

_START_TIME = 1_600_000_000
_SECONDS_PER_EVENT = 4
_CUMULATIVE_PROBABILITIES = np.cumsum([0.25, 0.15, 0.15])  # Repeat, reply, triadic closure.
_PARETO_SHAPE = 1.3
_BATCH_COUNT = 200


def simulate_events(events: int, nodes: int, types: int = 3, seed: int = 0) -> pd.DataFrame:
    """A simulated stream, with the columns `src`, `dst`, `time` (Unix seconds) and `type`.

    Nodes arrive at a constant rate, and their activity then decays. Activity is heavy-tailed, and more active nodes
    live longer. An event repeats an earlier one (25%), replies to one (15%), closes a triangle (15%), or joins two
    active nodes. Every node has an event, and most events of a source have the same type.
    """
    if not (2 <= nodes <= events and types >= 1):
        raise InputError("A simulated stream needs at least 2 nodes, as many events as nodes, and an event type.")
    rng = np.random.default_rng(seed)
    endpoints, first_indices = _sample_endpoints(2 * events, nodes, rng)
    src, dst = endpoints[0::2].copy(), endpoints[1::2].copy()
    del endpoints
    last_partner, has_new_node = np.arange(nodes, dtype=np.int32), np.zeros(events, bool)
    has_new_node[first_indices // 2] = True

    # An event depends only on earlier batches, so that a batch can be sampled at once.
    batch_size = min(max(events // _BATCH_COUNT, 1), 2000)
    for start in range(batch_size, events, batch_size):
        rows = slice(start, min(start + batch_size, events))
        uniform = np.where(has_new_node[rows], 1, rng.random(len(has_new_node[rows])))
        parent = start - (start ** rng.random(len(uniform))).astype(np.int64)  # The parent's age is log-uniform.
        parent_src, parent_dst = src[parent], dst[parent]
        conditions = [uniform < threshold for threshold in _CUMULATIVE_PROBABILITIES]
        src[rows] = np.select(conditions, [parent_src, parent_dst, parent_src], src[rows])
        dst[rows] = np.select(conditions, [parent_dst, parent_src, last_partner[parent_dst]], dst[rows])
        last_partner[src[rows]] = dst[rows]

    preferred_type = rng.integers(types, size=nodes, dtype=np.int32)
    is_preferred = rng.random(events, np.float32) < 0.7
    codes = np.where(is_preferred, preferred_type[src], rng.integers(types, size=events, dtype=np.int32))
    time = rng.integers(_SECONDS_PER_EVENT * events, size=events)
    time.sort()
    time += _START_TIME
    names = pd.Index([f"type{number + 1}" for number in range(types)])
    columns = {"src": src, "dst": dst, "time": time, "type": pd.Categorical.from_codes(codes, names)}
    return pd.DataFrame(columns, copy=False)


def _sample_endpoints(count: int, nodes: int, rng: np.random.Generator) -> tuple[NDArray[np.int32], NDArray[np.intp]]:
    """Return `count` nodes in time order, and the index of each node's first occurrence."""
    activity = np.minimum(1 + rng.pareto(_PARETO_SHAPE, nodes), nodes**0.65)
    counts = 1 + rng.multinomial(count - nodes, activity / activity.sum())
    # The nodes are repeated twice, so that they take no memory during the sort.
    order = np.argsort(_sample_times(np.repeat(np.arange(nodes, dtype=np.int32), counts), activity, rng))
    node = np.repeat(np.arange(nodes, dtype=np.int32), counts)[order]
    first_indices = np.full(nodes, count)
    for rows in iterate_chunks(count):
        np.minimum.at(first_indices, node[rows], np.arange(rows.start, rows.stop))
    return node, first_indices


def _sample_times(
    node: NDArray[np.int32], activity: NDArray[np.float64], rng: np.random.Generator
) -> NDArray[np.float64]:
    """A time between 0 and 1 for each entry of `node`, within the lifetime of that node."""
    arrival = np.arange(len(activity)) / len(activity)
    lifetime = (1 - arrival) * np.minimum(0.03 * np.sqrt(activity), 1)
    times = rng.random(len(node))
    for rows in iterate_chunks(len(node)):
        times[rows] = arrival[node[rows]] + lifetime[node[rows]] * times[rows] ** 2
    return times
