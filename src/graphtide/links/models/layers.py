"""Layers that every link model uses."""

from typing import NamedTuple

import torch
from jaxtyping import Float, Int
from torch import Tensor, nn

from graphtide.links.data.event_log import EventLog, NodeTable
from graphtide.links.data.scaling import AttributeSizes
from graphtide.runtime.jit import IntArray


class Attributes(NamedTuple):
    """The user's own feature columns of some events or nodes, scaled."""

    numbers: Float[Tensor, "rows numbers"]
    categories: Int[Tensor, "rows categories"]

    @classmethod
    def from_rows(cls, table: NodeTable | EventLog, rows: IntArray) -> Attributes:
        return cls(torch.from_numpy(table.numbers[rows]), torch.from_numpy(table.categories[rows]))


def create_embedding_table(code_count: int, *shape: int) -> nn.Parameter:
    """The weights of a one-hot input.

    They start at zero, so a code that is absent from training has no effect, and `code_count` does not shift the
    random initialization of other weights.
    """
    return nn.Parameter(torch.zeros(code_count, *shape))


class AttributeEncoder(nn.Module):
    """Adds a linear map of the attributes, with categories one-hot, to `rows`."""

    def __init__(self, sizes: AttributeSizes, width: int) -> None:
        super().__init__()
        self.numbers = nn.Linear(sizes.numbers, width, bias=False) if sizes.numbers else None
        self.categories = create_embedding_table(sizes.categories, width) if sizes.categories else None

    def forward(self, rows: Float[Tensor, "rows width"], attributes: Attributes) -> Float[Tensor, "rows width"]:
        if self.numbers is not None:
            rows = rows + self.numbers(attributes.numbers.to(rows.dtype))
        if self.categories is not None:
            rows = rows + nn.functional.embedding(attributes.categories, self.categories).sum(1)
        return rows
