"""`pool_with_attention_torch` as fused CPU kernels, which materialize only one segment's rows at a time."""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from graphtide.links.models.htgraph.inputs import Segments
from graphtide.runtime.jit import FloatArray, IntArray, inner_kernel, to_numpy
from graphtide.runtime.simd import load_row, mask_nonpositive, store_row, sum_row, zero_row


class _KernelInputs(NamedTuple):
    table: FloatArray
    vectors: FloatArray  # [vectors * heads, width]
    offsets: FloatArray
    vector_index: IntArray
    segment_starts: IntArray
    row_starts: IntArray
    terms: IntArray
    heads: int
    slope: np.floating[Any]
    apply_relu: bool
    lanes: tuple[int, ...]


class _KernelOutputs(NamedTuple):
    pooled: FloatArray  # [segments * heads, width]
    weights: FloatArray  # [heads, rows], unnormalized
    logits: FloatArray  # [heads, rows]
    rows: FloatArray  # scratch space for the longest segment
    scales: FloatArray  # [segments, heads]: 1 / the sum of the weights


class FusedAttention(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        table: Tensor,
        vectors: Tensor,
        vector_index: Tensor,
        offsets: Tensor | None,
        slope: float,
        segments: Segments,
        apply_relu: bool,
    ) -> Tensor:
        _, heads, width = vectors.shape
        entries, row_count = to_numpy(table), len(segments.row_starts) - 1
        dtype = entries.dtype.type
        ctx.inputs = inputs = _KernelInputs(
            entries,
            to_numpy(vectors).reshape(-1, width),
            np.zeros(row_count, dtype) if offsets is None else to_numpy(offsets),
            vector_index.numpy(),
            segments.segment_starts.numpy(),
            segments.row_starts.numpy(),
            segments.terms.numpy(),
            heads=heads,
            slope=dtype(slope),
            apply_relu=apply_relu,
            lanes=(0,) * width,
        )
        ctx.outputs = outputs = _KernelOutputs(
            pooled=np.empty((len(vector_index) * heads, width), dtype),
            weights=np.empty((heads, row_count), dtype),
            logits=np.empty((heads, row_count), dtype),
            rows=np.empty((_find_max_length(inputs.segment_starts), width), dtype),
            scales=np.empty((len(vector_index), heads), dtype),
        )
        _run_forward(inputs, outputs)
        return torch.from_numpy(outputs.pooled.reshape(len(vector_index), heads * width))

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_pooled: Tensor) -> tuple[Tensor | None, ...]:
        inputs, width = ctx.inputs, len(ctx.inputs.lanes)
        d_table, d_vectors, d_offsets = (np.zeros(part.shape, part.dtype) for part in inputs[:3])
        _run_backward(inputs, ctx.outputs, to_numpy(d_pooled).reshape(-1, width), d_table, d_vectors, d_offsets)
        gradients = d_table, d_vectors.reshape(-1, inputs.heads, width), None, d_offsets, None, None, None
        return tuple(
            torch.from_numpy(gradient) if needed else None
            for gradient, needed in zip(gradients, ctx.needs_input_grad, strict=True)
        )


@inner_kernel
def _find_max_length(starts: IntArray) -> int:
    max_length = 0
    for segment in range(len(starts) - 1):
        max_length = max(max_length, starts[segment + 1] - starts[segment])
    return max_length


@inner_kernel
def _run_forward(inputs: _KernelInputs, outputs: _KernelOutputs) -> None:
    table, vectors, offsets, vector_index, segment_starts, row_starts, terms, heads, slope, apply_relu, lanes = inputs
    pooled, all_weights, all_logits, rows, scales = outputs
    dtype = table.dtype.type
    for segment in range(len(vector_index)):
        first, stop = segment_starts[segment], segment_starts[segment + 1]
        row_offsets = offsets[first:stop]
        _sum_rows(table, row_starts[first : stop + 1], terms, apply_relu, lanes, rows)
        for head in range(heads):
            weights, logits = all_weights[head, first:stop], all_logits[head, first:stop]
            vector, max_logit = load_row(vectors, vector_index[segment] * heads + head, lanes), dtype(-np.inf)
            for row in range(len(logits)):
                logit = sum_row(vector * load_row(rows, row, lanes)) + row_offsets[row]
                logits[row] = max(logit, slope * logit)
                max_logit = max(max_logit, logits[row])
            for row in range(len(logits)):
                # The clamp is below rounding error, and avoids subnormal numbers, which are slow.
                weights[row] = np.exp(max(logits[row] - max_logit, dtype(-40)))
            weighted_sum, weight_sum = zero_row(table, lanes), dtype(0)
            for row in range(len(logits)):
                weighted_sum += weights[row] * load_row(rows, row, lanes)
                weight_sum += weights[row]
            scales[segment, head] = scale = dtype(1) / max(weight_sum, dtype(1))  # < 1 only if empty
            store_row(pooled, segment * heads + head, scale * weighted_sum)


@inner_kernel
def _run_backward(
    inputs: _KernelInputs,
    outputs: _KernelOutputs,
    d_pooled: FloatArray,
    d_table: FloatArray,
    d_vectors: FloatArray,
    d_offsets: FloatArray,
) -> None:
    table, vectors, _, vector_index, segment_starts, row_starts, terms, heads, slope, apply_relu, lanes = inputs
    pooled, all_weights, all_logits, rows, scales = outputs
    dtype = table.dtype.type
    for segment in range(len(vector_index)):
        first, stop = segment_starts[segment], segment_starts[segment + 1]
        starts, d_row_offsets = row_starts[first : stop + 1], d_offsets[first:stop]
        _sum_rows(table, starts, terms, apply_relu, lanes, rows)
        for head in range(heads):
            weights, logits = all_weights[head, first:stop], all_logits[head, first:stop]
            vector_row = vector_index[segment] * heads + head
            d_weighted_sum = scales[segment, head] * load_row(d_pooled, segment * heads + head, lanes)
            pooled_dot = sum_row(d_weighted_sum * load_row(pooled, segment * heads + head, lanes))
            vector, d_vector = load_row(vectors, vector_row, lanes), load_row(d_vectors, vector_row, lanes)
            for row in range(len(logits)):
                values, leaky_slope = load_row(rows, row, lanes), max(slope, dtype(logits[row] > 0))
                d_logit = (sum_row(d_weighted_sum * values) - pooled_dot) * weights[row] * leaky_slope
                d_row_offsets[row] += d_logit
                d_vector += d_logit * values
                d_values = weights[row] * d_weighted_sum + d_logit * vector
                if apply_relu:
                    d_values = mask_nonpositive(values, d_values)
                for term in range(starts[row], starts[row + 1]):
                    entry = terms[np.uint32(term)]
                    store_row(d_table, entry, load_row(d_table, entry, lanes) + d_values)
            store_row(d_vectors, vector_row, d_vector)


@inner_kernel
def _sum_rows(
    table: FloatArray, starts: IntArray, terms: IntArray, apply_relu: bool, lanes: tuple[int, ...], out: FloatArray
) -> None:
    for row in range(len(starts) - 1):
        values = zero_row(table, lanes)
        for term in range(starts[row], starts[row + 1]):
            values += load_row(table, terms[np.uint32(term)], lanes)  # unsigned: no negative-index check
        store_row(out, row, mask_nonpositive(values, values) if apply_relu else values)
