from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from graphtide.links.data.event_log import EventLog, NodeTable, Pairs, TimeSpan
from graphtide.links.data.neighbor_store import NeighborStore
from graphtide.links.features.decayed_counts import MAX_KEYS_PER_EVENT, DecayedCountTable
from graphtide.links.features.neighbor_sketch import NeighborSketch
from graphtide.links.features.pair_features import FeatureState, PairFeatures, list_feature_names
from graphtide.links.state.graph import TemporalGraph
from graphtide.links.state.query import query_pairs

import reference
from simulated import build_event_table, build_history, build_pairs

NODE_COUNT, SPAN, FEATURE_NAMES = 7, TimeSpan(0, 1000), list_feature_names(True)
node_codes = st.integers(0, NODE_COUNT - 1)
streams = st.lists(st.tuples(node_codes, node_codes, st.integers(0, 12), st.integers(0, 2)), min_size=1, max_size=40)
# The last row is a placeholder node, whose attributes are missing.
NODE_TABLE = NodeTable(
    np.random.default_rng(0).normal(size=(NODE_COUNT + 1, 6)).astype(np.float32),
    np.random.default_rng(0).integers(3, size=(NODE_COUNT + 1, 2), dtype=np.int32),
)


def build_columns(rows):
    src, dst, time, relation = np.array(sorted(rows, key=lambda row: row[2])).T.copy()
    return src.astype(np.int32), dst.astype(np.int32), time, relation.astype(np.int32)


def build_log(rows):
    return EventLog(*build_columns(rows), np.zeros((len(rows), 0), np.float32), np.zeros((len(rows), 0), np.int32))


def build_graph(log, capacities):
    feature_state = FeatureState(
        DecayedCountTable.create_empty(SPAN, True, 0, 0).with_capacity(MAX_KEYS_PER_EVENT * log.size),
        NeighborSketch.create_empty(NODE_COUNT),
        *np.zeros((2, NODE_COUNT, 32), np.float32),
        NODE_TABLE,
        len(FEATURE_NAMES),
    )
    store = NeighborStore.create_empty(NODE_COUNT, log.size, capacities)
    return TemporalGraph(log, SPAN, store, feature_state, np.zeros(1, np.int64))


def query_graph(graph, pairs):
    """For each pair, endpoint and hop, a list of (neighbor, event, side), oldest first. Also the pair features."""
    features, hops = PairFeatures.create_zeros(pairs.size, len(FEATURE_NAMES)), len(graph.neighbor_store.hop_starts) - 1
    result = query_pairs(graph, pairs, 1, features)
    slots = list(zip(result.neighbor, *divmod(result.half_edge, 2), strict=True))
    queues = [slots[start:stop][::-1] for start, stop in pairwise(result.starts)]
    return [[queues[index * hops : (index + 1) * hops] for index in pair] for pair in result.pair_endpoints], features


@given(streams, streams, st.lists(st.integers(1, 4), min_size=1, max_size=3), st.integers(1, 9))
def test_neighbor_store_matches_reference_for_any_batch_size(events, queries, capacities, batch_size):
    log, pairs = build_log(events), Pairs(*build_columns(queries))
    graph = build_graph(log, tuple(capacities))
    batches = [pairs.take(slice(start, start + batch_size)) for start in range(0, pairs.size, batch_size)]
    results = [neighborhoods for batch in batches for neighborhoods in query_graph(graph, batch)[0]]
    for neighborhoods, src, dst, now in zip(results, *pairs[:3], strict=True):
        past = log.take(log.time < now)
        store = reference.build_neighbor_store(past.src, past.dst, capacities)
        assert neighborhoods == [
            [[(node, *half_edge) for node, half_edge in hop.items()] for hop in store[endpoint]]
            for endpoint in (src, dst)
        ]


@given(streams, streams, st.integers(1, 5))
def test_pair_features_match_reference_by_name(events, queries, capacity):
    log, pairs = build_log(events), Pairs(*build_columns(queries[:5]))
    _, features = query_graph(build_graph(log, (capacity, 2)), pairs)
    for values, last_relations, *pair in zip(features.compute_values(), features.last_relations, *pairs, strict=True):
        expected, expected_relations = reference.compute_pair_features(log, NODE_TABLE, SPAN, capacity, True, *pair)
        assert sorted(FEATURE_NAMES) == sorted(expected)
        assert dict(zip(FEATURE_NAMES, values, strict=True)) == pytest.approx(expected, abs=1e-5)
        assert (last_relations // 4 - 1).tolist() == expected_relations


def test_query_sees_only_earlier_timestamps():
    history = build_history(build_event_table(("a", "b", 1), ("a", "c", 2), ("a", "d", 3), ("a", "e", 3)))
    graph = build_graph(history.log, (4,))
    for _ in range(2):
        [[[neighbors], _]], _ = query_graph(graph, build_pairs(history, ("a", "d", 3)))
        assert [history.log.time[event] for _, event, _ in neighbors] == [1, 2]


def test_node_can_be_both_endpoints_in_a_batch():
    history = build_history(build_event_table(("a", "b", 1), ("b", "c", 2), ("c", "a", 3), ("a", "a", 3)))
    neighborhoods, _ = query_graph(
        build_graph(history.log, (4,)), build_pairs(history, *((node, node, 4) for node in "abc"))
    )
    assert [history.log.time[neighbors[-1][1]] for [[neighbors], _] in neighborhoods] == [3, 2, 3]


def test_full_store_keeps_each_neighbor_with_its_own_event():
    frame = build_event_table(*(("hub", name, time) for time, name in enumerate("abcde"))).assign(
        price=[10, 20, 30, 40, 50]
    )
    history = build_history(frame, features=["price"])
    [[[neighbors], _]], _ = query_graph(build_graph(history.log, (2,)), build_pairs(history, ("hub", "a", 9)))
    center, scale = history.encoding.event_scaler.numbers["price"]
    stored = [
        (history.nodes[node][1], round(np.sinh(history.log.numbers[event, 0]) * scale + center))
        for node, event, _ in neighbors
    ]
    assert stored == [("d", 40), ("e", 50)]
