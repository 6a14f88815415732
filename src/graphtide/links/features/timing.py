"""The age of each endpoint, and the order of a pair's last events relative to its endpoints'.

The recency features imply that order, but an MLP cannot resolve the small differences between two of them.
"""

from typing import Any, NamedTuple

import numpy as np

from graphtide.links.data.event_log import TimeSpan
from graphtide.links.features.decayed_counts import ANY, DecayedCountTable, compute_recency, find_row
from graphtide.links.features.neighbor_sketch import NeighborSketch
from graphtide.links.features.walks import TRUE_FEATURE_MAGNITUDE
from graphtide.runtime.jit import inner_kernel

_NO_TIME = -(2**63)


class TimingFeatures(NamedTuple):
    """A *reply* is an event from the destination to the source."""

    src_arrival_recency: float  # of the node's first event
    dst_arrival_recency: float
    is_latest_of_src: float  # the pair has an event at the source's last time as a source
    is_latest_of_dst: float
    has_reply_after_pair: float  # later than every event from the source to the destination
    has_reply_after_src: float  # later than every event from the source


@inner_kernel
def compute_timing_features(
    counts: DecayedCountTable, sketch: NeighborSketch, span: TimeSpan, src: np.int64, dst: np.int64, time: int
) -> TimingFeatures:
    pair_time, reply_time = _get_last_time(counts, src, dst), _get_last_time(counts, dst, src)
    src_time, dst_time = _get_last_time(counts, src, ANY), _get_last_time(counts, ANY, dst)
    return TimingFeatures(
        src_arrival_recency=_compute_arrival_recency(sketch, span, src, time),
        dst_arrival_recency=_compute_arrival_recency(sketch, span, dst, time),
        is_latest_of_src=TRUE_FEATURE_MAGNITUDE * (pair_time == src_time != _NO_TIME),
        is_latest_of_dst=TRUE_FEATURE_MAGNITUDE * (pair_time == dst_time != _NO_TIME),
        has_reply_after_pair=TRUE_FEATURE_MAGNITUDE * (reply_time > pair_time),
        has_reply_after_src=TRUE_FEATURE_MAGNITUDE * (reply_time > src_time),
    )


@inner_kernel
def _get_last_time(counts: DecayedCountTable, src: Any, dst: Any) -> int:
    record = counts.records[find_row(counts.records, np.int64(src), np.int64(dst), np.int64(ANY))]
    return record.last_time if record.last_relation else _NO_TIME


@inner_kernel
def _compute_arrival_recency(sketch: NeighborSketch, span: TimeSpan, node: np.int64, time: int) -> float:
    return compute_recency((time - sketch.arrival_time[node]) / span.length) if sketch.arrival_rank[node] else 0.0
