"""`RankerNetwork` for inference, as two kernels. On a few hundred pairs, torch's overhead exceeds the arithmetic."""

from typing import NamedTuple

import numpy as np
import torch

from graphtide.links.data.event_log import NodeTable
from graphtide.links.ranking.candidates import RankerInputs
from graphtide.links.ranking.matrix_product import add_product, split_into_blocks
from graphtide.links.ranking.network import HORIZON_FRACTIONS, OUTPUT_WIDTH, WIDTH, RankerNetwork
from graphtide.runtime.jit import FloatArray, IntArray, inner_kernel, to_numpy
from graphtide.runtime.simd import load_row, mask_nonpositive, store_row, sum_row

_LANES, _HIDDEN_LANES = (0,) * OUTPUT_WIDTH, (0,) * WIDTH


class _ScoreWeights(NamedTuple):
    input_blocks: FloatArray
    hidden_blocks: FloatArray
    input_bias: FloatArray
    last_relation: FloatArray
    relation: FloatArray
    hidden_bias: FloatArray
    output_weight: FloatArray
    output_bias: FloatArray
    linear: FloatArray


class _CalibrationWeights(NamedTuple):
    source_columns: IntArray
    source_weight: FloatArray  # [source columns, OUTPUT_WIDTH]
    source_bias: FloatArray  # [relations, OUTPUT_WIDTH]
    weight: FloatArray
    bias: FloatArray


class CompiledNetwork:
    """Has the network's weights in the kernels' layout, so it must be rebuilt after they change."""

    @torch.no_grad()
    def __init__(self, network: RankerNetwork) -> None:
        self.network = network
        weight, bias = network.fold_standardization()
        score_weights = (
            *(bias, network.last_relation, network.relation, network.hidden_layer.bias),
            *(network.output_layer.weight, network.output_layer.bias, network.linear),
        )
        calibration_weights = (
            torch.tensor(network.source_columns, dtype=torch.int64),
            *(network.source_layer.weight.T, network.source_layer.bias + network.source_relation),
            *(network.calibration.weight, network.calibration.bias),
        )
        blocks = (split_into_blocks(to_numpy(matrix)) for matrix in (weight, network.hidden_layer.weight))
        self._score_weights = _ScoreWeights(*blocks, *map(to_numpy, score_weights))
        self._calibration_weights = _CalibrationWeights._make(map(to_numpy, calibration_weights))
        self._has_attributes = bool(list(network.src_attributes.parameters()))

    def compute_scores(self, inputs: RankerInputs, node_table: NodeTable) -> FloatArray:
        """Equals `RankerNetwork.forward`."""
        pair_count = len(inputs.src)
        hidden, scores = np.zeros((pair_count, WIDTH), np.float32), np.empty(pair_count, np.float32)
        if self._has_attributes:
            with torch.no_grad():
                hidden = self.network.add_attributes(torch.from_numpy(hidden), inputs, node_table).numpy()
        outputs = np.zeros((pair_count, OUTPUT_WIDTH), np.float32)
        _fill_scores(self._score_weights, *_to_kernel_arrays(inputs), hidden, outputs, scores)
        return scores

    def compute_logits(self, scores: FloatArray, inputs: RankerInputs, rows: IntArray) -> FloatArray:
        """Equals `RankerNetwork.compute_logits` for the pairs at `rows`."""
        logits = np.empty((len(rows), len(HORIZON_FRACTIONS)), np.float32)
        _fill_logits(self._calibration_weights, *_to_kernel_arrays(inputs), scores, rows, logits)
        return logits


def _to_kernel_arrays(inputs: RankerInputs) -> tuple[FloatArray, IntArray]:
    return np.ascontiguousarray(inputs.features, np.float32), np.ascontiguousarray(inputs.relations, np.int64)


@inner_kernel
def _fill_scores(
    weights: _ScoreWeights,
    features: FloatArray,
    relations: IntArray,
    hidden: FloatArray,
    outputs: FloatArray,
    scores: FloatArray,
) -> None:
    """`hidden` starts as the attributes' terms, and `outputs` as zeros."""
    add_product(features, weights.input_blocks, hidden)
    for pair in range(len(scores)):
        row = load_row(hidden, pair, _HIDDEN_LANES) + load_row(weights.input_bias, 0, _HIDDEN_LANES)
        for column in range(relations.shape[1] * (len(weights.relation) > 2)):
            table = weights.last_relation if column < relations.shape[1] - 1 else weights.relation
            row += load_row(table, relations[pair, column] * (relations[pair, column] < len(table)), _HIDDEN_LANES)
        store_row(hidden, pair, mask_nonpositive(row, row))
    add_product(hidden, weights.hidden_blocks, outputs)
    for pair in range(len(scores)):
        output = load_row(outputs, pair, _LANES) + load_row(weights.hidden_bias, 0, _LANES)
        score = sum_row(mask_nonpositive(output, output) * load_row(weights.output_weight, 0, _LANES))
        for column in range(features.shape[1]):
            score += features[pair, column] * weights.linear[column]
        scores[pair] = score + weights.output_bias[0]


@inner_kernel
def _fill_logits(
    weights: _CalibrationWeights,
    features: FloatArray,
    relations: IntArray,
    scores: FloatArray,
    rows: IntArray,
    logits: FloatArray,
) -> None:
    last = logits.shape[1] - 1
    for index, pair in enumerate(rows):
        hidden = load_row(
            weights.source_bias, relations[pair, -1] * (relations[pair, -1] < len(weights.source_bias)), _LANES
        )
        for row, column in enumerate(weights.source_columns):
            hidden += features[pair, column] * load_row(weights.source_weight, row, _LANES)
        hidden, logit = mask_nonpositive(hidden, hidden), 0.0
        for row in range(len(weights.bias)):  # the slope, the offset, and a decrement for each shorter horizon
            output = float(sum_row(hidden * load_row(weights.weight, row, _LANES)) + weights.bias[row])
            if row == 0:
                logit = np.exp(output / 8) * scores[pair]
            else:
                logit += output - 8 if row == 1 else -np.logaddexp(0.0, output + 1)
                logits[index, last + 1 - row] = logit
