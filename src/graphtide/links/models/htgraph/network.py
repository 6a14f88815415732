"""HT-Graph: the blocks of the paper, composed."""

import torch
from jaxtyping import Float
from torch import Tensor, nn

from graphtide.links.models.base import InputSizes, LinkModel, Memory
from graphtide.links.models.head import HeadInputs
from graphtide.links.models.htgraph.batch_builder import build_batch
from graphtide.links.models.htgraph.block_builder import build_block
from graphtide.links.models.htgraph.decoder import JointAttention
from graphtide.links.models.htgraph.embedding import SemanticAttention, TemporalAttention
from graphtide.links.models.htgraph.encoder import EventEncoder
from graphtide.links.models.htgraph.inputs import Batch, Block
from graphtide.links.models.htgraph.memory import MemoryUpdater
from graphtide.links.models.layers import AttributeEncoder
from graphtide.links.settings import LinkSettings


class HTGraph(LinkModel[Batch, Block]):
    """The weights of HT-Graph. The memory is state, and is passed in."""

    build_batch = staticmethod(build_batch)
    build_block = staticmethod(build_block)

    def __init__(self, settings: LinkSettings, sizes: InputSizes) -> None:
        super().__init__(settings, sizes)
        self.node_features = AttributeEncoder(sizes.node_attributes, settings.width)
        self.events = EventEncoder(settings, sizes.relation_count, sizes.event_attributes)
        self.updater = MemoryUpdater(settings) if settings.memory else None
        self.semantic = SemanticAttention(settings, sizes.relation_count) if settings.semantic_attention else None
        self.temporal = nn.ModuleList(TemporalAttention(settings) for _ in range(settings.layers))
        self.joint = JointAttention(settings, sizes.relation_count) if settings.joint_neighborhood else None
        self.head = self._build_head((2 + settings.joint_neighborhood) * settings.width)

    def remember(self, memory: Memory, block: Block) -> Float[Tensor, "nodes width"]:
        """Update `memory` with a block. Pass the result with the next batch, so that the updater gets a gradient."""
        assert self.updater is not None
        senders = block.nodes[: len(block.message_starts) - 1]
        states = self.node_features(memory.after.index_select(0, senders), block.sender_attributes)
        updated: Tensor = self.updater(memory, block, states, self.events(block.contexts))
        return updated

    def compute_head_inputs(
        self, memory: Memory, batch: Batch, updated: Float[Tensor, "nodes width"] | None
    ) -> HeadInputs:
        states, endpoint_states = self._gather_states(memory, batch, updated)
        embeddings = self._embed_endpoints(states, endpoint_states, batch).flatten(1)
        if self.joint is not None:
            embeddings = torch.cat((embeddings, self.joint(states, endpoint_states, batch)), 1)
        return HeadInputs(embeddings, batch.relation, batch.pair_features, batch.last_relations)

    def embed(self, memory: Memory, batch: Batch) -> Float[Tensor, "pairs width"]:
        """z of each pair's source (Eq. 9)."""
        return self._embed_endpoints(*self._gather_states(memory, batch, None), batch)[:, 0]

    def compute_neighbor_attention(self, memory: Memory, batch: Batch) -> dict[int, float]:
        """The softmax weights of Eq. 13."""
        if self.joint is None:
            return {}
        rows, weights = self.joint.compute_weights(*self._gather_states(memory, batch, None), batch)
        return dict(zip(batch.nodes[rows].tolist(), weights.tolist(), strict=True))

    def _gather_states(self, memory: Memory, batch: Batch, updated: Tensor | None) -> tuple[Tensor, Tensor]:
        """Memory plus encoded attributes, for the batch's nodes and for its endpoints."""
        if updated is None:
            states = memory.after.index_select(0, batch.nodes)
        else:
            states = torch.cat((updated, memory.after.index_select(0, batch.nodes[len(updated) :])))
        states = self.node_features(states, batch.node_attributes)
        return states, states.index_select(0, batch.endpoint_node)

    def _embed_endpoints(self, states: Tensor, endpoint_states: Tensor, batch: Batch) -> Float[Tensor, "pairs 2 width"]:
        embeddings = endpoint_states if self.semantic is None else self.semantic(states, endpoint_states, batch.groups)
        contexts = self.events(batch.contexts)
        for layer in self.temporal:
            neighbors = embeddings if self.settings.embed_neighbors else states
            embeddings = layer(embeddings, neighbors, contexts, batch.temporal)
        return embeddings.index_select(0, batch.pair_endpoints.flatten()).view(len(batch.pair_endpoints), 2, -1)
