"""Scoring the pairs of an evaluation. Many pairs are sharded over the workers, in consecutive ranges of time."""

from itertools import chain
from typing import NamedTuple

import numpy as np

from graphtide.links.data.event_log import Pairs
from graphtide.links.inference.replay_transfer import iterate_fingerprint_parts, move_replay
from graphtide.links.models.replay import Replay
from graphtide.runtime.jit import FloatArray
from graphtide.training.context import RunContext
from graphtide.training.sharding import map_shards


class _ScoringJob(NamedTuple):
    replay: Replay
    pairs: Pairs  # in time order
    label: str


def score_on_workers(replay: Replay, pairs: Pairs, run: RunContext, label: str) -> FloatArray:
    """`replay.score(pairs)`, which advances `replay` to the last of `pairs`."""
    order, scores = np.argsort(pairs.time, kind="stable"), np.empty(pairs.size, np.float32)
    job = _ScoringJob(replay, pairs.take(order), label)
    shards = map_shards(_score_shard, job, run, pairs.size, chain(iterate_fingerprint_parts(replay), job.pairs))
    scores[order] = np.concatenate(shards[::-1])
    if len(shards) > 1:  # Under torchrun, the callers on ranks > 0 continue from their replays too.
        replay.advance_to(job.pairs.time[-1])
    return scores


def _score_shard(job: _ScoringJob, run: RunContext) -> FloatArray:
    """Rank 0 scores the last shard, since its replay must pass all the events anyway."""
    rank, size = run.process_group.rank, run.process_group.size
    index, replay = size - 1 - rank, move_replay(job.replay, run.device) if rank else job.replay
    pairs = job.pairs.take(slice(job.pairs.size * index // size, job.pairs.size * (index + 1) // size))
    with run.progress.show_bar(job.label, pairs.size) as on_progress:
        return replay.score(pairs, on_progress)
