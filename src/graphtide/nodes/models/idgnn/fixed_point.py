"""The fixed-point solver, and its exact gradient by the adjoint method, in torch for any device."""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from jaxtyping import Float
from torch import Tensor

from graphtide.errors import ConvergenceError, format_option

States = Float[Tensor, "windows nodes width"]


class StoppingCriterion(NamedTuple):
    tolerance: float
    max_iterations: int

    def check_convergence(self, residual: float, quantity: str) -> None:
        if math.isnan(residual):
            raise ConvergenceError(f"{quantity} is not finite. Impute missing features, or lower the learning rate.")
        if residual > self.tolerance:
            raise ConvergenceError(
                f"{quantity} did not converge: its residual is {residual:.2g} after up to {self.max_iterations} "
                f"iterations, and the tolerance is {self.tolerance:g}. Raise {format_option('max_sweeps')}, "
                f"or lower {format_option('kappa')} or the learning rate."
            )


class Injection(NamedTuple):
    """The input injection X_t Vᵀ + b, in factored form. `constant` is b plus the term of the static features."""

    features: Float[Tensor, "windows positions nodes features"]
    input_weight: Float[Tensor, "features width"]
    constant: States

    def to_dense(self) -> Float[Tensor, "windows positions nodes width"]:
        return self.features @ self.input_weight + self.constant[:, None]


class Solution(NamedTuple):
    embedding: States  # at the last position of the window, the only causal one
    residual: float  # the relative change in the last iteration, maximized over windows
    iterations: int


def find_fixed_point(
    function: Callable[[States], States], start: States, stopping: StoppingCriterion, quantity: str
) -> Solution:
    states, residual, iterations = start, torch.inf, 0
    while iterations < stopping.max_iterations and residual > stopping.tolerance:
        previous, states, iterations = states, function(states), iterations + 1
        residual = compute_relative_change(previous, states)
    stopping.check_convergence(residual, quantity)
    return Solution(states, residual, iterations)


def compute_relative_change(before: States, after: States) -> float:
    change, norm = (torch.linalg.vector_norm(tensor.detach(), dim=(1, 2)) for tensor in (after - before, after))
    return float((change / norm.clamp(min=torch.finfo(norm.dtype).tiny)).max())


def solve_torch(phi: Callable[[States], States], start: States, stopping: StoppingCriterion) -> Solution:
    """Solve z = φ(z). The gradient of the result is exact, and needs the memory of one iteration."""
    with torch.no_grad():
        solution = find_fixed_point(phi, start, stopping, "The fixed point")
    if not torch.is_grad_enabled():
        return solution
    z = solution.embedding.requires_grad_()
    phi_z = phi(z)

    def solve_adjoint(gradient: States | None) -> States | None:
        """Solve u = g + Jᵀu. Backpropagating u through one application of φ then gives the parameter gradients."""
        if gradient is None:
            return None

        def update_adjoint(u: States) -> States:
            return gradient + torch.autograd.grad(phi_z, z, u, retain_graph=True)[0]

        return find_fixed_point(update_adjoint, gradient, stopping, "The gradient").embedding

    embedding = phi_z.clone()
    embedding.register_hook(solve_adjoint)
    return solution._replace(embedding=embedding)
