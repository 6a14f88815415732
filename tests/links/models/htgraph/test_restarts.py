from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.nn.functional import leaky_relu

import graphtide as gt
from graphtide.links.data.event_log import Pairs
from graphtide.links.data.negative_sampling import NegativeSampler
from graphtide.links.models.factory import build_model
from graphtide.links.models.htgraph.history_builder import NEIGHBORS_PER_HOP, build_node_histories
from graphtide.links.models.htgraph.inputs import HISTORY_LENGTH, EdgeContexts
from graphtide.links.models.htgraph.restarter import build_restarter
from graphtide.links.models.layers import Attributes
from graphtide.links.training.trainer import Trainer
from graphtide.training.context import RunContext

from reference import pool_with_softmax
from simulated import (
    FEATURES,
    build_history,
    build_untrained_replay,
    simulate_messages,
    simulate_people,
    skip_ranking,
)

FRAME = simulate_messages(400, node_count=20)
HISTORY = build_history(FRAME, node_table=simulate_people(22), **FEATURES)
LEARNED_RESTARTERS = ["static", "sequence", "neighbor"]


def build_replay_and_restarter(name, history=HISTORY, **settings):
    replay = build_untrained_replay(history, restarter=name, **settings)
    restarter = build_restarter(replay.network.settings, replay.network.sizes, history.node_table.size)
    for parameter in restarter.parameters():
        torch.nn.init.normal_(parameter, std=0.3)
    return replay, restarter


def compute_reference_estimate(restarter, node, stop, hops):
    """Eq. 15-18 for one node, from the events before `stop`."""
    log, encoder, span = HISTORY.log.take(slice(stop)), restarter.history, HISTORY.encoding.span

    def list_history(owner):
        events = np.flatnonzero((log.src == owner) | (log.dst == owner))[::-1][:HISTORY_LENGTH]
        return [(e, 0, log.dst[e]) if log.src[e] == owner else (e, 1, log.src[e]) for e in events]

    def get_attributes(table, row):
        return Attributes.from_rows(table, np.array([row]))

    def encode_history(owner):
        tokens = []
        for position, (event, side, partner) in enumerate(list_history(owner)):
            time, age = (log.time[event] - span.start) / span.length, (log.time[-1] - log.time[event]) / span.length
            values = ([2 * int(log.relation[event]) + side], [1], [float(time)], [float(age)])
            token = encoder.context(
                encoder.events(EdgeContexts(*map(torch.tensor, values), get_attributes(log, event)))
            )
            tokens.append(
                encoder.partner(token + encoder.position[position], get_attributes(HISTORY.node_table, partner))[0]
            )
        newest, rows = (
            encoder.own(tokens[0][None], get_attributes(HISTORY.node_table, owner))[0],
            [t.relu() for t in tokens],
        )
        heads = [
            pool_with_softmax([query @ row / 4 for row in rows], rows) for query in encoder.query(newest).view(-1, 16)
        ]
        state = newest + encoder.merge(torch.cat(heads))
        return state + encoder.feed_forward(encoder.norm(state)), newest

    (before, newest), frontier, groups = encode_history(node), [node], {}
    for hop in range(hops):
        group_by_neighbor = {}
        for event, side, partner in (half_edge for owner in frontier for half_edge in list_history(owner)):
            if partner != node and len(group_by_neighbor) < NEIGHBORS_PER_HOP:
                group_by_neighbor.setdefault(partner, (2 * log.relation[event] + side) * hops + hop)
        frontier = list(group_by_neighbor)
        for partner, group in group_by_neighbor.items():
            groups.setdefault(group, []).append(encode_history(partner)[0])
    if groups:
        block, betas, summaries = restarter.neighbors, [], []
        for group, members in groups.items():
            alphas = [leaky_relu(block.center_key(before) + block.neighbor_key[group] @ m, 0.2)[0] for m in members]
            summaries.append(pool_with_softmax(alphas, members))
            betas.append(
                block.semantic_query @ (block.semantic_key(summaries[-1]) + block.group_embedding[group]).tanh()
            )
        before = before + block.transform(pool_with_softmax(betas, summaries)).tanh()
    return restarter.update(torch.cat((before, newest))), before


@pytest.mark.parametrize("stop", [6, 300])
@pytest.mark.parametrize(("name", "hops"), [("sequence", 0), ("neighbor", 2)])
def test_estimate_matches_reference_and_ignores_later_events_in_the_store(name, hops, stop):
    replay, restarter = build_replay_and_restarter(name, bucket_times=False)
    restarter.history.events.phi.frequencies.clamp_(max=30)  # higher frequencies amplify rounding errors
    replay.state.skip_to(HISTORY.last_time)
    histories = build_node_histories(replay.state, np.arange(22), stop)
    assert set(histories.nodes.tolist()) == {*HISTORY.log.src[:stop], *HISTORY.log.dst[:stop]}
    expected = [
        torch.stack(compute_reference_estimate(restarter, node, stop, hops)) for node in histories.nodes.tolist()[:6]
    ]
    torch.testing.assert_close(torch.stack(restarter(histories), 1)[:6], torch.stack(expected), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("name", LEARNED_RESTARTERS)
def test_distillation_loss_reaches_all_restarter_weights_and_no_others(name):
    replay, restarter = build_replay_and_restarter(name)
    replay = replace(replay, memory=replay.network.empty_memory(HISTORY.node_table.size, dual=True))
    replay.advance_to(HISTORY.last_time)
    restarter.compute_loss(replay.memory, build_node_histories(replay.state, np.arange(22), 300)).backward()
    assert [name for name, weight in restarter.named_parameters() if not weight.grad.any()] == []
    assert all(weight.grad is None for weight in replay.network.parameters())


def create_restarted_replay(history, event, name="neighbor"):
    replay, restarter = build_replay_and_restarter(name, history)
    replay.state.skip_to(history.log.time[event])
    return Trainer(replay.network, restarter, 10, "", RunContext()).create_replay(replay.state)


def test_restart_estimates_only_the_nodes_that_are_read():
    history = build_history(gt.simulate_events(3000, 1000))
    replay = create_restarted_replay(history, 2500)
    replay.score(Pairs(*history.log[:4]).take(slice(2500, 2501)))
    estimated = replay.memory.after.any(1).numpy()
    assert 0 < estimated.sum() <= 50
    assert not (estimated & replay.restarts.needs_restart).any()


def test_future_does_not_leak_through_a_restart():
    pairs = Pairs(*HISTORY.log[:4]).take(slice(200, None))
    batch_scores = create_restarted_replay(HISTORY, 200).score(pairs)
    for row in (0, 3):
        past = HISTORY.select_events(slice(HISTORY.log.count_before(pairs.time[row])))
        replay, restarter = build_replay_and_restarter("neighbor", past)
        replay.state.skip_to(pairs.time[0])
        past_only_replay = Trainer(replay.network, restarter, 10, "", RunContext()).create_replay(replay.state)
        assert past_only_replay.score(pairs.take(slice(row + 1)))[row] == pytest.approx(batch_scores[row], abs=1e-4)


@pytest.mark.parametrize("name", LEARNED_RESTARTERS)
def test_training_reduces_the_distillation_loss(name):
    settings = gt.LinkSettings(restarter=name, block_size=10, batch_size=10, restart_rate=0, learning_rate=0.01)
    torch.manual_seed(0)
    rng = np.random.default_rng(0)
    network = build_model(HISTORY.encoding, settings).requires_grad_(False)  # keeps the distillation target fixed
    network.head.requires_grad_()
    trainer = Trainer(network, build_restarter(settings, network.sizes, 24), 100, "", RunContext())
    for _ in range(2):
        replay = trainer.create_replay(build_untrained_replay(HISTORY, **dict(settings)).state, False)
        trainer.train_candidates(
            replay, trainer.sample_negatives(NegativeSampler(HISTORY), np.arange(400), rng), rng, lambda _: None
        )
    histories = build_node_histories(replay.state, np.arange(22), 390)
    assert trainer.restarter.compute_loss(replay.memory, histories) < 0.4 * sum(
        part.square().sum() for part in replay.memory
    )


@skip_ranking()
def test_each_restarter_gives_a_different_training_loss():
    options = {"epochs": 1, "horizon": 0, "restart_rate": 0.5, "refit": False, "threads": 1}
    models = [gt.LinkPredictor(restarter=name, **options).fit(FRAME) for name in ("zero", *LEARNED_RESTARTERS)]
    assert len({round(model.report.epochs[0].train_loss, 6) for model in models}) == 4


@pytest.mark.parametrize(
    ("settings", "workers", "expected"),
    [
        ({}, 1, (None, 0)),
        ({"restarter": "neighbor", "restart_rate": 0}, 1, (None, 0)),
        ({"restarter": "static"}, 1, ("static", 0.01)),
        ({"restart_rate": 0.1}, 1, ("neighbor", 0.1)),
        ({"train_from": 5, "restart_rate": 0}, 1, ("neighbor", 0)),
        ({}, 2, ("neighbor", 0.01)),
        ({"memory": False}, 2, (None, 0.01)),
    ],
)
def test_only_a_run_that_restarts_has_a_restarter(settings, workers, expected):
    resolved = gt.LinkSettings(**settings).resolve_restarts(workers)
    assert (resolved.restarter, resolved.restart_rate) == expected
