"""A cache of each window's tensors. Building them takes a third of a training step, and every epoch would repeat it."""

import numpy as np
import torch
from torch import Tensor

from graphtide.nodes.forecasting.inputs.dataset import ForecastDataset
from graphtide.nodes.models.idgnn.adjacency import WindowAdjacency
from graphtide.nodes.models.idgnn.network import Batch
from graphtide.nodes.models.step_decoder import DecoderInputs
from graphtide.runtime.jit import IntArray

MAX_CACHE_BYTES = 400 * 2**20
_WINDOW_AXES = *[0] * 7, 1, 0, 2  # of the tensors that `_list_tensors` returns


class WindowCache:
    """A `WindowDataset` that is filled on demand. If not all windows fit, it caches none: few would be read twice."""

    def __init__(self, dataset: ForecastDataset) -> None:
        self._dataset, self.node_count = dataset, dataset.node_count
        self._is_cached = np.zeros(len(dataset), bool)
        self._tensors: list[tuple[Tensor, int]] = []  # with their window axes
        self._constants: tuple[Tensor, ...] = ()  # the decoder's inputs that all windows share

    def __len__(self) -> int:
        return len(self._dataset)

    def build_batch(self, indices: IntArray) -> Batch:
        if len(missing := indices[~self._is_cached[indices]]):
            batch = self._dataset.build_batch(missing)
            if sum(tensor.nbytes for tensor in _list_tensors(batch)) // len(missing) * len(self) > MAX_CACHE_BYTES:
                return batch
            self._store_batch(missing, batch)
        features, static, graph_indices, skip, shared, targets, weights, *decoder_tensors = (
            tensor.index_select(axis, torch.from_numpy(indices)) for tensor, axis in self._tensors
        )
        adjacency = WindowAdjacency(self._dataset.graphs, graph_indices)
        decoder_inputs = DecoderInputs._make((*decoder_tensors, *self._constants)) if decoder_tensors else None
        return Batch(features, static, adjacency, skip, shared, targets, weights, decoder_inputs=decoder_inputs)

    def _store_batch(self, indices: IntArray, batch: Batch) -> None:
        tensors = _list_tensors(batch)
        if not self._tensors:
            self._constants = (batch.decoder_inputs or ())[3:]
            for tensor, axis in zip(tensors, _WINDOW_AXES, strict=False):
                self._tensors.append(
                    (tensor.new_empty(*tensor.shape[:axis], len(self), *tensor.shape[axis + 1 :]), axis)
                )
        for (cached, axis), tensor in zip(self._tensors, tensors, strict=True):
            cached.index_copy_(axis, torch.from_numpy(indices), tensor)
        self._is_cached[indices] = True


def _list_tensors(batch: Batch) -> tuple[Tensor, ...]:
    inputs = batch.features, batch.static_features, batch.adjacency.graph_indices, batch.skip_features
    return *inputs, batch.global_features, batch.targets, batch.loss_weights, *(batch.decoder_inputs or ())[:3]
