"""A graph and its node readings at evenly spaced times."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
lazy from scipy import sparse

from graphtide.data.edges import EdgeList, Edges, coalesce_edges
from graphtide.data.node_features import NodeFeatures
from graphtide.data.node_index import build_node_index, has_decimal_ids, union_node_indexes
from graphtide.data.schema import DEFAULT_NODE_TYPE, Clock, EventSchema, SnapshotColumns, SnapshotSchema
from graphtide.data.time_grid import TimeGrid
from graphtide.errors import InputError

Values = NDArray[np.float64]


@dataclass(frozen=True, eq=False, repr=False)
class Snapshots:
    schema: SnapshotSchema
    nodes: pd.MultiIndex
    """Each node's type and id, in an order that does not depend on the row order. A node's code is its position."""
    grid: TimeGrid
    first_step: int
    """The step of snapshot 0 on `grid`."""
    values: Values
    """Shape (snapshots, nodes, columns), with NaN for missing readings. There may be zero columns."""
    columns: tuple[str, ...]
    edges: Edges
    left_out: int = 0
    """The number of rows dropped because they had no node, source or destination."""
    node_features: NodeFeatures | None = None
    """The static features of a node table."""

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, span: slice) -> Snapshots:
        """A view of consecutive snapshots. It keeps all nodes, so node codes are unchanged."""
        if not isinstance(span, slice) or span.step not in (None, 1):
            raise TypeError("Snapshots supports only contiguous slices, such as snapshots[10:20].")
        start, stop, _ = span.indices(len(self))
        edges = self.edges.slice_snapshots(start, max(start, stop))
        return replace(self, first_step=self.first_step + start, values=self.values[span], edges=edges)

    def __repr__(self) -> str:
        parts = [f"{len(self):,} snapshots every {self.schema.step}"]
        if len(self):
            parts.append(" to ".join(self.grid.format_step(self.first_step + index) for index in (0, len(self) - 1)))
        parts.append(f"{len(self.nodes):,} nodes")
        parts.append(f"{len(self.edges.src):,} {'static' if self.edges.offsets is None else 'dated'} edges")
        parts.append(f"readings {list(self.columns)}" if self.columns else "no readings")
        if self.node_features is not None:
            parts.append(f"{len(self.node_features.columns):,} node features")
        if self.left_out:
            parts.append(f"rows left out: {self.left_out:,}")
        return f"Snapshots({', '.join(parts)})"

    @staticmethod
    def from_arrays(
        values: ArrayLike,
        src: ArrayLike,
        dst: ArrayLike,
        weight: ArrayLike | None = None,
        snapshot: ArrayLike | None = None,
        columns: Sequence[str] | None = None,
        node_features: ArrayLike | sparse.sparray | None = None,
    ) -> Snapshots:
        """Snapshots at the times 0 to T - 1, with the nodes "0" to "N - 1" in that order.

        Args:
            values: T x N x F readings with NaN for missing ones, or T x N for one column. F may be 0.
            src: Each edge's source, from 0 to N - 1.
            dst: Each edge's destination.
            weight: Each edge's weight. Default: 1.
            snapshot: Each edge's snapshot, from 0 to T - 1. Default: one static graph.
            columns: The F names. Default: "value" for one column, and "value_0" and so on for more.
            node_features: N x D static features, as an array or a SciPy sparse matrix, named "feature_0" and so on.
        """
        readings = _to_float_array("values", values)
        if readings.ndim not in (2, 3) or 0 in readings.shape[:2]:
            raise InputError(f"values has the shape {readings.shape}. Expected (snapshots, nodes, columns).")
        if np.isinf(readings).any():
            raise InputError("values contains an infinity. Use NaN for a missing reading.")
        readings = np.atleast_3d(readings)
        (length, node_count, width), edge_count = readings.shape, np.size(src)
        columns = (columns,) if isinstance(columns, str) else columns
        names = get_value_names(width) if columns is None else tuple(columns)
        if len(names) != width or len(set(names)) != width:
            raise InputError(f"columns must be {width} distinct names, one per column of values, not {list(names)}.")
        weights = np.ones(edge_count) if weight is None else _to_float_array("weight", weight)
        if weights.shape != (edge_count,) or not (np.isfinite(weights) & (weights >= 0)).all():
            raise InputError(f"weight must be {edge_count:,} finite, non-negative numbers, one per edge.")
        nodes = build_node_index(pd.DataFrame({"type": DEFAULT_NODE_TYPE, "id": np.arange(node_count)}))
        sources = _to_index_array("src", src, edge_count, node_count).astype(np.int32)
        destinations = _to_index_array("dst", dst, edge_count, node_count).astype(np.int32)
        steps = None if snapshot is None else _to_index_array("snapshot", snapshot, edge_count, length)
        edges = coalesce_edges([EdgeList(nodes, sources, destinations, weights, steps)], nodes, 0, length)
        # Later tables can be read with the default column names.
        optional = {"weight": None if weight is None else "weight", "edge_time": None if snapshot is None else "time"}
        mapping = SnapshotColumns.from_values(node="node", time="time", src="src", dst="dst", **optional)
        grid = TimeGrid(clock=Clock(kind="number"), origin=0, step=1)
        schema = SnapshotSchema(columns=mapping, clock=grid.clock, step=grid.format_duration())
        features = None if node_features is None else _convert_feature_matrix(node_features, nodes)
        return Snapshots(schema, nodes, grid, 0, readings, names, edges, node_features=features)


class Readings(NamedTuple):
    """The fields of `Snapshots` that describe readings, with their own node index."""

    nodes: pd.MultiIndex
    first_step: int
    values: Values
    columns: tuple[str, ...]

    @property
    def stop_step(self) -> int:
        return self.first_step + len(self.values)


def build_snapshots(
    columns: SnapshotColumns,
    grid: TimeGrid,
    readings: Readings | None,
    edges: EdgeList | None,
    left_out: int,
    event_schema: EventSchema | None = None,
    node_features: NodeFeatures | None = None,
) -> Snapshots:
    """Without `readings`, the snapshots span the steps of the edges, and include the nodes of `node_features`."""
    if readings is None:
        assert edges is not None
        start, stop = (0, 1) if edges.step is None else (int(edges.step.min()), int(edges.step.max()) + 1)
        grid.check_size(start, stop)
        table_nodes = edges.nodes[:0] if node_features is None else node_features.nodes
        readings = Readings(table_nodes, start, np.empty((stop - start, len(table_nodes), 0)), ())
    start, stop = readings.first_step, readings.stop_step
    edge_lists = [] if edges is None else [edges.to_undirected() if columns.undirected else edges]
    nodes = union_node_indexes([readings.nodes, *(part.nodes for part in edge_lists)])
    step, decimal_ids = columns.every or grid.format_duration(), has_decimal_ids(nodes)
    schema = SnapshotSchema(columns=columns, clock=grid.clock, step=step, decimal_ids=decimal_ids, events=event_schema)
    values = merge_readings([readings], nodes, grid, start, stop)
    graphs = coalesce_edges(edge_lists, nodes, start, stop)
    return Snapshots(schema, nodes, grid, start, values, readings.columns, graphs, left_out, node_features)


def merge_readings(parts: Sequence[Readings], nodes: pd.MultiIndex, grid: TimeGrid, start: int, stop: int) -> Values:
    """Reindex `parts` to `nodes` and the steps `start:stop`. Where two parts have a reading, the later part wins."""
    base = parts[0]
    if len(parts) == 1 and (base.first_step, base.stop_step) == (start, stop) and base.nodes.equals(nodes):
        return base.values
    grid.check_size(start, stop, len(nodes) * len(base.columns))
    values = np.full((stop - start, len(nodes), len(base.columns)), np.nan)
    for part in parts:
        if part.values.size:
            target, codes = values[part.first_step - start : part.stop_step - start], nodes.get_indexer(part.nodes)
            for column in range(len(base.columns)):
                new = part.values[:, :, column]
                if part is not base:
                    new = np.where(np.isnan(new), target[:, codes, column], new)
                target[:, codes, column] = new
    return values


def get_value_names(count: int) -> tuple[str, ...]:
    return ("value",) if count == 1 else tuple(f"value_{index}" for index in range(count))


def _convert_feature_matrix(matrix: ArrayLike | sparse.sparray, nodes: pd.MultiIndex) -> NodeFeatures:
    numbers = matrix if sparse.issparse(matrix) else _to_float_array("node_features", matrix)
    if len(shape := np.shape(numbers)) != 2 or shape[0] != len(nodes) or not shape[1]:
        raise InputError(f"node_features has the shape {shape}. Expected ({len(nodes)}, features).")
    csr_matrix = sparse.csr_array(numbers, dtype=np.float64, copy=True)
    if np.isinf(csr_matrix.data).any():
        raise InputError("node_features contains an infinity. Use NaN for a missing value.")
    names = tuple(f"feature_{index}" for index in range(shape[1]))
    return NodeFeatures(nodes, names, csr_matrix, pd.DataFrame(index=range(len(nodes))))


def _to_float_array(name: str, values: ArrayLike) -> Values:
    try:
        return np.asarray(values, np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} is not an array of numbers: {error}.") from None


def _to_index_array(name: str, values: ArrayLike, count: int, limit: int) -> NDArray[np.int64]:
    numbers = _to_float_array(name, values)
    if numbers.shape != (count,) or not ((numbers >= 0) & (numbers < limit) & (numbers == np.floor(numbers))).all():
        raise InputError(f"{name} must be {count:,} integers from 0 to {limit - 1:,}, one per edge.")
    return numbers.astype(np.int64)
