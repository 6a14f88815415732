"""Choosing a model's inputs from its training events and labels."""

import numpy as np

from graphtide.data.time_grid import SECONDS_PER_DAY, SECONDS_PER_WEEK
from graphtide.labels.data.encoding import FeatureEncoding, Target
from graphtide.labels.features.aggregates import encode_label_values
from graphtide.links.data.history import EventHistory
from graphtide.runtime.jit import FloatArray, IntArray

MAX_AGGREGATED_NUMBERS, MAX_INDICATORS = 16, 64
_MIN_INDICATOR_COUNT = 5
# For node labels, which have no horizon, the training span is this many time scales.
_SCALES_PER_SPAN = 100


def fit_feature_encoding(history: EventHistory, target: Target, label_values: FloatArray | None) -> FeatureEncoding:
    """`history` has the training events. `label_values` is None if earlier labels are not inputs."""
    log, encoding = history.log, history.encoding
    span, second = max(encoding.span.length, 1), encoding.table.clock.ticks_per_second
    time_scales = {"events": span, "nodes": span // _SCALES_PER_SPAN, "activity": target.delay or 0}
    # Over a week's horizon the calendar averages out, and it would only identify the cutoff.
    is_weekly = target.subject == "activity" and time_scales["activity"] >= SECONDS_PER_WEEK * second
    relations = _find_frequent_codes(log.relation)
    label_center, label_scale = None, 1.0
    if label_values is not None:
        values = encode_label_values(label_values, len(target.classes))
        label_center, label_scale = (
            tuple(values.mean(0).tolist()),
            1.0 if target.classes else float(values.std()) or 1.0,
        )
    return FeatureEncoding(
        time_scale=max(time_scales[target.subject], 1),
        uses_calendar=span > 2 * SECONDS_PER_DAY * second and not is_weekly,
        relations=relations if len(relations) > 1 else (),
        event_categories=_find_frequent_codes(log.categories),
        node_categories=_find_frequent_codes(history.node_table.categories[history.get_active_mask()]),
        aggregated_numbers=tuple(np.flatnonzero(np.ptp(log.numbers, axis=0))[:MAX_AGGREGATED_NUMBERS].tolist()),
        label_center=label_center,
        label_scale=label_scale,
    )


def _find_frequent_codes(codes: IntArray) -> tuple[int, ...]:
    counts = np.bincount(codes.ravel())
    frequent = np.argsort(-counts, kind="stable")[:MAX_INDICATORS]
    return tuple(frequent[counts[frequent] >= _MIN_INDICATOR_COUNT].tolist())
