"""The data loader and hooks that the two TGM models share."""

from collections.abc import Iterator

import torch
from tgm import DGBatch, DGraph
from tgm.data import DGData, DGDataLoader
from tgm.hooks import DGHook, HookManager, RecencyNeighborHook, StatefulHook
from torch import Tensor

from peers.neural_link_model import BATCH_SIZE, NeuralLinkModel


def build_neighbor_hook(node_count: int, neighbor_count: int) -> RecencyNeighborHook:
    """The hook's output rows are a batch's sources, then its destinations, then its negatives."""
    return RecencyNeighborHook(
        node_count,
        [neighbor_count],
        seed_nodes_keys=["edge_src", "edge_dst", "neg"],
        seed_times_keys=["edge_time", "edge_time", "neg_time"],
    )


def load_batches(model: NeuralLinkModel, events: slice, negatives: Tensor, *hooks: DGHook) -> Iterator[DGBatch]:
    # DGDataLoader indexes from the start of the storage even in a view, so each slice gets its own DGraph.
    edge_index = torch.stack([model.src[events], model.dst[events]], dim=1).int()
    graph = DGraph(DGData.from_raw(model.time[events], edge_index, model.messages[events]))
    manager = HookManager(keys=["span"])
    for hook in (_FixedNegativesHook(negatives), *hooks):
        manager.register("span", hook)
    with manager.configure_torch("span"):
        yield from DGDataLoader(graph, BATCH_SIZE, hook_manager=manager)


class _FixedNegativesHook(StatefulHook):
    requires = frozenset({"edge_time"})
    produces = frozenset({"neg", "neg_time"})

    def __init__(self, negatives: Tensor) -> None:
        self._batches = iter(negatives.int().split(BATCH_SIZE))

    def __call__(self, graph: DGraph, batch: DGBatch) -> DGBatch:
        batch.neg, batch.neg_time = next(self._batches), batch.edge_time
        return batch

    def reset_state(self) -> None:
        raise NotImplementedError("_FixedNegativesHook supports only one pass.")
