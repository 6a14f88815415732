"""The label-free inputs of a classifier. Several graphs are padded to one size, and form one disconnected graph."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import sparse

from graphtide.data.edges import Edges
from graphtide.data.snapshots import Snapshots
from graphtide.errors import InputError, format_option
from graphtide.nodes.classification.adjacency import Adjacency
from graphtide.nodes.classification.encoding import ClassificationEncoding
from graphtide.runtime.jit import FloatArray, IntArray

PERIOD_COUNT = 4
READING_STATISTICS = "mean", "deviation", "last", "missing"
_RECENCY_DECAY = 6.0  # The oldest edges have exp(-6) times the weight of the newest.


@dataclass(frozen=True)
class GraphInputs:
    """A row is a node of one graph: graph index * node_count + node code."""

    node_count: int
    features: sparse.csr_array
    """The encoded node features, and then the READING_STATISTICS of each column of the readings."""
    structure: FloatArray
    """[rows, columns]: degrees, times of activity and the node type."""
    adjacency: Adjacency
    window_features: FloatArray
    """[graphs, positions, nodes, columns]: readings, indicators of missing readings, and degrees."""
    window_edges: Edges
    """One snapshot for each graph and position."""

    @classmethod
    def from_snapshots(cls, graphs: Sequence[Snapshots], encoding: ClassificationEncoding) -> Self:
        if not encoding.merges_snapshots and (min_length := min(map(len, graphs))) < encoding.window:
            raise InputError(
                f"The model reads {encoding.window} snapshots, but a graph has {min_length}. "
                f"Give more snapshots, or train with a smaller {format_option('window')}."
            )
        node_count = max(len(graph.nodes) for graph in graphs)
        readings = np.full((len(graphs), encoding.window, node_count, len(encoding.scaler.columns)), np.nan, np.float32)
        type_codes = np.full((len(graphs), node_count), -1)
        for index, graph in enumerate(graphs):
            if encoding.scaler.columns:
                readings[index, :, : len(graph.nodes)] = encoding.scaler.transform(graph[-encoding.window :])
            for code, name in enumerate(encoding.node_types if len(encoding.node_types) > 1 else ()):
                type_codes[index, : len(graph.nodes)][graph.nodes.get_level_values("type") == name] = code

        features = sparse.csr_array(_summarize_readings(readings))
        if encoding.features is not None:
            blocks = [encoding.features.transform(graph) for graph in graphs]
            for block in blocks:
                block.resize(node_count, block.shape[1])
            features = sparse.hstack([sparse.vstack(blocks), features], "csr")
        src, dst, weight, times = _list_all_edges(graphs, node_count)
        adjacency = _build_adjacency(src, dst, weight, times, type_codes.size)
        structure = _compute_structure(adjacency, np.append(src, dst), np.tile(times, 2), encoding)
        if len(encoding.node_types) > 1:
            structure = np.hstack([structure, type_codes.reshape(-1, 1) == np.arange(len(encoding.node_types))])

        if encoding.merges_snapshots:
            positions = src // node_count * encoding.window + (times * encoding.window).astype(np.int64)
            edges = _merge_edges(src % node_count, dst % node_count, weight, positions, readings.shape[:3])
        else:
            edges = _concatenate_edges([graph[-encoding.window :] for graph in graphs])
        degrees = _compute_log_degrees(edges, node_count).reshape(*readings.shape[:3], -1)
        window_features = np.concatenate((np.nan_to_num(readings), np.isnan(readings), degrees), -1, dtype=np.float32)
        return cls(node_count, features, structure, adjacency, window_features, edges)


def has_directed_edges(graph: Snapshots) -> bool:
    edges, shape = graph.edges, (len(graph.nodes),) * 2
    matrix = sparse.csr_array((np.ones(len(edges.src), bool), (edges.dst, edges.src)), shape)
    return bool((matrix != matrix.T).nnz)


def _summarize_readings(readings: FloatArray) -> FloatArray:
    """Return [rows, columns * READING_STATISTICS]."""
    is_missing, values = np.isnan(readings), np.nan_to_num(readings).clip(-1e6, 1e6)
    counts = np.maximum((~is_missing).sum(1), 1)
    mean = values.sum(1) / counts
    deviation = (np.abs(values - mean[:, None]) * ~is_missing).sum(1) / counts
    summary = 3 * np.arcsinh(np.stack([mean, deviation, values[:, -1], is_missing.mean(1)], -1) / 3)
    return summary.reshape(len(readings) * readings.shape[2], -1).astype(np.float32)


def _list_all_edges(graphs: Sequence[Snapshots], node_count: int) -> tuple[IntArray, IntArray, FloatArray, FloatArray]:
    """Return source rows, destination rows, weights and times, without self-loops.

    The time of an edge is its quantile among the edges of its graph, so that periods have similar numbers of edges.
    """
    parts = []
    for index, (src, dst, weight, offsets) in enumerate(graph.edges for graph in graphs):
        offsets = np.array([0, len(src)]) if offsets is None else offsets
        times = np.repeat((offsets[:-1] + offsets[1:]) / max(2 * len(src), 1), np.diff(offsets))
        first_row = np.int64(index * node_count)
        parts.append([column[src != dst] for column in (first_row + src, first_row + dst, weight, times)])
    src, dst, weight, times = map(np.concatenate, zip(*parts, strict=True))
    return src, dst, weight, times


def _build_adjacency(src: IntArray, dst: IntArray, weight: FloatArray, times: FloatArray, row_count: int) -> Adjacency:
    incoming, recent = (
        sparse.csr_array((values, (dst, src)), (row_count, row_count))
        for values in (weight, np.sqrt(weight) * np.exp(_RECENCY_DECAY * (times - 1)))
    )
    return Adjacency(incoming, incoming.T.tocsr(), recent + recent.T)


def _compute_structure(
    adjacency: Adjacency, endpoints: IntArray, times: FloatArray, encoding: ClassificationEncoding
) -> FloatArray:
    matrices = (adjacency.incoming, adjacency.outgoing)[: 1 + encoding.is_directed]
    row_count, degrees = adjacency.incoming.shape[0], np.diff(adjacency.undirected.indptr)
    mean_weight = adjacency.undirected.sum(1) / np.maximum(degrees, 1)
    columns = [np.log1p(np.diff(matrix.indptr)) for matrix in matrices]
    columns.append(np.log(np.where(degrees > 0, mean_weight, mean_weight.max(initial=0) or 1)))
    edge_counts = np.maximum(np.bincount(endpoints, minlength=row_count), 1)
    for period in range(PERIOD_COUNT):
        is_in_period = (times * PERIOD_COUNT).astype(np.int64) == period
        columns.append(np.bincount(endpoints, is_in_period, row_count) / edge_counts)
    for reduction, initial in ((np.minimum, 1.0), (np.maximum, 0.0)):
        reduction.at(extreme_times := np.full(row_count, initial), endpoints, times)
        columns.append(extreme_times)
    structure = np.stack(columns, 1)
    if encoding.is_transductive and degrees.any():
        # By the graph's own statistics, because degrees grow as edges are appended.
        connected = structure[degrees > 0]
        structure = ((structure - connected.mean(0)) / np.maximum(connected.std(0), 0.05)).clip(-5, 5)
    return structure.astype(np.float32)


def _merge_edges(src: IntArray, dst: IntArray, weight: FloatArray, positions: IntArray, shape: Sequence[int]) -> Edges:
    """Sum the edges of each position, in both directions. `shape` is (graphs, window, nodes)."""
    position_count, node_count = shape[0] * shape[1], shape[2]
    coordinates = np.tile(positions, 2) * node_count + np.append(dst, src), np.append(src, dst)
    matrix = sparse.csr_array((np.tile(weight, 2), coordinates), (position_count * node_count, node_count))
    rows, columns = (indices.astype(np.int64) for indices in matrix.tocoo().coords)
    offsets = matrix.indptr[::node_count].astype(np.int64)
    return Edges(columns.astype(np.int32), (rows % node_count).astype(np.int32), np.sqrt(matrix.data), offsets)


def _concatenate_edges(graphs: Sequence[Snapshots]) -> Edges:
    """Concatenate the edges of every snapshot of every graph. Static edges are repeated per snapshot."""
    columns, edge_counts = [], []
    for graph in graphs:
        src, dst, weight, starts = graph.edges
        columns.append([np.tile(column, len(graph) if starts is None else 1) for column in (src, dst, weight)])
        edge_counts.append(np.full(len(graph), len(src)) if starts is None else np.diff(starts))
    src, dst, weight = map(np.concatenate, zip(*columns, strict=True))
    return Edges(src, dst, weight, np.append(0, np.concatenate(edge_counts).cumsum()))


def _compute_log_degrees(edges: Edges, node_count: int) -> FloatArray:
    """Return the in-degree and out-degree per snapshot and node."""
    assert edges.offsets is not None
    first_rows = np.arange(len(edges.offsets)) * node_count
    edge_rows = np.repeat(first_rows[:-1], np.diff(edges.offsets))
    degrees = [np.bincount(edge_rows + nodes, minlength=first_rows[-1]) for nodes in (edges.dst, edges.src)]
    return np.log1p(np.stack(degrees, -1)) / 2
