"""Converting attribute columns to the scaled numbers and category codes that a model reads."""

from bisect import bisect_left
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
from pydantic import BaseModel

from graphtide.runtime.jit import FloatArray, IntArray

_CHUNK_VALUES = 1 << 20
# Selecting several columns of a data frame at once costs as much as selecting this many one by one.
_MAX_SEPARATE_COLUMNS = 32


class AttributeSizes(NamedTuple):
    numbers: int = 0
    categories: int = 0  # summed over all categorical columns


class FeatureScaler(BaseModel, frozen=True):
    """Fitted on training rows only, and never updated."""

    numbers: dict[str, tuple[float, float]]
    """Each numeric column's center and scale."""
    categories: dict[str, tuple[str, ...]]
    """Each categorical column's values. One extra code represents a missing or unseen value."""

    @classmethod
    def fit(cls, frame: pd.DataFrame) -> Self:
        numbers, categories = {}, {}
        for name in frame.columns:
            values = frame[name].dropna()
            if isinstance(values.dtype, pd.CategoricalDtype):
                categories[name] = tuple(sorted(values.unique()))
            else:
                # Medians, because outliers in amounts and counts would dominate a mean and a standard deviation.
                center = float(values.median()) if len(values) else 0.0
                deviations = (values[values != center] - center).abs()
                numbers[name] = center, float(deviations.median()) if len(deviations) else 1.0
        return cls(numbers=numbers, categories=categories)

    @property
    def sizes(self) -> AttributeSizes:
        return AttributeSizes(2 * len(self.numbers), sum(len(values) + 1 for values in self.categories.values()))

    def transform(self, frame: pd.DataFrame) -> tuple[FloatArray, IntArray]:
        """A scaled value and a missing flag per numeric column, and indices into one table of all categories."""
        numbers = np.empty((len(frame), 2 * len(self.numbers)), np.float32)
        if self.numbers:
            names, (centers, scales) = list(self.numbers), np.array(list(self.numbers.values())).T
            # All columns at once, since there may be thousands, but in chunks of rows, to bound the float64 scratch.
            chunk_rows = 1 + _CHUNK_VALUES // len(names)
            for start in range(0, len(frame), chunk_rows):
                rows = slice(start, start + chunk_rows)
                scaled = np.arcsinh((_select_numbers(frame, names, rows) - centers) / scales)
                numbers[rows, ::2], numbers[rows, 1::2] = (
                    np.nan_to_num(scaled, posinf=0, neginf=0),
                    ~np.isfinite(scaled),
                )
        codes, offset = np.empty((len(frame), len(self.categories)), np.int32), 0
        for column, (name, values) in enumerate(self.categories.items()):
            categorical = pd.Categorical(frame[name].array)
            indices = [_find_category(values, value) for value in categorical.categories.tolist()]
            codes[:, column] = offset + 1 + np.array([*indices, -1])[categorical.codes]
            offset += len(values) + 1
        return numbers, codes

    def encode_missing(self, row_count: int) -> tuple[FloatArray, IntArray]:
        """What `transform` gives for rows whose values are all missing."""
        offsets = np.cumsum([0, *(len(values) + 1 for values in self.categories.values())], dtype=np.int32)[:-1]
        return np.tile(np.array([0, 1], np.float32), (row_count, len(self.numbers))), np.tile(offsets, (row_count, 1))


def _select_numbers(frame: pd.DataFrame, names: list[str], rows: slice) -> FloatArray:
    if len(names) <= _MAX_SEPARATE_COLUMNS:
        return np.column_stack([frame[name].to_numpy(np.float64)[rows] for name in names])
    return (frame if frame.columns.tolist() == names else frame[names]).iloc[rows].to_numpy(np.float64)


def _find_category(sorted_values: tuple[str, ...], value: str) -> int:
    index = bisect_left(sorted_values, value)
    return index if sorted_values[index : index + 1] == (value,) else -1
