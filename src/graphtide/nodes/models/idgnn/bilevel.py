"""Algorithm 1 of the IDGNN paper: a hypergradient from one update each of z and v, which are cached per window.

The lower-level objective is g = ‖z - φ(z)‖². With H its Hessian in z, v approximates H⁻¹ ∇_z loss, and the gradient
of the parameters ω is ∇_ω loss - ∇²_ωz g · v.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from graphtide.nodes.models.idgnn.adjacency import WindowAdjacency
from graphtide.nodes.models.idgnn.encoder import IDGNN
from graphtide.nodes.models.idgnn.fixed_point import States

Z_STEP_SIZE = 0.9  # η₁


class BilevelState(NamedTuple):
    z: States
    v: States


def bilevel_backward(
    idgnn: IDGNN,
    injection: Tensor,
    adjacency: WindowAdjacency,
    compute_loss: Callable[[States], Tensor],
    state: BilevelState,
    v_step_count: int = 1,
) -> tuple[Tensor, BilevelState]:
    """Lines 4 to 6: accumulate the estimated gradient into `.grad`. Returns the loss and the updated state."""
    phi = partial(idgnn.apply_layers, injection=injection, adjacency=adjacency)
    with torch.no_grad():
        z, v = state.z.lerp(phi(state.z), Z_STEP_SIZE).requires_grad_(), state.v
    loss = compute_loss(z)
    loss.backward()
    assert z.grad is not None
    (lower_gradient,) = torch.autograd.grad((z - phi(z)).square().sum(), z, create_graph=True)

    def multiply_hessian(vector: States) -> States:
        return torch.autograd.grad(lower_gradient, z, vector, retain_graph=True)[0]

    compute_norm = partial(torch.linalg.vector_norm, dim=(1, 2), keepdim=True)
    for _ in range(v_step_count):
        # v ← (I - η₂H) v + η₂ ∇_z loss. A fixed η₂ converges slowly, or diverges above 2 / (H's largest eigenvalue).
        # One power iteration from the residual estimates the gain of H in the direction of the update.
        residual = z.grad - multiply_hessian(v)
        norm, product_norm = compute_norm(residual), compute_norm(multiply_hessian(residual))
        v = v + residual * torch.where(product_norm > 0, norm / product_norm, 0)

    lower_gradient.backward(-v, inputs=list(idgnn.parameters()))
    return loss.detach(), BilevelState(z.detach(), v)
