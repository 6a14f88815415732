import numpy as np
import pytest
import torch

import graphtide as gt
from graphtide.links.training.loss import LinkLoss


def test_paper_loss_matches_eq_14():
    logits = torch.tensor([[2.0, -1.0], [0.5, 3.0]])
    compute_loss = LinkLoss(np.ones((2, 2), bool), gt.LinkSettings(preset="paper"), logits.device)
    positive, negative = logits.sigmoid().T
    torch.testing.assert_close(compute_loss(logits, slice(None)), (-positive.log() - (1 - negative).log()).sum())


@pytest.mark.parametrize(("margin", "ranking_weight"), [(0.0, 0.05), (1.0, 0.04 / 0.46989**2), (3.0, 0.3)])
def test_default_loss_excludes_historical_negatives_from_eq_14_and_ignores_invalid_slots(margin, ranking_weight):
    logits = torch.tensor([[margin, 1.0, -margin, 9.0]])
    compute_loss = LinkLoss(np.array([[True, True, True, False]]), gt.LinkSettings(), logits.device)
    positive, _, uniform, _ = logits[0].sigmoid()
    expected = -positive.log() - (1 - uniform).log() / 2 - ranking_weight * logits[0, :3].log_softmax(0)[0]
    torch.testing.assert_close(compute_loss(logits, slice(None)), expected)
