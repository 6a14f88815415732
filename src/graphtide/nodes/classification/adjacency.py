"""The graph that the ensemble reads: the sum of all snapshots, and its transition matrices."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.sparse import csr_array, diags_array


@dataclass(frozen=True)
class Adjacency:
    """Edge weights without self-loops. Row i has the neighbors that node i aggregates."""

    incoming: csr_array
    outgoing: csr_array
    recent: csr_array
    """Both directions, with each edge weighted by its recency."""

    @cached_property
    def undirected(self) -> csr_array:
        """Without this, labels could not reach nodes that have only outgoing edges, such as users in a purchase log."""
        return self.incoming + self.outgoing

    @cached_property
    def transition(self) -> csr_array:
        return normalize_rows(self.undirected)

    @cached_property
    def sqrt_transition(self) -> csr_array:
        """Square roots keep one heavy edge from dominating many light ones."""
        return normalize_rows(self.undirected.sqrt())

    @cached_property
    def recent_transition(self) -> csr_array:
        return normalize_rows(self.recent)

    @cached_property
    def directed_transitions(self) -> tuple[csr_array, csr_array]:
        """Those of the incoming and of the outgoing edges."""
        return normalize_rows(self.incoming.sqrt()), normalize_rows(self.outgoing.sqrt())


def normalize_rows(matrix: csr_array) -> csr_array:
    sums = matrix.sum(1)
    return (diags_array(1 / np.where(sums > 0, sums, 1)) @ matrix).astype(np.float32)
