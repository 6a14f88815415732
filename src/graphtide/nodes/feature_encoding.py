"""Encoding of static node features as a sparse matrix: scaled numbers, one-hot categories and TF-IDF of text."""

from typing import Any, Self

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import BaseModel
lazy from scipy import sparse

from graphtide.data.node_features import NodeFeatures
from graphtide.data.snapshots import Snapshots
from graphtide.errors import InputError, format_option
from graphtide.runtime.jit import FloatArray

# At least this many non-negative columns that are mostly 0 are a bag of words, and are normalized together.
_MIN_BAG_COLUMNS, _MAX_BAG_DENSITY = 32, 0.5
_VECTOR_NORM = 3.0  # of a bag of words or a text, so that its L2 penalty suits that of a standardized column
_MAX_Z_SCORE = 3.0  # Beyond about this value, scaling is logarithmic.
_MAX_VOCABULARY_SIZE = 20_000
_MIN_NODE_COUNT = 2  # A value or word that only one node has cannot generalize.


class StringEncoding(BaseModel, frozen=True):
    column: str
    categories: tuple[str, ...]
    words: dict[str, float]
    """The inverse document frequency of each word. Empty unless values have several words."""

    @classmethod
    def fit(cls, column: str, values: pd.Series[str]) -> Self:
        words = _split_words(values).drop_duplicates()
        is_text = len(words) > 1.2 * values.count()
        counts = _count_frequent_values(words["word"] if is_text else words["word"][:0])
        weights = {str(word): 1 + float(np.log(values.count() / count)) for word, count in counts.items()}
        return cls(column=column, categories=tuple(_count_frequent_values(values).index), words=weights)

    @property
    def names(self) -> list[str]:
        return [f"{self.column}={name}" for name in self.categories] + [f"{self.column}: {w}" for w in self.words]

    def transform(self, values: pd.Series[str]) -> sparse.csr_array:
        one_hot = _count_pairs(np.arange(len(values)), values, self.categories, len(values))
        words = _split_words(values if self.words else values[:0])
        counts = _count_pairs(words["row"].to_numpy(), words["word"], tuple(self.words), len(values))
        counts.data = (1 + np.log(counts.data)) * np.array(list(self.words.values()))[counts.indices]
        return sparse.hstack([one_hot, _normalize_rows(counts)], "csr")


class FeatureEncoding(BaseModel, frozen=True):
    """Uses no labels or targets, so it is fitted on all nodes."""

    bag_columns: tuple[str, ...]
    scaled_columns: dict[str, tuple[float, float]]
    """The center and scale of each other numeric column."""
    nullable_columns: tuple[str, ...]
    """The scaled columns that also get an indicator of missing values."""
    strings: tuple[StringEncoding, ...]

    @classmethod
    def fit(cls, features: NodeFeatures) -> Self:
        numbers, names = features.numbers.tocsc(), np.array(features.numeric_columns, object)
        is_sparse = np.diff(numbers.indptr) < _MAX_BAG_DENSITY * len(features.nodes)
        is_bag = is_sparse & ((numbers < 0).sum(0) == 0)
        is_bag &= is_bag.sum() >= _MIN_BAG_COLUMNS
        columns = dict(zip(names[~is_bag], numbers[:, ~is_bag].T.toarray(), strict=True))
        return cls(
            bag_columns=tuple(names[is_bag]),
            scaled_columns={name: _compute_center_and_scale(values) for name, values in columns.items()},
            nullable_columns=tuple(name for name, values in columns.items() if np.isnan(values).any()),
            strings=tuple(StringEncoding.fit(str(name), values) for name, values in features.strings.items()),
        )

    @property
    def columns(self) -> tuple[str, ...]:
        """The columns of the node table."""
        return *self.bag_columns, *self.scaled_columns, *(encoding.column for encoding in self.strings)

    @property
    def names(self) -> list[str]:
        """A name for each column of the result of `transform`."""
        indicators = [f"{name} is missing" for name in self.nullable_columns]
        string_names = [name for encoding in self.strings for name in encoding.names]
        return [*self.bag_columns, *self.scaled_columns, *indicators, *string_names]

    def transform(self, snapshots: Snapshots) -> sparse.csr_array:
        """Return float32 of shape (snapshots.nodes, names). The row of a node without features is 0."""
        if snapshots.node_features is None:
            raise InputError(
                f"The model reads node features, but the graph has none. Pass {format_option('node_table')}."
            )
        features, bag_count = snapshots.node_features.select_columns(self.columns), len(self.bag_columns)
        if changed := sorted(set(features.strings.columns) ^ {encoding.column for encoding in self.strings}):
            raise InputError(f"The node feature {changed[0]!r} is numeric either here or in training, but not in both.")
        features = features.select_nodes(snapshots.nodes)
        bag, values = features.numbers[:, :bag_count], features.numbers[:, bag_count:].toarray()
        bag.data = np.nan_to_num(bag.data)
        center, scale = np.reshape(list(self.scaled_columns.values()), (-1, 2)).T
        with np.errstate(over="ignore"):
            scaled = _MAX_Z_SCORE * np.arcsinh(np.nan_to_num((values - center) / scale / _MAX_Z_SCORE))
        is_missing = np.isnan(values[:, np.isin(list(self.scaled_columns), self.nullable_columns)])
        blocks = [_normalize_rows(bag), sparse.csr_array(scaled), sparse.csr_array(is_missing)]
        blocks += [encoding.transform(features.strings[encoding.column]) for encoding in self.strings]
        matrix, codes = sparse.hstack(blocks, "coo", np.float32), snapshots.nodes.get_indexer(features.nodes)
        coordinates = codes[matrix.row].astype(np.int32), matrix.col.astype(np.int32)
        return sparse.csr_array((matrix.data, coordinates), (len(snapshots.nodes), matrix.shape[1]))


def _compute_center_and_scale(values: FloatArray) -> tuple[float, float]:
    """Use the mean and standard deviation without the outer percentiles, unless the rest is constant."""
    values = np.clip(values[~np.isnan(values)], -1e150, 1e150)
    for sample in (np.clip(values, *np.percentile(values, [1, 99])), values) if len(values) else ():
        if np.ptp(sample) and (scale := float(sample.std())):
            return float(sample.mean()), scale
    return float(values[0]) if len(values) else 0.0, 1.0


def _split_words(values: pd.Series[str]) -> pd.DataFrame:
    """Return the columns `row` and `word`. A word is a run of letters and digits, or one Chinese character."""
    text = pc.replace_substring_regex(pc.utf8_lower(pa.array(values, pa.large_string())), r"(\p{Han})", r" \1 ")
    lists = pc.split_pattern_regex(text, r"[^\pL\pM\pN_]+")
    words = pd.DataFrame({"row": np.asarray(pc.list_parent_indices(lists)), "word": pc.list_flatten(lists).to_pandas()})
    return words[words["word"] != ""]


def _count_frequent_values(values: pd.Series[str]) -> pd.Series[int]:
    counts = values.value_counts().sort_index().sort_values(ascending=False, kind="stable")
    return counts[counts >= _MIN_NODE_COUNT].iloc[:_MAX_VOCABULARY_SIZE]


def _count_pairs(rows: Any, values: pd.Series[str], vocabulary: tuple[str, ...], row_count: int) -> sparse.csr_array:
    codes = pd.Index(vocabulary, dtype="str").get_indexer(pd.Index(values))
    is_known = codes >= 0
    return sparse.csr_array((np.ones(is_known.sum()), (rows[is_known], codes[is_known])), (row_count, len(vocabulary)))


def _normalize_rows(matrix: sparse.csr_array) -> sparse.csr_array:
    with np.errstate(over="ignore"):
        norms = np.sqrt(matrix.power(2).sum(1))
    return sparse.diags_array(_VECTOR_NORM / np.where(norms > 0, norms, 1)) @ matrix
