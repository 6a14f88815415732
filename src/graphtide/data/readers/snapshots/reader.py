"""Reading of snapshots without an existing schema. The schema and the time grid are inferred here."""

import re
from collections.abc import Callable, Sequence
from typing import Unpack

import numpy as np
import pandas as pd

from graphtide.data.edges import EdgeList
from graphtide.data.node_features import NodeFeatures
from graphtide.data.node_index import has_decimal_ids
from graphtide.data.readers.snapshots.array_sources import contains_edges
from graphtide.data.readers.snapshots.edge_tables import EdgeTable, read_edge_table
from graphtide.data.readers.snapshots.node_features import read_node_table
from graphtide.data.readers.snapshots.readings import open_readings
from graphtide.data.readers.sources import Source
from graphtide.data.readers.times import infer_times, read_times_floored
from graphtide.data.schema import Clock, SnapshotColumns, SnapshotOptions
from graphtide.data.snapshots import Readings, Snapshots, build_snapshots
from graphtide.data.time_grid import TimeGrid, infer_time_grid
from graphtide.errors import InputError, format_option
from graphtide.io.arrays import Ticks
from graphtide.io.column import Column
from graphtide.io.sources import split_sources


def read_snapshots(
    readings: Source | None = None,
    edges: Source | None = None,
    *,
    columns: Sequence[str] | None = None,
    node_table: Source | None = None,
    node_features: Sequence[str] = (),
    categorical: Sequence[str] = (),
    **options: Unpack[SnapshotOptions],
) -> Snapshots:
    """Read a table of readings, a table of edges, or both.

    Args:
        readings: A long table with one row per time and node, a wide table, an .npz file or a PyG Temporal signal.
            The readings determine the time range.
        edges: An adjacency matrix, or an edge list with an optional time column. Without readings it needs `every`.
        columns: The numeric columns of `readings` to use. Default: all of them.
        node_table: A table with one row per node: `node`, and static numeric, categorical or text features.
        node_features: The columns of `node_table` to use. Default: all of them.
        categorical: Node features to treat as categorical although their values are numbers.
        options: The column mapping and the duration of a snapshot; see `SnapshotColumns`.
    """
    mapping = SnapshotColumns.from_values(**options)
    names = (columns,) if isinstance(columns, str) else columns
    if node_table is None and (node_features or categorical):
        option = format_option("node_features" if node_features else "categorical")
        raise InputError(f"{option} requires {format_option('node_table')}.")

    def read_features(nodes: pd.MultiIndex) -> NodeFeatures | None:
        selected, strings = ((names,) if isinstance(names, str) else names for names in (node_features, categorical))
        return None if node_table is None else read_node_table(node_table, nodes, mapping, selected, strings)

    if readings is None:
        if edges is None:
            raise InputError("No table was passed. Pass readings, timestamped edges, or both.")
        if names:
            raise InputError(f"The column {names[0]!r} is requested, but there are no readings. Pass their table.")
        return _read_edges_only(edges, mapping, read_features)

    table = open_readings(readings, mapping, names or (), decimal_ids=None)
    if not len(table.nodes):
        raise InputError(f"{table.name} has no row with a node, so no readings.")
    mapping, graph = mapping.model_copy(update=table.column_names), None
    if edges is None and contains_edges(split_sources(readings)[0]):
        edges = readings
    if edges is not None:
        decimal_ids, node_order = has_decimal_ids(table.nodes) or None, table.tables[0].defaults.get("node_order")
        graph = read_edge_table(edges, mapping, decimal_ids=decimal_ids, nodes=table.nodes, node_order=node_order)
    elif unused := [role for role in ("src", "dst", "weight", "edge_time") if getattr(mapping, role)]:
        raise InputError(f"{format_option(unused[0])} is set, but there are no edges. Pass {format_option('edges')}.")

    ticks, clock = _infer_step_times(table.times, mapping)
    if mapping.every is not None:
        grid = TimeGrid.from_duration(mapping.every, clock)
    elif len(unique_ticks := np.unique(ticks)) > 1:
        grid = infer_time_grid(unique_ticks, clock)
    else:
        raise InputError(f"{table.name} has only one time, so the step is unknown. Pass {format_option('every')}.")
    pivoted = table.pivot_values(ticks, grid, names)
    for index, name in enumerate(pivoted.columns):
        if np.isnan(pivoted.values[:, :, index]).all():
            raise InputError(f"{table.name}, column {name!r} has no values. Fill it in or omit the column.")
    if graph is None:
        return build_snapshots(mapping, grid, pivoted, None, table.left_out, node_features=read_features(table.nodes))
    mapping = mapping.model_copy(update=graph.inferred_options)
    edge_list = _align_edges(graph, pivoted, grid, table.name, ticks[:0] if mapping.every else ticks)
    left_out, features = table.left_out + graph.left_out, read_features(table.nodes)
    return build_snapshots(mapping, grid, pivoted, edge_list, left_out, node_features=features)


def _infer_step_times(times: Column, columns: SnapshotColumns) -> tuple[Ticks, Clock]:
    """With `every` in years, numbers such as 2020 are years, not seconds."""
    ticks, clock = infer_times(times, columns.time_format, columns.time_zone)
    is_yearly = re.search(r"(?i)\d *y", columns.every or "")
    if is_yearly and clock == Clock(kind="number") and 1000 <= ticks.min() <= ticks.max() <= 9999:
        return infer_times(times, "%Y")
    return ticks, clock


def _read_edges_only(
    source: Source, columns: SnapshotColumns, read_features: Callable[[pd.MultiIndex], NodeFeatures | None]
) -> Snapshots:
    if columns.format == "wide" or columns.missing is not None:
        options = f"{format_option('format', 'wide')} and {format_option('missing')}"
        raise InputError(f"{options} apply to readings, but there are none. Pass their table.")
    name, inferred_options, edges, time, left_out = read_edge_table(source, columns, decimal_ids=None)
    features = read_features(edges.nodes) if len(edges.src) else None
    columns = columns.model_copy(update={"node": None, "time": None, **inferred_options})
    if time is None and features is not None:  # A static graph with static features is a single snapshot.
        grid = TimeGrid(clock=Clock(kind="number"), origin=0, step=1)
        return build_snapshots(columns, grid, None, edges, left_out, node_features=features)
    if time is None:
        raise InputError(f"{name} has no time column. Select one with {format_option('edge_time')}, or pass readings.")
    if columns.every is None:
        raise InputError(f"Without readings, {name} needs a step length. Pass {format_option('every')}, such as 1d.")
    if not len(edges.src):
        raise InputError(f"{name} has no row with a source and a destination, so no edges.")
    ticks, clock = _infer_step_times(time, columns)
    grid = TimeGrid.from_duration(columns.every, clock)
    edges = edges._replace(step=grid.to_steps(ticks))
    return build_snapshots(columns, grid, None, edges, left_out, node_features=features)


def _align_edges(graph: EdgeTable, readings: Readings, grid: TimeGrid, readings_name: str, snapped: Ticks) -> EdgeList:
    """Select the edges in the readings' time range. Disjoint tables are an error, as the graph would have no effect."""
    steps = None if graph.time is None else grid.to_edge_steps(read_times_floored(graph.time, grid.clock), snapped)
    edges = graph.edges._replace(step=steps).select_steps(readings.first_step, readings.stop_step)
    if len(graph.edges.src) and not len(edges.src):
        raise InputError(
            f"{graph.name} has no edge in the time range of {readings_name}, {grid.format_step(readings.first_step)} "
            f"to {grid.format_step(readings.stop_step - 1)}. Use the same time unit in both, or remove the edge times."
        )
    if len(edges.src) and not (readings.nodes.get_indexer(edges.nodes) >= 0).any():
        raise InputError(
            f"{graph.name} has none of the nodes of {readings_name}: it has ids like {edges.nodes[0][1]!r}, "
            f"and the readings have ids like {readings.nodes[0][1]!r}. Use the same ids in both."
        )
    return edges
