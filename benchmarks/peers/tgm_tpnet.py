"""TPNet (Lu et al., 2024) from TGM's classes, with its example's settings except `use_matrix`.

By default the example stores full walk matrices. Here they are randomly projected, as TGM advises for
large graphs: full matrices are about three times slower on uci, and grow with the square of the number of nodes.
"""

from collections.abc import Iterator

import torch
from tgm import DGBatch
from tgm.nn import LinkPredictor, RandomProjectionModule
from tgm.nn import TPNet as Encoder
from torch import Tensor, nn

from peers.neural_link_model import MESSAGE_WIDTH, NeuralLinkModel
from peers.tgm_loader import build_neighbor_hook, load_batches

NODE_WIDTH = 128  # Nodes without features get random ones.
TIME_WIDTH = 100
WIDTH = 172  # Of the embedding and the decoder.
NEIGHBOR_COUNT = 32
LAYER_COUNT = 2
DROPOUT = 0.1
WALK_HOP_COUNT = 2
WALK_DECAY = 1e-6  # Per second.
PROJECTION_FACTOR = 10


class TPNet(NeuralLinkModel[DGBatch]):
    def _build_modules(self) -> list[nn.Module]:
        # A padded neighbor has the id -1, which would index the last node's walks without an extra row.
        row_count = self.node_count + 1
        self.neighbors = build_neighbor_hook(self.node_count, NEIGHBOR_COUNT)
        self.node_features = torch.randn(row_count, NODE_WIDTH)
        self.walks = RandomProjectionModule(
            row_count,
            WALK_HOP_COUNT,
            WALK_DECAY,
            beginning_time=0,
            use_matrix=False,
            num_edges=self.train_end,
            dim_factor=PROJECTION_FACTOR,
        )
        self.encoder = Encoder(
            NODE_WIDTH, MESSAGE_WIDTH, TIME_WIDTH, WIDTH, NEIGHBOR_COUNT, LAYER_COUNT, DROPOUT, self.walks
        )
        self.decoder = LinkPredictor(WIDTH, hidden_dim=WIDTH)
        return [self.encoder, self.decoder]

    def _reset_state(self) -> None:
        self.walks.reset_random_projections()
        self.neighbors.reset_state()

    def _iterate_batches(self, events: slice, negatives: Tensor) -> Iterator[DGBatch]:
        return load_batches(self, events, negatives, self.neighbors)

    def _compute_logits(self, batch: DGBatch) -> Tensor:
        return torch.stack([self._compute_pair_logits(batch, "edge_dst"), self._compute_pair_logits(batch, "neg")])

    def _compute_pair_logits(self, batch: DGBatch, destination_key: str) -> Tensor:
        """Each endpoint's embedding depends on the other, so the sources are encoded again for the negatives."""
        rows = torch.cat([batch.seed_node_nbr_mask["edge_src"], batch.seed_node_nbr_mask[destination_key]])
        pairs = batch.seed_nids[0][rows].view(2, -1)
        neighbors = batch.nbr_nids[0][rows], batch.nbr_edge_time[0][rows], batch.nbr_edge_x[0][rows]
        return self.decoder(*self.encoder(self.node_features, pairs, batch.edge_time, *neighbors))

    def _update_state(self, batch: DGBatch) -> None:
        self.walks.update(batch.edge_src, batch.edge_dst, batch.edge_time)

    def _detach_state(self) -> None:
        """The walks have no gradients."""
