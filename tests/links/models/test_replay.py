import tracemalloc

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.utils._python_dispatch import TorchDispatchMode

import graphtide as gt
from graphtide.links.data.event_log import NodeTable, Pairs
from graphtide.links.data.history import EventHistory
from graphtide.links.data.negative_sampling import NegativeSampler
from graphtide.links.features.pair_features import list_feature_names
from graphtide.links.models.factory import MODEL_CLASSES
from graphtide.links.models.replay import Replay
from graphtide.links.models.steps import iterate_block_steps, iterate_pair_steps
from graphtide.links.training.trainer import Trainer
from graphtide.training.context import RunContext

from simulated import build_event_table, build_history, build_pairs, build_untrained_replay, simulate_messages


@pytest.mark.parametrize("model", MODEL_CLASSES)
@given(st.integers(1, 40), st.integers(1, 2))
def test_scores_do_not_depend_on_batch_size_or_threads(model, batch_size, threads):
    history = build_history(simulate_messages(80))
    pairs, replay = Pairs(*history.log[:4]), build_untrained_replay(history, model=model)
    with torch.no_grad():
        batches = Replay.from_beginning(replay.network, history, threads).iterate_logits(pairs, batch_size)
        scores = torch.cat([logits for _, logits in batches])
    np.testing.assert_allclose(scores, replay.score(pairs), atol=1e-4)


@pytest.mark.parametrize("model", MODEL_CLASSES)
@pytest.mark.parametrize(("stop", "rehashes"), [(230, False), (900, True)])
def test_restoring_a_savepoint_undoes_the_advance(model, stop, rehashes):
    history = build_history(simulate_messages(1000, node_count=150))
    pairs, times = Pairs(*history.log[:4]).take(slice(200, None)), history.log.time
    # The events_per_day table is sized for the initial history, so a short one forces a rehash.
    initial = history.select_events(slice(200)) if rehashes else history
    replay = build_untrained_replay(initial, model=model)
    replay.advance_to(times[200])
    replay = replay.with_history(history)
    untouched, capacity = replay.copy(), len(replay.state.arrays["count_records"])

    savepoint = replay.advance_with_savepoint(times[stop])
    assert replay.state.committed == history.log.count_before(times[stop])
    assert (len(replay.state.arrays["count_records"]) > capacity) == rehashes
    replay.restore_savepoint(savepoint)

    assert replay.state.arrays["used_rows"] == untouched.state.arrays["used_rows"]
    # First at the savepoint's time, then through the same events again.
    for queries in (pairs._replace(time=np.full(pairs.size, times[200])), pairs):
        np.testing.assert_array_equal(replay.score(queries), untouched.score(queries))


def test_block_closes_at_the_first_new_timestamp_after_block_size_events():
    history = build_history(build_event_table(*(("a", f"n{n}", time) for n, time in enumerate([1, 2, 2, 2, 3, 4, 5]))))
    replay = build_untrained_replay(history, block_size=2)
    blocks = {now: [step.block for step in iterate_block_steps(gt.HTGraph, replay.state, now)] for now in range(1, 8)}
    event_counts = {now: [len(block.message_partner) // 2 for block in closed] for now, closed in blocks.items()}
    assert event_counts == {1: [], 2: [], 3: [4], 4: [], 5: [2], 6: [], 7: []}


def test_each_neighbor_has_the_attributes_of_its_own_event():
    history = build_history(
        build_event_table(("a", "x", 1), ("a", "y", 2), ("a", "z", 3)).assign(price=[10, 20, 30]), features="price"
    )
    ((step, _),) = build_untrained_replay(history).iterate_batches(build_pairs(history, ("a", "a", 4)), 1)
    batch = step.batch
    context, node = batch.temporal.terms.view(-1, 2).T
    names = [history.nodes[int(batch.nodes[row - len(batch.contexts.hop)])][1] for row in node]
    prices = (batch.contexts.attributes.numbers[context, 0].sinh() * 10 + 20).round().tolist()
    assert dict(zip(names, prices, strict=True)) == {"x": 10, "y": 20, "z": 30}


class AllocationCounter(TorchDispatchMode):
    """Counts the elements of the tensors that torch allocates."""

    element_count = 0

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        result = operation(*args, **kwargs or {})
        if isinstance(result, torch.Tensor) and not operation._schema.is_mutable:
            self.element_count += result.numel()
        return result


def measure_training_allocations(replay, candidates):
    trainer = Trainer(replay.network, None, 10, "", RunContext())
    tracemalloc.start()
    with AllocationCounter() as counter:
        trainer.train_candidates(replay, candidates, np.random.default_rng(0), lambda _: None)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return counter.element_count, peak


def test_step_allocations_do_not_grow_with_node_count():
    small, node_count = build_history(simulate_messages(10, time_count=100)), 1_000_000
    table = NodeTable(np.zeros((node_count, 0), np.float32), np.zeros((node_count, 0), np.int32))
    large = EventHistory(small.encoding, np.zeros(node_count, np.int32), table, small.log)
    candidates = NegativeSampler(small).sample_negatives(np.arange(10), np.random.default_rng(0), 3)
    network = build_untrained_replay(small, block_size=3).network
    _, (elements, peak_bytes), (large_elements, large_peak_bytes) = (
        measure_training_allocations(Replay.from_beginning(network, history, 1), candidates)
        for history in (small, small, large)
    )
    assert large_elements == elements
    assert large_peak_bytes < peak_bytes + 200_000


def test_100_000_tied_events_are_batched_without_seeing_each_other():
    rng, events_per_day = np.random.default_rng(0), 100_000
    src, dst = rng.integers(5000, size=(2, 2 * events_per_day))
    frame = pd.DataFrame(
        {"src": src, "dst": dst, "time": np.repeat(pd.to_datetime(["2024-01-01", "2024-01-02"]), events_per_day)}
    )
    history = build_history(frame)
    first_day, pairs = np.array(history.log.time[:1]), Pairs(*history.log[:4])
    batch_sizes = []
    state = build_untrained_replay(history).state
    needs_events = [name != "walk.is_self_loop" for name in list_feature_names(False)]
    for step in iterate_pair_steps(gt.HTGraph, state, pairs.take(slice(events_per_day + 2000)), 1000):
        batch, rows = step.batch, step.rows
        batch_sizes.append(len(batch.relation))
        assert (
            bool(batch.pair_features[:, needs_events].any())
            == bool(len(batch.contexts.hop))
            == (pairs.time[rows.start] > first_day)
        )
    assert (sum(batch_sizes), max(batch_sizes)) == (events_per_day + 2000, 1000)
