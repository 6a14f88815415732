"""Adapters from other libraries' event streams to tables. They use duck typing, and import none of those libraries."""

import re
from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from graphtide.errors import InputError
from graphtide.io.names import TIME_NAMES, normalize_name
from graphtide.io.sources import TableSource, is_table_source
from graphtide.io.table import ArrayTable, ObjectTable, Table


class TemporalData(Protocol):
    src: Any
    dst: Any


class NetworkXGraph(Protocol):
    def is_multigraph(self) -> Any: ...


class TgbDataset(Protocol):
    @property
    def eval_metric(self) -> str: ...


class TemporalSignal(Protocol):
    targets: Any


type SingleSource = TableSource | TemporalData | NetworkXGraph | TgbDataset | TemporalSignal
type Source = SingleSource | Sequence[SingleSource]


def adapt_graph_object(source: Any) -> object:
    """Convert a TGB dataset, a NetworkX graph or a PyG TemporalData to a table. Return any other source unchanged."""
    if is_table_source(source):
        return source
    if (dataset := unwrap_tgb_dataset(source)) is not None:
        return _adapt_arrays("the TGB dataset", get_tgb_columns(dataset), dataset.full_data.get("edge_feat"))
    if hasattr(source, "is_multigraph") and hasattr(source, "edges"):
        return _adapt_networkx(source)
    if all(hasattr(source, name) for name in ("src", "dst", "t")):
        columns = {"src": source.src, "dst": source.dst, "time": source.t, "type": getattr(source, "edge_type", None)}
        return _adapt_arrays("the TemporalData", columns, getattr(source, "msg", None))
    return source


def to_ndarray(values: Any) -> NDArray[Any]:
    """Convert a tensor on any device, or any array-like."""
    if hasattr(values, "detach"):
        values = values.detach().cpu()
        if values.is_floating_point() and values.element_size() < 4:  # NumPy has no bfloat16 or float8.
            values = values.float()
    return np.asarray(values)


def get_feature_names(count: int) -> tuple[str, ...]:
    return tuple(f"feature_{number}" for number in range(1, count + 1))


def unwrap_tgb_dataset(source: Any) -> Any:
    """The py-tgb dataset that `source` is, or that it wraps for PyG. None for any other object."""
    return next((item for item in (getattr(source, "dataset", None), source) if hasattr(item, "full_data")), None)


def get_tgb_columns(dataset: Any, events: Any = slice(None), dst: Any = None) -> dict[str, NDArray[Any]]:
    """The columns of a TGB dataset at the indices `events`. `dst` replaces their destinations."""
    keys = {"src": "sources", "dst": "destinations", "time": "timestamps", "type": "edge_type"}
    data = dataset.full_data
    columns = {name: to_ndarray(data[key])[events] for name, key in keys.items() if data.get(key) is not None}
    if dst is not None:
        columns["dst"] = dst
    if (node_type := getattr(dataset, "node_type", None)) is not None:
        columns |= {f"{endpoint}_type": to_ndarray(node_type)[columns[endpoint]] for endpoint in ("src", "dst")}
    return columns


def _adapt_arrays(table_name: str, columns: dict[str, Any], features: Any) -> Table:
    arrays = {name: to_ndarray(values) for name, values in columns.items() if values is not None}
    matrix = np.empty((len(arrays["src"]), 0)) if features is None else to_ndarray(features)
    matrix = matrix[:, None] if matrix.ndim == 1 else matrix
    if matrix.ndim != 2 or {array.shape for array in arrays.values()} != {matrix.shape[:1]}:
        raise InputError(f"The arrays of {table_name} differ in length. Each needs one entry per event.")
    feature_names = get_feature_names(matrix.shape[1])
    table = ArrayTable([*arrays, *feature_names], [*arrays.values(), *matrix.T], table_name)
    table.defaults = {"features": feature_names}
    return table


def _adapt_networkx(graph: Any) -> Table:
    """One row per edge, with its attributes as columns. A networkx-temporal graph is a list of snapshots."""
    snapshots = getattr(graph, "graphs", [graph])
    edges: list[Any] = [(*edge, step) for step, snapshot in enumerate(snapshots) for edge in snapshot.edges(data=True)]
    # A node can be any hashable object, such as a tuple.
    records = [
        {**data, **{key: str(node) if isinstance(node, tuple) else node for key, node in (("src", src), ("dst", dst))}}
        for src, dst, data, _ in edges
    ]
    if not records:
        raise InputError("The graph has no edges. Add edges with a time attribute.")
    if len(snapshots) > 1:
        # Labels that are names, or intervals such as (4, 12], give only an order.
        labels = list(getattr(graph, "index", ()))
        times = labels if labels and all(re.match(r"-?\d", str(label)) for label in labels) else range(len(snapshots))
        has_time = any(normalize_name(str(key)) in TIME_NAMES for key in set[object]().union(*records))
        for record, (*_, step) in zip(records, edges, strict=True):
            record.setdefault("snapshot", step)
            if not has_time:
                record["time"] = times[step]
    table = ObjectTable.from_records(records, "the graph", lambda row: f"the graph, edge {edges[row][:2]}")
    table.defaults = {"src": "src", "dst": "dst", "undirected": not graph.is_directed()}
    return table
