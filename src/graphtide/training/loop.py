"""The epoch loop of every model: validation, early stopping, the refit, and resuming from a checkpoint."""

import math
import time
from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from typing import Any

import numpy as np
import torch
from pydantic import BaseModel
from torch import Tensor

from graphtide.reporting.epochs import EpochRecord
from graphtide.runtime.devices import seed_torch
from graphtide.training.checkpoints import Checkpoint, CheckpointManager, Tensors
from graphtide.training.context import RunContext
from graphtide.training.optimizer import AveragingAdam, require_finite_loss

# A smaller relative decrease of the validation error updates the best weights, but counts toward `patience`.
MIN_RELATIVE_DELTA = 0.002
_STATE_VERSION = 2  # Part of the fingerprint, so that a checkpoint with another TrainerState schema is rejected.

type TrainSegment = Callable[[int, np.random.Generator], tuple[Tensor, Tensor | int, int]]
"""Trains the segment with the given index. Returns the loss sum, its number of terms, and the number of examples."""


class EpochStats(BaseModel):
    """Running totals of the current pass, over all workers."""

    completed_segments: int = 0
    seconds: float = 0
    loss_sum: float = 0
    loss_term_count: int = 0
    example_count: int = 0


class TrainerState(BaseModel):
    epochs: list[EpochRecord] = []
    current: EpochStats = EpochStats()
    is_refitting: bool = False


class TrainingLoop:
    """Each segment is seeded by epoch, rank and index alone, so a resumed fit equals an uninterrupted one."""

    def __init__(self, optimizer: AveragingAdam[Any], seed: int, fingerprint: str, run: RunContext) -> None:
        self._optimizer, self._seed, self._run = optimizer, seed, run
        self._best_weights, self._state = optimizer.average.clone(), TrainerState()
        self._checkpoints = CheckpointManager(f"{fingerprint} v{_STATE_VERSION}", run)
        self._resumed = self._checkpoints.load()
        if self._resumed is not None:
            self._state = TrainerState.model_validate_json(self._resumed.trainer_state)
            _restore_tensors(self._replicated_tensors, self._resumed.shared_tensors)
        self._timer_start = time.perf_counter()

    @property
    def epochs(self) -> list[EpochRecord]:
        return self._state.epochs

    @property
    def completed_segments(self) -> int:
        return self._state.current.completed_segments

    @property
    def best_epoch(self) -> int:
        return 1 + int(np.argmin([epoch.validation_error for epoch in self.epochs]))

    def run_epochs[Result](
        self,
        train_epoch: Callable[[int], Result],
        validate: Callable[[Result], float],
        max_epochs: int,
        patience: int,
        *,
        show_epoch_bar: bool = False,
    ) -> None:
        """Train until early stopping or `max_epochs`, then restore the weights with the lowest validation error.

        Args:
            train_epoch: Calls `run_pass` once. Its argument is the epoch number, from 1.
            validate: Maps the result of `train_epoch` to the validation error. Only rank 0 calls it.
            show_epoch_bar: Show one bar for all epochs, and log only every tenth of those shorter than a second.
        """
        bar = self._run.progress.show_bar(f"Up to {max_epochs} epochs", max_epochs - len(self.epochs))
        with bar if show_epoch_bar else nullcontext(lambda _: None) as advance:
            while (number := len(self.epochs) + 1) <= max_epochs and self._count_stalled_epochs() < patience:
                record = self._finish_epoch(partial(validate, train_epoch(number)))
                advance(1)
                if not show_epoch_bar or record.train_seconds > 1 or number % 10 == 0:
                    self._run.progress.log_message(
                        f"Epoch {number}: loss {record.train_loss:.4f}, "
                        f"validation error {record.validation_error:.4f}, {record.train_seconds:.1f} s"
                    )
        self._optimizer.average.copy_(self._best_weights)

    def run_pass(self, segment_count: int, train_segment: TrainSegment, worker_tensors: Tensors) -> None:
        """Train the remaining segments. `worker_tensors` is this worker's state, which training modifies in place."""
        stats, process_group = self._state.current, self._run.process_group
        if self._resumed is not None:
            _restore_tensors(worker_tensors, self._resumed.rank_tensors)
            self._resumed = None
        for segment in range(stats.completed_segments, segment_count):
            rng = np.random.default_rng([self._seed, len(self.epochs), process_group.rank, segment])
            seed_torch(int(rng.integers(2**63)), self._run.device)
            loss, *counts = train_segment(segment, rng)
            self._optimizer.join_workers()
            local_totals = [require_finite_loss(loss), *map(float, counts), self._checkpoints.is_due]
            process_group.all_reduce(totals := torch.tensor(local_totals, dtype=torch.float64))
            loss_sum, loss_term_count, example_count, is_checkpoint_due = totals.tolist()
            stats.completed_segments, stats.seconds = segment + 1, stats.seconds + self._restart_timer()
            stats.loss_sum += loss_sum
            stats.loss_term_count += int(loss_term_count)
            stats.example_count += int(example_count)
            if is_checkpoint_due:
                checkpoint = Checkpoint(self._state.model_dump_json(), self._replicated_tensors, worker_tensors)
                self._checkpoints.save(checkpoint)

    def start_refit(self) -> None:
        """Start the next pass from the best weights, or from the checkpoint of an interrupted refit."""
        if self._resumed is not None and self._state.is_refitting:
            _restore_tensors(self._replicated_tensors, self._resumed.shared_tensors)
        else:
            self._optimizer.start_from_average()
            self._state.is_refitting = True

    def _count_stalled_epochs(self) -> int:
        """Count the epochs since the validation error last decreased by MIN_RELATIVE_DELTA."""
        best_error, count = math.inf, 0
        for epoch in self.epochs:
            count = 0 if epoch.validation_error < best_error * (1 - MIN_RELATIVE_DELTA) else count + 1
            best_error = min(best_error, epoch.validation_error)
        return count

    def _finish_epoch(self, validate: Callable[[], float]) -> EpochRecord:
        stats, process_group = self._state.current, self._run.process_group
        record = EpochRecord(
            train_examples=stats.example_count,
            train_seconds=stats.seconds,
            train_loss=stats.loss_sum / max(stats.loss_term_count, 1),
            validation_error=process_group.broadcast_object(validate() if process_group.rank == 0 else math.nan),
        )
        if record.validation_error < min((epoch.validation_error for epoch in self.epochs), default=math.inf):
            self._best_weights.copy_(self._optimizer.average)
        self._state = TrainerState(epochs=[*self.epochs, record])
        self._restart_timer()
        return record

    @property
    def _replicated_tensors(self) -> Tensors:
        return self._optimizer.state | {"best_weights": self._best_weights}

    def _restart_timer(self) -> float:
        """Return the seconds since the previous call."""
        previous_start, self._timer_start = self._timer_start, time.perf_counter()
        return self._timer_start - previous_start


def _restore_tensors(tensors: Tensors, saved_tensors: Tensors) -> None:
    for name, tensor in tensors.items():
        tensor.copy_(saved_tensors[name])
