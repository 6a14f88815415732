import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from graphtide.links.models.htgraph.attention import AttentionQuery, pool_with_attention, pool_with_attention_torch
from graphtide.links.models.htgraph.inputs import Segments

TABLE_ROWS, WIDTH = 5, 6
nested_segments = st.lists(
    st.lists(st.lists(st.integers(0, TABLE_ROWS - 1), min_size=1, max_size=4), max_size=5), min_size=1, max_size=4
)


def build_inputs(nested, head_count):
    rows = [row for segment in nested for row in segment]
    starts = (torch.tensor([0, *map(len, parts)]).cumsum(0).int() for parts in (nested, rows))
    segments = Segments(*starts, torch.tensor([term for row in rows for term in row], dtype=torch.int32))
    torch.manual_seed(0)
    shapes = (TABLE_ROWS, WIDTH), (2, head_count, WIDTH), (len(rows),)
    return segments, torch.arange(len(nested)) % 2, [torch.randn(shape).double().requires_grad_() for shape in shapes]


@given(nested_segments, st.integers(1, 3), st.sampled_from([1.0, 0.2]), st.booleans())
def test_kernel_matches_torch_in_values_and_gradients(nested, head_count, slope, apply_relu):
    segments, choice, inputs = build_inputs(nested, head_count)
    table, vectors, offsets = inputs
    fused, expected = (
        function(table, segments, AttentionQuery(vectors, choice, offsets, slope), apply_relu)
        for function in (pool_with_attention, pool_with_attention_torch)
    )
    torch.testing.assert_close(fused, expected)
    cotangent = torch.randn_like(expected)
    torch.testing.assert_close(
        torch.autograd.grad(fused, inputs, cotangent), torch.autograd.grad(expected, inputs, cotangent)
    )


@pytest.mark.parametrize("apply_relu", [False, True])
def test_kernel_gradients_match_finite_differences(apply_relu):
    segments, choice, inputs = build_inputs([[[0, 1], [2], [2, 3, 4]], [], [[4]], [[1], [3]]], head_count=2)
    assert torch.autograd.gradcheck(
        lambda table, vectors, offsets: pool_with_attention(
            table, segments, AttentionQuery(vectors, choice, offsets, 0.2), apply_relu
        ),
        inputs,
    )


@pytest.mark.parametrize("function", [pool_with_attention, pool_with_attention_torch])
def test_extreme_logits_select_one_row(function):
    segments, choice, (table, vectors, _) = build_inputs([[[0], [1]]], head_count=1)
    pooled = function(table, segments, AttentionQuery(vectors, choice, torch.tensor([-1e6, 1e6]).double()))
    torch.testing.assert_close(pooled[0], table[1])
