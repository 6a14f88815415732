"""Attention pooling over ragged segments: the operation that Eq. 8, 9 and 13 share."""

from typing import NamedTuple

import torch
from jaxtyping import Float, Int
from torch import Tensor
from torch.nn import functional

from graphtide.links.models.htgraph.attention_kernel import FusedAttention
from graphtide.links.models.htgraph.inputs import Segments


class AttentionQuery(NamedTuple):
    """Row `x` has the logit `leaky_relu(vectors[vector_index[segment], head] · x + offsets[row], slope)`."""

    vectors: Float[Tensor, "vectors heads width"]
    vector_index: Int[Tensor, " segments"]
    offsets: Float[Tensor, " rows"] | None = None
    slope: float = 1.0


class AttentionWeights(NamedTuple):
    rows: Float[Tensor, "rows 1 width"]
    segment: Int[Tensor, " rows"]
    weights: Float[Tensor, "rows heads"]


def pool_with_attention(
    table: Float[Tensor, "entries width"], segments: Segments, query: AttentionQuery, apply_relu: bool = False
) -> Float[Tensor, "segments heads_by_width"]:
    """The softmax-weighted sum of each segment's rows, with the heads concatenated. An empty segment gives zeros.

    A row is the sum of `table[term]` over its terms, followed by a ReLU if `apply_relu`.
    """
    if table.device.type != "cpu":
        return pool_with_attention_torch(table, segments, query, apply_relu)
    pooled: Tensor = FusedAttention.apply(table, *query, segments, apply_relu)
    return pooled


def pool_with_attention_torch(
    table: Float[Tensor, "entries width"], segments: Segments, query: AttentionQuery, apply_relu: bool = False
) -> Float[Tensor, "segments heads_by_width"]:
    """`pool_with_attention` in torch operations, for any device."""
    rows, segment, weights = compute_attention_weights(table, segments, query, apply_relu)
    return _scatter_sum(weights[..., None] * rows, segment, len(query.vector_index)).flatten(1)


def compute_attention_weights(
    table: Float[Tensor, "entries width"], segments: Segments, query: AttentionQuery, apply_relu: bool
) -> AttentionWeights:
    segment_count = len(query.vector_index)
    segment = torch.repeat_interleave(segments.segment_starts.diff(), output_size=len(segments.row_starts) - 1)
    row = torch.repeat_interleave(segments.row_starts.diff(), output_size=len(segments.terms))
    rows = _scatter_sum(table[segments.terms], row, len(segment))[:, None]
    if apply_relu:
        rows = rows.relu()
    logits = (query.vectors[query.vector_index[segment]] * rows).sum(-1)
    if query.offsets is not None:
        logits = logits + query.offsets[:, None]
    logits = functional.leaky_relu(logits, query.slope)
    max_logits = logits.new_zeros(segment_count, logits.shape[1])
    max_logits.scatter_reduce_(0, segment[:, None].expand_as(logits), logits.detach(), "amax", include_self=False)
    weights = (logits - max_logits[segment]).exp()
    return AttentionWeights(rows, segment, weights / _scatter_sum(weights, segment, segment_count)[segment])


def _scatter_sum(values: Tensor, index: Int[Tensor, " rows"], output_size: int) -> Tensor:
    return values.new_zeros(output_size, *values.shape[1:]).index_add_(0, index, values)
