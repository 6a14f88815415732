"""Splits one large scoring job over the workers, each of which computes a shard from its own copy of the model."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from typing import Any

import torch.distributed as dist
from numpy.typing import NDArray

from graphtide.training.checkpoints import compute_fingerprint
from graphtide.training.context import RunContext
from graphtide.training.process_group import ProcessGroup
from graphtide.training.workers import run_on_workers

# One thread scores fewer pairs than this in about twice the time that a local worker takes to start.
MIN_SHARDED_PAIRS = 1_000_000

type FingerprintParts = Iterable[str | NDArray[Any]]


def map_shards[Job, Shard](
    compute_shard: Callable[[Job, RunContext], Shard],
    job: Job,
    context: RunContext,
    pair_count: int,
    fingerprint_parts: FingerprintParts,
) -> list[Shard]:
    """Return the result of the module-level `compute_shard` on each rank, or on this process alone for a small job.

    Args:
        compute_shard: Selects its shard by the `process_group` of the context that it receives.
        pair_count: About how many pairs the whole job scores.
        fingerprint_parts: The values that determine the job's result. They are read only under torchrun.
    """
    options = context.options
    if options.world_size == 1 or pair_count < MIN_SHARDED_PAIRS:
        return [compute_shard(job, context)]
    if options.under_torchrun:
        return run_on_workers(partial(_share_shards, compute_shard, fingerprint_parts), job, context)
    if dist.is_initialized():  # A process has only one default group.
        return [compute_shard(job, context)]
    return run_on_workers(partial(_gather_shards, compute_shard), job, context)


def _gather_shards[Job, Shard](
    compute_shard: Callable[[Job, RunContext], Shard], job: Job, context: RunContext
) -> list[Shard]:
    return context.process_group.gather_objects(compute_shard(job, context))


def _share_shards[Job, Shard](
    compute_shard: Callable[[Job, RunContext], Shard],
    fingerprint_parts: FingerprintParts,
    job: Job,
    context: RunContext,
) -> list[Shard]:
    """Each rank has built its own `job`, and needs the whole result."""
    group = context.process_group
    if group.have_equal_values(compute_fingerprint(fingerprint_parts)):
        return group.broadcast_object(_gather_shards(compute_shard, job, context))
    # This is no error: on different processors, the head fine-tuning of one fit can round differently.
    context.progress.log_message("The ranks have different weights, events or options, so each scores its own job.")
    return [compute_shard(job, replace(context, process_group=ProcessGroup()))]
