"""Factorizing and grouping keys, in time and memory proportional to their count rather than their range."""

import numpy as np

from graphtide.runtime.jit import IntArray, kernel


@kernel
def factorize_keys(keys: IntArray) -> tuple[IntArray, IntArray]:
    """Code the distinct keys in order of appearance. Returns each code's first index in `keys`, and each key's code."""
    mask = 15
    while mask < 3 * len(keys) // 2:
        mask = 2 * mask + 1
    table = np.full(mask + 1, -1, np.int32)
    first_index, codes = np.empty(len(keys), np.int32), np.empty(len(keys), np.int32)
    count = 0
    for index, key in enumerate(keys):
        slot = np.int64(np.uint64(key) * np.uint64(0x2545F4914F6CDD1D) >> np.uint64(31)) & mask
        while table[slot] >= 0 and keys[table[slot]] != key:
            slot = (slot + 1) & mask
        if table[slot] < 0:
            table[slot], first_index[count], codes[index] = index, index, count
            count += 1
        else:
            codes[index] = codes[table[slot]]
    return first_index[:count], codes


@kernel
def group_by_code(codes: IntArray, code_count: int) -> tuple[IntArray, IntArray]:
    """A stable counting sort. Returns the indices that sort `codes`, and the start of each code's run."""
    starts = np.zeros(code_count + 2, np.int32)
    for code in codes:
        starts[code + 2] += 1
    for code in range(code_count):
        starts[code + 2] += starts[code + 1]
    order = np.empty(len(codes), np.int32)
    for index, code in enumerate(codes):
        order[starts[code + 1]] = index
        starts[code + 1] += 1
    return order, starts[:-1]
