import torch

from graphtide.links.training.muon import Muon, orthogonalize_matrix


def test_orthogonalization_equalizes_singular_values_and_keeps_singular_vectors():
    matrix = torch.randn(6, 9, generator=torch.Generator().manual_seed(0))
    left, _, right = torch.linalg.svd(matrix, full_matrices=False)
    result = left.T @ orthogonalize_matrix(left @ torch.logspace(0, -2, 6).diag() @ right) @ right.T
    torch.testing.assert_close(result, result.diag().diag(), atol=1e-3, rtol=0)
    assert 0.6 < result.diag().min() <= result.diag().max() < 1.3


def test_step_updates_a_split_matrix_as_one_and_zeroes_the_gradients():
    gradient = torch.randn(3, 5, generator=torch.Generator().manual_seed(0))
    weights = [torch.nn.Parameter(torch.zeros(3, width)) for width in (2, 3)]
    (torch.cat(weights, 1) * gradient).sum().backward()
    Muon([weights], learning_rate=0.2).step(lr_scale=0.5)
    torch.testing.assert_close(torch.cat(weights, 1), -0.1 * orthogonalize_matrix(gradient), atol=1e-4, rtol=0)
    assert not any(weight.grad.any() for weight in weights)
