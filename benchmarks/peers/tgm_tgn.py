"""TGN (Rossi et al., 2020) from TGM's classes, with its examples' settings.

Attention edges point from the neighbors to the node, as in the paper. TGM's link examples reverse them,
which leaks the later events of a batch into an event's score.
"""

from collections.abc import Iterator

import torch
from tgm import DGBatch
from tgm.constants import PADDED_NODE_ID
from tgm.hooks import DeduplicationHook
from tgm.nn import LinkPredictor, TGNMemory
from tgm.nn.encoder import GraphAttentionEmbedding, IdentityMessage, LastAggregator
from torch import Tensor, nn

from peers.neural_link_model import MESSAGE_WIDTH, NeuralLinkModel
from peers.tgm_loader import build_neighbor_hook, load_batches

WIDTH = 100  # Of the memory, the time encoding, the embedding and the decoder.
NEIGHBOR_COUNT = 10


class TGN(NeuralLinkModel[DGBatch]):
    def _build_modules(self) -> list[nn.Module]:
        self.neighbors = build_neighbor_hook(self.node_count, NEIGHBOR_COUNT)
        message = IdentityMessage(MESSAGE_WIDTH, WIDTH, WIDTH)
        self.memory = TGNMemory(self.node_count, MESSAGE_WIDTH, WIDTH, WIDTH, message, LastAggregator())
        self.attention = GraphAttentionEmbedding(WIDTH, WIDTH, MESSAGE_WIDTH, self.memory.time_enc)
        self.decoder = LinkPredictor(WIDTH, hidden_dim=WIDTH)
        return [self.memory, self.attention, self.decoder]

    def _reset_state(self) -> None:
        self.memory.reset_state()
        self.neighbors.reset_state()

    def _iterate_batches(self, events: slice, negatives: Tensor) -> Iterator[DGBatch]:
        return load_batches(self, events, negatives, self.neighbors, DeduplicationHook())

    def _compute_logits(self, batch: DGBatch) -> Tensor:
        neighbors, seeds = batch.nbr_nids[0], batch.global_to_local(batch.seed_nids[0]).long()
        is_neighbor = neighbors != PADDED_NODE_ID
        centers = seeds[:, None].expand_as(neighbors)[is_neighbor]
        edges = torch.stack([batch.global_to_local(neighbors[is_neighbor]).long(), centers])

        states, updated_at = self.memory(batch.unique_nids)
        embeddings = self.attention(
            states, updated_at, edges, batch.nbr_edge_time[0][is_neighbor], batch.nbr_edge_x[0][is_neighbor]
        )
        sources, *destinations = embeddings[seeds].chunk(3)
        return torch.stack([self.decoder(sources, targets) for targets in destinations])

    def _update_state(self, batch: DGBatch) -> None:
        self.memory.update_state(batch.edge_src, batch.edge_dst, batch.edge_time, batch.edge_x)

    def _detach_state(self) -> None:
        self.memory.detach()
