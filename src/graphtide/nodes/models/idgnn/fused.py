"""`fixed_point.solve_torch` for ReLU on a CPU, as one forward kernel and one backward kernel.

The injection and the solution of a window are computed together, while its data is in the CPU cache. The last
iteration stops at the first position that has converged, since later positions would change even less.
"""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from graphtide.nodes.models.idgnn.adjacency import WindowAdjacency
from graphtide.nodes.models.idgnn.fixed_point import Injection, Solution, StoppingCriterion
from graphtide.runtime.jit import FloatArray, IntArray, inner_kernel, kernel, to_numpy
from graphtide.runtime.simd import load_row, mask_nonpositive, store_row, sum_row, zero_row
from graphtide.runtime.threads import run_in_slices

type Lanes = tuple[int, ...]  # Its length passes the embedding width to Numba as a compile-time SIMD width.


class _System(NamedTuple):
    """The equations of one window. For the adjoint, the adjacency and weight matrices are transposed."""

    indptr: IntArray  # [graphs * nodes + 1]. With `indices` and `data`, the stacked adjacency matrices as CSR.
    indices: IntArray
    data: FloatArray
    weights: FloatArray  # [positions, width, width], multiplied from the right
    tolerance: float
    max_iterations: int
    graph_indices: IntArray  # [positions]
    states: FloatArray  # [positions, nodes, width]


def solve_fused(
    injection: Injection, weights: Tensor, adjacency: WindowAdjacency, start: Tensor, stopping: StoppingCriterion
) -> Solution:
    """Computes no gradient for `injection.features`."""
    return Solution(*_FixedPoint.apply(adjacency, stopping, start, *injection, weights))


class _FixedPoint(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, adjacency: WindowAdjacency, stopping: StoppingCriterion, start: Tensor, *tensors: Tensor
    ) -> tuple[Tensor, float, int]:
        features, input_weight, constant, weights, graph_indices = map(to_numpy, (*tensors, adjacency.graph_indices))
        states, lanes = np.empty((*features.shape[:3], weights.shape[-1]), features.dtype), (0,) * weights.shape[-1]
        states[:, -1] = start.numpy(force=True)
        shared = *map(to_numpy, adjacency.graphs.matrices), weights.swapaxes(1, 2).copy(), *stopping
        residuals, steps = np.empty(len(states)), np.empty(len(states), np.int64)
        arguments = features, graph_indices, states, lanes
        run_in_slices(_solve_windows, len(states), *arguments, shared, input_weight, constant, residuals, steps)
        stopping.check_convergence(residual := float(residuals.max()), "The fixed point")
        ctx.saved = arguments, adjacency.graphs.transposes, weights.copy(), stopping
        return torch.from_numpy(states[:, -1].copy()), residual, -(-int(steps.max()) // len(weights))

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad_output: Tensor, *_: None) -> tuple[Tensor | None, ...]:
        arguments, transposes, weights, stopping = ctx.saved
        shared = *map(to_numpy, transposes), weights, *stopping
        d_output, features = to_numpy(grad_output), arguments[0]
        window_count = len(features)
        residuals, d_constant = np.empty(window_count), np.empty_like(d_output)
        # One gradient per window, so that the sums do not depend on the thread count.
        d_input_weight = np.empty((window_count, features.shape[-1], weights.shape[-1]), features.dtype)
        d_weights = np.empty((window_count, *weights.shape), features.dtype)
        outputs = residuals, d_input_weight, d_constant, d_weights
        run_in_slices(_backpropagate_windows, window_count, *arguments, shared, d_output, outputs)
        stopping.check_convergence(residuals.max(), "The gradient")
        return None, None, None, None, *map(torch.from_numpy, (d_input_weight.sum(0), d_constant, d_weights.sum(0)))


@kernel
def _solve_windows(
    start: int,
    stop: int,
    features: FloatArray,
    graph_indices: IntArray,
    states: FloatArray,
    lanes: Lanes,
    shared: tuple[Any, ...],
    input_weight: FloatArray,
    constant: FloatArray,
    residuals: FloatArray,
    steps: IntArray,
) -> None:
    indptr, indices, data, weights, tolerance, max_iterations = shared
    for i in range(start, stop):
        system = _System(indptr, indices, data, weights, tolerance, max_iterations, graph_indices[i], states[i])
        injection, aggregated = np.empty_like(states[i]), np.empty_like(constant[i])
        _compute_injection(features[i], input_weight, constant[i], injection, lanes)
        residuals[i], steps[i] = _solve_forward(system, injection, aggregated, lanes)


@kernel
def _backpropagate_windows(
    start: int,
    stop: int,
    features: FloatArray,
    graph_indices: IntArray,
    states: FloatArray,
    lanes: Lanes,
    shared: tuple[Any, ...],
    d_output: FloatArray,
    outputs: tuple[FloatArray, FloatArray, FloatArray, FloatArray],
) -> None:
    residuals, d_input_weight, d_constant, d_weights = outputs
    indptr, indices, data, weights, tolerance, max_iterations = shared
    for i in range(start, stop):
        system = _System(indptr, indices, data, weights, tolerance, max_iterations, graph_indices[i], states[i])
        gradient, aggregated, cotangents = d_output[i].copy(), np.empty_like(d_output[i]), np.empty_like(states[i])
        residuals[i] = _solve_adjoint(system, gradient, cotangents, aggregated, lanes)
        _compute_parameter_gradients(
            system, features[i], cotangents, aggregated, d_input_weight[i], d_constant[i], d_weights[i], lanes
        )


@inner_kernel
def _compute_injection(
    features: FloatArray, weight: FloatArray, constant: FloatArray, out: FloatArray, lanes: Lanes
) -> None:
    for position in range(len(out)):
        inputs, injection = features[position], out[position]
        for node in range(len(injection)):
            values = load_row(constant, node, lanes) + _multiply_row(inputs, node, len(weight), weight, lanes)
            store_row(injection, node, values)


@inner_kernel
def _solve_forward(system: _System, injection: FloatArray, aggregated: FloatArray, lanes: Lanes) -> tuple[float, int]:
    """Returns the residual, and the number of layer applications."""
    position_count, residual, steps = len(system.states), np.inf, 0
    while steps < position_count * system.max_iterations and residual > system.tolerance:
        position = steps % position_count
        _aggregate_neighbors(system, position, system.states[position - 1], aggregated, lanes)
        out, inputs, weight = system.states[position], injection[position], system.weights[position]
        squared_change, squared_norm = zero_row(out, lanes), zero_row(out, lanes)
        has_previous = steps >= position_count - 1  # Only the last position has an initial value.
        for node in range(len(out)):
            values = load_row(inputs, node, lanes) + _multiply_row(aggregated, node, len(lanes), weight, lanes)
            values = mask_nonpositive(values, values)
            if has_previous:
                change = values - load_row(out, node, lanes)
                squared_change, squared_norm = squared_change + change * change, squared_norm + values * values
            store_row(out, node, values)
        if has_previous:
            residual = _compute_norm_ratio(sum_row(squared_change), sum_row(squared_norm))
        steps += 1
    return residual, steps


@inner_kernel
def _solve_adjoint(
    system: _System, gradient: FloatArray, cotangents: FloatArray, aggregated: FloatArray, lanes: Lanes
) -> float:
    """Sum the Neumann series: backpropagate `gradient` cyclically until it vanishes. Returns its final relative norm.

    `cotangents` accumulates, for each position, the gradient of the pre-activation.
    """
    position_count, residual, steps, initial_squared_norm = len(system.states), np.inf, 0, 0.0
    while steps < position_count or (steps < position_count * system.max_iterations and residual > system.tolerance):
        position, squared_norm = position_count - 1 - steps % position_count, zero_row(gradient, lanes)
        out, cotangent, weight = system.states[position], cotangents[position], system.weights[position]
        for node in range(len(out)):
            values = mask_nonpositive(load_row(out, node, lanes), load_row(gradient, node, lanes))
            squared_norm += values * values
            store_row(gradient, node, values)
            store_row(cotangent, node, values if steps < position_count else values + load_row(cotangent, node, lanes))
        initial_squared_norm = sum_row(squared_norm) if steps == 0 else initial_squared_norm
        residual = _compute_norm_ratio(sum_row(squared_norm), initial_squared_norm)
        _aggregate_neighbors(system, position, gradient, aggregated, lanes)
        for node in range(len(out)):
            store_row(gradient, node, _multiply_row(aggregated, node, len(lanes), weight, lanes))
        steps += 1
    return residual


@inner_kernel
def _compute_parameter_gradients(
    system: _System,
    features: FloatArray,
    cotangents: FloatArray,
    aggregated: FloatArray,
    d_input_weight: FloatArray,
    d_constant: FloatArray,
    d_weights: FloatArray,
    lanes: Lanes,
) -> None:
    d_input_weight[:], d_constant[:], d_weights[:] = 0, 0, 0
    for position in range(len(cotangents)):
        cotangent = cotangents[position]
        _aggregate_neighbors(system, position, cotangent, aggregated, lanes)
        _add_outer_products(aggregated, system.states[position - 1], d_weights[position], lanes)
        _add_outer_products(features[position], cotangent, d_input_weight, lanes)
        for node in range(len(cotangent)):
            store_row(d_constant, node, load_row(d_constant, node, lanes) + load_row(cotangent, node, lanes))


@inner_kernel
def _aggregate_neighbors(system: _System, position: int, dense: FloatArray, out: FloatArray, lanes: Lanes) -> None:
    """out = A_position @ dense."""
    indptr, indices, data = system.indptr[system.graph_indices[position] * len(out) :], system.indices, system.data
    for node in range(len(out)):
        values = zero_row(out, lanes)
        for entry in range(np.uint64(indptr[node]), np.uint64(indptr[node + 1])):
            values += out.dtype.type(data[entry]) * load_row(dense, indices[entry], lanes)
        store_row(out, node, values)


@inner_kernel
def _multiply_row(rows: FloatArray, row: int, length: int, matrix: FloatArray, lanes: Lanes) -> Any:
    """rows[row] @ matrix."""
    values = zero_row(matrix, lanes)
    for index in range(length):
        values += rows[row, index] * load_row(matrix, index, lanes)
    return values


@inner_kernel
def _add_outer_products(left: FloatArray, right: FloatArray, out: FloatArray, lanes: Lanes) -> None:
    """out += left.T @ right, four rows at a time so that the sums stay in registers."""
    last_row = len(out) - 1
    for row0 in range(0, len(out), 4):
        row1, row2, row3 = min(row0 + 1, last_row), min(row0 + 2, last_row), min(row0 + 3, last_row)
        sum0, sum1 = load_row(out, row0, lanes), load_row(out, row1, lanes)
        sum2, sum3 = load_row(out, row2, lanes), load_row(out, row3, lanes)
        for node in range(len(left)):
            values, factors = load_row(right, node, lanes), left[node]
            sum0, sum1 = sum0 + factors[row0] * values, sum1 + factors[row1] * values
            sum2, sum3 = sum2 + factors[row2] * values, sum3 + factors[row3] * values
        for row, values in ((row0, sum0), (row1, sum1), (row2, sum2), (row3, sum3)):
            store_row(out, row, values)


@inner_kernel
def _compute_norm_ratio(squared_norm: float, reference_squared_norm: float) -> float:
    return 0.0 if squared_norm == 0 else float(np.sqrt(np.float64(squared_norm) / reference_squared_norm))
