"""Deduplicating half-edges into the few distinct contexts that the network has to encode."""

import numpy as np
from torch import from_numpy

from graphtide.links.data.event_log import EventLog, TimeSpan
from graphtide.links.data.indexing import factorize_keys
from graphtide.links.models.htgraph.inputs import EdgeContexts
from graphtide.links.models.layers import Attributes
from graphtide.runtime.jit import FloatArray, IntArray, inner_kernel, kernel

# Age buckets start at 1 and 1.5 times each power of two, from 2 ** -26 of the training span up to the whole span.
AGE_BUCKETS = 52
TIME_BUCKETS = 16
_BITS_OF_ONE = 2 * 127  # the exponent and first mantissa bit of float32(1)


def build_edge_contexts(
    log: EventLog, span: TimeSpan, half_edges: IntArray, ages: IntArray, hops: IntArray, bucket: bool
) -> tuple[EdgeContexts, IntArray]:
    """The distinct contexts of `half_edges`, and each half-edge's index into them. `bucket` rounds times and ages."""
    *columns, numbers, categories, context_index = _deduplicate_contexts(log, span, half_edges, ages, hops, bucket)
    attributes = Attributes(from_numpy(numbers), from_numpy(categories))
    relation, hop, time, age = map(from_numpy, columns)
    return EdgeContexts(relation, hop, time, age, attributes), context_index


@kernel
def _deduplicate_contexts(
    log: EventLog, span: TimeSpan, half_edges: IntArray, ages: IntArray, hops: IntArray, bucket: bool
) -> tuple[IntArray, IntArray, FloatArray, FloatArray, FloatArray, IntArray, IntArray]:
    has_attributes = log.numbers.shape[1] + log.categories.shape[1] > 0
    keys, max_hop = np.arange(len(half_edges)), hops.max() if len(hops) else 1
    for row in range(len(half_edges) if bucket else 0):
        event, side = half_edges[row] >> 1, half_edges[row] & 1
        time_bucket = _bucket_time(log.time[event], span)
        event_key = event if has_attributes else log.relation[event] * (TIME_BUCKETS + 1) + time_bucket
        age_bucket = _bucket_age(ages[row], span)
        keys[row] = ((2 * event_key + side) * (AGE_BUCKETS + 1) + age_bucket) * max_hop + hops[row] - 1

    first, context_index = factorize_keys(keys)
    events, count = half_edges[first] >> 1, len(first)
    relations, times, scaled_ages = np.empty(count, np.int64), np.empty(count, np.float32), np.empty(count, np.float32)
    for context, row in enumerate(first):
        time = log.time[events[context]]
        relations[context] = 2 * log.relation[events[context]] + (half_edges[row] & 1)
        times[context] = _bucket_time(time, span) / TIME_BUCKETS if bucket else _scale_time(time - span.start, span)
        scaled_ages[context] = _bucket_age(ages[row], span) / AGE_BUCKETS if bucket else _scale_time(ages[row], span)
    return relations, hops[first], times, scaled_ages, log.numbers[events], log.categories[events], context_index


@inner_kernel
def _scale_time(ticks: int, span: TimeSpan) -> float:
    """`ticks` as a fraction of the training span, clamped to [0, 1], the range that the network was trained on."""
    return min(max(ticks, 0), span.length) / span.length


@inner_kernel
def _bucket_time(time: int, span: TimeSpan) -> int:
    return int(_scale_time(time - span.start, span) * TIME_BUCKETS + 0.5)


@inner_kernel
def _bucket_age(age: int, span: TimeSpan) -> int:
    """Approximately 2 log2(age), read from the float's exponent and first mantissa bit to avoid a logarithm."""
    bits = np.float32(_scale_time(age, span)).view(np.int32) >> 22
    return max(0, AGE_BUCKETS + int(bits) - _BITS_OF_ONE)
