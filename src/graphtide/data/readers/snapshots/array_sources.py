"""Adapters from .npz files and PyG Temporal signals to tables of readings, edges and labels."""

import os
import zipfile
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from graphtide.data.readers.snapshots.wide import assign_times
from graphtide.data.readers.sources import get_feature_names, to_ndarray
from graphtide.data.schema import SnapshotColumns
from graphtide.data.snapshots import get_value_names
from graphtide.errors import InputError
from graphtide.io.table import ArrayTable, Table


def is_array_source(source: Any) -> bool:
    return _is_signal(source) or (isinstance(source, str | os.PathLike) and str(source).lower().endswith(".npz"))


def contains_edges(source: Any) -> bool:
    return _is_signal(source) or (is_array_source(source) and _load_array(source, "adjs", 3) is not None)


def open_array_readings(source: Any, columns: SnapshotColumns, *, from_schema: bool) -> Table:
    name, names = _get_source_name(source), None
    if _is_signal(source):
        values, names = _read_signal_values(source)
    elif (data := _load_array(source, "data", 2, 3)) is not None:
        values = np.atleast_3d(data)
    elif (attributes := _load_array(source, "attmats", 3)) is not None:
        values = attributes.swapaxes(0, 1)
    else:
        raise InputError(f"{name} has no readings. It needs an array called data or attmats.")
    length, node_count, width = values.shape
    times = assign_times(np.arange(length), columns, name, from_schema=from_schema).repeat(node_count)
    arrays = [times, np.tile(np.arange(node_count), length), *values.reshape(length * node_count, width).T]
    header = ["time", "node", *(names or get_value_names(width))]
    table = ArrayTable(header, arrays, name, lambda row: f"{name}, step {row // node_count}")
    table.defaults = {"has_times": False}
    return table


def open_array_edges(source: Any, columns: SnapshotColumns, *, from_schema: bool) -> Table:
    name = _get_source_name(source)
    if _is_signal(source):
        is_static = not hasattr(source, "edge_indices")
        indices = [source.edge_index] if is_static else source.edge_indices
        indices = [np.empty((2, 0), np.int64) if index is None else to_ndarray(index) for index in indices]
        weights = [
            np.ones(index.shape[-1]) if weight is None else to_ndarray(weight)
            for index, weight in zip(indices, [source.edge_weight] if is_static else source.edge_weights, strict=False)
        ]
        if [index.shape for index in indices] != [(2, part.size) for part in weights]:
            raise InputError(f"The edges of {name} must be arrays of shape 2 x E, each with E weights.")
        (src, dst), weight = np.concatenate(indices, axis=1), np.concatenate(weights, axis=None)
        steps = None if is_static else np.arange(len(weights)).repeat([part.size for part in weights])
    elif (adjacency := _load_array(source, "adjs", 3)) is not None:
        steps, dst, src = adjacency.nonzero()
        weight = adjacency[steps, dst, src]
    else:
        raise InputError(f"{name} has no edges. It needs an array called adjs.")
    edges = {"src": src, "dst": dst, "weight": weight}
    if steps is not None:
        edges["time"] = assign_times(steps, columns, name, from_schema=from_schema)
    return ArrayTable(list(edges), list(edges.values()), name, lambda row: f"{name}, edge {src[row]} to {dst[row]}")


def open_array_labels(source: Any) -> Table:
    """Classes are numbered from 0. A node whose one-hot row is all zeros is unlabeled."""
    labels = None if _is_signal(source) else _load_array(source, "labels", 2)
    if labels is None or (np.count_nonzero(labels, axis=1) > 1).any():
        raise InputError(f"{_get_source_name(source)} has no labels. It needs a one-hot array called labels.")
    return ArrayTable(["node", "label"], labels.nonzero(), _get_source_name(source))


def _read_signal_values(signal: Any) -> tuple[NDArray[Any], list[str]]:
    targets = _stack_steps(signal.targets)
    features = _stack_steps(signal.features if hasattr(signal, "features") else [signal.feature] * len(signal.targets))
    # Multi-horizon targets are shifted copies of one series. As readings, the later horizons would leak the future.
    for shift in range(1, targets.shape[2]):
        if len(targets) > 1 and np.array_equal(targets[:-1, :, shift], targets[1:, :, 0], equal_nan=True):
            targets = targets[:, :, :shift]
            break
    names = ["target"] if targets.shape[2] == 1 else [f"target_{index + 1}" for index in range(targets.shape[2])]
    parts = [part for part in (targets, features) if part.size]
    if len({part.shape[:2] for part in parts}) != 1:
        raise InputError("The signal's features and targets must have the same snapshots and nodes.")
    return np.concatenate(parts, axis=2), [*names, *get_feature_names(features.shape[2])]


def _stack_steps(steps: Sequence[Any]) -> NDArray[Any]:
    """Return an array of shape (snapshots, nodes, columns), with NaN for snapshots that are None."""
    arrays = {step: to_ndarray(values) for step, values in enumerate(steps) if values is not None}
    shapes = {values.shape for values in arrays.values()}
    if len(shapes) > 1 or () in shapes:
        raise InputError("The signal's snapshots differ in shape. Each needs one row per node.")
    node_count, *column_shape = shapes.pop() if shapes else (0, 0)
    result = np.full((len(steps), node_count, int(np.prod(column_shape))), np.nan)
    for step, values in arrays.items():
        result[step] = values.reshape(result.shape[1:])
    return result


def _load_array(source: Any, key: str, *allowed_ndims: int) -> NDArray[Any] | None:
    try:
        with Path(source).expanduser().open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as arrays:
            array = arrays[key] if key in arrays.files else None
    except (OSError, ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"Cannot read {source} as .npz: {error}. Check the file.") from None
    if array is not None and (array.ndim not in allowed_ndims or array.dtype.kind not in "biuf"):
        raise InputError(f"{source}: {key} must be numeric with {allowed_ndims[-1]} dimensions, not {array.shape}.")
    return array


def _is_signal(source: Any) -> bool:
    attributes = getattr(source, "__dict__", {})  # `hasattr` would also match the columns of a data frame.
    return "targets" in attributes and ("edge_index" in attributes or "edge_indices" in attributes)


def _get_source_name(source: Any) -> str:
    return "the signal" if _is_signal(source) else str(source)
