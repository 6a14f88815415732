"""`model="mlp"`: the head alone, on the pair features and the attributes. It has no memory and no attention."""

from typing import NamedTuple

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor

from graphtide.links.data.event_log import Pairs
from graphtide.links.models.base import InputSizes, LinkModel, Memory
from graphtide.links.models.head import HeadInputs
from graphtide.links.models.layers import AttributeEncoder, Attributes
from graphtide.links.settings import LinkSettings
from graphtide.links.state.stream_state import StreamState


class FeatureBatch(NamedTuple):
    """Attributes have two rows per pair: its source, then its destination."""

    relation: Int[Tensor, " pairs"]
    pair_features: Float[Tensor, "pairs features"]
    last_relations: Int[Tensor, "pairs keys"]
    node_attributes: Attributes
    last_event_attributes: Attributes
    has_event: Float[Tensor, "endpoints 1"]


class FeatureMLP(LinkModel[FeatureBatch, None]):
    def __init__(self, settings: LinkSettings, sizes: InputSizes) -> None:
        super().__init__(settings, sizes)
        self.node_encoder = AttributeEncoder(sizes.node_attributes, settings.width)
        self.event_encoder = AttributeEncoder(sizes.event_attributes, settings.width)
        self.head = self._build_head(2 * settings.width)
        self.head.feature_dropout.p = settings.dropout  # The pair features are its main input.

    @staticmethod
    def build_batch(state: StreamState, pairs: Pairs, block: None) -> FeatureBatch:
        log = state.graph.log
        has_attributes = bool(log.numbers.shape[1] + log.categories.shape[1])
        pairs, features, neighborhoods = state.query_pairs(pairs, expansion_depth=int(has_attributes))
        last_event, has_event = np.zeros(2 * pairs.size, np.int32), np.zeros(2 * pairs.size, bool)
        if has_attributes:
            first_slot = neighborhoods.pair_endpoints.ravel() * state.settings.hops
            has_event = neighborhoods.starts[first_slot + 1] > neighborhoods.starts[first_slot]
            last_event[has_event] = neighborhoods.half_edge[neighborhoods.starts[first_slot[has_event]]] // 2
        return FeatureBatch(
            relation=torch.from_numpy(pairs.relation.astype(np.int64)),
            pair_features=torch.from_numpy(features.compute_values()),
            last_relations=torch.from_numpy(features.last_relations),
            node_attributes=Attributes.from_rows(state.node_table, np.column_stack(pairs[:2]).ravel()),
            last_event_attributes=Attributes.from_rows(log, last_event),
            has_event=torch.from_numpy(has_event[:, None].astype(np.float32)),
        )

    def compute_head_inputs(self, memory: Memory, batch: FeatureBatch, updated: Tensor | None) -> HeadInputs:
        zeros = memory.after.new_zeros(len(batch.has_event), self.settings.width)
        endpoints = self.node_encoder(
            batch.has_event * self.event_encoder(zeros, batch.last_event_attributes), batch.node_attributes
        )
        embeddings = endpoints.view(len(batch.relation), -1)
        return HeadInputs(embeddings, batch.relation, batch.pair_features, batch.last_relations)

    def embed(self, memory: Memory, batch: FeatureBatch) -> Float[Tensor, "pairs hidden"]:
        """The head's first hidden layer. For the pair (node, node), it summarizes that node's activity."""
        return self.head.compute_hidden(self.compute_head_inputs(memory, batch, None))
