"""The implicit dynamic graph neural network."""

from functools import partial
from typing import Literal

import torch
from jaxtyping import Float
from torch import Tensor, nn

from graphtide.errors import InputError
from graphtide.nodes.models.idgnn import fixed_point
from graphtide.nodes.models.idgnn.adjacency import WindowAdjacency
from graphtide.nodes.models.idgnn.fixed_point import Injection, Solution, States, StoppingCriterion
from graphtide.nodes.models.idgnn.fused import solve_fused
from graphtide.nodes.models.idgnn.projection import project_rows

Features = Float[Tensor, "windows positions nodes features"]
StaticFeatures = Float[Tensor, "#windows nodes static"]


class IDGNN(nn.Module):
    """Node embeddings of a window of snapshots: the fixed point of φ, which applies one GCN layer per snapshot.

    Call `project` after each optimizer step. It keeps φ a contraction on every graph.

    Args:
        features: The number of inputs per node and snapshot.
        window: The number of snapshots. Each position has its own weight matrix W_t.
        static: The number of additional inputs per node that are constant within a window.
        kappa: The bound on ‖W_t‖∞, below 1.
        max_sweeps: The maximum number of fixed-point iterations.
        implicit: If false, the embedding is φ(0), whose receptive field is only `window` hops.
        initial_gain: Each W_t starts near this multiple of the identity. A higher one propagates further.
    """

    def __init__(
        self,
        features: int,
        window: int,
        width: int = 16,
        *,
        static: int = 0,
        activation: Literal["relu", "tanh", "sigmoid"] = "relu",
        kappa: float = 0.95,
        tolerance: float = 1e-3,
        max_sweeps: int = 500,
        implicit: bool = True,
        initial_gain: float = 0.6,
    ) -> None:
        super().__init__()
        if not 0 < kappa < 1:
            raise InputError(f"kappa is {kappa}, but only a value between 0 and 1 guarantees convergence.")
        self.activation = {"relu": torch.relu, "tanh": torch.tanh, "sigmoid": torch.sigmoid}[activation]
        self.kappa, self.implicit, self.stopping = kappa, implicit, StoppingCriterion(tolerance, max_sweeps)
        bound = max(features + static, 1) ** -0.5
        self.input_weight = nn.Parameter(torch.empty(features, width).uniform_(-bound, bound))
        self.static_weight = nn.Parameter(torch.empty(width, static).uniform_(-bound, bound))
        self.bias = nn.Parameter(torch.empty(width).uniform_(0, bound))
        # Near-identity initialization: random rows within the bound would attenuate a signal within a few hops.
        noise = torch.randn(window, width, width) * 0.3 / width
        self.layer_weights = nn.Parameter(initial_gain * torch.eye(width) + noise)
        self.project()

    @torch.no_grad()
    def project(self) -> None:
        self.layer_weights.copy_(project_rows(self.layer_weights, self.kappa))

    def apply_layers(
        self, states: States, injection: Float[Tensor, "windows positions nodes width"], adjacency: WindowAdjacency
    ) -> States:
        """φ: Z ← activation(A_t Z W_tᵀ + X_t Vᵀ + b) for t = 1..T."""
        for position, (inputs, weight) in enumerate(zip(injection.unbind(1), self.layer_weights.unbind(), strict=True)):
            states = self.activation(adjacency.aggregate_neighbors(position, states) @ weight.T + inputs)
        return states

    def build_injection(self, features: Features, static: StaticFeatures | None = None) -> Injection:
        constant = self.bias if static is None else nn.functional.linear(static, self.static_weight, self.bias)
        return Injection(features, self.input_weight, constant.expand(len(features), features.shape[2], -1))

    def solve_fixed_point(self, injection: Injection, adjacency: WindowAdjacency, start: States | None) -> Solution:
        """Raises `ConvergenceError` unless the residual falls below the tolerance."""
        features, (window_count, position_count) = injection.features, adjacency.graph_indices.shape
        expected = window_count, len(self.layer_weights), adjacency.graphs.node_count, len(self.input_weight)
        if features.shape != expected or position_count != expected[1]:
            raise InputError(
                f"features has shape {tuple(features.shape)} and adjacency has {position_count} snapshots per window. "
                f"Expected (windows, snapshots, nodes, features) = {expected}."
            )
        if start is None or not self.implicit:
            start = torch.zeros_like(injection.constant)
        if self.implicit and self.activation is torch.relu and features.is_cpu and not features.requires_grad:
            return solve_fused(injection, self.layer_weights, adjacency, start, self.stopping)
        phi = partial(self.apply_layers, injection=injection.to_dense(), adjacency=adjacency)
        if self.implicit:
            return fixed_point.solve_torch(phi, start, self.stopping)
        return Solution(states := phi(start), fixed_point.compute_relative_change(start, states), 1)

    def forward(
        self,
        features: Features,
        adjacency: WindowAdjacency,
        static: StaticFeatures | None = None,
        start: States | None = None,
    ) -> Solution:
        """Return the embedding, which has the exact implicit gradient. `start` warm-starts the solver."""
        return self.solve_fixed_point(self.build_injection(features, static), adjacency, start)
