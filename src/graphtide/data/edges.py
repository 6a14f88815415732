"""The graphs of a snapshot sequence: unsorted edge lists, and the sorted form that models use."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from graphtide.data.time_grid import Steps
from graphtide.io.arrays import Codes


class Edges(NamedTuple):
    """Directed edges with positive weights, sorted by snapshot, destination and source, without duplicates."""

    src: Codes
    dst: Codes
    weight: NDArray[np.float64]
    offsets: NDArray[np.int64] | None
    """Snapshot t has the edges `offsets[t]:offsets[t + 1]`. None if all snapshots share one static graph."""

    def slice_snapshots(self, start: int, stop: int) -> Edges:
        """A view of the edges of the snapshots `start:stop`."""
        if self.offsets is None:
            return self
        offsets = self.offsets[start : stop + 1]
        span = slice(offsets[0], offsets[-1])
        return Edges(self.src[span], self.dst[span], self.weight[span], offsets - offsets[0])


class EdgeList(NamedTuple):
    """Edges in any order, with their own node index."""

    nodes: pd.MultiIndex
    src: Codes
    dst: Codes
    weight: NDArray[np.float64]
    step: Steps | None
    """Each edge's step on the time grid, or None for a static graph."""

    def select_steps(self, start: int, stop: int) -> EdgeList:
        """Keep the edges in the steps `start:stop`, and only their nodes."""
        if self.step is None:
            return self
        keep = (self.step >= start) & (self.step < stop)
        used_nodes, codes = np.unique(np.stack([self.src[keep], self.dst[keep]]), return_inverse=True)
        src, dst = codes.astype(np.int32)
        return EdgeList(self.nodes[used_nodes], src, dst, self.weight[keep], self.step[keep])

    def repeat_over_steps(self, start: int, stop: int) -> EdgeList:
        """Convert a static graph to a dynamic one."""
        steps = np.arange(start, stop)
        src, dst = np.tile(self.src, len(steps)), np.tile(self.dst, len(steps))
        return EdgeList(self.nodes, src, dst, np.tile(self.weight, len(steps)), steps.repeat(len(self.src)))

    def to_undirected(self) -> EdgeList:
        """Add the reverse of every edge except self-loops."""
        reverse = np.flatnonzero(self.src != self.dst)
        rows = np.concatenate([np.arange(len(self.src)), reverse])
        src, dst = np.concatenate([self.src, self.dst[reverse]]), np.concatenate([self.dst, self.src[reverse]])
        return EdgeList(self.nodes, src, dst, self.weight[rows], None if self.step is None else self.step[rows])


def coalesce_edges(edge_lists: Sequence[EdgeList], nodes: pd.MultiIndex, start: int, stop: int) -> Edges:
    """Sort edges and sum duplicates. The lists must be all static, or all within the steps `start:stop`."""
    if not edge_lists:
        return Edges(np.empty(0, np.int32), np.empty(0, np.int32), np.empty(0), None)
    keys = np.concatenate([_compute_pair_keys(edges, nodes) for edges in edge_lists])
    weight = np.concatenate([edges.weight for edges in edge_lists])
    step = np.concatenate([np.full(len(part.src), start) if part.step is None else part.step for part in edge_lists])
    # Sorting by weight too makes the rounding of the sums independent of the row order.
    order = np.lexsort((weight, keys, step))
    order = order[weight[order] > 0]
    keys, step = keys[order], step[order] - start
    group_starts = np.flatnonzero(np.diff(keys, prepend=-1) | np.diff(step, prepend=-1))
    dst, src = np.divmod(keys[group_starts], len(nodes))
    offsets = None if edge_lists[0].step is None else np.searchsorted(step[group_starts], np.arange(stop - start + 1))
    return Edges(src.astype(np.int32), dst.astype(np.int32), np.add.reduceat(weight[order], group_starts), offsets)


def _compute_pair_keys(edges: EdgeList, nodes: pd.MultiIndex) -> NDArray[np.int64]:
    codes = nodes.get_indexer(edges.nodes).astype(np.int64)
    return np.asarray(codes[edges.dst] * len(nodes) + codes[edges.src])
