"""The conventional link peer: LightGBM on decayed counts, recency and common neighbors.

Every feature of a query is computed from events strictly before the query's time.
"""

from typing import NamedTuple, Self

import lightgbm
import numba
import numpy as np
import pandas as pd
from harness.timing import time_call

PARAMETERS = {"objective": "binary", "learning_rate": 0.08, "num_leaves": 63, "lambda_l2": 10, "verbose": -1}
MAX_TREE_COUNT = 400
EARLY_STOPPING_ROUNDS = 20
NEGATIVE_COUNT = 8
MAX_EVENT_COUNT = 150_000  # Only this many of the latest events become examples.
VALIDATION_FRACTION = 0.15
NEIGHBOR_COUNT = 32  # The most recent neighbors kept per node.
TIME_CONSTANTS = np.array([1e-5, 1e-4, 1e-3, 1e-2, 1e-1, 1e3])  # As fractions of the past events' time span.

# A counter summarizes a set of events: the last one's time and type, then a decayed count per time constant.
TIME_COLUMN, TYPE_COLUMN, FIRST_COUNT_COLUMN = 0, 1, 2
COUNTER_WIDTH = FIRST_COUNT_COLUMN + len(TIME_CONSTANTS)
COUNTERS_PER_QUERY = 6  # The pair's in both directions, and each endpoint's outgoing and incoming events.
NEIGHBOR_FEATURE_COUNT = 5
MISSING_LOG_AGE = 10
NO_NODE = -1


class EventArrays(NamedTuple):
    """Events or queries."""

    src: np.ndarray
    dst: np.ndarray
    type: np.ndarray
    time: np.ndarray  # Scaled so that the past events span 0 to 1.

    def select_rows(self, rows: slice | np.ndarray) -> Self:
        return EventArrays(*(column[rows] for column in self))


class NodeState(NamedTuple):
    out_counters: np.ndarray  # [nodes, COUNTER_WIDTH]
    in_counters: np.ndarray
    neighbors: np.ndarray  # [nodes, NEIGHBOR_COUNT], unordered
    neighbor_times: np.ndarray  # [nodes, NEIGHBOR_COUNT]: the time of the last event with each neighbor


def fit_and_score(
    past_events: dict,
    test_events: dict,
    queries: dict,
    thread_count: int,
    seed: int = 0,
    train_end: int | None = None,
    historical_count: int = 0,
) -> tuple[float, np.ndarray]:
    """Return the seconds that the fit took, and the logits of `queries`.

    Each table maps src, dst, time and optionally type to an array. Events are sorted by time.
    `historical_count` of each training event's negatives are earlier destinations of its source, if it has any.
    """
    past, test, query_table = map(pd.DataFrame, (past_events, test_events, queries))
    seconds, booster = time_call(_fit_booster, past, thread_count, seed, train_end, historical_count)
    rows, event_count = _encode_tables(past, test, query_table), len(past) + len(test)
    features = _compute_features(rows.select_rows(slice(event_count)), rows.select_rows(slice(event_count, None)))
    return seconds, booster.predict(features, raw_score=True, num_threads=thread_count)


def _fit_booster(
    past: pd.DataFrame, thread_count: int, seed: int, train_end: int | None, historical_count: int
) -> lightgbm.Booster:
    """Events from index `train_end` on are used only for early stopping. Default: the last 15% of the examples."""
    events, event_count = _encode_tables(past), len(past)
    stop = event_count
    if train_end is not None:
        stop = min(event_count, train_end + int(VALIDATION_FRACTION * MAX_EVENT_COUNT))
    # The first tenth of the events has too little history to train on.
    indices = np.repeat(np.arange(max(event_count // 10, stop - MAX_EVENT_COUNT), stop), 1 + NEGATIVE_COUNT)
    split = int((1 - VALIDATION_FRACTION) * len(indices)) if train_end is None else np.searchsorted(indices, train_end)

    examples, rng = events.select_rows(indices), np.random.default_rng(seed)
    column = np.arange(len(indices)) % (1 + NEGATIVE_COUNT)
    is_positive, is_historical = column == 0, column > NEGATIVE_COUNT - historical_count
    examples.dst[~is_positive] = rng.choice(np.unique(events.dst), (~is_positive).sum())
    examples.dst[is_historical] = _sample_earlier_destinations(events, examples.select_rows(is_historical), rng)
    is_kept = is_positive | (examples.dst != events.dst[indices])
    features, is_positive = _compute_features(events, examples.select_rows(is_kept)), is_positive[is_kept]
    split = is_kept[:split].sum()
    return lightgbm.train(
        PARAMETERS | {"seed": seed, "num_threads": thread_count},
        lightgbm.Dataset(features[:split], is_positive[:split]),
        MAX_TREE_COUNT,
        valid_sets=[lightgbm.Dataset(features[split:], is_positive[split:])],
        callbacks=[lightgbm.early_stopping(EARLY_STOPPING_ROUNDS, verbose=False)],
    )


def _sample_earlier_destinations(events: EventArrays, examples: EventArrays, rng: np.random.Generator) -> np.ndarray:
    """For each example, one of its source's distinct earlier destinations, or its own if there is none."""
    pairs = pd.DataFrame(events._asdict()).drop_duplicates(["src", "dst"])
    pairs["earlier_count"] = pairs.groupby("src").cumcount() + 1
    rows = pd.DataFrame({"src": examples.src, "time": examples.time})
    counts = pd.merge_asof(rows, pairs, on="time", by="src", allow_exact_matches=False)["earlier_count"].fillna(0)
    rows["earlier_count"] = np.ceil(rng.random(len(rows)) * counts).astype(int)
    sampled = rows.merge(pairs, "left", ["src", "earlier_count"])["dst"]
    return np.where(sampled.isna(), examples.dst, sampled).astype(np.int64)


def _encode_tables(past: pd.DataFrame, *later_tables: pd.DataFrame) -> EventArrays:
    """Concatenate and encode the tables. `later_tables` affect neither the type codes of `past` nor the time scale."""
    table = pd.concat([past, *later_tables])
    src, dst = pd.factorize(pd.concat([table["src"], table["dst"]]))[0].reshape(2, -1)
    types = np.zeros(len(table), np.int64)
    if "type" in past:
        type_names = pd.concat([past["type"].drop_duplicates().sort_values(), table["type"]]).unique()
        types = pd.Index(type_names).get_indexer(table["type"])
    first_time, last_time = past["time"].iloc[[0, -1]]
    return EventArrays(src, dst, types, (table["time"].to_numpy() - first_time) / (last_time - first_time))


@numba.njit(cache=True)
def _compute_features(events: EventArrays, queries: EventArrays) -> np.ndarray:
    """Return, per query: its counters, its neighbor features, its type, and whether it is a self-loop."""
    node_count = 1 + max(events.src.max(), events.dst.max(), queries.src.max(), queries.dst.max())
    out_counters, in_counters = np.zeros((node_count, COUNTER_WIDTH)), np.zeros((node_count, COUNTER_WIDTH))
    neighbor_shape = (node_count, NEIGHBOR_COUNT)
    state = NodeState(out_counters, in_counters, np.full(neighbor_shape, NO_NODE), np.full(neighbor_shape, -1.0))
    # Row 0 stays zero, for pairs that have no events.
    pair_to_row, pair_counters = {(NO_NODE, NO_NODE): 0}, np.zeros((len(events.time) + 1, COUNTER_WIDTH))
    source_times, event = np.full(node_count, -1.0), 0
    counter_columns = COUNTERS_PER_QUERY * COUNTER_WIDTH
    features = np.zeros((len(queries.time), counter_columns + NEIGHBOR_FEATURE_COUNT + 2), np.float32)

    for query in np.argsort(queries.time):
        query_time = queries.time[query]
        while event < len(events.time) and events.time[event] < query_time:
            src, dst, event_time = events.src[event], events.dst[event], events.time[event]
            if (src, dst) not in pair_to_row:
                pair_to_row[src, dst] = len(pair_to_row)
            for counter in (pair_counters[pair_to_row[src, dst]], out_counters[src], in_counters[dst]):
                _update_counter(counter, event_time, events.type[event])
            _insert_neighbor(state, src, dst, event_time)
            _insert_neighbor(state, dst, src, event_time)
            event += 1

        src, dst, row = queries.src[query], queries.dst[query], features[query]
        forward = _get_pair_counter(pair_counters, pair_to_row, src, dst)
        backward = _get_pair_counter(pair_counters, pair_to_row, dst, src)
        counters = forward, backward, out_counters[src], in_counters[src], out_counters[dst], in_counters[dst]
        for index, counter in enumerate(counters):
            _read_counter(counter, query_time, row[index * COUNTER_WIDTH :])
        for index, value in enumerate(_compute_neighbor_features(state, src, dst, query_time, source_times)):
            row[counter_columns + index] = value
        row[-2], row[-1] = queries.type[query], src == dst
    return features


@numba.njit(cache=True)
def _get_pair_counter(pair_counters: np.ndarray, pair_to_row: dict, src: int, dst: int) -> np.ndarray:
    return pair_counters[pair_to_row[src, dst]] if (src, dst) in pair_to_row else pair_counters[0]


@numba.njit(cache=True)
def _update_counter(counter: np.ndarray, time: float, event_type: int) -> None:
    for index, time_constant in enumerate(TIME_CONSTANTS):
        column = FIRST_COUNT_COLUMN + index
        counter[column] = counter[column] * np.exp((counter[TIME_COLUMN] - time) / time_constant) + 1
    counter[TIME_COLUMN], counter[TYPE_COLUMN] = time, event_type


@numba.njit(cache=True)
def _read_counter(counter: np.ndarray, time: float, out: np.ndarray) -> None:
    """Write the counter decayed to `time` into `out`, with the last event's log age instead of its time."""
    if counter[-1] == 0:
        out[TIME_COLUMN], out[TYPE_COLUMN] = MISSING_LOG_AGE, -1
        return
    out[TIME_COLUMN], out[TYPE_COLUMN] = np.log(time - counter[TIME_COLUMN] + 1e-12), counter[TYPE_COLUMN]
    for index, time_constant in enumerate(TIME_CONSTANTS):
        column = FIRST_COUNT_COLUMN + index
        out[column] = counter[column] * np.exp((counter[TIME_COLUMN] - time) / time_constant)


@numba.njit(cache=True)
def _insert_neighbor(state: NodeState, node: int, neighbor: int, time: float) -> None:
    """A new neighbor evicts the least recent one."""
    matches = np.flatnonzero(state.neighbors[node] == neighbor)
    slot = matches[0] if len(matches) else state.neighbor_times[node].argmin()
    state.neighbors[node, slot], state.neighbor_times[node, slot] = neighbor, time


@numba.njit(cache=True)
def _compute_neighbor_features(
    state: NodeState, src: int, dst: int, time: float, source_times: np.ndarray
) -> tuple[float, ...]:
    """Compare both endpoints' recent neighbors. `source_times` is a per-node scratch buffer, restored to -1."""
    neighbors, neighbor_times = state.neighbors, state.neighbor_times
    last_pair_time = 0.0
    for slot, neighbor in enumerate(neighbors[src]):
        if neighbor != NO_NODE:
            source_times[neighbor] = neighbor_times[src, slot]
        if neighbor == dst:
            last_pair_time = neighbor_times[src, slot]

    recency_rank, common_log_age = 0.0, float(MISSING_LOG_AGE)
    common_count, adamic_adar, three_hop_count = 0.0, 0.0, 0.0
    for slot, neighbor in enumerate(neighbors[dst]):
        if neighbor == NO_NODE:
            continue
        if source_times[neighbor] >= 0:
            common_log_age = min(common_log_age, np.log(time - min(neighbor_times[dst, slot], source_times[neighbor])))
            common_count += 1
            adamic_adar += 1 / np.log(2 + state.out_counters[neighbor, -1] + state.in_counters[neighbor, -1])
        for second_hop in neighbors[neighbor]:
            three_hop_count += second_hop != NO_NODE and source_times[second_hop] >= 0

    for neighbor in neighbors[src]:
        if neighbor != NO_NODE:
            recency_rank += source_times[neighbor] > last_pair_time
            source_times[neighbor] = -1
    return recency_rank, common_log_age, common_count, adamic_adar, three_hop_count
