from dataclasses import replace

import numpy as np
import pytest
import torch

from graphtide.links.data.event_log import Pairs
from graphtide.links.models.htgraph import attention, decoder, embedding

from reference import ReferenceHTGraph
from simulated import (
    FEATURES,
    build_event_table,
    build_history,
    build_pairs,
    build_untrained_replay,
    simulate_messages,
    simulate_people,
)

SMALL_SETTINGS = {"width": 6, "head_width": 5, "neighbors": (3, 4), "block_size": 9}
VARIANTS = [
    {},
    {"preset": "paper"},
    {"preset": "paper", "layers": 2, "neighbors": (2, 2)},
    {"layers": 2, "heads": 3, "neighbors": (3, 2, 4), "propagation": 2, "aggregator": "last"},
    {"relations": False, "event_encoder": False, "propagation": 0, "distance_encoding": False},
    {"memory": False, "semantic_attention": False, "joint_neighborhood": False},
    {"layers": 0, "neighbors": (3,)},
]


def build_float64_replay(history, **settings):
    replay = build_untrained_replay(history, **SMALL_SETTINGS | settings)
    return replace(replay, memory=replay.network.double().empty_memory(history.node_table.size, dual=True))


def sample_pairs(history, times):
    rng = np.random.default_rng(0)
    src, dst = rng.integers(len(history.nodes), size=(2, len(times)), dtype=np.int32)
    return Pairs(src, np.append(dst[:-1], src[-1]), np.array(times), rng.integers(2, size=len(times), dtype=np.int32))


@pytest.fixture(scope="module", params=["no_attributes", "attributes"])
def history(request):
    frame = simulate_messages(60, node_count=14)
    frame.loc[30, "dst"] = frame.loc[30, "src"]
    return (
        build_history(frame, node_table=simulate_people(14), **FEATURES)
        if request.param == "attributes"
        else build_history(frame)
    )


@pytest.mark.parametrize("variant", VARIANTS, ids=str)
def test_network_matches_reference_in_values_and_gradients(history, variant):
    replay, now = build_float64_replay(history, **variant), int(history.log.time[50])
    network, pairs = replay.network, sample_pairs(history, [now] * 5)
    ((_, logits),) = replay.iterate_logits(pairs, 100)
    reference = ReferenceHTGraph(network, history, now)
    expected = torch.stack(
        [reference.compute_logit(*map(int, row)) for row in zip(pairs.src, pairs.dst, pairs.relation, strict=True)]
    )

    # The pair features are float32.
    tolerance = {"atol": 1e-5, "rtol": 1e-5} if network.settings.statistics else {"atol": 1e-10, "rtol": 1e-10}
    torch.testing.assert_close(logits, expected, **tolerance)
    torch.testing.assert_close(replay.memory.after, torch.stack(reference.after))
    torch.testing.assert_close(replay.memory.before, torch.stack(reference.before))
    weights, cotangent = dict(network.named_parameters()), torch.linspace(1, 2, 5, dtype=torch.float64)
    gradients, expected_gradients = (
        torch.autograd.grad(values @ cotangent, weights, materialize_grads=True) for values in (logits, expected)
    )
    torch.testing.assert_close(gradients, expected_gradients, **tolerance)


@pytest.mark.parametrize("variant", VARIANTS[:2], ids=str)
def test_one_call_across_many_blocks_matches_reference(history, variant):
    replay, times = build_float64_replay(history, **variant), history.log.time
    pairs = sample_pairs(history, [*times[::7], times[-1] + 1, times[-1] + 10**6])
    expected = [
        ReferenceHTGraph(replay.network, history, now).compute_logit(int(src), int(dst), int(relation)).item()
        for src, dst, now, relation in zip(*pairs, strict=True)
    ]
    np.testing.assert_allclose(replay.score(pairs), expected, atol=1e-5)


@pytest.mark.parametrize("preset", ["default", "paper"])
def test_every_parameter_has_a_gradient(preset):
    history = build_history(simulate_messages(200), node_table=simulate_people(), **FEATURES)
    replay = build_untrained_replay(history, preset=preset, block_size=5)
    for _, logits in replay.iterate_logits(sample_pairs(history, history.log.time), 50):
        logits.square().sum().backward()
    assert [name for name, weight in replay.network.named_parameters() if not weight.grad.any()] == []


@pytest.mark.parametrize("preset", ["default", "paper"])
def test_attention_over_empty_neighborhoods_is_finite(preset):
    history = build_history(build_event_table(("a", "b", 1, "x"), ("c", "d", 2, "y"), ("a", "e", 3, "y")))
    replay = build_untrained_replay(history, preset=preset)
    for now in (1, 2):
        ((_, logits),) = replay.iterate_logits(build_pairs(history, ("a", "b", now), ("c", "d", now)), 10)
        logits.sum().backward()
        assert logits.isfinite().all()
    assert all(weight.grad is None or weight.grad.isfinite().all() for weight in replay.network.parameters())


def test_two_senders_update_a_shared_neighbor_once():
    history = build_history(build_event_table(("a", "hub", 1), ("b", "hub", 2), ("a", "x", 3), ("b", "y", 4)))
    replay = build_untrained_replay(history, block_size=2)
    replay.advance_to(3)
    a, hub, b = replay.memory.after[:3].clone()
    replay.advance_to(5)
    torch.testing.assert_close(replay.memory.after[1], replay.network.updater.propagate((a + b) / 2, hub))


def test_torch_attention_gives_the_same_scores_as_the_kernel(history, monkeypatch):
    pairs = sample_pairs(history, history.log.time)
    fused = build_untrained_replay(history).score(pairs)
    for module in (decoder, embedding):
        monkeypatch.setattr(module, "pool_with_attention", attention.pool_with_attention_torch)
    np.testing.assert_allclose(build_untrained_replay(history).score(pairs), fused, atol=1e-4)
