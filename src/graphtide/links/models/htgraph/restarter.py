"""Restarters: estimates of M⁺ and M⁻ from a few past events (Eq. 15-18), distilled from the encoder (Eq. 19)."""

from abc import ABC, abstractmethod

import torch
from jaxtyping import Float
from torch import Tensor, nn

from graphtide.links.models.base import InputSizes, Memory
from graphtide.links.models.htgraph.attention import AttentionQuery, pool_with_attention
from graphtide.links.models.htgraph.embedding import SemanticAttention
from graphtide.links.models.htgraph.encoder import TIME_WIDTH, EventEncoder
from graphtide.links.models.htgraph.inputs import HISTORY_LENGTH, NodeHistories
from graphtide.links.models.layers import AttributeEncoder
from graphtide.links.settings import LinkSettings

HIDDEN_WIDTH = 64


class Restarter(nn.Module, ABC):
    """Shares no weights with the encoder, so the distillation loss cannot change the encoder."""

    @abstractmethod
    def forward(self, histories: NodeHistories) -> Memory:
        """The estimated memory of `histories.nodes`."""

    @torch.no_grad()
    def restore_memory(self, memory: Memory, histories: NodeHistories) -> None:
        for part, estimate in zip(memory.tensors.values(), self(histories), strict=False):
            part.index_copy_(0, histories.nodes, estimate)

    def compute_loss(self, memory: Memory, histories: NodeHistories) -> Float[Tensor, ""]:
        """The distillation loss (Eq. 19)."""
        targets = [part.index_select(0, histories.nodes) for part in memory.tensors.values()]
        return nn.functional.mse_loss(torch.cat(self(histories)), torch.cat(targets), reduction="sum")


class ZeroRestarter(Restarter):
    """Resets the memory to zero: the baseline for the other restarters."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.width = width

    def forward(self, histories: NodeHistories) -> Memory:
        return Memory(*torch.zeros(2, len(histories.nodes), self.width, device=histories.nodes.device))


class StaticRestarter(Restarter):
    """TIGER's static restarter: two time-independent vectors per node, stored as offsets from two shared vectors."""

    def __init__(self, width: int, node_count: int) -> None:
        super().__init__()
        self.shared = nn.Parameter(torch.zeros(2, 1, width))
        self.table = nn.Parameter(torch.zeros(2, node_count, width))

    def forward(self, histories: NodeHistories) -> Memory:
        return Memory(*(self.shared + self.table.index_select(1, histories.nodes)))


class HistoryEncoder(nn.Module):
    """Eq. 16, 17: one Transformer layer over a node's latest events, with the newest as the query.

    The layer over xᵢ is computed as the sum of its parts, and each head is as wide as a token, as in Eq. 9.
    """

    def __init__(self, settings: LinkSettings, sizes: InputSizes) -> None:
        super().__init__()
        width, heads = settings.width, settings.heads
        self.events = EventEncoder(settings, sizes.relation_count, sizes.event_attributes)
        self.context = nn.Linear(width + TIME_WIDTH, width)
        self.position = nn.Parameter(torch.randn(HISTORY_LENGTH, width) / 4)  # position embeddings
        self.own, self.partner = (AttributeEncoder(sizes.node_attributes, width) for _ in range(2))
        self.query, self.merge = nn.Linear(width, heads * width), nn.Linear(heads * width, width)
        self.norm, self.feed_forward = nn.LayerNorm(width), _build_mlp(width, width)

    def forward(
        self, histories: NodeHistories
    ) -> tuple[Float[Tensor, "sequences width"], Float[Tensor, "sequences width"]]:
        """Each sequence's encoding, and its newest token."""
        sequence_count, width = len(histories.newest), self.position.shape[1]
        zeros = self.position.new_zeros(len(histories.attributes.numbers), width)
        contexts = self.context(self.events(histories.contexts))
        table = torch.cat((contexts, self.position, self.partner(zeros, histories.attributes)))
        newest = table.index_select(0, histories.newest.flatten()).view(sequence_count, -1, width).sum(1)
        newest = newest + self.own(zeros, histories.attributes)[:sequence_count]
        vectors = self.query(newest).view(sequence_count, -1, width) / width**0.5
        query = AttentionQuery(vectors, torch.arange(sequence_count, device=table.device))
        states = newest + self.merge(pool_with_attention(table, histories.sequences, query, apply_relu=True))
        return states + self.feed_forward(self.norm(states)), newest


class SequenceRestarter(Restarter):
    """Eq. 18 without Eq. 15."""

    def __init__(self, settings: LinkSettings, sizes: InputSizes) -> None:
        super().__init__()
        self.history = HistoryEncoder(settings, sizes)
        self.update = _build_mlp(2 * settings.width, settings.width)

    def forward(self, histories: NodeHistories) -> Memory:
        states, newest = self.history(histories)
        before = self.estimate_before(states, histories)
        return Memory(self.update(torch.cat((before, newest[: len(before)]), 1)), before)

    def estimate_before(
        self, states: Float[Tensor, "sequences width"], histories: NodeHistories
    ) -> Float[Tensor, "nodes width"]:
        return states[: len(histories.nodes)]


class NeighborRestarter(SequenceRestarter):
    """Eq. 15 and 18. A neighbor has no memory at a restart either, so its encoded history is used instead."""

    def __init__(self, settings: LinkSettings, sizes: InputSizes) -> None:
        super().__init__(settings, sizes)
        self.neighbors = SemanticAttention(settings.model_copy(update={"own_state": False}), sizes.relation_count)

    def estimate_before(
        self, states: Float[Tensor, "sequences width"], histories: NodeHistories
    ) -> Float[Tensor, "nodes width"]:
        own_states = super().estimate_before(states, histories)
        aggregated: Tensor = self.neighbors(states, own_states, histories.groups)
        return own_states + aggregated


def build_restarter(settings: LinkSettings, sizes: InputSizes, node_count: int) -> Restarter | None:
    match settings.restarter:
        case "zero":
            return ZeroRestarter(settings.width)
        case "static":
            return StaticRestarter(settings.width, node_count)
        case "sequence":
            return SequenceRestarter(settings, sizes)
        case "neighbor":
            return NeighborRestarter(settings, sizes)
    return None


def _build_mlp(input_width: int, output_width: int) -> nn.Sequential:
    return nn.Sequential(nn.Linear(input_width, HIDDEN_WIDTH), nn.ReLU(), nn.Linear(HIDDEN_WIDTH, output_width))
