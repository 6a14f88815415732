"""Accessors for the columns, times and node ids of `Snapshots`."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from graphtide.data.snapshots import Snapshots
from graphtide.errors import InputError, format_option
from graphtide.io.names import format_names
from graphtide.runtime.jit import FloatArray


def get_column(snapshots: Snapshots, name: str) -> FloatArray:
    if name not in snapshots.columns:
        raise InputError(f"The readings have no numeric column {name!r}. They have: {format_names(snapshots.columns)}.")
    return snapshots.values[..., snapshots.columns.index(name)]


def select_columns(snapshots: Snapshots, names: Sequence[str]) -> Snapshots:
    """Keep only the columns that a model reads, so that later tables need no others."""
    if not isinstance(snapshots, Snapshots):
        raise InputError(
            f"A node model is fitted on Snapshots, not on {type(snapshots).__name__}. "
            "Create them with read_snapshots(readings, edges) or events.snapshots(every=...)."
        )
    if tuple(names) == snapshots.columns:
        return snapshots
    values = np.empty((*snapshots.values.shape[:2], len(names)))
    for index, name in enumerate(names):
        values[..., index] = get_column(snapshots, name)
    return replace(snapshots, values=values, columns=tuple(names))


def format_snapshot_time(snapshots: Snapshots, index: int) -> str:
    return snapshots.grid.format_step(snapshots.first_step + index)


def format_nodes(nodes: pd.MultiIndex) -> list[str]:
    """Return each node's id, after its type if there are several types."""
    return [" ".join(node) for node in nodes] if len(nodes.levels[0]) > 1 else nodes.get_level_values("id").tolist()


def find_node(nodes: pd.MultiIndex, node: str | int, node_type: str | None) -> int:
    """Return the index of the node with the id `node`."""
    # Compared in NumPy, because Arrow raises for text that is not valid Unicode.
    is_match = nodes.get_level_values("id").to_numpy() == str(node)
    if node_type is not None:
        is_match &= nodes.get_level_values("type").to_numpy() == node_type
    if not is_match.any():
        of_type = "" if node_type is None else f" of the type {node_type!r}"
        raise InputError(f"There is no node {str(node)!r}{of_type}. The ids are like {nodes[0][1]!r}.")
    if is_match.sum() > 1:
        raise InputError(f"Nodes of several types have the id {str(node)!r}. Give {format_option('node_type')}.")
    return int(is_match.argmax())


def find_first_new_index(stored: Snapshots, extended: Snapshots) -> int:
    """Return the index in `extended` of the first snapshot after the end of `stored`."""
    return stored.first_step + len(stored) - extended.first_step


def build_node_columns(nodes: pd.Index) -> dict[str, Any]:
    """Return the output column `node`, and `type` if there are several node types."""
    assert isinstance(nodes, pd.MultiIndex)
    type_column = {"type": nodes.get_level_values("type")} if len(nodes.levels[0]) > 1 else {}
    return {"node": nodes.get_level_values("id"), **type_column}
