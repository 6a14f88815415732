"""Readings in units that suit a network."""

from collections.abc import Sequence
from typing import Self

import numpy as np
from pydantic import BaseModel

from graphtide.data.snapshots import Snapshots
from graphtide.errors import InputError
from graphtide.nodes.columns import column_of
from graphtide.runtime.jit import FloatArray

# In units of the scale. It leaves float32 room for a window's sums and ratios.
_LARGEST = 1e30


class Scaler(BaseModel, frozen=True):
    """Each column's mean and mean absolute deviation over the training snapshots. All nodes share them."""

    columns: tuple[str, ...]
    center: tuple[float, ...]
    scale: tuple[float, ...]
    negative: tuple[bool, ...]
    """Whether the column ever went below 0. Counts and speeds do not, so their forecasts stop there."""

    @classmethod
    def fit(cls, training: Sequence[Snapshots], columns: Sequence[str]) -> Self:
        centers, scales, negative = [], [], []
        for name in columns:
            values = np.concatenate([column_of(part, name).ravel() for part in training])
            values = values[~np.isnan(values)]
            if not len(values):
                raise InputError(f"The column {name!r} has no readings in the training span. Leave it out.")
            negative.append(bool(values.min() < 0))
            with np.errstate(over="ignore", invalid="ignore"):
                centers.append(float(values.mean()))
                scales.append(float(np.abs(values - centers[-1]).mean()) if np.ptp(values) else 1.0)
            if not np.isfinite([centers[-1], scales[-1]]).all():
                raise _too_large(name, values[np.abs(values).argmax()])
        return cls(columns=tuple(columns), center=tuple(centers), scale=tuple(scales), negative=tuple(negative))

    def transform(self, snapshots: Snapshots) -> FloatArray:
        """Missing readings stay NaN."""
        scaled = np.empty((len(snapshots), len(snapshots.nodes), len(self.columns)), np.float32)
        for place, (name, center, scale) in enumerate(zip(self.columns, self.center, self.scale, strict=True)):
            column, reach = column_of(snapshots, name), _LARGEST * scale
            if (beyond := (column > center + reach) | (column < center - reach)).any():
                step, node = np.argwhere(beyond)[0]
                where = f" for node {snapshots.nodes[node][1]!r} at {snapshots.grid.format_step(snapshots.first_step + step)}"
                raise _too_large(name, column[step, node], where)
            scaled[..., place] = (column - center) / scale
        return scaled

    def restore(self, scaled: FloatArray) -> FloatArray:
        """Real units for the first few columns, which lie along the last axis."""
        count = scaled.shape[-1]
        real: FloatArray = scaled * np.array(self.scale[:count]) + np.array(self.center[:count])
        return real


def _too_large(name: str, reading: float, where: str = "") -> InputError:
    return InputError(
        f"The column {name!r} reads {reading:g}{where}, which is too large to compute with. "
        "Correct it, or leave it empty if it marks a missing reading."
    )
