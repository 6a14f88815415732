"""A node's temporal embedding: attention by hop and relation (Eq. 8), then temporal attention (Eq. 9)."""

import torch
from jaxtyping import Float
from torch import Tensor, nn

from graphtide.links.models.htgraph.attention import AttentionQuery, pool_with_attention
from graphtide.links.models.htgraph.encoder import TIME_WIDTH
from graphtide.links.models.htgraph.inputs import NeighborGroups, Segments
from graphtide.links.models.layers import create_embedding_table
from graphtide.links.settings import LinkSettings

SEMANTIC_WIDTH = 8
LEAKY_SLOPE = 0.2


class SemanticAttention(nn.Module):
    """Eq. 8, around `centers`: the endpoints' own states. W is linear, so it is applied after the weighted sum."""

    def __init__(self, settings: LinkSettings, relation_count: int) -> None:
        super().__init__()
        width, group_type_count = settings.width, 2 * relation_count * settings.hops
        self.own_state = settings.own_state
        self.center_key = nn.Linear(width, 1)
        self.neighbor_key = create_embedding_table(group_type_count, 1, width)
        self.semantic_key = nn.Linear(width, SEMANTIC_WIDTH)
        self.group_embedding = create_embedding_table(group_type_count, SEMANTIC_WIDTH)
        self.semantic_query = nn.Parameter(torch.randn(SEMANTIC_WIDTH) / SEMANTIC_WIDTH)
        self.transform = nn.Linear(width, width, bias=False)

    def forward(
        self, states: Float[Tensor, "nodes width"], centers: Float[Tensor, "endpoints width"], groups: NeighborGroups
    ) -> Float[Tensor, "endpoints width"]:
        center_logits = self.center_key(centers).view(-1).index_select(0, groups.member_endpoint)
        node_level = AttentionQuery(self.neighbor_key, groups.group_type, center_logits, LEAKY_SLOPE)
        summaries = pool_with_attention(states, groups.members, node_level)
        keys = (self.semantic_key(summaries) + self.group_embedding.index_select(0, groups.group_type)).tanh()
        # The groups' logits are already computed, so they are passed as offsets, with a zero query vector.
        endpoint_count, width = centers.shape
        group_level = AttentionQuery(
            centers.new_zeros(1, 1, width), groups.group_type.new_zeros(endpoint_count), keys @ self.semantic_query
        )
        aggregated = self.transform(pool_with_attention(summaries, groups.per_endpoint, group_level))
        return torch.tanh(aggregated + centers if self.own_state else aggregated)


class TemporalAttention(nn.Module):
    """One layer of Eq. 9.

    A neighbor's row is its state plus a linear map of ē ‖ Φ(t - tᵢ). Each head is as wide as a row, so the key
    projection folds into `query` and the value projection into `merge`, and no row is multiplied by a matrix.
    """

    def __init__(self, settings: LinkSettings) -> None:
        super().__init__()
        width, heads = settings.width, settings.heads
        self.context = nn.Linear(width + TIME_WIDTH, width, bias=False)
        self.query = nn.Linear(width, heads * width)  # the bias represents the constant Φ(0)
        self.merge = nn.Linear((1 + heads) * width, width)

    def forward(
        self,
        centers: Float[Tensor, "endpoints width"],
        neighbors: Float[Tensor, "neighbors width"],
        contexts: Float[Tensor, "contexts _"],
        segments: Segments,
    ) -> Float[Tensor, "endpoints width"]:
        endpoint_count, width = centers.shape
        vectors = self.query(centers).view(endpoint_count, -1, width) / width**0.5
        query = AttentionQuery(vectors, torch.arange(endpoint_count, device=centers.device))
        attended = pool_with_attention(torch.cat((self.context(contexts), neighbors)), segments, query)
        return centers + torch.relu(self.merge(torch.cat((centers, attended), 1)))
