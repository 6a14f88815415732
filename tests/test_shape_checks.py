import pytest
import torch
from jaxtyping import Float, TypeCheckError

import graphtide as gt
from graphtide.links.models.htgraph import embedding
from graphtide.links.models.htgraph.encoder import TimeEncoder

from shape_checks import add_shape_checks


def test_a_method_rejects_a_tensor_of_the_wrong_rank():
    encoder = TimeEncoder(gt.LinkSettings())
    assert len(encoder(torch.zeros(3))) == 3
    with pytest.raises(TypeCheckError):
        encoder(torch.zeros(3, 1, 1))


def test_a_function_is_checked_in_the_modules_that_import_it():
    with pytest.raises(TypeCheckError):
        embedding.pool_with_attention(torch.zeros(3), None, None)


def test_a_valid_call_does_not_hide_a_later_invalid_one():
    @add_shape_checks
    def take_rows(
        left: Float[torch.Tensor, "rows 2"], right: Float[torch.Tensor, " rows"], count: int
    ) -> Float[torch.Tensor, "rows 2"]:
        return left[:count]

    for row_count in (10, 20):
        assert len(take_rows(torch.zeros(row_count, 2), torch.zeros(row_count), row_count)) == row_count
    for left, right, count in (
        (torch.zeros(10, 2), torch.zeros(20), 10),
        (torch.zeros(10, 3), torch.zeros(10), 10),
        (torch.zeros(10, 2).int(), torch.zeros(10), 10),
        (torch.zeros(10, 2), torch.zeros(10), 9),
    ):
        with pytest.raises(TypeCheckError):
            take_rows(left, right, count)
