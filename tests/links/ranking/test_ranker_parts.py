from collections import Counter
from copy import deepcopy

import numpy as np
import pytest
import torch

from graphtide.links.data.event_log import EventLog
from graphtide.links.evaluation.list_baselines import NO_NODE, BaselineData
from graphtide.links.features.decayed_counts import ANY
from graphtide.links.ranking import signals
from graphtide.links.ranking.candidates import ListQuery, RankerInputs
from graphtide.links.ranking.factors import ItemFactors
from graphtide.links.ranking.matrix_product import add_product, split_into_blocks
from graphtide.links.ranking.ranker import sort_in_groups
from graphtide.links.ranking.scoring import CompiledNetwork
from graphtide.links.training.ranker_samples import _sample_weighted


def test_select_largest_equals_a_stable_sort():
    rng = np.random.default_rng(0)
    for size in (0, 3, 200):
        values = rng.integers(-2, 9, size).astype(np.float32)
        nodes, is_allowed = rng.permutation(size).astype(np.int32), rng.random(size) < 0.8
        expected = [
            index for index in np.argsort(-values, kind="stable") if values[index] > 0 and is_allowed[nodes[index]]
        ]
        for count in (1, 7, 600):
            out = np.empty(count, np.int64)
            assert out[: signals.select_largest(values, count, nodes, is_allowed, out)].tolist() == expected[:count]


def test_sort_in_groups_equals_a_lexicographic_sort():
    rng = np.random.default_rng(0)
    groups, values = rng.integers(5, size=200), rng.integers(-9, 9, 200).astype(np.float32) / 7
    np.testing.assert_array_equal(sort_in_groups(groups, values), np.lexsort((-values, groups)))


def test_priority_sampling_estimates_sums_without_bias():
    rng = np.random.default_rng(0)
    priorities, values = 1 / np.arange(1, 51), rng.random(50)
    counts, groups = np.tile([10, 60], 3000), np.arange(6000).repeat(50)
    indices, weights = _sample_weighted(np.tile(priorities, 6000), counts, rng, groups)
    estimates = np.bincount(groups[indices], values[indices % 50] * weights)
    np.testing.assert_array_equal(np.bincount(groups[indices]), counts.clip(max=50))
    assert estimates[::2].mean() == pytest.approx(values.sum(), rel=0.03)
    np.testing.assert_allclose(estimates[1::2], values.sum())


def test_factors_equal_ridge_regression_when_the_rank_suffices():
    src, dst = np.random.default_rng(0).integers((60, 12), size=(300, 2)).T
    factors = ItemFactors.fit(EventLog(src, dst, *[np.zeros(300)] * 4), is_undirected=False)
    matrix = np.zeros((60, 12))
    matrix[src, dst] = 1
    matrix = matrix[matrix.any(1)][:, factors.nodes]
    scales = matrix.sum(0) ** -0.25
    scaled = matrix * scales / matrix.sum(1, keepdims=True) ** 0.25
    gram = scaled.T @ scaled
    penalty = np.linalg.eigvalsh(gram)[::-1][3]
    recency = 2 ** np.linspace(-50, 0, 300)
    trends = (np.bincount(dst, recency / recency.mean()) + 0.5) / (np.bincount(dst) + 1)
    expected = (
        scales[:, None] * np.linalg.solve(gram + penalty * np.eye(12), gram) / scales * trends[factors.nodes] ** 0.8
    )
    np.testing.assert_allclose(factors.inputs @ factors.outputs.T, expected, atol=1e-4)


def test_factors_from_a_warm_start_approximate_those_from_a_cold_one():
    rng = np.random.default_rng(0)
    src = rng.integers(2000, size=20_000)
    log = EventLog(src, src % 40 + 40 * rng.integers(10, size=20_000), *[np.zeros(20_000)] * 4)
    previous = ItemFactors.fit(log.take(slice(18_000)), is_undirected=False)
    warm, cold = (ItemFactors.fit(log, False, start) for start in (previous, None))
    warm, cold = (factors.inputs @ factors.outputs.T for factors in (warm, cold))
    assert np.linalg.norm(warm - cold) < 0.2 * np.linalg.norm(cold)


def compute_walk_signals(log, src, time, horizon):
    """By signal and node, for a directed log without self-loops."""
    ages, values = (time - log.time) / horizon, {name: Counter() for name in signals.SIGNAL_NAMES}

    def list_events(node, count, stop=log.size):
        """Newest first: the event, the partner, and whether `node` is the source."""
        events = np.flatnonzero((log.src[:stop] == node) | (log.dst[:stop] == node))[::-1][:count]
        return [(event, log.src[event] + log.dst[event] - node, log.src[event] == node) for event in events]

    own = list_events(src, signals.MAX_OWN_EVENTS)
    for event, partner, is_source in own:
        values["outgoing" if is_source else "incoming"][partner] += 1 / (1 + ages[event])
    for rank, partner in enumerate(list(dict.fromkeys(partner for _, partner, _ in own))[:48]):
        weight = values["outgoing"][partner] + values["incoming"][partner]
        weight = np.sqrt(weight / (2 + len(list_events(partner, None))))
        for event, other, is_source in list_events(partner, 48):
            values["two_hop"][other] += (other != src) * weight / (1 + ages[event])
            if other != src and values["outgoing"][partner] and not is_source:
                values["shared_destinations"][other] += np.sqrt(weight / (20 + (log.src == other).sum()))
                for _, earlier, is_outgoing in list_events(other, 3, event):
                    values["transitions"][earlier] += (rank < 12 and is_outgoing and earlier != partner) / (2 + rank)
    for node, similarity in values["shared_destinations"].most_common(40):
        for event, other, is_source in list_events(node, 128):
            values["similar_sources"][other] += is_source * similarity / (4 + ages[event])
            values["similar_sources_recent"][other] += is_source * similarity / (1 + 16 * ages[event] ** 2)
    return values


def test_signals_equal_their_definitions(shop):
    online_state, ranker = shop._model.online_state, shop._model.ranker
    store, horizon = online_state.event_store, ranker.spec.horizon
    cutoff, nodes = online_state.get_cutoff(store.last_time + 1), np.arange(len(store.nodes))
    queries = [ListQuery(store.nodes.ids.index(user), ANY, nodes) for user in ("u3", "u4")]
    candidates = cutoff.describe_candidates(queries, ranker.factors, horizon)
    for query, actual in zip(queries, np.split(candidates.descriptions / 20, 2), strict=True):
        expected = compute_walk_signals(store.history.log, query.src, cutoff.time, horizon)
        for column, name in enumerate(signals.SIGNAL_NAMES):
            if not name.startswith("outgoing_"):
                np.testing.assert_allclose(actual[:, column], [expected[name][node] for node in nodes], rtol=1e-4)
        items, inputs, outputs = ranker.factors
        affinities = outputs @ (np.sqrt(actual[items, signals.OUTGOING]) @ inputs)
        np.testing.assert_allclose(actual[items, len(signals.SIGNAL_NAMES)], affinities.clip(0), atol=1e-5)
    similar_sources = np.argsort(-actual[:, signals.SHARED])[:10]
    assert {int(store.nodes.ids[node][1:]) % 8 for node in similar_sources} == {4}
    assert not cutoff.state.graph.neighbor_store.scratch_marks.any()


@pytest.mark.parametrize(("row_count", "output_count"), [(1, 5), (4, 32), (7, 70), (2, 0)])
def test_blocked_product_equals_matmul(row_count, output_count):
    rng = np.random.default_rng(0)
    inputs, matrix = (rng.standard_normal((count, 9), np.float32) for count in (row_count, output_count))
    blocks = split_into_blocks(matrix)
    out = np.ones((row_count, blocks.shape[0] * blocks.shape[2]), np.float32)
    add_product(inputs, blocks, out)
    np.testing.assert_allclose(out[:, :output_count], 1 + inputs @ matrix.T, atol=1e-5)
    assert (out[:, output_count:] == 1).all()


@torch.no_grad()
def test_compiled_network_equals_the_torch_network(shop):
    online_state, ranker, generator = shop._model.online_state, shop._model.ranker, torch.Generator().manual_seed(0)
    cutoff, network = online_state.get_cutoff(online_state.event_store.last_time + 1), deepcopy(ranker.network)
    for parameter in network.parameters():
        parameter += 0.1 * torch.randn(parameter.shape, generator=generator)
    queries = [ListQuery(src, relation, np.arange(51)) for src, relation in enumerate((ANY, 0, 1))]
    inputs = ranker.build_inputs(cutoff, queries, cutoff.describe_candidates(queries, ranker.factors, 86400))
    inputs.relations[::5] += 100  # relations that were added after training
    compiled, node_table, rows = CompiledNetwork(network), cutoff.history.node_table, np.arange(152, 0, -3)
    scores, expected = compiled.compute_scores(inputs, node_table), network(inputs, node_table)
    np.testing.assert_allclose(scores, expected, atol=1e-4)
    expected = network.compute_logits(expected[rows, None], RankerInputs._make(column[rows] for column in inputs))
    np.testing.assert_allclose(compiled.compute_logits(scores, inputs, rows), expected[:, 0], atol=1e-4)


def test_repeats_precede_the_popular_items():
    src, dst = np.array([0, 0, 0, 1, 1, 1, 1]), np.array([3, 4, 4, 5, 5, 5, 3])
    log, is_candidate = EventLog(src, dst, *[np.zeros(7, int)] * 4), np.arange(6) >= 3
    data = BaselineData(log, np.arange(3), is_candidate, np.zeros(6, int), np.ones((1, 1), bool), np.ones(1), 9)
    lists = data.prepend_repeats(1.0, data.select_top(data.compute_popularity(1.0)[data.items], new_only=False))
    assert lists[:, :4].tolist() == [[4, 3, 5, NO_NODE], [5, 3, 4, NO_NODE], [5, 3, 4, NO_NODE]]
