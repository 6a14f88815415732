"""Top-k baselines: recent popularity, repeats, item-kNN and EASE. Each yields its lists for several settings."""

from collections.abc import Callable, Iterator
from functools import cache, cached_property, partial

import numpy as np
import pandas as pd
import torch
lazy from scipy import sparse

from graphtide.links.data.event_log import EventLog
from graphtide.links.list_report import LIST_LENGTH
from graphtide.links.ranking.ranker import compute_ranks, sort_in_groups
from graphtide.links.ranking.signals import select_largest
from graphtide.runtime.jit import BoolArray, FloatArray, IntArray, inner_kernel

NO_NODE, _MIN_SCORE = -1, np.finfo(np.float32).tiny
# As fractions of the number of events.
_HALF_LIVES = 0.003, 0.02, 0.1, 1.0
# The baselines rank this many of the recently popular items, since their matrices are quadratic in them.
_MAX_ITEMS = 3000
_EASE_PENALTIES, _KNN_SHRINKAGE, _KNN_NEIGHBORS = (100, 1000), 10, 100

# A setting's function gives the lists, [sources, LIST_LENGTH], without or with `new_only`.
type ListFunction = Callable[[bool], IntArray]


class BaselineData:
    """The events before a cutoff, as matrices of `sources` by nodes."""

    def __init__(
        self,
        log: EventLog,
        sources: IntArray,
        is_candidate: BoolArray,
        node_types: IntArray,
        allows_types: BoolArray,
        relation_weights: FloatArray,
        max_ease_items: int,
    ) -> None:
        """`allows_types` is indexed by a source's and a destination's node type."""
        self._node_types, self._allows_types = node_types, allows_types
        self._log, self._sources, self._is_candidate = log, sources, is_candidate
        self._ages, self._weights = np.linspace(1, 0, log.size), relation_weights[log.relation]
        rows = pd.Index(sources).get_indexer(pd.Index(log.src))
        self._own_events = np.flatnonzero(rows >= 0)
        self._own_pairs = rows[self._own_events], log.dst[self._own_events]
        self.compute_popularity, self.build_counts = cache(self._compute_popularity), cache(self._build_counts)
        self._has_self_loops = bool((log.src == log.dst).any())
        popularity = np.where(is_candidate, self.compute_popularity(0.1), -1)
        self.items = np.argsort(-popularity, kind="stable")[: min(_MAX_ITEMS, int(is_candidate.sum()))]
        self.ease_item_count = min(max_ease_items, len(self.items))

    def _compute_popularity(self, half_life: float) -> FloatArray:
        return np.bincount(self._log.dst, self._weights * np.exp2(-self._ages / half_life), len(self._is_candidate))

    def _build_counts(self, half_life: float) -> sparse.csr_array:
        values = self._weights[self._own_events] * np.exp2(-self._ages[self._own_events] / half_life)
        shape = len(self._sources), len(self._is_candidate)
        return sparse.csr_array((values.astype(np.float32), self._own_pairs), shape)

    @cached_property
    def gram_matrix(self) -> FloatArray:
        """The number of sources that each two of `items` share."""
        entries = np.ones(self._log.size, np.float32), (self._log.src, self._log.dst)
        matrix = sparse.csr_array(entries, (len(self._is_candidate),) * 2)[:, self.items].sign()
        gram: FloatArray = (matrix.T @ matrix).toarray()
        return gram

    @cached_property
    def _is_allowed(self) -> tuple[BoolArray, BoolArray]:
        """By source and item, without and with `new_only`."""
        is_allowed = self._allows_types[:, self._node_types[self.items]][self._node_types[self._sources]]
        is_allowed &= (self.items != self._sources[:, None]) | self._has_self_loops
        rows, columns = self._own_pairs[0], pd.Index(self.items).get_indexer(pd.Index(self._own_pairs[1]))
        is_new = is_allowed.copy()
        is_new[rows[columns >= 0], columns[columns >= 0]] = False
        return np.ascontiguousarray(is_allowed), is_new

    def select_top(self, scores: FloatArray, new_only: bool) -> IntArray:
        """The lists of `scores`, [sources, items] or [items]. It may omit the last items."""
        top = _select_columns(np.atleast_2d(scores), LIST_LENGTH, self._is_allowed[new_only])
        return np.append(self.items, NO_NODE)[top]

    def prepend_repeats(self, half_life: float, lists: IntArray) -> IntArray:
        """Each source's own destinations by decayed count, followed by its row of `lists`."""
        counts, types = self.build_counts(half_life).tocoo(), self._node_types
        is_allowed = self._allows_types[types[self._sources[counts.row]], types[counts.col]]
        is_allowed &= self._is_candidate[counts.col] & (counts.data > 0)
        order = np.flatnonzero(is_allowed)[sort_in_groups(counts.row[is_allowed], counts.data[is_allowed])]
        ranks, own = compute_ranks(counts.row[order]), np.full_like(lists, NO_NODE)
        top = order[ranks < LIST_LENGTH]
        own[counts.row[top], ranks[ranks < LIST_LENGTH]] = counts.col[top]
        merged = np.hstack((own, np.where((lists[:, :, None] == own[:, None]).any(2), NO_NODE, lists)))
        return np.take_along_axis(merged, np.argsort(merged == NO_NODE, 1, kind="stable")[:, :LIST_LENGTH], 1)


def _select_columns(scores: FloatArray, count: int, is_allowed: BoolArray) -> IntArray:
    """For each row of `is_allowed`, the `count` columns with the highest scores, padded with -1.

    `scores` may have one row for all. Scores that are not positive tie, and `is_allowed` may have no columns.
    """
    top, columns = np.empty((len(is_allowed), count), np.int64), np.arange(scores.shape[1], dtype=np.int32)
    _fill_columns(np.maximum(scores, _MIN_SCORE, dtype=np.float32, order="C"), columns, is_allowed, top)
    return top


@inner_kernel
def _fill_columns(scores: FloatArray, columns: IntArray, is_allowed: BoolArray, out: IntArray) -> None:
    for row in range(len(out)):
        size = select_largest(scores[row % len(scores)], out.shape[1], columns, is_allowed[row], out[row])
        out[row, size:] = -1


def _iterate_popularity(data: BaselineData) -> Iterator[ListFunction]:
    return (partial(data.select_top, data.compute_popularity(half_life)[data.items]) for half_life in _HALF_LIVES)


def _iterate_repeats(data: BaselineData) -> Iterator[ListFunction]:
    """Recent popularity fills the rest of a list."""
    popular = cache(partial(data.select_top, data.compute_popularity(0.02)[data.items]))

    def list_repeats(half_life: float, new_only: bool) -> IntArray:
        return popular(True) if new_only else data.prepend_repeats(half_life, popular(False))

    return (partial(list_repeats, half_life) for half_life in _HALF_LIVES)


def _iterate_item_knn(data: BaselineData) -> Iterator[ListFunction]:
    @cache
    def compute_weights() -> FloatArray:
        degrees = np.sqrt(data.gram_matrix.diagonal())
        cosines: FloatArray = data.gram_matrix / (np.outer(degrees, degrees) + _KNN_SHRINKAGE)
        neighbors = _select_columns(cosines, min(_KNN_NEIGHBORS, len(cosines)), np.empty((len(cosines), 0), bool))
        weights = np.zeros_like(cosines)
        np.put_along_axis(weights, neighbors, np.take_along_axis(cosines, neighbors, 1), 1)
        return weights

    return _iterate_item_model(data, compute_weights)


def _iterate_ease(data: BaselineData) -> Iterator[ListFunction]:
    """EASE (Steck 2019): ridge regression of each item on the others."""

    @cache
    def compute_weights(penalty: float) -> FloatArray:
        count = data.ease_item_count
        matrix = torch.tensor(data.gram_matrix[:count, :count]).T  # LAPACK's layout, and the same matrix.
        matrix.diagonal().add_(penalty)
        precision = torch.cholesky_inverse(torch.linalg.cholesky(matrix)).T
        return precision.div_(-precision.diagonal()).fill_diagonal_(0).numpy()

    for penalty in _EASE_PENALTIES:
        yield from _iterate_item_model(data, partial(compute_weights, penalty))


def _iterate_item_model(data: BaselineData, compute_weights: Callable[[], FloatArray]) -> Iterator[ListFunction]:
    """The settings are the decay of a source's profile, and the exponent of each item's trend."""
    recent = data.compute_popularity(0.02)[data.items]
    trend = (recent / (data.compute_popularity(np.inf)[data.items] + 1e-9)).astype(np.float32)
    tie_breaks = (1e-6 * recent / (recent.max(initial=0) + 1e-9)).astype(np.float32)

    @cache
    def compute_affinities(half_life: float) -> FloatArray:
        weights = compute_weights()  # of the most popular items, or of all
        affinities: FloatArray = data.build_counts(half_life)[:, data.items[: len(weights)]].sqrt() @ weights
        return affinities

    def list_items(half_life: float, exponent: float, new_only: bool) -> IntArray:
        count = compute_affinities(half_life).shape[1]
        return data.select_top(compute_affinities(half_life) * trend[:count] ** exponent + tie_breaks[:count], new_only)

    return (partial(list_items, half_life, exponent) for half_life in (0.1, 1.0) for exponent in (0, 0.5, 1))


BASELINES: dict[str, Callable[[BaselineData], Iterator[ListFunction]]] = {
    "recent popularity": _iterate_popularity,
    "repeats": _iterate_repeats,
    "item-kNN": _iterate_item_knn,
    "EASE": _iterate_ease,
}
