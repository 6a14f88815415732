"""Muon: momentum SGD whose update of a weight matrix is orthogonalized.

The pair features are strongly correlated. Adam then learns their small differences slowly, while Muon takes a step of
equal size in every direction. `torch.optim.Muon` computes in bfloat16, which is slow on most CPUs.
"""

import torch
from jaxtyping import Float
from torch import Tensor

MOMENTUM = 0.9
WEIGHT_DECAY = 0.05
_NEWTON_SCHULZ_STEPS, _NEWTON_SCHULZ_COEFFICIENTS = 4, (3.4445, -4.775, 2.0315)


class Muon:
    """Each of `layers` is a list of weights that form one matrix when concatenated along their input dimension."""

    def __init__(self, layers: list[list[Tensor]], learning_rate: float) -> None:
        self._layers, self._learning_rate = layers, learning_rate
        self._momenta = [torch.zeros_like(torch.cat(weights, 1)) for weights in layers]

    @torch.no_grad()
    def step(self, lr_scale: float) -> None:
        """Apply the gradients and zero them, so that an Adam step on the same weights does nothing."""
        learning_rate = lr_scale * self._learning_rate
        for weights, momentum in zip(self._layers, self._momenta, strict=True):
            gradients = [weight.grad for weight in weights if weight.grad is not None]
            gradient = torch.cat(gradients, 1)
            momentum.mul_(MOMENTUM).add_(gradient)
            updates = orthogonalize_matrix(gradient.add_(momentum, alpha=MOMENTUM))  # Nesterov momentum
            for weight, update in zip(weights, updates.split([part.shape[1] for part in weights], 1), strict=True):
                weight.mul_(1 - WEIGHT_DECAY * learning_rate).sub_(update, alpha=learning_rate)
            for part in gradients:
                part.zero_()


def orthogonalize_matrix(matrix: Float[Tensor, "rows columns"]) -> Float[Tensor, "rows columns"]:
    """Move the singular values above about 1% of the Frobenius norm to about 1, by Newton-Schulz iteration."""
    linear, cubic, quintic = _NEWTON_SCHULZ_COEFFICIENTS
    matrix = matrix / (matrix.norm() + 1e-12)
    for _ in range(_NEWTON_SCHULZ_STEPS):
        gram = matrix @ matrix.T
        matrix = torch.addmm(matrix, torch.addmm(gram, gram, gram, beta=cubic, alpha=quintic), matrix, beta=linear)
    return matrix
