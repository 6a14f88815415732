"""A float32 matrix product that kernels can call, for a right operand that rarely changes."""

import numpy as np

from graphtide.runtime.jit import FloatArray, inner_kernel
from graphtide.runtime.simd import load_row, store_row

BLOCK_WIDTH = 32
_BLOCK_LANES = (0,) * BLOCK_WIDTH


def split_into_blocks(matrix: FloatArray) -> FloatArray:
    """From [outputs, inputs] to [blocks, inputs, BLOCK_WIDTH]. The last block is padded with zeros."""
    padded = np.zeros((-(-len(matrix) // BLOCK_WIDTH), BLOCK_WIDTH, matrix.shape[1]), np.float32)
    padded.reshape(len(padded) * BLOCK_WIDTH, matrix.shape[1])[: len(matrix)] = matrix
    return np.ascontiguousarray(padded.mT)


@inner_kernel
def add_product(inputs: FloatArray, blocks: FloatArray, out: FloatArray) -> None:
    """`out += inputs @ matrix.T`. A block fits the L1 cache, and two rows of `inputs` share each load from it."""
    block_count, input_width, _ = blocks.shape
    for block in range(block_count):
        for first in range(0, len(inputs), 2):
            second = min(first + 1, len(inputs) - 1)
            first_sum = load_row(out, first * block_count + block, _BLOCK_LANES)
            second_sum = load_row(out, second * block_count + block, _BLOCK_LANES)
            for column in range(input_width):
                row = load_row(blocks, block * input_width + column, _BLOCK_LANES)
                first_sum += inputs[np.uint32(first), column] * row
                second_sum += inputs[np.uint32(second), column] * row
            store_row(out, first * block_count + block, first_sum)
            store_row(out, second * block_count + block, second_sum)
