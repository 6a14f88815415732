"""Turning a stream into a model's inputs, step by step. No weights are read, so this can run on a prefetch thread."""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from graphtide.links.data.event_log import Pairs
from graphtide.links.models.base import LinkModel
from graphtide.links.state.stream_state import StreamState


class Step(NamedTuple):
    """Apply `block` to the memory, then score `batch`. Either may be None."""

    block: Any
    events: range  # of the block; without a block, the empty range at the start of the open one
    batch: Any = None
    rows: slice = slice(0)  # the batch's rows among the pairs
    restart_histories: Any = None  # for the nodes whose memory is estimated before the block
    distillation_histories: Any = None  # for the nodes that the restarter trains on, after the block


def iterate_block_steps(model: type[LinkModel[Any, Any]], state: StreamState, time: int) -> Iterator[Step]:
    """Advance `state` to just before `time`."""
    return (Step(model.build_block(state, events), events) for events in state.iterate_blocks(time))


def iterate_pair_steps(
    model: type[LinkModel[Any, Any]], state: StreamState, pairs: Pairs, batch_size: int, group_size: int = 1
) -> Iterator[Step]:
    """Advance `state` through `pairs`, which are in time order, in batches of about `batch_size` groups.

    A group is `group_size` consecutive pairs that stay in one batch. A batch never spans two blocks, so all of its
    pairs read the same memory.
    """
    start = 0
    while start < pairs.size:
        last_block_step = None
        for step in iterate_block_steps(model, state, pairs.time[start]):
            if last_block_step is not None:
                yield last_block_step
            last_block_step = step
        group_count = (int(np.searchsorted(pairs.time, state.block_end_time, "right")) - start) // group_size
        batch_count = max(1, round(group_count / batch_size))
        bounds = (start + group_count * index // batch_count * group_size for index in range(batch_count + 1))
        for first, stop in pairwise(bounds):
            step, last_block_step = last_block_step or Step(None, range(state.block_start, state.block_start)), None
            rows = slice(first, stop)
            yield step._replace(batch=model.build_batch(state, pairs.take(rows), step.block), rows=rows)
        start += group_count * group_size
