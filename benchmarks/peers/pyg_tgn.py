"""TGN (Rossi et al., 2020) from PyTorch Geometric's classes, with its example's settings.

The timed loops do only what the model needs: batches are tensor slices rather than loader output.
"""

from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch_geometric.nn import TGNMemory, TransformerConv
from torch_geometric.nn.models.tgn import IdentityMessage, LastAggregator, LastNeighborLoader

from peers.neural_link_model import BATCH_SIZE, MESSAGE_WIDTH, NeuralLinkModel

WIDTH = 100  # Of the memory, the time encoding and the embedding.
NEIGHBOR_COUNT = 10
HEAD_COUNT = 2
DROPOUT = 0.1


class Batch(NamedTuple):
    src: Tensor
    dst: Tensor
    time: Tensor
    messages: Tensor
    negatives: Tensor


class TGN(NeuralLinkModel[Batch]):
    def _build_modules(self) -> list[nn.Module]:
        self.node_to_row = torch.empty(self.node_count, dtype=torch.long, device=self.device)
        self.neighbors = LastNeighborLoader(self.node_count, size=NEIGHBOR_COUNT, device=self.device)
        message = IdentityMessage(MESSAGE_WIDTH, WIDTH, WIDTH)
        self.memory = TGNMemory(self.node_count, MESSAGE_WIDTH, WIDTH, WIDTH, message, LastAggregator())
        self.attention = TransformerConv(
            WIDTH, WIDTH // HEAD_COUNT, heads=HEAD_COUNT, dropout=DROPOUT, edge_dim=WIDTH + MESSAGE_WIDTH
        )
        self.source_layer = nn.Linear(WIDTH, WIDTH)
        self.destination_layer = nn.Linear(WIDTH, WIDTH)
        self.output = nn.Sequential(nn.ReLU(), nn.Linear(WIDTH, 1))
        return [self.memory, self.attention, self.source_layer, self.destination_layer, self.output]

    def _reset_state(self) -> None:
        self.memory.reset_state()
        self.neighbors.reset_state()

    def _iterate_batches(self, events: slice, negatives: Tensor) -> Iterator[Batch]:
        columns = self.src[events], self.dst[events], self.time[events], self.messages[events], negatives
        return map(Batch._make, zip(*(column.split(BATCH_SIZE) for column in columns), strict=True))

    def _compute_logits(self, batch: Batch) -> Tensor:
        destinations = torch.stack([batch.dst, batch.negatives])
        nodes, edges, events = self.neighbors(torch.cat([batch.src, destinations.flatten()]).unique())
        self.node_to_row[nodes] = torch.arange(len(nodes), device=self.device)

        states, updated_at = self.memory(nodes)
        time_deltas = (updated_at[edges[0]] - self.time[events]).float()
        edge_features = torch.cat([self.memory.time_enc(time_deltas), self.messages[events]], dim=1)
        embeddings = self.attention(states, edges, edge_features)

        source_hidden = self.source_layer(embeddings[self.node_to_row[batch.src]])
        destination_hidden = self.destination_layer(embeddings[self.node_to_row[destinations]])
        return self.output(source_hidden + destination_hidden).squeeze(-1)

    def _update_state(self, batch: Batch) -> None:
        self.memory.update_state(batch.src, batch.dst, batch.time, batch.messages)
        self.neighbors.insert(batch.src, batch.dst)

    def _detach_state(self) -> None:
        self.memory.detach()
