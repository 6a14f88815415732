"""Top-k lists in node codes. The queried nodes of a large request are sharded over the workers."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from graphtide.links.inference.next_event_lists import TopList, list_next_destinations
from graphtide.links.inference.replay_transfer import iterate_fingerprint_parts, move_replay
from graphtide.links.models.replay import Replay
from graphtide.links.ranking.candidates import NO_NODES, Cutoff
from graphtide.links.ranking.lists import ListOptions, list_top_destinations, list_top_sources
from graphtide.links.ranking.ranker import PeriodRanker, get_retrieved_count
from graphtide.links.ranking.retrieval import get_candidate_limit
from graphtide.runtime.jit import FloatArray, IntArray, to_numpy
from graphtide.runtime.threads import use_torch_threads
from graphtide.training.context import RunContext
from graphtide.training.sharding import map_shards


class ListJob(NamedTuple):
    replay: Replay
    cutoff: Cutoff
    ranker: PeriodRanker | None  # None ranks for the next event
    rows: IntArray  # the state rows of the queried nodes
    node_types: IntArray
    options: ListOptions
    reverse: bool


class ListEntries(NamedTuple):
    """Sorted by list, and then by rank."""

    owner: IntArray  # the index of the entry's list
    nodes: IntArray
    logits: FloatArray  # [entries, horizons]
    relation: IntArray  # zeros in the period ranker's lists, which choose no relation


def compute_lists(job: ListJob, run: RunContext) -> ListEntries:
    # A list is never split, so a request for fewer lists than workers is small whatever their cost.
    pair_count = len(job.rows) * _estimate_candidate_count(job) if len(job.rows) >= run.options.world_size > 1 else 0
    shards = map_shards(_compute_shard, job, run, pair_count, _iterate_fingerprint_parts(job))
    if len(shards) == 1:
        return shards[0]
    entries = ListEntries._make(map(np.concatenate, zip(*shards, strict=True)))
    order = np.argsort(entries.owner, kind="stable")
    return ListEntries._make(column[order] for column in entries)


def _compute_shard(job: ListJob, run: RunContext) -> ListEntries:
    """The shards are interleaved, because a list's cost depends on its node's activity, which falls with its code."""
    rank, size = run.process_group.rank, run.process_group.size
    rows, node_types = job.rows[rank::size], job.node_types[rank::size]
    excluded = {index // size: codes for index, codes in job.options.excluded_by_list.items() if index % size == rank}
    options = job.options._replace(excluded_by_list=excluded)
    with run.progress.show_bar("Recommending", len(rows)) as on_progress, use_torch_threads(job.replay.threads):
        if job.ranker is None:
            replay = move_replay(job.replay, run.device) if rank else job.replay
            results = [TopList(NO_NODES, np.empty((0, 1), np.float32), NO_NODES)]
            for top in list_next_destinations(replay, job.cutoff, rows, node_types, options):
                results.append(top)
                on_progress(1)
            listed, logits, relation = map(np.concatenate, zip(*results, strict=True))
            owner: IntArray = np.repeat(np.arange(len(rows)), [len(top.nodes) for top in results[1:]])
        else:
            list_top = list_top_sources if job.reverse else list_top_destinations
            owner, listed, logits = list_top(job.ranker, job.cutoff, rows, node_types, options, on_progress)
            relation = np.zeros_like(listed)
    return ListEntries(owner * size + rank, listed, logits, relation)


def _estimate_candidate_count(job: ListJob) -> int:
    """An upper bound on the nodes that are scored for one list and relation."""
    options, node_count = job.options, len(job.cutoff.history.node_types)
    if options.candidates is not None:
        return len(options.candidates)
    if options.exhaustive:
        return node_count
    if job.ranker is None or job.reverse:
        return get_candidate_limit(node_count, options.k)
    return min(node_count, get_retrieved_count(options.k, node_count))


def _iterate_fingerprint_parts(job: ListJob) -> Iterator[str | NDArray[Any]]:
    yield from iterate_fingerprint_parts(job.replay)
    if job.ranker is not None:
        yield from (*job.ranker.factors, *map(to_numpy, job.ranker.network.state_dict().values()))
    options = job.options._replace(excluded_by_list={})
    values = job.cutoff.time, job.reverse, job.rows, job.node_types, *options, *job.options.excluded_by_list
    for value in (*values, *job.options.excluded_by_list.values()):
        yield f"{value.tolist() if isinstance(value, np.ndarray) else value};"
