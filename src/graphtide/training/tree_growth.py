"""One regression tree of histogram gradient boosting, grown best-first as in LightGBM (Ke et al. 2017)."""

from typing import NamedTuple

import numpy as np

from graphtide.runtime.jit import FloatArray, IntArray, inner_kernel
from graphtide.runtime.simd import load_row, prefetch_row, store_row, zero_row

# The columns of a tree's nodes. A leaf has the feature LEAF. A row goes to the left if its value is <= the threshold.
FEATURE, LEFT, RIGHT = range(3)
LEAF = -1
BIN_COUNT, MAX_LEAVES, L2_PENALTY = 64, 12, 10
_MAX_NODES = 2 * MAX_LEAVES - 1
# The columns of a row's statistics, and so of a histogram. The fourth pads them to one SIMD vector.
_GRADIENT, _HESSIAN, _COUNT = range(3)
_LANES = (0,) * 4
_PREFETCH_ROWS, _CACHE_LINE_BYTES = 8, 64


class _Nodes(NamedTuple):
    """Each array has a row per node. The split is the best one, even if the node is still a leaf."""

    links: IntArray  # [nodes, 3]
    row_ranges: IntArray  # [nodes, 2]: the node's slice of the row permutation
    histograms: FloatArray  # [nodes, sampled features * BIN_COUNT, 4]
    gains: FloatArray
    split_features: IntArray
    split_bins: IntArray
    leaf_values: FloatArray


class TreeGrower:
    """Bins `features` at their quantiles once. They must be finite."""

    def __init__(self, features: FloatArray, min_leaf_size: int) -> None:
        self._thresholds = np.array([_compute_thresholds(column) for column in features.T], np.float32)
        self._bins, self._min_leaf_size = np.empty(features.shape, np.uint8), min_leaf_size
        self._statistics = np.ones((len(features), len(_LANES)), np.float32)
        _assign_bins(np.require(features, np.float32, ("C", "W")), self._thresholds, self._bins)

    def grow_tree(
        self, gradients: FloatArray, hessians: FloatArray, features: IntArray
    ) -> tuple[IntArray, FloatArray, FloatArray]:
        """Split only on `features`. Return the nodes, each node's threshold or Newton step, and each row's step."""
        self._statistics[:, _GRADIENT], self._statistics[:, _HESSIAN] = gradients, hessians
        nodes = _Nodes(
            np.full((_MAX_NODES, 3), LEAF, np.int32),
            np.zeros((_MAX_NODES, 2), np.int64),
            np.empty((_MAX_NODES, len(features) * BIN_COUNT, len(_LANES)), np.float32),
            np.zeros(_MAX_NODES),
            np.zeros(_MAX_NODES, np.int64),
            np.zeros(_MAX_NODES, np.int64),
            np.zeros(_MAX_NODES),
        )
        rows, steps = np.tile(np.arange(len(gradients), dtype=np.uint32), (2, 1)), np.empty(len(gradients), np.float32)
        arguments = self._bins, self._statistics, features.astype(np.uint32), self._min_leaf_size
        count = _grow_nodes(*arguments, nodes, rows[0], rows[1], steps)
        thresholds = self._thresholds[nodes.split_features, nodes.split_bins]
        values = np.where(nodes.links[:, FEATURE] == LEAF, nodes.leaf_values, thresholds)
        return nodes.links[:count], values[:count], steps


def _compute_thresholds(column: FloatArray) -> FloatArray:
    """The midpoint between each of BIN_COUNT quantiles and the next greater value. The last one is the maximum."""
    values = np.sort(column)
    quantiles = values[np.arange(BIN_COUNT) * (len(values) - 1) // (BIN_COUNT - 1)]
    midpoints: FloatArray = quantiles / 2 + values.take(values.searchsorted(quantiles, "right"), mode="clip") / 2
    return midpoints


@inner_kernel
def _assign_bins(features: FloatArray, thresholds: FloatArray, bins: IntArray) -> None:
    for row in range(features.shape[0]):
        for feature in range(features.shape[1]):
            value, index, step = features[row, feature], np.uint64(0), np.uint64(BIN_COUNT // 2)
            while step:  # A binary search without branches
                index += step * np.uint64(value > thresholds[feature, index + step - np.uint64(1)])
                step >>= np.uint64(1)
            bins[row, feature] = index


@inner_kernel
def _grow_nodes(
    bins: IntArray,
    statistics: FloatArray,
    features: IntArray,
    min_leaf_size: int,
    nodes: _Nodes,
    rows: IntArray,
    right_rows: IntArray,
    steps: FloatArray,
) -> int:
    """Return the number of nodes. `right_rows` is a scratch buffer."""
    ranges, node_count, parent, smaller, larger = nodes.row_ranges, 1, 0, 0, 0
    ranges[0, 1] = len(rows)
    while True:
        # Only the smaller child's rows are read. Its sibling's histogram is the rest of their parent's.
        histogram = nodes.histograms[smaller]
        _build_histogram(bins, statistics, features, rows[ranges[smaller, 0] : ranges[smaller, 1]], histogram)
        if node_count > 1:
            sibling, total = nodes.histograms[larger], nodes.histograms[parent]
            for index in range(len(histogram)):
                store_row(sibling, index, load_row(total, index, _LANES) - load_row(histogram, index, _LANES))
        for node in range(max(node_count - 2, 0), node_count):
            _find_best_split(nodes, node, features, min_leaf_size)
        for node in range(node_count):
            parent = node if nodes.gains[node] > nodes.gains[parent] else parent
        if node_count == _MAX_NODES or nodes.gains[parent] <= 0:
            break

        start, stop, feature, right_count = ranges[parent, 0], ranges[parent, 1], nodes.split_features[parent], 0
        middle, left, right = start, node_count, node_count + 1
        for index in range(start, stop):  # A stable partition keeps the reads of `bins` in ascending order.
            row = rows[index]
            is_right = int(bins[row, feature] > nodes.split_bins[parent])
            rows[middle], right_rows[right_count] = row, row
            middle, right_count = middle + 1 - is_right, right_count + is_right
        for index in range(right_count):
            rows[middle + index] = right_rows[index]
        ranges[left, 0], ranges[left, 1], ranges[right, 0], ranges[right, 1] = start, middle, middle, stop
        nodes.links[parent, FEATURE], nodes.links[parent, LEFT], nodes.links[parent, RIGHT] = feature, left, right
        smaller, larger = (left, right) if middle - start < right_count else (right, left)
        nodes.gains[parent], node_count = 0, node_count + 2
    for node in range(node_count):
        if nodes.links[node, FEATURE] == LEAF:
            for index in range(ranges[node, 0], ranges[node, 1]):
                steps[rows[index]] = nodes.leaf_values[node]
    return node_count


@inner_kernel
def _build_histogram(
    bins: IntArray, statistics: FloatArray, features: IntArray, rows: IntArray, out: FloatArray
) -> None:
    for index in range(len(out)):
        store_row(out, index, zero_row(out, _LANES))
    for position in range(len(rows)):
        for offset in range(0, bins.shape[1] + _CACHE_LINE_BYTES - 1, _CACHE_LINE_BYTES):
            prefetch_row(bins, rows[min(position + _PREFETCH_ROWS, len(rows) - 1)], offset)
        values, row_bins = load_row(statistics, rows[position], _LANES), bins[rows[position]]
        for slot in range(len(features)):
            index = slot * BIN_COUNT + row_bins[features[slot]]
            store_row(out, index, load_row(out, index, _LANES) + values)


@inner_kernel
def _find_best_split(nodes: _Nodes, node: int, features: IntArray, min_leaf_size: int) -> None:
    """Also set the node's leaf value. Its gain stays 0 if no split lowers the loss."""
    histogram, gradient, hessian = nodes.histograms[node], 0.0, 0.0
    for index in range(BIN_COUNT):
        gradient, hessian = gradient + histogram[index, _GRADIENT], hessian + histogram[index, _HESSIAN]
    nodes.leaf_values[node] = -gradient / (hessian + L2_PENALTY)
    max_count = nodes.row_ranges[node, 1] - nodes.row_ranges[node, 0] - min_leaf_size
    best_score = leaf_score = gradient * gradient / (hessian + L2_PENALTY)
    for slot in range(len(features)):
        left_gradient, left_hessian, left_count = 0.0, 0.0, 0.0
        for index in range(BIN_COUNT - 1):
            entry = np.uint64(slot * BIN_COUNT + index)
            left_gradient += histogram[entry, _GRADIENT]
            left_hessian += histogram[entry, _HESSIAN]
            left_count += histogram[entry, _COUNT]
            score = left_gradient**2 / (left_hessian + L2_PENALTY)
            score += (gradient - left_gradient) ** 2 / (hessian - left_hessian + L2_PENALTY)
            if score > best_score and histogram[entry, _COUNT] and min_leaf_size <= left_count <= max_count:
                best_score, nodes.split_features[node], nodes.split_bins[node] = score, features[slot], index
    nodes.gains[node] = best_score - leaf_score
