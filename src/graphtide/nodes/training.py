"""Mini-batch training over windows, with the exact or the bilevel gradient. The windows are sharded across workers."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from graphtide.data.snapshots import Snapshots
from graphtide.errors import InputError
from graphtide.nodes.models.idgnn.bilevel import BilevelState, bilevel_backward
from graphtide.nodes.models.idgnn.network import Batch, NodeNetwork
from graphtide.nodes.settings import NodeSettings
from graphtide.runtime.devices import get_module_device, to_device
from graphtide.runtime.jit import IntArray
from graphtide.runtime.progress import ProgressCallback
from graphtide.training.checkpoints import compute_fingerprint
from graphtide.training.context import RunContext
from graphtide.training.loop import TrainingLoop
from graphtide.training.optimizer import AveragingAdam, require_finite_loss
from graphtide.training.workers import run_on_workers

WARM_START_CACHE_BYTES = 256 * 2**20
_NODES_PER_STEP, _NODES_PER_INFERENCE_BATCH = 4096, 16384
_AVERAGING_STEP_RANGE = 20, 200
_MIN_REFIT_STEPS = 150
_DEFAULT_PATIENCE = 15  # A classifier can stay on a plateau for 10 epochs before it finds a distant signal.
_COLD_START_V_STEPS = 10  # Bilevel: updates of v for a window that is not in the cache. A cached window gets one.


class WindowDataset(Protocol):
    """An indexed collection of windows with the same number of nodes."""

    @property
    def node_count(self) -> int: ...

    def __len__(self) -> int: ...

    def build_batch(self, indices: IntArray) -> Batch: ...


def compute_fit_fingerprint(settings: NodeSettings, graphs: Sequence[Snapshots], *extra: str | NDArray[Any]) -> str:
    arrays = [array for graph in graphs for array in (graph.values, *graph.edges) if array is not None]
    for graph in graphs:
        if graph.node_features is not None:
            features = graph.node_features.select_nodes(graph.nodes)
            arrays += [features.numbers.data, features.numbers.indices, features.numbers.indptr]
            extra = *extra, features.strings.to_json()
    return compute_fingerprint((settings.model_dump_json(), *arrays, *extra))


def iterate_batch_indices(dataset: WindowDataset) -> Iterator[IntArray]:
    """Yield the indices of all windows in order, in batches sized for inference."""
    size = max(1, _NODES_PER_INFERENCE_BATCH // dataset.node_count)
    return (np.arange(start, min(start + size, len(dataset))) for start in range(0, len(dataset), size))


class TrainingJob(NamedTuple):
    network: NodeNetwork
    settings: NodeSettings
    training: WindowDataset
    validation: WindowDataset
    fingerprint: str
    epoch_size: int | None = None  # the number of random windows in an epoch; by default all


def train_network(job: TrainingJob, run: RunContext) -> Trainer:
    """Train on all workers. Afterwards `job.network` has the weights with the lowest validation loss."""
    if len(job.training) < run.options.world_size:
        raise InputError(f"{len(job.training)} training windows are too few for {run.options.world_size} workers.")
    return run_on_workers(_train_on_worker, job, run)


def _train_on_worker(job: TrainingJob, run: RunContext) -> Trainer:
    trainer = Trainer(job.network, job.training, job.settings, run, job.fingerprint, job.epoch_size)
    trainer.loop.run_epochs(
        lambda _: trainer.run_pass(1),
        lambda _: compute_mean_loss(job.network, job.validation),
        job.settings.epochs,
        job.settings.patience or _DEFAULT_PATIENCE,
        show_epoch_bar=True,
    )
    return trainer


class Trainer:
    """Trains on one worker's shard. Caches z (and v, if bilevel) per window, up to WARM_START_CACHE_BYTES."""

    def __init__(
        self,
        network: NodeNetwork,
        dataset: WindowDataset,
        settings: NodeSettings,
        run: RunContext,
        fingerprint: str = "",
        epoch_size: int | None = None,
    ) -> None:
        self.settings, self._run, self._epoch_size = settings, run, epoch_size
        self._set_dataset(dataset)
        shard_size = len(dataset) // run.process_group.size
        # At least 8 steps per epoch, if there are that many windows.
        self.batch_size = settings.batch_size or max(1, min(_NODES_PER_STEP // dataset.node_count, shard_size // 8, 32))
        self._optimizer = AveragingAdam(
            network.to(run.device),
            settings.learning_rate,
            float(np.clip(min(shard_size, epoch_size or shard_size) / self.batch_size, *_AVERAGING_STEP_RANGE))
            if settings.average_weights
            else 1,
            run.process_group,
            weight_decay=settings.weight_decay,
            constrain=lambda online_model: online_model.idgnn.project(),
        )
        self.loop = TrainingLoop(self._optimizer, settings.seed, fingerprint, run)

    def run_refit(self, dataset: WindowDataset, min_steps: int | None = None, *, anneal: bool = False) -> None:
        """Continue from the best weights on `dataset`, for best_epoch / 3 epochs or `min_steps` if longer.

        With `anneal` it is half as long again, and the learning rate decreases linearly.
        """
        self._set_dataset(dataset)
        self.loop.start_refit()
        min_steps = _MIN_REFIT_STEPS if min_steps is None else min_steps
        epoch_size = min(len(dataset), self._epoch_size or len(dataset))
        epoch_count = max(-(-self.loop.best_epoch // 3), min_steps * self.batch_size // epoch_size)
        epoch_count += epoch_count // 2 * anneal
        with self._run.progress.show_bar("Refit", epoch_count - self.loop.completed_segments) as advance:
            self.run_pass(epoch_count, advance, anneal)

    def run_pass(self, epoch_count: int, advance: ProgressCallback = lambda _: None, anneal: bool = False) -> None:
        def train_epoch(epoch: int, rng: np.random.Generator) -> tuple[Tensor, Tensor, int]:
            order, (loss_sum, target_count) = rng.permutation(self._shard), torch.zeros(2, device=self._run.device)
            order = order[: self._epoch_size and -(-self._epoch_size // self._run.process_group.size)]
            for start in range(0, len(order), self.batch_size):
                indices = order[start : start + self.batch_size]
                batch = to_device(self._dataset.build_batch(indices), self._run.device)
                loss_sum = loss_sum + self.step(indices, batch, 1 - anneal * epoch / epoch_count)
                target_count = target_count + batch.loss_weights.count_nonzero()
            advance(1)
            return loss_sum, target_count, len(order)

        self.loop.run_pass(epoch_count, train_epoch, {"cache": self._cache, "valid": torch.from_numpy(self._is_cached)})

    def step(self, indices: IntArray, batch: Batch, lr_scale: float = 1) -> Tensor:
        online_model = self._optimizer.online_model.train()
        idgnn, compute_loss = online_model.idgnn, partial(online_model.compute_loss, batch=batch)
        injection = idgnn.build_injection(batch.features, batch.static_features)
        # The last cache slot is always zero, and is shared by all windows beyond the capacity.
        slots = np.minimum(indices // self._run.process_group.size, len(self._is_cached) - 1)
        device_slots = to_device(torch.from_numpy(slots), self._run.device)
        z, *v = (cache.index_select(0, device_slots) for cache in self._cache)
        state: Sequence[Tensor]
        if self.settings.trainer == "exact":
            z = idgnn.solve_fixed_point(injection, batch.adjacency, z).embedding
            loss, state = compute_loss(z), [z.detach()]
            loss.backward()
        else:
            if not (is_cached := self._is_cached[slots].all()):
                with torch.no_grad():
                    z = idgnn.solve_fixed_point(injection, batch.adjacency, z).embedding
            v_step_count = 1 if is_cached else _COLD_START_V_STEPS
            loss, state = bilevel_backward(
                idgnn, injection.to_dense(), batch.adjacency, compute_loss, BilevelState(z, *v), v_step_count
            )
        for cache, values in zip(self._cache, state, strict=True):
            cache.index_copy_(0, device_slots, values)[-1].zero_()
        self._is_cached[slots], self._is_cached[-1] = True, False
        self._optimizer.step(lr_scale)
        return loss.detach()

    def _set_dataset(self, dataset: WindowDataset) -> None:
        process_group = self._run.process_group
        self._dataset, self._shard = dataset, np.arange(process_group.rank, len(dataset), process_group.size)
        tensor_count, shape = 2 if self.settings.trainer == "bilevel" else 1, (dataset.node_count, self.settings.width)
        slot_count = min(len(self._shard), WARM_START_CACHE_BYTES // (4 * tensor_count * shape[0] * shape[1])) + 1
        self._is_cached = np.zeros(slot_count, bool)
        self._cache = torch.zeros(tensor_count, slot_count, *shape, device=self._run.device)


@torch.no_grad()
def compute_mean_loss(network: NodeNetwork, dataset: WindowDataset) -> float:
    device = get_module_device(network.eval())
    loss_sum, target_count = torch.zeros(2, device=device)
    for indices in iterate_batch_indices(dataset):
        batch = to_device(dataset.build_batch(indices), device)
        loss_sum = loss_sum + network.compute_loss(network.compute_embedding(batch), batch)
        target_count = target_count + batch.loss_weights.count_nonzero()
    return require_finite_loss(loss_sum / target_count)
