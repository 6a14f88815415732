"""The link decoder: distance encoding and attention over the joint neighborhood (Eq. 10-13)."""

import torch
from jaxtyping import Float, Int
from torch import Tensor, nn

from graphtide.links.models.htgraph.attention import AttentionQuery, compute_attention_weights, pool_with_attention
from graphtide.links.models.htgraph.encoder import TIME_WIDTH, TimeEncoder
from graphtide.links.models.htgraph.inputs import Batch
from graphtide.links.models.layers import create_embedding_table
from graphtide.links.settings import LinkSettings

SIDES = 2


class JointAttention(nn.Module):
    """Eq. 10-12 and the weighted sum of Eq. 13.

    The layer over DE ‖ N is linear in each *occurrence* (side and hop) of a node. Nodes, endpoints and contexts are
    therefore projected once each, and a row is a sum of those projections.
    """

    def __init__(self, settings: LinkSettings, relation_count: int) -> None:
        super().__init__()
        width = settings.width
        self.phi = TimeEncoder(settings)
        distance = torch.randn(settings.hops + 1, SIDES, width) / 2
        self.distance = nn.Parameter(distance) if settings.distance_encoding else None
        self.relation = create_embedding_table(2 * relation_count, width)
        self.age = nn.Linear(TIME_WIDTH, SIDES * width, bias=False) if settings.decoder_ages else None
        self.endpoint = nn.Linear(width, width)
        self.neighbor = nn.Linear(width, width, bias=False)
        self.key = nn.Parameter(torch.randn(1, 1, width) / width**0.5)

    def forward(
        self, states: Float[Tensor, "nodes width"], endpoint_states: Float[Tensor, "endpoints width"], batch: Batch
    ) -> Float[Tensor, "pairs width"]:
        table, query = self._build_inputs(states, endpoint_states, batch)
        return pool_with_attention(table, batch.joint, query, apply_relu=True)

    def compute_weights(
        self, states: Tensor, endpoint_states: Tensor, batch: Batch
    ) -> tuple[Int[Tensor, " rows"], Float[Tensor, " rows"]]:
        """Each row's index into `batch.nodes`, and its attention weight."""
        table, query = self._build_inputs(states, endpoint_states, batch)
        last_terms = batch.joint.terms[batch.joint.row_starts[1:] - 1]
        weights = compute_attention_weights(table, batch.joint, query, apply_relu=True).weights[:, 0]
        return last_terms - (len(table) - len(states)), weights

    def _build_inputs(self, states: Tensor, endpoint_states: Tensor, batch: Batch) -> tuple[Tensor, AttentionQuery]:
        contexts, pair_count = batch.contexts, len(batch.relation)
        encoded = self.relation.index_select(0, contexts.relation)[:, None].expand(-1, SIDES, -1)
        if self.age is not None:
            encoded = encoded + self.age(self.phi(contexts.age)).view(encoded.shape)
        # Append a context for hop 0, the endpoint itself, which has no relation or age.
        encoded = nn.functional.pad(encoded, (0, 0, 0, 0, 0, 1))
        if self.distance is not None:
            encoded = encoded + self.distance.index_select(0, nn.functional.pad(contexts.hop, (0, 1)))
        table = torch.cat((encoded.flatten(0, 1), self.endpoint(endpoint_states), self.neighbor(states)))
        return table, AttentionQuery(self.key, batch.relation.new_zeros(pair_count))
