"""The dual node memory and its updater (Eq. 4-7)."""

import torch
from jaxtyping import Float, Int
from torch import Tensor, nn

from graphtide.links.models.base import Memory
from graphtide.links.models.htgraph.encoder import TIME_WIDTH
from graphtide.links.models.htgraph.inputs import Block
from graphtide.links.settings import LinkSettings


class MemoryUpdater(nn.Module):
    def __init__(self, settings: LinkSettings) -> None:
        super().__init__()
        width = settings.width
        self.update = nn.GRUCell(3 * width + TIME_WIDTH, width)
        self.propagate = nn.GRUCell(width, width) if settings.propagation else None

    def forward(
        self,
        memory: Memory,
        block: Block,
        states: Float[Tensor, "senders width"],
        contexts: Float[Tensor, "contexts _"],
    ) -> Float[Tensor, "nodes width"]:
        """Update `memory` in place. Returns the new M⁺ of `block.nodes`, still in the autograd graph.

        `states` are the senders' M⁺ plus their encoded attributes.
        """
        old = memory.after.index_select(0, block.nodes)
        sender_count = len(states)
        # Eq. 4, 5: a message is a concatenation, so each part is averaged separately.
        partners = _average_segments(states, block.message_partner, block.message_starts)
        events = _average_segments(contexts, block.message_context, block.message_starts)
        updated = self.update(torch.cat((states, partners, events), 1), old[:sender_count])  # Eq. 6
        after = self._propagate_update(updated, old, block)
        memory.after.index_copy_(0, block.nodes, after.detach())
        if memory.before is not None:
            with torch.no_grad():
                before = self._propagate_update(old[:sender_count], memory.before.index_select(0, block.nodes), block)
            memory.before.index_copy_(0, block.nodes, before)
        return after

    def _propagate_update(self, senders: Tensor, old: Tensor, block: Block) -> Float[Tensor, "nodes width"]:
        """The senders' new states, then the receivers', each updated from the mean of its senders' old ones (Eq. 7)."""
        if self.propagate is None:
            return senders
        messages = _average_segments(old[: len(senders)], block.propagation_sender, block.propagation_starts)
        return torch.cat((senders, self.propagate(messages, old[len(senders) :])))


def _average_segments(table: Tensor, rows: Int[Tensor, " rows"], starts: Int[Tensor, " segments_plus_one"]) -> Tensor:
    return nn.functional.embedding_bag(rows, table, starts, mode="mean", include_last_offset=True)
