"""Serialization of `Snapshots` to files in a model directory."""

import json
from pathlib import Path

import pandas as pd
from safetensors.numpy import load, save
lazy from scipy import sparse

from graphtide.data.edges import Edges
from graphtide.data.node_features import NodeFeatures
from graphtide.data.node_index import build_node_index
from graphtide.data.schema import SnapshotSchema
from graphtide.data.snapshots import Snapshots
from graphtide.data.time_grid import TimeGrid
from graphtide.settings import Settings

_CSR_FIELDS = "data", "indices", "indptr"


class SnapshotMetadata(Settings):
    """The contents of snapshots.json. `tables` stores `Snapshots.schema`, and `first` stores `first_step`."""

    tables: SnapshotSchema
    grid: TimeGrid
    first: int
    columns: tuple[str, ...]
    left_out: int


def save_snapshots(snapshots: Snapshots, directory: Path) -> None:
    fields = {name: getattr(snapshots, name) for name in ("grid", "columns", "left_out")}
    metadata = SnapshotMetadata(tables=snapshots.schema, first=snapshots.first_step, **fields)
    (directory / "snapshots.json").write_text(metadata.model_dump_json(indent=2), encoding="utf-8")
    snapshots.nodes.to_frame(index=False).to_parquet(directory / "nodes.parquet")
    arrays = zip(("values", "src", "dst", "weight", "starts"), (snapshots.values, *snapshots.edges), strict=True)
    # safetensors ignores strides, so the arrays must be C-contiguous.
    contiguous = {name: array.copy(order="C") for name, array in arrays if array is not None}
    (directory / "snapshots.safetensors").write_bytes(save(contiguous))
    if snapshots.node_features is not None:
        _save_node_features(snapshots.node_features, directory)


def load_snapshots(directory: Path) -> Snapshots:
    meta = SnapshotMetadata.model_validate_json((directory / "snapshots.json").read_bytes())
    nodes = build_node_index(pd.read_parquet(directory / "nodes.parquet"))
    arrays = load((directory / "snapshots.safetensors").read_bytes())
    edges = Edges(arrays["src"], arrays["dst"], arrays["weight"], arrays.get("starts"))
    readings, features = (arrays["values"], meta.columns), _load_node_features(directory)
    return Snapshots(meta.tables, nodes, meta.grid, meta.first, *readings, edges, meta.left_out, features)


def _save_node_features(features: NodeFeatures, directory: Path) -> None:
    names = {"numeric": features.numeric_columns, "strings": list(features.strings.columns)}
    (directory / "node_features.json").write_text(json.dumps(names), encoding="utf-8")
    # The columns are saved by index, because a feature may be called `type` or `id`.
    strings = {str(index): column for index, (_, column) in enumerate(features.strings.items())}
    features.nodes.to_frame(index=False).assign(**strings).to_parquet(directory / "node_features.parquet")
    arrays = {name: getattr(features.numbers, name).copy() for name in _CSR_FIELDS}
    (directory / "node_features.safetensors").write_bytes(save(arrays))


def _load_node_features(directory: Path) -> NodeFeatures | None:
    if not (directory / "node_features.json").exists():
        return None
    names = json.loads((directory / "node_features.json").read_bytes())
    frame = pd.read_parquet(directory / "node_features.parquet")
    arrays = load((directory / "node_features.safetensors").read_bytes())
    numbers = sparse.csr_array(tuple(arrays[name] for name in _CSR_FIELDS), (len(frame), len(names["numeric"])))
    numbers.check_format(full_check=True)
    strings = frame.iloc[:, 2:].set_axis(names["strings"], axis=1)
    return NodeFeatures(build_node_index(frame), tuple(names["numeric"]), numbers, strings)
