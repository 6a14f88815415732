"""Online logistic matrix factorization with experience replay (part of the `tastes` setting).

Item2vec sees each event once, in the context of the source's latest neighbors. Here each event also triggers SGD steps
on earlier ones, so the factors converge on a source's whole history. Like the item2vec embeddings, they are state.
"""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from graphtide.links.data.event_log import EventLog
from graphtide.links.data.hashing import hash_integers
from graphtide.links.data.memory_estimate import ITEM2VEC_WIDTH
from graphtide.links.features.item2vec import NEGATIVE_WINDOW_EVENTS, add_and_clip, prefetch_embedding
from graphtide.runtime.jit import FloatArray, IntArray, inner_kernel
from graphtide.runtime.simd import load_row, sum_row

STEPS_PER_EVENT = 9  # one on the event itself, and the others on earlier events
REPLAY_WINDOW_EVENTS = 1 << 19
NEGATIVE_COUNT = 2
LEARNING_RATE = 0.05
WEIGHT_DECAY = 0.02

_LANES = (0,) * ITEM2VEC_WIDTH
_NODES_PER_STEP = 2 + NEGATIVE_COUNT


class FactorFeatures(NamedTuple):
    dot: float
    cosine: float  # multiplied by 4
    src_norm: float
    dst_norm: float


@inner_kernel
def update_factors(factors: FloatArray, log: EventLog, event: int) -> None:
    """Take STEPS_PER_EVENT SGD steps, each on the logistic loss of one event against its negatives."""
    for step in range(STEPS_PER_EVENT):
        for node in _sample_nodes(log, event, step):
            prefetch_embedding(factors, node)
    decay = np.float32(LEARNING_RATE * WEIGHT_DECAY)
    for step in range(STEPS_PER_EVENT):
        nodes = _sample_nodes(log, event, step)
        for index in range(1, _NODES_PER_STEP):
            src_vector, dst_vector = load_row(factors, nodes[0], _LANES), load_row(factors, nodes[index], _LANES)
            probability = 1 / (1 + NEGATIVE_COUNT * np.exp(-sum_row(src_vector * dst_vector)))
            step_size = np.float32(LEARNING_RATE * ((index == 1) - probability))
            add_and_clip(factors, nodes[0], step_size * dst_vector - decay * src_vector)
            add_and_clip(factors, nodes[index], step_size * src_vector - decay * dst_vector)


@inner_kernel
def compute_factor_features(factors: FloatArray, src: np.int64, dst: np.int64) -> FactorFeatures:
    src_vector, dst_vector = load_row(factors, src, _LANES), load_row(factors, dst, _LANES)
    src_norm, dst_norm = np.sqrt(sum_row(src_vector * src_vector)), np.sqrt(sum_row(dst_vector * dst_vector))
    dot = sum_row(src_vector * dst_vector)
    return FactorFeatures(dot, 4 * dot / (src_norm * dst_norm + 1e-6), src_norm, dst_norm)


def find_updated_factors(log: EventLog, events: range) -> IntArray:
    """The nodes whose factors `events` update."""
    nodes = np.empty((len(events), STEPS_PER_EVENT, _NODES_PER_STEP), np.int32)
    _fill_sampled_nodes(log, events.start, nodes)
    return pd.unique(nodes.ravel())


@inner_kernel
def _sample_nodes(log: EventLog, event: int, step: int) -> tuple[Any, ...]:
    """A replayed event's source and destination, then its negatives: the destinations of events of its period."""
    replayed = event - (step > 0) * (hash_integers(event, step, 3) % min(event + 1, REPLAY_WINDOW_EVENTS))
    last = min(event, replayed + NEGATIVE_WINDOW_EVENTS // 2)
    window = min(last + 1, NEGATIVE_WINDOW_EVENTS)
    first_negative = log.dst[last - hash_integers(event, step, 4) % window]
    second_negative = log.dst[last - hash_integers(event, step, 5) % window]
    return log.src[replayed], log.dst[replayed], first_negative, second_negative


@inner_kernel
def _fill_sampled_nodes(log: EventLog, first_event: int, out: IntArray) -> None:
    for row in range(len(out)):
        for step in range(STEPS_PER_EVENT):
            for index, node in enumerate(_sample_nodes(log, first_event + row, step)):
                out[row, step, index] = node
