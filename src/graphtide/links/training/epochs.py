"""A worker's entry point: epochs over its chunk of the training events, with early stopping."""

from functools import partial
from typing import NamedTuple

import numpy as np

from graphtide.errors import InputError
from graphtide.links.data.history import EventHistory
from graphtide.links.data.negative_sampling import Candidates, NegativeSampler
from graphtide.links.evaluation.evaluator import sample_events
from graphtide.links.evaluation.metrics import Scores, compute_ap_and_auc, compute_ranks
from graphtide.links.models.factory import build_model
from graphtide.links.models.htgraph.restarter import build_restarter
from graphtide.links.models.replay import Replay
from graphtide.links.settings import LinkSettings
from graphtide.links.state.stream_state import StreamState
from graphtide.links.training.loss import count_historical_negatives
from graphtide.links.training.trainer import Trainer
from graphtide.runtime.devices import seed_torch
from graphtide.runtime.jit import IntArray
from graphtide.training.context import RunContext

# Early stopping reads a sample of the validation events, to keep its cost small relative to an epoch.
_MAX_EARLY_STOPPING_EVENTS = 20_000
# The error of a single epoch is only reported, so it reads the first events of that sample.
_SINGLE_EPOCH_VALIDATION_EVENTS = 2000


class TrainingJob(NamedTuple):
    settings: LinkSettings
    history: EventHistory  # up to the end of validation
    training: range
    validation_events: IntArray  # the sample for early stopping
    fingerprint: str

    @classmethod
    def from_split(
        cls, settings: LinkSettings, history: EventHistory, training: range, validation: IntArray, fingerprint: str
    ) -> TrainingJob:
        sample = sample_events(validation, _MAX_EARLY_STOPPING_EVENTS, np.random.default_rng(0))
        return cls(settings, history, training, sample, fingerprint)


def train_worker(job: TrainingJob, run: RunContext) -> Trainer:
    """Returns the trainer, whose network has the weights of the best epoch."""
    settings, history, training = job[:3]
    seed_torch(settings.seed, run.device)
    network = build_model(history.encoding, settings)
    restarter = build_restarter(settings, network.sizes, history.node_table.size)
    sampler = NegativeSampler(history.select_events(slice(training.stop)))
    if not sampler.has_multiple_destinations:
        raise InputError("The training events have only one destination per node type, so there is nothing to predict.")
    max_epochs, epoch_size = settings.resolve_epochs(
        len(training), network.sizes.has_attributes, run.process_group.size
    )
    training = training[-epoch_size:]
    trainer = Trainer(network, restarter, len(training), job.fingerprint, run)
    loop, chunk, is_rank_zero = trainer.loop, trainer.get_worker_chunk(training), run.process_group.rank == 0
    rng, validation = np.random.default_rng(settings.seed), None
    if is_rank_zero:
        events = job.validation_events[: _SINGLE_EPOCH_VALIDATION_EVENTS if max_epochs == 1 else None]
        validation = trainer.sample_negatives(NegativeSampler(history), events, rng)
    worker_history = history if is_rank_zero else history.select_events(slice(chunk.stop))
    chunk_start_state: StreamState | None = None

    def train_epoch(epoch: int) -> Replay:
        nonlocal chunk_start_state
        if chunk.start and chunk_start_state is None:
            chunk_start_state = StreamState(worker_history, network.settings)
            chunk_start_state.skip_to(worker_history.log.time[chunk.start])
        state = chunk_start_state or StreamState(worker_history, network.settings)
        state = state.copy() if chunk_start_state and epoch < max_epochs else state
        replay = trainer.create_replay(state, needs_restart=chunk_start_state is not None)
        trainer.run_pass(replay, sampler, training, f"Epoch {epoch} of at most {max_epochs}")
        return replay

    validate = partial(_compute_validation_error, candidates=validation, run=run)
    loop.run_epochs(train_epoch, validate, max_epochs, settings.patience)
    return trainer


def _compute_validation_error(replay: Replay, candidates: Candidates | None, run: RunContext) -> float:
    """The mean of 1 - AP against the uniform negatives and 1 - MRR against all negatives.

    Unlike the loss, it is invariant to a shift of all scores, which does not affect a ranking.
    """
    assert candidates is not None
    with run.progress.show_bar("Validation", candidates.pairs.size) as on_progress:
        scores = Scores(replay.score(candidates.pairs, on_progress).reshape(candidates.valid.shape), candidates.valid)
    uniform = candidates.valid.copy()
    uniform[:, 1 : 1 + count_historical_negatives(replay.network.settings, uniform.shape[1] - 1)] = False
    ap, _ = compute_ap_and_auc(Scores(scores.values, uniform))
    ranks = compute_ranks(scores)
    return 1 - ((ap or 0) + float((1 / ranks).sum()) / max(len(ranks), 1)) / 2
