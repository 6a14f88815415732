"""Low-rank item factors: a truncated form of EASE (Steck 2019) whose cost is linear in the catalog."""

from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
lazy from scipy import sparse

from graphtide.links.data.event_log import EventLog
from graphtide.runtime.jit import BoolArray, FloatArray, IntArray

RANK, MAX_ITEMS = 64, 20_000
_MAX_EVENTS, _POWER_ITERATIONS = 2_000_000, 5
# An item's trend is its recent share of the events over its overall share. The half-life is a fraction of the events.
_TREND_HALF_LIFE, _TREND_EXPONENT = 0.02, 0.8


class ItemFactors(NamedTuple):
    """The affinity of a source for item j is the sum over its destinations i of `weight * inputs[i] @ outputs[j]`."""

    nodes: IntArray  # [items]
    inputs: FloatArray  # [items, rank]
    outputs: FloatArray  # [items, rank]

    @classmethod
    def fit(cls, log: EventLog, is_undirected: bool, previous: ItemFactors | None = None) -> ItemFactors:
        """Factorize the latest events, among the MAX_ITEMS destinations with the most sources.

        Starting from the `previous` factors, of somewhat fewer events, takes one iteration instead of several.
        """
        src, dst = log.src[-_MAX_EVENTS:], log.dst[-_MAX_EVENTS:]
        if is_undirected:
            src, dst = np.column_stack((src, dst)).ravel(), np.column_stack((dst, src)).ravel()
        rows, (columns, nodes) = pd.factorize(src)[0], pd.factorize(dst)
        matrix = sparse.csr_array((np.ones(len(rows), np.float32), (rows, columns))).sign()
        item_degrees = matrix.sum(0)
        items = np.argsort(-item_degrees, kind="stable")[:MAX_ITEMS]
        # Without this scaling, the factors would describe only the heaviest sources and items.
        source_scales, item_scales = matrix.sum(1) ** -0.25, item_degrees[items] ** -0.25
        matrix, nodes = matrix[:, items], nodes[items].astype(np.int32)
        matrix.data *= source_scales.repeat(np.diff(matrix.indptr)) * item_scales[matrix.indices]
        if previous is None or len(previous.nodes) < 4 * RANK:
            basis = np.random.default_rng(0).standard_normal((len(items), min(RANK, len(items))), np.float32)
            for _ in range(_POWER_ITERATIONS - 1):
                basis = _iterate_subspace(matrix, basis)[1]
        else:
            previous_rows = pd.Index(previous.nodes).get_indexer(pd.Index(nodes))
            basis = previous.inputs[previous_rows] * ((previous_rows >= 0) / item_scales)[:, None]
        eigenvalues, vectors = _iterate_subspace(matrix, basis)
        shrinkage = eigenvalues / (eigenvalues + eigenvalues[len(eigenvalues) // 4] + 1e-6)
        recency = np.exp2(np.linspace(-1, 0, len(columns), dtype=np.float32) / _TREND_HALF_LIFE)
        trends = (np.bincount(columns, recency / recency.mean())[items] + 0.5) / (np.bincount(columns)[items] + 1)
        inputs = vectors * item_scales[:, None] * shrinkage
        outputs = vectors * (trends**_TREND_EXPONENT / item_scales).astype(np.float32)[:, None]
        return cls(nodes, inputs.astype(np.float32), outputs.astype(np.float32))

    def select_nodes(self, is_kept: BoolArray) -> ItemFactors:
        return ItemFactors._make(array[is_kept[self.nodes]] for array in self)


def _iterate_subspace(matrix: sparse.csr_array, basis: FloatArray) -> tuple[FloatArray, FloatArray]:
    """One step from `basis` toward the leading eigenvalues and eigenvectors of `matrix.T @ matrix`.

    Both the orthonormalization and the result come from small Gram matrices, which is much cheaper than QR.
    """
    vectors = torch.from_numpy(basis)
    vectors = torch.from_numpy(matrix.T @ (matrix @ _decompose_columns(vectors)[1].numpy()))
    values, vectors = _decompose_columns(vectors)
    return values.numpy(), vectors.numpy()


def _decompose_columns(matrix: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """The singular values of a tall `matrix`, largest first, and its left singular vectors."""
    squares, rotation = torch.linalg.eigh((matrix.T @ matrix).double())
    values = squares.flip(0).clamp(min=1e-7 * squares[-1]).sqrt().float()
    return values, matrix @ (rotation.flip(1).float() / values)
