"""The projection Π onto ‖W_t‖∞ ≤ κ, which keeps the fixed point unique."""

import torch
from jaxtyping import Float
from torch import Tensor


def project_rows(weights: Float[Tensor, "*rows width"], radius: float) -> Float[Tensor, "*rows width"]:
    """Project each row onto the L1 ball of `radius`, by soft thresholding with the smallest sufficient threshold."""
    magnitudes = weights.abs()
    excess = magnitudes.sort(-1, descending=True).values.cumsum(-1) - radius
    threshold = (excess / torch.arange(1, weights.shape[-1] + 1, device=weights.device)).amax(-1, keepdim=True)
    return (magnitudes - threshold.clamp(min=0)).clamp(min=0).copysign(weights)
