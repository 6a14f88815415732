"""Columns of inputs, with the names of the groups by which a prediction is explained."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from graphtide.runtime.jit import FloatArray


class FeatureBlock(NamedTuple):
    groups: list[str]  # one per column
    values: FloatArray  # [rows, columns]

    @classmethod
    def from_slots(cls, groups: Sequence[str], values: FloatArray) -> FeatureBlock:
        """`values` has the shape [rows, groups, columns per group]."""
        row_count, group_count, width = values.shape
        return cls([group for group in groups for _ in range(width)], values.reshape(row_count, group_count * width))

    @classmethod
    def concatenate(cls, blocks: Sequence[FeatureBlock]) -> FeatureBlock:
        values = np.concatenate([block.values for block in blocks], axis=1, dtype=np.float32)
        return cls([group for block in blocks for group in block.groups], values)
