"""The adjacency matrices A_t: normalized once, then multiplied with a batch of windows at a time."""

from typing import Any, Literal, NamedTuple

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor

from graphtide.data.edges import Edges
from graphtide.errors import InputError
from graphtide.runtime.devices import to_device
from graphtide.runtime.jit import FloatArray, IntArray


class CsrMatrix(NamedTuple):
    indptr: Int[Tensor, " rows_plus_one"]
    indices: Int[Tensor, " entries"]
    data: Float[Tensor, " entries"]


class Graphs(NamedTuple):
    """Normalized adjacency matrices over the same nodes, stacked vertically. A row of `matrices` is a destination."""

    matrices: CsrMatrix
    transposes: CsrMatrix
    node_count: int

    @classmethod
    def of(cls, edges: Edges, nodes: int, normalization: Literal["mean", "symmetric"] = "mean") -> Graphs:
        """Build one matrix for static edges, or one per snapshot. Each has an operator norm of at most 1.

        `mean` divides by the in-degree of the destination, which bounds the ∞-norm. `symmetric` divides by
        √(source out-degree * destination in-degree), which bounds the 2-norm. The bound holds for every graph, so
        weights that converge in training also converge on unseen graphs.
        """
        if max(edges.src.max(initial=0), edges.dst.max(initial=0)) >= nodes:
            raise InputError(f"The edges contain a node index that is out of range for nodes={nodes}.")
        edge_counts = [len(edges.src)] if edges.offsets is None else np.diff(edges.offsets)
        row_count, offset = len(edge_counts) * nodes, np.repeat(np.arange(len(edge_counts)) * nodes, edge_counts)
        src, dst, weight = _add_self_loops(offset + edges.src, offset + edges.dst, edges.weight, row_count)
        in_degree, out_degree = np.bincount(dst, weight, row_count)[dst], np.bincount(src, weight, row_count)[src]
        weight = weight / (in_degree if normalization == "mean" else np.sqrt(in_degree) * np.sqrt(out_degree))
        return cls(_to_csr(dst, src % nodes, weight, row_count), _to_csr(src, dst % nodes, weight, row_count), nodes)

    def windows(self, snapshots: Int[Tensor, "windows positions"]) -> WindowAdjacency:
        """Select the matrices of a batch of windows by snapshot index. A static graph applies to every snapshot."""
        graph_count = (len(self.matrices.indptr) - 1) // self.node_count
        if graph_count == 1:
            return WindowAdjacency(self, torch.zeros_like(snapshots))
        if snapshots.min() < 0 or snapshots.max() >= graph_count:
            raise InputError(f"A window has a snapshot index outside the range 0 to {graph_count - 1}.")
        return WindowAdjacency(self, snapshots)


def _add_self_loops(
    src: IntArray, dst: IntArray, weight: FloatArray, row_count: int
) -> tuple[IntArray, IntArray, FloatArray]:
    """Add missing self-loops with the node's mean edge weight, so that the unit of the weights is irrelevant."""
    endpoints = np.concatenate((src, dst))
    degree, total = np.bincount(endpoints, minlength=row_count), np.bincount(endpoints, np.tile(weight, 2), row_count)
    loop_nodes = np.flatnonzero(np.bincount(dst[src == dst], minlength=row_count) == 0)
    loop_weights = np.where(degree > 0, total / np.maximum(degree, 1), 1)[loop_nodes]
    return np.append(src, loop_nodes), np.append(dst, loop_nodes), np.append(weight, loop_weights)


def _to_csr(row: IntArray, column: IntArray, weight: FloatArray, row_count: int) -> CsrMatrix:
    order, indptr = np.argsort(row, kind="stable"), np.append(0, np.bincount(row, minlength=row_count).cumsum())
    return CsrMatrix(*map(torch.from_numpy, (indptr, column[order].astype(np.int32), weight[order].astype(np.float32))))


class WindowAdjacency:
    """The adjacency matrix at each position of each window of a batch."""

    def __init__(self, graphs: Graphs, graph_indices: Int[Tensor, "windows positions"]) -> None:
        self.graphs, self.graph_indices = graphs, graph_indices
        self._block_diagonals: list[list[CsrMatrix]] = []  # per position: the matrix and its transpose

    def aggregate_neighbors(self, position: int, states: Float[Tensor, "windows nodes width"]) -> Tensor:
        """Compute A_t Z for all windows, as one product with a block-diagonal matrix."""
        if not self._block_diagonals:
            # Built on the device of `graphs`. If that is the CPU, reading their sizes needs no GPU synchronization.
            *stacks, node_count = self.graphs
            self._block_diagonals = [
                [to_device(_build_block_diagonal(stack, indices, node_count), states.device) for stack in stacks]
                for indices in self.graph_indices.T
            ]
        product: Tensor = _SparseMatmul.apply(states.flatten(0, 1), *self._block_diagonals[position])
        return product.view_as(states)


def _build_block_diagonal(stack: CsrMatrix, graph_indices: Tensor, node_count: int) -> CsrMatrix:
    if len(graph_indices) == 1 and len(stack.indptr) == node_count + 1:
        return stack
    device = graph_indices.device
    indptr = stack.indptr[graph_indices[:, None] * node_count + torch.arange(node_count + 1, device=device)]
    entry_counts = indptr[:, -1] - indptr[:, 0]
    shift, window = indptr[:, -1] - entry_counts.cumsum(0), torch.repeat_interleave(entry_counts)
    entries = torch.arange(len(window), device=device) + shift[window]
    indptr = torch.cat(((indptr[:, :-1] - shift[:, None]).flatten(), entry_counts.sum(0, keepdim=True)))
    return CsrMatrix(indptr, stack.indices[entries] + window * node_count, stack.data[entries])


class _SparseMatmul(torch.autograd.Function):
    """A sparse-dense product whose backward pass is the same function, so it is twice differentiable."""

    @staticmethod
    def forward(ctx: Any, dense: Tensor, matrix: CsrMatrix, transpose: CsrMatrix) -> Tensor:
        ctx.backward_matrices = transpose, matrix
        dense, data = dense.detach().contiguous(), matrix.data.to(dense.dtype)
        return torch.nn.functional.embedding_bag(
            matrix.indices, dense, matrix.indptr, mode="sum", per_sample_weights=data, include_last_offset=True
        )

    @staticmethod
    def backward(ctx: Any, grad_output: Tensor) -> tuple[Tensor, None, None]:
        return _SparseMatmul.apply(grad_output, *ctx.backward_matrices), None, None
