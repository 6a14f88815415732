"""The link loss (Eq. 14)."""

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy

from graphtide.links.settings import LinkSettings
from graphtide.runtime.devices import to_device
from graphtide.runtime.jit import BoolArray

# A higher ranking weight raises MRR against historical negatives, and lowers AP against uniform ones. The loss of AP is
# small where uniform negatives are easy, so the weight is RANKING_SCALE / (binary loss per event)², within this range.
RANKING_SCALE, RANKING_WEIGHT_RANGE = 0.04, (0.05, 0.3)


class LinkLoss:
    """Binary cross-entropy (Eq. 14), plus a softmax loss over each event's candidates if `settings.ranking_loss`.

    Eq. 14 uses only the uniform negatives, which keeps scores comparable across sources.
    """

    def __init__(self, valid: BoolArray, settings: LinkSettings, device: torch.device) -> None:
        first_uniform = 1 + count_historical_negatives(settings, valid.shape[1] - 1)
        weights = valid.astype(np.float32)
        weights[:, 1:first_uniform] = 0
        weights[:, first_uniform:] /= valid.shape[1] - first_uniform
        self._weights = to_device(torch.from_numpy(weights), device)
        self._invalid = to_device(torch.from_numpy(~valid), device)
        self._labels = torch.eye(1, valid.shape[1], device=device)
        self._use_ranking_loss = settings.ranking_loss

    def __call__(self, logits: Float[Tensor, "events candidates"], events: slice | Tensor) -> Float[Tensor, ""]:
        """The loss summed over the rows `events` of `valid`. Column 0 of `logits` is the true destination."""
        labels = self._labels.expand_as(logits)
        loss = binary_cross_entropy_with_logits(logits, labels, self._weights[events], reduction="sum")
        if self._use_ranking_loss:
            targets = torch.zeros(len(logits), dtype=torch.long, device=logits.device)
            ranking = cross_entropy(logits.masked_fill(self._invalid[events], -torch.inf), targets, reduction="sum")
            weight = (RANKING_SCALE * (len(logits) / loss.detach()) ** 2).clamp(*RANKING_WEIGHT_RANGE)
            loss = loss + weight * ranking
        return loss


def count_historical_negatives(settings: LinkSettings, negative_count: int) -> int:
    return negative_count // 2 if settings.ranking_loss else 0
