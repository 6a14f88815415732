"""The list of pair features, the state that they read, and the kernels that update and compute them.

To add a feature, add a field to its group's named tuple (such as `WalkFeatures`) and compute it in that file. A new
group is also added to `list_feature_names` and `compute_pair_features` here. Saved models record their features by
name, so a feature that a saved model lacks gets zero weight on loading.
"""

from typing import Any, NamedTuple

import numpy as np
from numba.extending import intrinsic

from graphtide.links.data.event_log import EventLog, NodeTable, Pairs, TimeSpan
from graphtide.links.data.neighbor_store import NeighborStore
from graphtide.links.features import (
    attribute_similarity,
    decayed_counts,
    factorization,
    item2vec,
    neighbor_sketch,
    timing,
    walks,
)
from graphtide.runtime.fast_math import compute_exp, compute_log
from graphtide.runtime.jit import FloatArray, IntArray, inner_kernel
from graphtide.runtime.simd import prefetch_row

_ITEM2VEC_FEATURE_COUNT = len(item2vec.Item2VecFeatures._fields)
_FACTOR_FEATURE_COUNT = len(factorization.FactorFeatures._fields)


def list_feature_names(per_relation: bool) -> list[str]:
    """The columns that `compute_pair_features` writes, in order."""
    count_keys = decayed_counts.KEY_NAMES + decayed_counts.RELATION_KEY_NAMES * per_relation
    groups = {
        "walk": walks.WalkFeatures._fields,
        "sketch": neighbor_sketch.PairSimilarity._fields,
        "sketch.src": neighbor_sketch.EndpointSimilarities._fields,
        "sketch.dst": neighbor_sketch.EndpointSimilarities._fields,
        "item2vec": item2vec.Item2VecFeatures._fields,
        **{f"count.{key}": decayed_counts.STATISTIC_NAMES for key in count_keys},
        "factors": factorization.FactorFeatures._fields,
        "timing": timing.TimingFeatures._fields,
        "attributes": attribute_similarity.AttributeSimilarities._fields,
    }
    return [f"{group}.{name}" for group, names in groups.items() for name in names]


class FeatureState(NamedTuple):
    counts: decayed_counts.DecayedCountTable
    sketch: neighbor_sketch.NeighborSketch
    embeddings: FloatArray  # item2vec: [nodes, ITEM2VEC_WIDTH], or no rows with `tastes=False`
    factors: FloatArray  # of the matrix factorization, with the shape of `embeddings`
    node_table: NodeTable
    feature_count: int  # 0 with `statistics=False`


class PairFeatures(NamedTuple):
    """A feature's value is `log(1 + magnitude * exp(-exponent)) / 2`.

    The kernels write the two parts, so that the exponentials and logarithms of a whole batch are vectorized.
    """

    magnitudes: FloatArray  # [pairs, features]
    exponents: FloatArray  # [pairs, features]
    last_relations: IntArray  # [pairs, LAST_RELATION_COUNT]: (relation + 1) * LAST_RELATION_COUNT + column, or 0

    @classmethod
    def create_zeros(cls, pair_count: int, feature_count: int) -> PairFeatures:
        magnitudes, exponents = np.zeros((2, pair_count, feature_count), np.float32)
        return cls(magnitudes, exponents, np.zeros((pair_count, decayed_counts.LAST_RELATION_COUNT), np.int64))

    def compute_values(self) -> FloatArray:
        values = np.empty_like(self.magnitudes)
        _transform_features(self.magnitudes.ravel(), self.exponents.ravel(), values.ravel())
        return values


@inner_kernel
def _transform_features(magnitudes: FloatArray, exponents: FloatArray, out: FloatArray) -> None:
    for index in range(len(out)):
        out[index] = np.float32(0.5) * compute_log(np.float32(1) + magnitudes[index] * compute_exp(-exponents[index]))


@inner_kernel
def compute_pair_features(
    state: FeatureState, store: NeighborStore, span: TimeSpan, pairs: Pairs, row: int, out: PairFeatures
) -> None:
    """Fill `row` of `out`, which starts as zeros, from the events that `state` and `store` contain."""
    src, dst, sketch = np.int64(pairs.src[row]), np.int64(pairs.dst[row]), state.sketch
    magnitudes, exponents = out.magnitudes[row], out.exponents[row]
    column = _write_fields(magnitudes, 0, walks.compute_walk_features(store, src, dst))
    column = _write_fields(magnitudes, column, neighbor_sketch.compute_pair_similarity(sketch, src, dst))
    column = _write_fields(magnitudes, column, neighbor_sketch.compute_endpoint_similarities(sketch, store, src, dst))
    column = _write_fields(magnitudes, column, neighbor_sketch.compute_endpoint_similarities(sketch, store, dst, src))
    has_embeddings = len(state.embeddings) > 0 and sketch.arrival_rank[src] > 0 and sketch.arrival_rank[dst] > 0
    if has_embeddings:
        _write_fields(exponents, column, item2vec.compute_item2vec_features(state.embeddings, store, src, dst))
        _encode_signed_values(magnitudes, exponents, column, _ITEM2VEC_FEATURE_COUNT)
    column += _ITEM2VEC_FEATURE_COUNT
    column += decayed_counts.write_count_features(
        state.counts, span, pairs, row, magnitudes[column:], exponents[column:], out.last_relations[row]
    )
    if has_embeddings:
        _write_fields(exponents, column, factorization.compute_factor_features(state.factors, src, dst))
        _encode_signed_values(magnitudes, exponents, column, _FACTOR_FEATURE_COUNT)
    column += _FACTOR_FEATURE_COUNT
    timings = timing.compute_timing_features(state.counts, sketch, span, src, dst, pairs.time[row])
    column = _write_fields(magnitudes, column, timings)
    if state.node_table.numbers.shape[1] + state.node_table.categories.shape[1]:
        similarities = attribute_similarity.compute_attribute_similarities(state.node_table, store, src, dst)
        _write_fields(magnitudes, column, similarities)


@inner_kernel
def _encode_signed_values(magnitudes: FloatArray, exponents: FloatArray, column: int, count: int) -> None:
    """`exponents` has `count` values from `column` that may be negative. Each x enters as softplus(x + 2) / 2."""
    for index in range(column, column + count):
        magnitudes[index], exponents[index] = 1, -2 - exponents[index]


@inner_kernel
def update_node_features(state: FeatureState, store: NeighborStore, log: EventLog, event: int) -> None:
    """Add `event` to all but the count table. `store` must not contain it yet."""
    previous_node_count = state.sketch.active_node_count[0]
    neighbor_sketch.update_sketch(state.sketch, log.src[event], log.dst[event], log.time[event])
    if len(state.embeddings):
        item2vec.prefetch_update(state.embeddings, store, log, event + 2)
        for node in (log.src[event], log.dst[event]):
            if state.sketch.arrival_rank[node] > previous_node_count:
                for vectors in (state.embeddings, state.factors):
                    item2vec.initialize_embedding(vectors, node, state.sketch.arrival_rank[node])
        item2vec.update_embeddings(state.embeddings, store, log, event)
        factorization.update_factors(state.factors, log, event)


@inner_kernel
def prefetch_node_features(state: FeatureState, node: int) -> None:
    prefetch_row(state.sketch.popcount, node, 0)
    for offset in (0, 64, 127):
        prefetch_row(state.sketch.words, node, offset)
    item2vec.prefetch_embedding(state.embeddings, node)


@intrinsic  # type: ignore[untyped-decorator]
def _write_fields(_: Any, out: Any, column: Any, fields: Any) -> Any:
    """Write a tuple of numbers of any types to the contiguous array `out`, from `column`. Returns the next column."""

    def generate_code(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        array, start, values = arguments
        data = context.make_array(out)(context, builder, array).data
        for index, field_type in enumerate(fields):
            value = context.cast(builder, builder.extract_value(values, index), field_type, out.dtype)
            builder.store(value, builder.gep(data, [builder.add(start, start.type(index))]))
        return builder.add(start, start.type(len(fields)))

    return (column(out, column, fields), generate_code) if out.layout == "C" else None
