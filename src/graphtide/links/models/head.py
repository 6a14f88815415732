"""The stateless MLP that ends every link model: the last MLP of HT-Graph's Eq. 13."""

from typing import NamedTuple

import torch
from jaxtyping import Float, Int
from torch import Tensor, nn

from graphtide.links.features.decayed_counts import LAST_RELATION_COUNT
from graphtide.links.models.layers import create_embedding_table
from graphtide.links.settings import LinkSettings

OUTPUT_LAYER_WIDTH = 32
# Up to this many codes, a product with one-hot rows is faster than a lookup, above all in the backward pass.
_MAX_ONE_HOT_CODES = 64


class HeadInputs(NamedTuple):
    embeddings: Float[Tensor, "*pairs width"]  # computed by the model
    relation: Int[Tensor, " *pairs"]
    pair_features: Float[Tensor, "*pairs features"]
    last_relations: Int[Tensor, "*pairs keys"]


class LinkHead(nn.Module):
    def __init__(
        self, settings: LinkSettings, embedding_width: int, relation_count: int, feature_count: int, per_relation: bool
    ) -> None:
        super().__init__()
        width, last_relation_codes = settings.head_width, LAST_RELATION_COUNT * (relation_count + 1)
        self.input_width = embedding_width + feature_count
        self.dropout = nn.Dropout(settings.dropout)
        self.feature_dropout = nn.Dropout(0)
        self.embedding_projection = nn.Linear(embedding_width, width)
        self.relation = create_embedding_table(relation_count, width)
        self.feature_projection = nn.Linear(feature_count, width, bias=False) if feature_count else None
        self.last_relation = (
            create_embedding_table(last_relation_codes, width) if feature_count and per_relation else None
        )
        self.output_layers = nn.Sequential(
            nn.ReLU(), nn.Linear(width, OUTPUT_LAYER_WIDTH), nn.ReLU(), nn.Linear(OUTPUT_LAYER_WIDTH, 1)
        )

    def forward(self, inputs: HeadInputs) -> Float[Tensor, " pairs"]:
        logits: Tensor = self.output_layers(self.compute_hidden(inputs)).squeeze(1)
        return logits

    def compute_hidden(self, inputs: HeadInputs) -> Float[Tensor, "pairs hidden"]:
        hidden: Tensor = self.embedding_projection(self.dropout(inputs.embeddings.to(self.relation.dtype)))
        hidden = _add_embeddings(hidden, self.relation, inputs.relation[:, None])
        if self.feature_projection is not None:
            features = self.feature_dropout(inputs.pair_features.to(hidden.dtype))
            hidden = hidden.addmm_(features, self.feature_projection.weight.T)
        if self.last_relation is not None:
            hidden = _add_embeddings(hidden, self.last_relation, inputs.last_relations)
        return hidden

    def list_hidden_weights(self) -> list[list[Tensor]]:
        """The weights of both hidden layers. The first has one for the embeddings and one for the pair features."""
        projections = self.embedding_projection, self.feature_projection
        first_layer: list[Tensor] = [projection.weight for projection in projections if projection is not None]
        return [first_layer, [self.output_layers.get_parameter("1.weight")]]

    @torch.no_grad()
    def shift_inputs(self, offset: Float[Tensor, " input_width"]) -> None:
        """Change the bias so that inputs with `offset` subtracted give the same logits as the inputs did before."""
        self.embedding_projection.bias.add_(torch.cat(self.list_hidden_weights()[0], 1) @ offset)


def _add_embeddings(
    rows: Float[Tensor, "rows width"], table: Float[Tensor, "codes width"], codes: Int[Tensor, "rows keys"]
) -> Float[Tensor, "rows width"]:
    """Add the embedding of each of a row's `codes`. It may modify `rows`."""
    if len(table) > _MAX_ONE_HOT_CODES:
        return rows + table.index_select(0, codes.flatten()).view(*codes.shape, -1).sum(1)
    one_hot = rows.new_zeros(len(rows), len(table)).scatter_add_(1, codes, rows.new_ones(codes.shape))
    return rows.addmm_(one_hot, table)
