"""Reading of new tables with a model's schema, and merging them into the snapshots that the model stores."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from graphtide.data.edges import EdgeList, coalesce_edges
from graphtide.data.events import Events
from graphtide.data.node_features import NodeFeatures
from graphtide.data.node_index import check_id_spellings, union_node_indexes
from graphtide.data.readers.events import read_events_with_schema
from graphtide.data.readers.snapshots.edge_tables import read_edge_table
from graphtide.data.readers.snapshots.node_features import read_node_table
from graphtide.data.readers.snapshots.readings import open_readings
from graphtide.data.readers.sources import Source
from graphtide.data.readers.times import convert_times, read_step_times, read_times
from graphtide.data.snapshots import Readings, Snapshots, merge_readings
from graphtide.errors import InputError, format_option
from graphtide.io.arrays import Ticks
from graphtide.io.names import format_names


class _EdgeUpdate(NamedTuple):
    edges: EdgeList
    span: tuple[int, int] | None
    """The half-open range of steps that the edges cover. None if they are static or empty."""
    left_out: int


def append_snapshots(
    stored: Snapshots,
    readings: Source | Snapshots | None = None,
    edges: Source | Events | Snapshots | None = None,
    node_table: Source | None = None,
) -> Snapshots:
    """Read tables with the schema of `stored`, and return the merged snapshots.

    A new reading replaces a stored one. A static graph replaces the stored graph, and a dynamic graph replaces it
    from its first snapshot on. If `readings` is a `Snapshots`, its edges are the default for `edges`. A row of
    `node_table`, or of the node features of the other arguments, replaces the stored row of its node.
    """
    schema, columns, grid = stored.schema, stored.schema.columns, stored.grid
    parts = [Readings(stored.nodes, stored.first_step, stored.values, stored.columns)]
    ticks, left_out = np.empty(0, np.int64), 0
    if isinstance(readings, Snapshots):
        parts.append(_cast_readings(readings, stored))
        if edges is None and (len(readings.edges.src) or readings.edges.offsets is not None):
            edges = readings
        left_out = 0 if edges is readings else readings.left_out
    elif readings is not None:
        if columns.node is None:
            options = f"{format_option('edges')} or {format_option('labels')}"
            raise InputError(f"The model was trained on edges alone, so it accepts no readings. Pass {options}.")
        table = open_readings(readings, columns, stored.columns, decimal_ids=schema.decimal_ids, from_schema=True)
        ticks = read_times(table.times, grid.clock) if columns.every is None else read_step_times(table.times, grid)
        left_out = table.left_out
        if len(ticks):
            parts.append(table.pivot_values(ticks, grid, stored.columns, from_schema=True))
    update = None if edges is None else _read_edge_update(edges, stored, ticks)

    spans = [(part.first_step, part.stop_step) for part in parts if len(part.values)]
    if readings is None and not stored.columns and update is not None and update.span is not None:
        spans.append(update.span)
    starts, stops = zip(*spans or [(stored.first_step, stored.first_step)], strict=True)
    start, stop = min(starts), max(stops)
    grid.check_size(start, stop)
    edge_lists = _merge_edges(stored, update, start, stop)
    features = _merge_node_features(stored, [readings, edges], node_table)
    table_nodes = [features.nodes] if features is not None and not stored.columns else []
    nodes = union_node_indexes([*(part.nodes for part in parts), *(part.nodes for part in edge_lists), *table_nodes])
    if len(nodes) == len(stored.nodes):
        nodes = stored.nodes  # `Snapshots.from_arrays` orders nodes numerically, not as strings.
    else:
        check_id_spellings(nodes, columns, "The new tables and the model")
    values, graphs = merge_readings(parts, nodes, grid, start, stop), coalesce_edges(edge_lists, nodes, start, stop)
    left_out += update.left_out if update else 0
    return Snapshots(schema, nodes, grid, start, values, stored.columns, graphs, left_out, features)


def _merge_node_features(stored: Snapshots, sources: list[object], node_table: Source | None) -> NodeFeatures | None:
    if (features := stored.node_features) is None:
        if node_table is not None:
            raise InputError(f"The model was trained without node features. Omit {format_option('node_table')}.")
        return None
    for source in sources:
        if isinstance(source, Snapshots | Events) and (new := source.node_features) is not None:
            features = features.merge_rows(NodeFeatures.from_frame(new) if isinstance(new, pd.DataFrame) else new)
    if node_table is None:
        return features
    return features.merge_rows(read_node_table(node_table, stored.nodes, stored.schema.columns, stored=features))


def _merge_edges(stored: Snapshots, update: _EdgeUpdate | None, start: int, stop: int) -> list[EdgeList]:
    if update is not None and update.edges.step is None:
        return [update.edges]
    old, grid, stored_stop = _to_edge_list(stored, stored.first_step), stored.grid, stored.first_step + len(stored)
    needs_new_edges = old.step is not None and stop > stored_stop
    if needs_new_edges and (update is None or not len(update.edges.select_steps(stored_stop, stop).src)):
        raise InputError(
            f"The model's graph is dynamic and ends at {grid.format_step(stored_stop - 1)}, but the readings continue "
            f"to {grid.format_step(stop - 1)}. Pass the edges of that range with {format_option('edges')}."
        )
    if update is None or update.span is None or update.span[0] >= stop:
        return [old]
    if update.span[1] >= stored_stop:
        _check_edge_loss(stored, old, update.edges.select_steps(stored.first_step, stored_stop), update.span[0])
    replace_from = max(update.span[0], start)
    if old.step is None:
        grid.check_size(start, replace_from, len(old.src))
        old = old.repeat_over_steps(start, replace_from)
    return [old.select_steps(start, replace_from), update.edges.select_steps(start, stop)]


def _check_edge_loss(stored: Snapshots, old: EdgeList, new: EdgeList, replace_from: int) -> None:
    """New edges replace the graph from their first step on, so a single stale row could erase stored snapshots."""
    assert new.step is not None
    steps, first_step = new.step, stored.first_step
    if stored.schema.events is not None and old.step is not None:
        # A different edge list may be a correction. Different events are the remainder of a snapshot, so only
        # events that repeat a stored edge count.
        codes = stored.nodes.get_indexer(new.nodes)
        new_keys = pd.MultiIndex.from_arrays([new.step, codes[new.src], codes[new.dst]])
        steps = old.step[pd.MultiIndex.from_arrays([old.step, old.src, old.dst]).isin(new_keys)]
    new_counts = np.bincount(steps - first_step, minlength=len(stored))
    # To replace a static graph, one edge per snapshot is enough.
    old_counts = min(len(old.src), 1) if stored.edges.offsets is None else np.diff(stored.edges.offsets)
    is_replaced = first_step + np.arange(len(stored)) >= replace_from
    if len(lost := np.flatnonzero(is_replaced & (2 * new_counts < old_counts))):
        raise InputError(
            f"The edges replace the model's from {stored.grid.format_step(replace_from)} on, so most of those of "
            f"{stored.grid.format_step(first_step + lost[0])} would be lost. Give every snapshot whole, or start later."
        )


def _read_edge_update(source: Source | Events | Snapshots, stored: Snapshots, reading_ticks: Ticks) -> _EdgeUpdate:
    schema, grid, is_undirected = stored.schema, stored.grid, stored.schema.columns.undirected
    if isinstance(source, Snapshots):
        first_step = _align_first_step(source, stored)
        if source.schema.columns.undirected and not is_undirected:
            raise _build_mismatch_error("are undirected, but the model's are directed")
        edges = _to_edge_list(source, first_step)
        edges = edges.to_undirected() if is_undirected and not source.schema.columns.undirected else edges
        span = (first_step, first_step + len(source)) if edges.step is not None and len(source) else None
        return _EdgeUpdate(edges, span, source.left_out)
    if schema.events is not None:
        events = read_events_with_schema(source, schema.events)
        edges, left_out = events.to_edge_list(grid), events.left_out
    elif isinstance(source, Events):
        raise InputError("The model was trained on a table of edges, not on events. Pass the table instead.")
    else:
        _, _, edges, time, left_out = read_edge_table(
            source, schema.columns, decimal_ids=schema.decimal_ids, from_schema=True, nodes=stored.nodes
        )
        if time is not None:
            ticks = read_step_times(time, grid)
            steps = grid.to_steps(ticks) if schema.columns.every else grid.to_edge_steps(ticks, reading_ticks)
            edges = edges._replace(step=steps)
    span = (int(edges.step.min()), int(edges.step.max()) + 1) if edges.step is not None and len(edges.step) else None
    return _EdgeUpdate(edges.to_undirected() if is_undirected else edges, span, left_out)


def _cast_readings(snapshots: Snapshots, stored: Snapshots) -> Readings:
    first_step, values = _align_first_step(snapshots, stored), snapshots.values
    if missing := [name for name in stored.columns if name not in snapshots.columns]:
        raise _build_mismatch_error(f"lack the readings {format_names(missing)}")
    if snapshots.columns != stored.columns:
        values = values[:, :, [snapshots.columns.index(name) for name in stored.columns]]
    return Readings(snapshots.nodes, first_step, values, stored.columns)


def _align_first_step(new: Snapshots, stored: Snapshots) -> int:
    """Convert `new.first_step` from its own inferred grid to the grid of `stored`."""
    grid = stored.grid
    if new.grid.clock.kind != grid.clock.kind:
        raise _build_mismatch_error(f"are timed in {new.grid.clock.kind}s, but the model's in {grid.clock.kind}s")
    if new.grid.format_duration() != grid.format_duration():
        raise _build_mismatch_error(f"have steps of {new.schema.step}, but the model's have {stored.schema.step}")
    actual, expected = (sorted(snapshots.nodes.unique("type")) for snapshots in (new, stored))
    if set(actual).isdisjoint(expected):
        raise _build_mismatch_error(f"have the node types {format_names(actual)}, not {format_names(expected)}")
    ticks = convert_times(new.grid.to_ticks([new.first_step]), new.grid.clock, grid.clock, lambda _: "the snapshots")
    if stored.schema.columns.every is not None and new.schema.columns.every is None:
        return int(grid.to_steps(ticks)[0])
    steps, on_grid = grid.snap_to_steps(ticks)
    if not on_grid[0]:
        raise _build_mismatch_error(f"start at {new.grid.format_step(new.first_step)}, between two steps of the model")
    return int(steps[0])


def _to_edge_list(snapshots: Snapshots, first_step: int) -> EdgeList:
    src, dst, weight, offsets = snapshots.edges
    steps = None if offsets is None else np.arange(first_step, first_step + len(snapshots)).repeat(np.diff(offsets))
    return EdgeList(snapshots.nodes, src, dst, weight, steps)


def _build_mismatch_error(problem: str) -> InputError:
    return InputError(f"These snapshots {problem}. Pass their tables instead, so that the model's schema is used.")
