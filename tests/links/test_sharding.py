"""Large queries that are split over workers equal those of one process. `training/test_workers.py` has torchrun."""

import io
import json
import pickle
from dataclasses import replace
from unittest.mock import Mock

import numpy as np
import pandas as pd
import pytest
import torch

import graphtide as gt
from graphtide.cli import main
from graphtide.links.evaluation.sharded_scoring import score_on_workers
from graphtide.runtime.options import TrainingOptions
from graphtide.training import sharding
from graphtide.training.context import RunContext
from graphtide.training.process_group import ProcessGroup

from live_stream import LATER, NODE_IDS, PAST, SAVED_MODELS, assert_same_metrics, assert_same_tables
from simulated import build_history, build_pairs, build_untrained_replay, limit_ranked_events


@pytest.fixture
def run_on_workers(monkeypatch):
    """Records the calls of the real function, which now gets jobs of every size."""
    monkeypatch.setattr(sharding, "MIN_SHARDED_PAIRS", 1)
    monkeypatch.setattr(sharding, "run_on_workers", Mock(wraps=sharding.run_on_workers))
    return sharding.run_on_workers


@pytest.fixture
def run_in_process(run_on_workers):
    """Runs the ranks one after another in this process, and those > 0 on pickled copies of the job."""

    def compute_shards(gather_shards, job, context):
        (compute_shard,), size = gather_shards.args, context.options.world_size
        jobs = [job, *(pickle.loads(pickle.dumps(job)) for _ in range(size - 1))]
        return [
            compute_shard(jobs[rank], replace(context, process_group=ProcessGroup(rank, size))) for rank in range(size)
        ]

    run_on_workers.side_effect = compute_shards
    return run_on_workers


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"horizon": 0},
        {"horizon": "1min", "type": "call", "new_only": True},
        {"reverse": True},
        {"nodes": [*NODE_IDS, "n1"], "exclude_pairs": PAST[["src", "dst"]][:60], "exclude": "n2"},
        {"candidates": ["n1", "n2", "stranger"], "horizon": 0},
        {"nodes": NODE_IDS[:3], "exhaustive": True},
    ],
    ids=",".join,
)
def test_sharded_lists_equal_those_of_one_process(fitted, directory, run_in_process, options):
    assert_same_tables(gt.load(directory, workers=3, threads=1).recommend(**options), fitted.recommend(**options))
    assert run_in_process.call_count == 1


@pytest.mark.parametrize("undirected", [False, True])
def test_sharded_scoring_gives_the_scores_and_the_replay_of_one_process(run_in_process, undirected):
    history = build_history(PAST, undirected=undirected)
    pairs = build_pairs(history, *PAST[["src", "dst", "time"]].itertuples(index=False))
    pairs = pairs._replace(time=history.log.time).take(np.random.default_rng(0).permutation(np.arange(100, 450)))
    expected, actual = build_untrained_replay(history), build_untrained_replay(history)
    scores = score_on_workers(actual, pairs, RunContext(TrainingOptions(workers=3)), "Test")
    np.testing.assert_allclose(scores, expected.score(pairs), rtol=1e-4, atol=1e-4)
    assert (run_in_process.call_count, actual.state.committed) == (1, expected.state.committed)
    torch.testing.assert_close(actual.memory.after, expected.memory.after, rtol=0, atol=0)


def test_recommend_on_local_workers_writes_the_same_lists(directory, run_on_workers, capsys):
    def run_recommend(*flags):
        assert main(["recommend", str(directory), "--threads=1", *flags]) == 0
        return pd.read_csv(io.StringIO(capsys.readouterr().out))

    assert_same_tables(run_recommend("--workers=2"), run_recommend())
    assert run_on_workers.call_count == 1


@limit_ranked_events()
def test_evaluate_on_local_workers_prints_the_same_metrics(directory, run_on_workers, capsys):
    def run_evaluate(*flags):
        assert main(["evaluate", str(directory), str(directory.with_name("later.csv")), "--json", *flags]) == 0
        return json.loads(capsys.readouterr().out)

    LATER.to_csv(directory.with_name("later.csv"), index=False)
    assert_same_metrics(run_evaluate("--workers=2", "--threads=1"), run_evaluate("--threads=1"))
    assert run_on_workers.call_count == 1


@limit_ranked_events()
def test_small_requests_start_no_workers(directory, monkeypatch):
    monkeypatch.setattr(sharding, "run_on_workers", run_on_workers := Mock())
    model = gt.load(directory, workers=2)
    assert len(model.recommend())
    assert model.evaluate(LATER).model.events
    monkeypatch.setattr(sharding, "MIN_SHARDED_PAIRS", 1)
    assert len(model.recommend("n1", exhaustive=True))
    run_on_workers.assert_not_called()


def test_under_torchrun_a_model_without_workers_answers_alone(directory, run_on_workers, monkeypatch):
    for name, value in {"WORLD_SIZE": "2", "RANK": "0", "LOCAL_RANK": "0"}.items():
        monkeypatch.setenv(name, value)
    run_on_workers.side_effect = AssertionError
    assert len(gt.load(directory).recommend())
    options = {"type": None, "at": None, "horizon": None, "node_type": None, "k": 3}
    assert len(gt.attach(directory).recommend_batch([NODE_IDS], **options)[0])
    with pytest.raises(gt.InputError, match=r"already started 2 workers\. Omit workers, or give workers=2"):
        gt.load(directory, workers=3)


def test_a_process_in_its_own_distributed_group_answers_alone(directory, run_on_workers, monkeypatch):
    monkeypatch.setattr(torch.distributed, "is_initialized", lambda: True)
    assert len(gt.load(directory, workers=2).recommend())
    run_on_workers.assert_not_called()


@pytest.mark.parametrize("kind", ["forecasts", "classes", "labels"])
def test_other_models_reject_workers(kind, capsys):
    assert main(["evaluate", str(SAVED_MODELS / "format-3" / kind), "--workers=2"]) == 1
    assert f"--workers does not apply to a saved {kind!r} model" in capsys.readouterr().err
