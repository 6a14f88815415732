"""Anomaly scores without labels: how surprising an event's destination, timing and features are.

Each statistic of an event is compared with the same statistic of the link model's last events. Its *surprise* is the
negative logarithm of the fraction of those that are at least as extreme.
"""

import numpy as np
import pandas as pd

from graphtide.data.readers.queries import read_queries
from graphtide.data.readers.sources import Source
from graphtide.errors import InputError
from graphtide.labels.data.ingestion import encode_rows
from graphtide.labels.data.label_log import concatenate_logs
from graphtide.labels.data.reading import open_later_tables
from graphtide.labels.features.decayed_sums import (
    COUNT_CHANNEL,
    FIRST_VALUE_CHANNEL,
    DecayedSumTable,
    Lookups,
    TableLayout,
    Updates,
)
from graphtide.links.data.event_log import EventLog, Pairs
from graphtide.links.predictor import LinkPredictor
from graphtide.runtime.jit import FloatArray, IntArray

SURPRISE_COLUMNS = "destination_surprise", "timing_surprise", "feature_surprise"
REFERENCE_EVENTS = 4000
# As fractions of the training span. The last gives the long-term rate, with which the others are compared.
_DECAY_TIMES = np.array([1e-6, 1e-5, 1e-4, 1e-3, 0.3])
# Beyond this quantile of the reference events, the surprise is extrapolated from an exponential tail.
_TAIL_QUANTILE = 0.98
_PRIOR_EVENTS = 3
_RUN_DECAY = 2  # an index into _DECAY_TIMES
# Without it, ordinary runs of new destinations would outrank single unlikely ones.
_RUN_DISCOUNT = 2


def score_anomalies(model: LinkPredictor, events: Source) -> pd.DataFrame:
    """The rows of `events`, in order, with a `score` that is higher for more anomalous events, and its three parts.

    Each event is judged from the model's events and the strictly earlier ones of `events`. The model does not change.
    """
    if not isinstance(model, LinkPredictor):
        raise InputError(f"Anomaly scores need a link model, not a {type(model).__name__}. Train one on the events.")
    tables = open_later_tables(events, model.encoding.table)
    frame = read_queries(tables, model.encoding.table).table
    if conflicts := {"score", *SURPRISE_COLUMNS} & set(frame.columns):
        raise InputError(f"The events have a column named {min(conflicts)!r}, which would be overwritten. Rename it.")
    fork, later, last_time = model.fork_state(tables)
    if len(later) != len(frame):
        raise InputError("The last row of the events is a total. Remove it.")
    store = fork.event_store
    log, span = store.history.log, store.encoding.span.length
    # The reference has no event of `later`, so that no score depends on an event at or after its time.
    stop = log.count_before(last_time)
    reference = log.take(slice(max(stop - REFERENCE_EVENTS, stop // 2), stop))
    rows = concatenate_logs(reference, encode_rows(later, store))
    link_scores = fork.seek_to(int(rows.time[0])).score(Pairs(*rows[:4]))
    surprises = compute_surprises(log, rows, link_scores, reference.size, span)[np.argsort(later.provenance.rows)]
    return frame.assign(
        score=np.logaddexp.reduce(surprises, axis=1), **dict(zip(SURPRISE_COLUMNS, surprises.T, strict=True))
    )


def compute_surprises(
    log: EventLog, rows: EventLog, link_scores: FloatArray, reference_count: int, span: int
) -> FloatArray:
    """The three surprises of each of `rows` after the first `reference_count`, given the whole stream `log`."""

    def combine_statistics(statistics: FloatArray) -> FloatArray:
        """The surprise of the sum of the columns' reciprocal tail probabilities, which their most extreme dominates."""
        if not statistics.shape[1]:
            return np.zeros(rows.size)
        surprises = [_compute_surprise(column, reference_count) for column in statistics.T]
        return _compute_surprise(np.logaddexp.reduce(surprises), reference_count)

    single = _compute_surprise(-link_scores.astype(float), reference_count)
    runs = _compute_surprise(_sum_recent_surprises(rows, single, span), reference_count)
    destination = np.maximum(single, runs - _RUN_DISCOUNT)
    timing = combine_statistics(_compute_burst_statistics(log, rows, span))
    features = combine_statistics(_compute_feature_statistics(log, rows, span))
    return np.column_stack((destination, timing, features))[reference_count:]


def _compute_surprise(statistics: FloatArray, reference_count: int) -> FloatArray:
    reference = np.sort(statistics[:reference_count])
    threshold = reference[int(_TAIL_QUANTILE * reference_count)]
    counts = reference_count - np.searchsorted(reference, np.minimum(statistics, threshold))
    scale = (reference[reference > threshold] - threshold).mean() if reference[-1] > threshold else reference.std() or 1
    surprises: FloatArray = np.log(reference_count / counts) + np.maximum(statistics - threshold, 0) / scale
    return surprises


def _sum_recent_surprises(rows: EventLog, surprises: FloatArray, span: int) -> FloatArray:
    """A row's surprise above the mean of 1, plus the decayed sum of its source's, which accumulates over a run."""
    table, keys = _build_table(span, [FIRST_VALUE_CHANNEL], [_RUN_DECAY]), rows.src[:, None]
    updates = Updates(keys, rows.time, surprises[:, None, None] - 1)
    return surprises - 1 + table.scan(updates, Lookups(keys, rows.time), commit=False).sums[:, 0, 0]


def _compute_burst_statistics(log: EventLog, rows: EventLog, span: int) -> FloatArray:
    """The Poisson deviance of recent counts from the long-term rate, for the source, destination and pair."""

    def build_keys(events: EventLog) -> IntArray:
        src, dst = events.src.astype(np.int64), events.dst.astype(np.int64)
        return np.column_stack((2 * src, 2 * dst + 1, ~(src << 32 | dst)))

    table = _build_table(span, [COUNT_CHANNEL] * len(_DECAY_TIMES), range(len(_DECAY_TIMES)))
    updates = Updates(build_keys(log), log.time, np.empty((log.size, 1, 0)))
    counts = table.scan(updates, Lookups(build_keys(rows), rows.time), commit=False).sums.astype(float)
    recent, earlier = counts[..., :-1], np.maximum(counts[..., -1:] - counts[..., :-1], 0)
    expected = (earlier + 1) * _DECAY_TIMES[:-1] / _DECAY_TIMES[-1]
    excess = np.maximum(recent, expected)
    deviances = np.sqrt(np.maximum(excess * np.log(excess / expected) - excess + expected, 0))
    # A busy pair is unremarkable if others send to that destination too.
    exclusive_counts = recent[:, 2] / (1 + np.maximum(counts[:, 1, -1:] - counts[:, 2, -1:], 0))
    return np.column_stack((deviances.reshape(rows.size, -1), np.sqrt(exclusive_counts)))


def _compute_feature_statistics(log: EventLog, rows: EventLog, span: int) -> FloatArray:
    """How far each number is from the median and from the source's mean, and how rare each category is so far."""
    numbers, number_count = rows.numbers[:, ::2], rows.numbers.shape[1] // 2
    channels = [COUNT_CHANNEL, *range(FIRST_VALUE_CHANNEL, FIRST_VALUE_CHANNEL + number_count)]
    table = _build_table(span, channels, [len(_DECAY_TIMES) - 1] * len(channels))
    updates = Updates(log.src[:, None], log.time, log.numbers[:, None, ::2])
    sums = table.scan(updates, Lookups(rows.src[:, None], rows.time), commit=False).sums[:, 0]
    deviations = np.abs(numbers - sums[:, 1:] / (sums[:, :1] + _PRIOR_EVENTS))
    table = _build_table(span, [COUNT_CHANNEL], [len(_DECAY_TIMES) - 1])
    updates = Updates(log.categories, log.time, np.empty((log.size, 1, 0)))
    counts = table.scan(updates, Lookups(rows.categories, rows.time), commit=False).sums[..., 0]
    return np.column_stack((np.abs(numbers), deviations, -np.log1p(counts)))


def _build_table(span: int, channels: list[int], decays: list[int] | range) -> DecayedSumTable:
    rates = 1 / (_DECAY_TIMES * span)
    return DecayedSumTable(TableLayout(rates, rates[:2].copy(), np.array(channels), np.array(decays), np.array([1])))
