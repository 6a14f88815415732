"""Gradient descent over a stream in time order, with one chunk of events per worker (Algorithm 1)."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from graphtide.links.data.negative_sampling import Candidates, NegativeSampler
from graphtide.links.models.base import LinkModel
from graphtide.links.models.htgraph.restart_schedule import RestartSchedule
from graphtide.links.models.htgraph.restarter import Restarter
from graphtide.links.models.replay import Replay
from graphtide.links.state.stream_state import StreamState
from graphtide.links.training.loss import LinkLoss, count_historical_negatives
from graphtide.runtime.jit import IntArray
from graphtide.runtime.progress import ProgressCallback
from graphtide.training.context import RunContext
from graphtide.training.loop import TrainingLoop
from graphtide.training.optimizer import AveragingAdam

# A pass is divided into segments. Negatives are sampled, and a checkpoint may be written, once per segment.
BLOCKS_PER_SEGMENT = 64
# The weights' moving average has a horizon of a quarter of an epoch, clamped to this range of steps.
_AVERAGING_STEP_RANGE = 4, 200


def slice_evenly(events: range, index: int, count: int) -> range:
    """Slice `index` of `count` contiguous slices of nearly equal length that partition `events`."""
    return events[len(events) * index // count : len(events) * (index + 1) // count]


class _TrainedModules(nn.Module):
    def __init__(self, network: LinkModel[Any, Any], restarter: Restarter | None) -> None:
        super().__init__()
        self.network, self.restarter = network, restarter


class Trainer:
    """The optimizer and the step loop of one worker."""

    def __init__(
        self,
        network: LinkModel[Any, Any],
        restarter: Restarter | None,
        event_count: int,
        fingerprint: str,
        run: RunContext,
    ) -> None:
        self.network, self.restarter, self.settings, self._run = network, restarter, network.settings, run
        settings = network.settings
        assert settings.batch_size is not None
        assert settings.block_size is not None
        self._batch_size = settings.batch_size
        self._segment_size = BLOCKS_PER_SEGMENT * max(settings.block_size, settings.batch_size)
        averaging_steps = np.clip(event_count / run.process_group.size / self._batch_size / 4, *_AVERAGING_STEP_RANGE)
        self._optimizer = AveragingAdam(
            _TrainedModules(network, restarter).to(run.device),
            settings.learning_rate,
            float(averaging_steps) if settings.average_weights else 1,
            run.process_group,
        )
        self.loop = TrainingLoop(self._optimizer, settings.seed, fingerprint, run)

    def get_worker_chunk(self, events: range) -> range:
        """Rank 0 trains the last chunk, so that its replay can continue into the validation events."""
        group = self._run.process_group
        return slice_evenly(events, group.size - 1 - group.rank, group.size)

    def create_replay(self, state: StreamState, needs_restart: bool = True) -> Replay:
        """A replay from `state` with a zero memory, which the restarter estimates on demand if `needs_restart`."""
        node_count, restarter = state.node_table.size, self.restarter
        restarts = None if restarter is None else RestartSchedule(restarter, np.full(node_count, needs_restart))
        memory = self.network.empty_memory(node_count, dual=restarter is not None)
        return Replay(self.network, state, memory, self._run.threads, restarts)

    def sample_negatives(self, sampler: NegativeSampler, events: IntArray, rng: np.random.Generator) -> Candidates:
        count = self.settings.negatives
        return sampler.sample_negatives(events, rng, count, count_historical_negatives(self.settings, count))

    def run_pass(self, replay: Replay, sampler: NegativeSampler, events: range, label: str) -> None:
        """Train on this worker's chunk of `events`. `replay` must be at the start of that chunk."""
        chunk, times = self.get_worker_chunk(events), replay.state.graph.log.time
        segment_count = max(1, round(len(events) / self._run.process_group.size / self._segment_size))
        restart_flags = {"needs_restart": torch.from_numpy(replay.restarts.needs_restart)} if replay.restarts else {}
        resume_event = chunk.start + len(chunk) * self.loop.completed_segments // segment_count
        if resume_event > chunk.start:
            replay.state.skip_to(times[resume_event - 1])
        with self._run.progress.show_bar(label, chunk.stop - resume_event) as on_progress:

            def train_segment(segment: int, rng: np.random.Generator) -> tuple[Tensor, int, int]:
                segment_events = slice_evenly(chunk, segment, segment_count)
                candidates = self.sample_negatives(sampler, np.arange(segment_events.start, segment_events.stop), rng)
                loss = self.train_candidates(replay, candidates, rng, on_progress)
                return loss, len(segment_events), len(segment_events)

            self.loop.run_pass(segment_count, train_segment, replay.memory.tensors | restart_flags)

    def train_candidates(
        self, replay: Replay, candidates: Candidates, rng: np.random.Generator, on_progress: ProgressCallback
    ) -> Tensor:
        """Take gradient steps over `candidates` in time order. Returns their summed link loss."""
        (event_count, group_size), online_model = candidates.valid.shape, self._optimizer.online_model.train()
        link_loss = LinkLoss(candidates.valid, self.settings, self._run.device)
        total_loss, accumulated = torch.zeros((), device=self._run.device), 0
        # Rank 0's chunk has the largest neighborhoods. To balance load, only ranks > 0 compute the distillation loss.
        distills = self._run.process_group.size == 1 or self._run.process_group.rank > 0
        restarts = None
        if replay.restarts and online_model.restarter:
            restarts = RestartSchedule(online_model.restarter, replay.restarts.needs_restart, rng, distills)
        online_replay = replace(replay, network=online_model.network, restarts=restarts)
        finish_step = self._optimizer.finish_step  # The gradient all-reduce overlaps with building the next batch.
        for step, logits in online_replay.iterate_logits(candidates.pairs, self._batch_size, group_size, finish_step):
            first, stop = step.rows.start // group_size, step.rows.stop // group_size
            loss = link_loss(logits.view(-1, group_size), slice(first, stop))
            total_loss += loss.detach()
            if restarts and step.distillation_histories is not None:
                loss = loss + restarts.restarter.compute_loss(replay.memory, step.distillation_histories)
            loss.backward()  # No loss weights: Adam is scale-invariant, and the two losses share no parameters.
            # If `batch_size` exceeds the block size, the gradient accumulates over several blocks.
            accumulated += stop - first
            if accumulated + (stop - first) / 2 >= self._batch_size or stop == event_count:
                self._optimizer.start_step()
                accumulated = 0
            on_progress(stop - first)
        finish_step()
        return total_loss
