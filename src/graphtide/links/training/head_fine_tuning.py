"""Head fine-tuning (the `polish` setting): shuffled passes of the head alone over the latest events.

The memory forces training into time order, so consecutive batches are correlated. The head is stateless:
once its inputs are cached, it can train on events in any order, at a small fraction of an epoch's cost.
"""

import math
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from copy import deepcopy
from itertools import pairwise
from typing import Any

import numpy as np
import torch

from graphtide.links.data.event_log import EventLog
from graphtide.links.data.history import EventHistory
from graphtide.links.data.memory_estimate import MAX_CACHED_HEAD_VALUES
from graphtide.links.data.negative_sampling import Candidates, NegativeSampler
from graphtide.links.models.base import LinkModel
from graphtide.links.models.head import HeadInputs, LinkHead
from graphtide.links.models.replay import Replay
from graphtide.links.training.loss import LinkLoss, count_historical_negatives
from graphtide.links.training.muon import Muon
from graphtide.runtime.devices import to_device
from graphtide.runtime.jit import IntArray
from graphtide.training.context import RunContext
from graphtide.training.optimizer import AveragingAdam, require_finite_loss
from graphtide.training.process_group import ProcessGroup

# With fewer events, the head overfits.
MIN_FINE_TUNING_EVENTS = 3000
_STEPS_PER_PASS, _BATCH_SIZE_RANGE = 100, (32, 400)
_MIN_NEGATIVES, _PASSES_PER_NEGATIVE_SET = 8, 3
_MAX_EVENTS_PER_PASS = 35_000  # Each pass of `polish` extends the span of fine-tuning by this many events.
_ADAM_LR_MULTIPLIER, _MUON_LR_MULTIPLIER = 2, 24  # Muon's applies at the largest batch size
_WARMUP_STEPS = 10
_MEAN_SAMPLE_EVENTS = 2000
_NEW_FRACTION_FOR_FULL_TUNING = 0.5  # Fine-tuning runs in full once this fraction of the events is new.


def select_fine_tuning_events(network: LinkModel[Any, Any], log: EventLog, span: range) -> IntArray:
    """The latest events of `span` that fit in the cache, without duplicate rows, which would dominate the loss."""
    limit = min(_compute_cache_capacity(network), _MAX_EVENTS_PER_PASS * network.settings.polish)
    events = np.arange(max(span.start, span.stop - limit), span.stop)
    events = events[np.logical_or.reduce([column[events] != column[events - 1] for column in log[:4]])]
    return events if len(events) >= MIN_FINE_TUNING_EVENTS else events[:0]


def fine_tune_head(
    replay: Replay,
    history: EventHistory,
    events: IntArray,
    run: RunContext,
    fine_tuned_count: int = 0,
    update_interval: int | None = None,
    scale: float = 1,
) -> None:
    """Advance `replay` to the last of `events`, and train its head on them. `history` must end with them.

    Args:
        fine_tuned_count: The number of events in `history` that an earlier fine-tuning covered. The passes and the
            learning rate scale with the fraction of new events, or repeated small updates would overfit the old ones.
        update_interval: Train for a state that is updated only once per this many events. `replay` must then be at
            least that many events before the first of `events`.
        scale: A factor on the passes and the learning rate.
    """
    settings, head = replay.network.settings, replay.network.head
    old_count = min(int((events < fine_tuned_count).sum()), len(events) - 1)
    new_fraction = 1 - old_count / len(events)
    if old_count >= MIN_FINE_TUNING_EVENTS:
        scale *= math.sqrt(min(1, new_fraction / _NEW_FRACTION_FOR_FULL_TUNING))
    rng, passes = np.random.default_rng([settings.seed, fine_tuned_count]), math.ceil(scale * settings.polish)
    negative_set_count = min(
        math.ceil(passes / _PASSES_PER_NEGATIVE_SET), _compute_cache_capacity(replay.network) // len(events)
    )
    repeated_events, negative_count = np.repeat(events, negative_set_count), max(settings.negatives, _MIN_NEGATIVES)
    candidates = NegativeSampler(history).sample_negatives(
        repeated_events, rng, negative_count, count_historical_negatives(settings, negative_count)
    )
    chunks: Iterable[slice] = [slice(None)]
    if update_interval is not None:
        time = history.log.time  # The events of the first time are never hidden, since a model needs a non-empty log.
        cutoff_times = np.maximum(time[repeated_events - repeated_events % update_interval], time[0] + 1)
        chunks = _iterate_stale_chunks(replay, history, cutoff_times.repeat(1 + negative_count))
    order = np.concatenate(
        [negative_set_count * rng.permutation(len(events)) + index % negative_set_count for index in range(passes)]
    )
    batch_size = int(np.clip(len(events) // _STEPS_PER_PASS, *_BATCH_SIZE_RANGE))
    batches = to_device(torch.from_numpy(order), run.device).split(batch_size)

    with run.progress.show_bar("Fine-tuning", len(order)) as on_progress:
        inputs = _cache_head_inputs(replay, candidates, chunks)
        link_loss = LinkLoss(candidates.valid, settings, run.device)
        learning_rate = scale * settings.learning_rate
        adam = AveragingAdam(deepcopy(head), _ADAM_LR_MULTIPLIER * learning_rate, 1, ProcessGroup())
        online_head = adam.online_model.train()
        muon_multiplier = _MUON_LR_MULTIPLIER * math.sqrt(batch_size / _BATCH_SIZE_RANGE[1])
        muon = Muon(online_head.list_hidden_weights(), muon_multiplier * learning_rate)
        total_loss = torch.zeros((), device=run.device)
        with _center_inputs(online_head, inputs):
            for step, rows in enumerate(batches):
                batch = HeadInputs._make(tensor.index_select(0, rows).flatten(0, 1) for tensor in inputs)
                loss = link_loss(online_head(batch).view(len(rows), -1), rows)
                loss.backward()
                lr_scale = min((step + 1) / _WARMUP_STEPS, 1 - step / len(batches))
                muon.step(lr_scale)
                adam.step(lr_scale)
                total_loss += loss.detach()
                on_progress(len(rows))
    require_finite_loss(total_loss)
    head.load_state_dict(online_head.state_dict())


def _iterate_stale_chunks(replay: Replay, history: EventHistory, cutoff_times: IntArray) -> Iterator[slice]:
    """Yield each run of equal `cutoff_times`, which are sorted, with the events from that time on hidden."""
    starts = np.unique(cutoff_times, return_index=True)[1].tolist()
    for start, stop in pairwise((*starts, len(cutoff_times))):
        replay.state.hide_events(history, cutoff_times[start])
        yield slice(start, stop)


@contextmanager
def _center_inputs(head: LinkHead, inputs: HeadInputs) -> Iterator[None]:
    """Subtract the mean from `inputs` in place. The head's bias compensates for that within the block."""
    means = []
    for tensor in (inputs.embeddings, inputs.pair_features):
        mean = tensor[:: math.ceil(len(tensor) / _MEAN_SAMPLE_EVENTS)].float().mean((0, 1)).half()
        tensor.sub_(mean)
        means.append(mean.float())
    head.shift_inputs(torch.cat(means))
    yield
    head.shift_inputs(-torch.cat(means))


def _compute_cache_capacity(network: LinkModel[Any, Any]) -> int:
    """The number of events whose head inputs fit in the cache."""
    return MAX_CACHED_HEAD_VALUES // (network.head.input_width * (1 + max(network.settings.negatives, _MIN_NEGATIVES)))


@torch.no_grad()
def _cache_head_inputs(replay: Replay, candidates: Candidates, chunks: Iterable[slice]) -> HeadInputs:
    """The head's inputs, with floats as float16 and the leading dimensions [events, candidates]."""
    network, pairs, caches = replay.network.eval(), candidates.pairs, list[torch.Tensor]()
    for chunk in chunks:
        for step, updated in replay.iterate_batches(pairs.take(chunk), replay.pairs_per_batch):
            inputs = network.compute_head_inputs(replay.memory, step.batch, updated)
            caches = caches or [
                part.new_empty(pairs.size, *part.shape[1:], dtype=torch.half if part.is_floating_point() else None)
                for part in inputs
            ]
            for cache, part in zip(caches, inputs, strict=True):
                cache[chunk][step.rows] = part
    return HeadInputs._make(cache.unflatten(0, candidates.valid.shape) for cache in caches)
