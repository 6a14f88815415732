"""Several small multilayer perceptrons that share each batch, beside a linear term."""

import torch
from torch import Tensor, nn
from torch.nn.functional import silu

MEMBER_COUNT, WIDTH = 4, 64
_MAX_STANDARD_SCORE = 5


class PerceptronEnsemble(nn.Module):
    center: Tensor
    scale: Tensor

    def __init__(self, feature_count: int, output_count: int) -> None:
        super().__init__()
        self.register_buffer("center", torch.zeros(feature_count))
        self.register_buffer("scale", torch.ones(feature_count))
        self.first, self.linear = nn.Linear(feature_count, MEMBER_COUNT * WIDTH), nn.Linear(feature_count, output_count)
        self.second_weight = nn.Parameter(torch.randn(MEMBER_COUNT, WIDTH, WIDTH // 2) * 0.5 / WIDTH**0.5)
        self.second_bias = nn.Parameter(torch.zeros(MEMBER_COUNT, 1, WIDTH // 2))
        self.output_weight = nn.Parameter(torch.randn(MEMBER_COUNT, WIDTH // 2, output_count) * 0.05)
        nn.init.zeros_(self.linear.weight)

    def standardize_features(self, features: Tensor) -> Tensor:
        return (features - self.center).div_(self.scale).clamp_(-_MAX_STANDARD_SCORE, _MAX_STANDARD_SCORE)

    def forward(self, standardized: Tensor) -> Tensor:
        """Each member's outputs, of shape [members, rows, outputs]."""
        hidden = silu(self.first(standardized)).unflatten(1, (MEMBER_COUNT, WIDTH)).transpose(0, 1)
        hidden = silu(torch.baddbmm(self.second_bias, hidden, self.second_weight))
        return torch.baddbmm(self.linear(standardized), hidden, self.output_weight)
