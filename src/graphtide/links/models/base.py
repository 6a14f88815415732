"""The protocol of a link model. To add a model, subclass `LinkModel` and list it in `factory.py`."""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple

from jaxtyping import Float
from torch import Tensor, nn

from graphtide.links.data.encoding import Encoding
from graphtide.links.data.event_log import Pairs
from graphtide.links.data.scaling import AttributeSizes
from graphtide.links.features.pair_features import list_feature_names
from graphtide.links.models.head import HeadInputs, LinkHead
from graphtide.links.settings import LinkSettings
from graphtide.links.state.stream_state import StreamState


class InputSizes(NamedTuple):
    """The sizes that come from the data. No weight is specific to a node."""

    relation_count: int
    per_relation: bool  # whether the pair features include counts within the pair's relation
    feature_names: list[str]
    event_attributes: AttributeSizes
    node_attributes: AttributeSizes

    @classmethod
    def from_encoding(cls, encoding: Encoding, settings: LinkSettings) -> InputSizes:
        per_relation = encoding.typed and settings.relations
        return cls(
            len(encoding.relations) if settings.relations else 1,
            per_relation,
            list_feature_names(per_relation) if settings.statistics else [],
            encoding.event_scaler.sizes,
            encoding.node_scaler.sizes,
        )

    @property
    def has_attributes(self) -> bool:
        return any((*self.event_attributes, *self.node_attributes))


class Memory(NamedTuple):
    """Each node's memory after and before its last event (M⁺ and M⁻). Only a restarter's training needs `before`."""

    after: Float[Tensor, "nodes width"]
    before: Float[Tensor, "nodes width"] | None = None

    @property
    def tensors(self) -> dict[str, Tensor]:
        return {name: tensor for name, tensor in self._asdict().items() if tensor is not None}

    def copy_padded(self, node_count: int) -> Memory:
        """A copy with zeros for new nodes."""
        return Memory(*(nn.functional.pad(rows, (0, 0, 0, node_count - len(rows))) for rows in self.tensors.values()))


class LinkModel[Batch, Block](nn.Module, ABC):
    """The weights of a link model. The stream state and the memory are passed in.

    `Batch` and `Block` are named tuples of tensors. They are built on the CPU, possibly on a prefetch thread, so the
    `build_*` methods must not read weights. A model needs `Block` only if `settings.has_memory`.
    """

    head: LinkHead  # A subclass assigns it from `_build_head`.

    def __init__(self, settings: LinkSettings, sizes: InputSizes) -> None:
        super().__init__()
        self.settings, self.sizes = settings, sizes

    @staticmethod
    @abstractmethod
    def build_batch(state: StreamState, pairs: Pairs, block: Block | None) -> Batch:
        """Call `state.query_pairs`, and index its result. `block` is the one that has just closed, if any."""

    @abstractmethod
    def compute_head_inputs(self, memory: Memory, batch: Batch, updated: Tensor | None) -> HeadInputs: ...

    @abstractmethod
    def embed(self, memory: Memory, batch: Batch) -> Tensor:
        """An embedding of each pair's source."""

    def forward(self, memory: Memory, batch: Batch, updated: Tensor | None = None) -> Float[Tensor, " pairs"]:
        """A logit for each pair. `updated` is the result of `remember` for the block that precedes `batch`."""
        logits: Tensor = self.head(self.compute_head_inputs(memory, batch, updated))
        return logits

    def empty_memory(self, nodes: int, dual: bool = False) -> Memory:
        """Zeros for M⁺, and for M⁻ too if `dual`."""
        return Memory(*(self.head.relation.new_zeros(nodes, self.settings.width) for _ in range(1 + dual)))

    @staticmethod
    def build_block(state: StreamState, events: range) -> Any:
        """The input of `remember` for `events`, the last committed ones. Its `nodes` are the rows to be written."""
        raise NotImplementedError

    def remember(self, memory: Memory, block: Block) -> Tensor:
        """Update `memory` in place. Returns the written rows, still in the autograd graph."""
        raise NotImplementedError

    def compute_neighbor_attention(self, memory: Memory, batch: Batch) -> dict[int, float]:
        """For a batch of one pair, the attention weight of each neighbor, if the model has such weights."""
        return {}

    def _build_head(self, embedding_width: int) -> LinkHead:
        sizes = self.sizes
        return LinkHead(
            self.settings, embedding_width, sizes.relation_count, len(sizes.feature_names), sizes.per_relation
        )
