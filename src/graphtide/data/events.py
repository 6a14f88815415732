"""An event stream in time order, and node pairs to score."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from graphtide.data.edges import EdgeList
from graphtide.data.node_features import NodeFeatures
from graphtide.data.schema import EventSchema, SnapshotColumns
from graphtide.data.snapshots import Snapshots, build_snapshots
from graphtide.data.time_grid import TimeGrid
from graphtide.data.times import format_time
from graphtide.errors import InputError
from graphtide.io.arrays import Codes, Ticks
from graphtide.io.column import RowProvenance


@dataclass(frozen=True, eq=False, repr=False)
class Events:
    """Events sorted by time. Events with equal times keep their row order."""

    schema: EventSchema
    nodes: pd.MultiIndex
    """Each node's type and id, in order of first appearance. A node's code is its position."""
    src: Codes
    dst: Codes
    time: Ticks
    """In ticks of `schema.clock`."""
    type: Codes
    types: tuple[str, ...]
    """The event type names that `type` indexes, in order of first appearance."""
    features: pd.DataFrame
    node_features: pd.DataFrame | None
    """Indexed by (type, id). It may lack some of `nodes` and contain others."""
    left_out: int
    """The number of dropped rows: those without a source or a destination, and a total."""
    provenance: RowProvenance

    def __len__(self) -> int:
        return len(self.time)

    def __getitem__(self, span: slice) -> Events:
        """A view of consecutive events. It keeps all nodes and types, so codes are unchanged."""
        if not isinstance(span, slice) or span.step not in (None, 1):
            raise TypeError("Events supports only contiguous slices, such as events[100:200].")
        arrays = {name: getattr(self, name)[span] for name in ("src", "dst", "time", "type")}
        features = self.features.iloc[span].reset_index(drop=True)
        return replace(self, **arrays, features=features, provenance=self.provenance.select_rows(span))

    def __repr__(self) -> str:
        parts = [f"{len(self):,} events", f"{len(self.nodes):,} nodes"]
        if len(self.types) > 1:
            parts.append(f"{len(self.types):,} event types")
        if len(self):
            parts.append(" to ".join(format_time(ticks, self.schema.clock) for ticks in self.time[[0, -1]]))
        if self.left_out:
            parts.append(f"rows left out: {self.left_out:,}")
        return f"Events({', '.join(parts)})"

    def locate_row(self, index: int) -> str:
        """The source of an event, such as "log.csv, row 17". For error messages: it may read the file again."""
        return self.provenance.locate_row(index)

    def to_edge_list(self, grid: TimeGrid) -> EdgeList:
        return EdgeList(self.nodes, self.src, self.dst, np.ones(len(self)), grid.to_steps(self.time))

    def snapshots(self, every: str | float, *, undirected: bool | None = None) -> Snapshots:
        """One graph per time step of duration `every`, such as "1d". An edge's weight is its number of events.

        Node features are kept. Event features and event types are not.
        """
        mapping = self.schema.columns
        undirected = mapping.undirected if undirected is None else undirected
        shared = mapping.model_dump(include={"src", "dst", "time_format", "id_format", "missing_ids"})
        columns = SnapshotColumns.from_values(**shared, edge_time=mapping.time, every=every, undirected=undirected)
        if not len(self):
            raise InputError("Cannot build snapshots from zero events.")
        grid = TimeGrid.from_duration(str(columns.every), self.schema.clock)
        # Snapshots only count events, so later tables need no features or event types.
        mapping = mapping.model_copy(update={"features": (), "categorical": (), "type": None})
        schema = EventSchema(columns=mapping, **self.schema.model_dump(include={"clock", "node_types", "decimal_ids"}))
        first_step, last_step = grid.to_steps(self.time[[0, -1]]).tolist()
        edges = self.to_edge_list(grid).select_steps(first_step, last_step + 1)  # Drops the unused nodes of a slice.
        node_features = None if self.node_features is None else NodeFeatures.from_frame(self.node_features)
        return build_snapshots(columns, grid, None, edges, self.left_out, schema, node_features)


@dataclass(frozen=True, eq=False, repr=False)
class Queries:
    """Node pairs to score, in input order."""

    table: pd.DataFrame
    """The input rows with their original columns and values. Only blank rows are dropped."""
    nodes: pd.MultiIndex
    src: Codes
    dst: Codes
    time: Ticks | None
    """None if no time was specified."""
    type: Codes | None
    """None if the model has event types and none was specified."""
    types: tuple[str, ...]
    provenance: RowProvenance

    def __len__(self) -> int:
        return len(self.src)

    def __repr__(self) -> str:
        return f"Queries({len(self):,} pairs, {len(self.nodes):,} nodes)"

    def locate_row(self, index: int) -> str:
        return self.provenance.locate_row(index)
