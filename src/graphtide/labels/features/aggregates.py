"""Decayed aggregates of earlier events and labels: by node, pair, event type and category."""

from collections.abc import Sequence
from itertools import product
from typing import NamedTuple

import numpy as np

from graphtide.labels.data.encoding import LabelEncoding
from graphtide.labels.data.label_log import LabelLog
from graphtide.labels.features.attributes import find_category_columns
from graphtide.labels.features.blocks import FeatureBlock
from graphtide.labels.features.decayed_sums import (
    COUNT_CHANNEL,
    FIRST_SESSION_CHANNEL,
    FIRST_VALUE_CHANNEL,
    DecayedSumTable,
    Lookups,
    TableLayout,
    Updates,
)
from graphtide.links.data.event_log import EventLog
from graphtide.runtime.jit import FloatArray, IntArray

MAX_KEYED_CATEGORIES, MAX_AGGREGATED_INDICATORS, MAX_AGGREGATED_CLASSES = 4, 4, 8
# What an event says about its other endpoint: the pair is new, the reverse pair exists, and that node's event count,
# recent event count and age. The means of these reach two hops.
_GRAPH_VALUE_COUNT = 5
_NEW_PAIR_CHANNEL = FIRST_VALUE_CHANNEL
# Added to a count. Means shrink toward 0, which is the typical training value, as their events age.
_COUNT_PRIOR, _LABEL_COUNT_PRIOR = 0.1, 2
_UNDECAYED = 1e6


class TimeScales(NamedTuple):
    """Times are multiples of `FeatureEncoding.time_scale`."""

    decay_times: tuple[float, ...]
    session_times: tuple[float, float]
    mean_decays: tuple[int, ...]  # indices into `decay_times`


EVENT_SCALES = TimeScales((1e-4, 1e-3, 1e-2, 1e-1, _UNDECAYED), (1e-4, 1e-2), (2, 4))
NODE_SCALES = TimeScales((0.1, 0.3, 1, 3, 10, _UNDECAYED), (0.01, 0.2), (1, 4))


class Aggregator:
    """A table whose readings are log ages, log counts and means."""

    def __init__(
        self,
        scales: TimeScales,
        time_scale: int,
        *,
        lags: Sequence[int],
        count_channels: Sequence[int] = (COUNT_CHANNEL,),
        value_count: int = 0,
        prior: float = _COUNT_PRIOR,
    ) -> None:
        """`count_channels` starts with COUNT_CHANNEL. The first `value_count` values of an update have means."""
        counts = list(product(count_channels, range(len(scales.decay_times))))
        means = list(product(range(FIRST_VALUE_CHANNEL, FIRST_VALUE_CHANNEL + value_count), scales.mean_decays))
        channels, decays = np.array(counts + means).T.copy()
        rates = (1 / (np.array(times) * time_scale) for times in (scales.decay_times, scales.session_times))
        self._table = DecayedSumTable(TableLayout(next(rates), next(rates), channels, decays, np.array(lags)))
        self._count_width, self._mean_denominators, self._prior = len(counts), decays[len(counts) :], prior
        self._min_age, self._max_age = scales.decay_times[0] / 100, 30 * scales.decay_times[-2]
        self._time_scale = float(time_scale)

    def scan(self, updates: Updates, lookups: Lookups, commit: bool) -> tuple[FloatArray, FloatArray, FloatArray]:
        """The ages, counts and means, each of shape [lookups, keys per lookup, columns]."""
        ages, sums = self._table.scan(updates, lookups, commit)
        return (
            np.log(np.minimum(ages / self._time_scale, self._max_age) + self._min_age),
            np.log(sums[..., : self._count_width] + _COUNT_PRIOR),
            sums[..., self._count_width :] / (sums[..., self._mean_denominators] + self._prior),
        )


class HistoryAggregates:
    """The aggregates of the committed events and labels. Every pass over a stream goes through `scan`."""

    def __init__(self, encoding: LabelEncoding) -> None:
        features, scaler = encoding.features, encoding.events.event_scaler
        self._encoding, self._is_event = encoding, encoding.target.subject == "events"
        self._numbers = np.array(features.aggregated_numbers, int)
        self._relations = np.array(features.relations[:MAX_AGGREGATED_INDICATORS], int)
        # For an event, the counts of the pair's keys say more than the shares of a few categories.
        self._codes = np.array(features.event_categories[: 0 if self._is_event else 2 * MAX_AGGREGATED_INDICATORS], int)
        self._code_columns = find_category_columns(scaler, self._codes)
        self._context_names = ["this event type"] * bool(len(self._relations))
        self._context_names += [f"this {name!r}" for name in scaler.categories][:MAX_KEYED_CATEGORIES]

        scales, scale = EVENT_SCALES if self._is_event else NODE_SCALES, features.time_scale
        sessions = [FIRST_SESSION_CHANNEL + 1] if self._is_event else [FIRST_SESSION_CHANNEL, FIRST_SESSION_CHANNEL + 1]
        self._degrees = Aggregator(scales._replace(decay_times=scales.decay_times[-3::2]), scale, lags=[1])
        self._nodes = Aggregator(
            scales,
            scale,
            lags=[1, 2, 3, 10] if self._is_event else [1, 2, 3, 5, 10],
            count_channels=[COUNT_CHANNEL, *sessions, _NEW_PAIR_CHANNEL],
            value_count=_GRAPH_VALUE_COUNT + len(self._numbers) + len(self._relations) + len(self._codes),
        )
        self._pairs = Aggregator(scales, scale, lags=[1, 3])
        self._contexts = Aggregator(
            scales._replace(mean_decays=(1, 2)), scale, lags=[1], value_count=len(self._numbers)
        )
        self._labels = Aggregator(
            scales._replace(mean_decays=(1, 2, 3, len(scales.decay_times) - 1)),
            scale,
            lags=[1],
            value_count=len(features.label_center or ()),
            prior=_LABEL_COUNT_PRIOR,
        )

    def scan(self, events: EventLog, labels: LabelLog, rows: EventLog, commit: bool) -> list[FeatureBlock]:
        """The inputs of `rows`, from the committed history and from what precedes each row in `events` and `labels`.

        `events` and `rows` are sorted by time, and `labels` by known time. All are later than the committed history.
        """
        values = self._compute_values(events, commit)
        updates = Updates(self._build_node_keys(events)[:, :2], events.time, values)
        lookups = Lookups(self._build_node_keys(rows), rows.time)
        if not self._is_event:
            lookups = lookups._replace(keys=lookups.keys[:, :2])
        ages, counts, means = self._nodes.scan(updates, lookups, commit)
        names = [f"events {name}" for name in self._node_key_names]
        blocks = [FeatureBlock.from_slots(names, np.concatenate((ages, counts, means), axis=2))]
        if self._is_event:
            blocks += [self._compute_deviations(rows, means), *self._scan_pairs_and_contexts(events, rows, commit)]
        if self._encoding.features.label_center is not None:
            blocks.append(self._scan_labels(labels, rows, commit))
        return blocks

    @property
    def _node_key_names(self) -> list[str]:
        if self._is_event:
            return ["from the source", "to the destination", "to the source", "from the destination"]
        return ["from the node", "to the node"]

    def _build_node_keys(self, rows: EventLog) -> IntArray:
        """In the order of `_node_key_names`. An event updates the first two."""
        src, dst, incoming = 2 * rows.src.astype(np.int64), 2 * rows.dst.astype(np.int64), 1 - self._is_undirected
        return np.column_stack((src, dst + incoming, src + incoming, dst))

    def _build_pair_keys(self, rows: EventLog) -> tuple[IntArray, IntArray]:
        """The keys of each pair and of its reverse. They are negative, and so differ from those of nodes."""
        pair, reverse = ~_pack_codes(rows.src, rows.dst), ~_pack_codes(rows.dst, rows.src)
        return (np.minimum(pair, reverse),) * 2 if self._is_undirected else (pair, reverse)

    def _build_context_keys(self, rows: EventLog) -> IntArray:
        """The key 0 of all events, and then those of `_context_names`."""
        keys = [np.zeros(rows.size, np.int64), *[2 * rows.relation + 1] * bool(len(self._relations))]
        return np.column_stack((*keys, 2 * rows.categories[:, :MAX_KEYED_CATEGORIES] + 2))

    @property
    def _is_undirected(self) -> bool:
        return self._encoding.events.is_undirected

    def _compute_values(self, events: EventLog, commit: bool) -> FloatArray:
        """What each event adds to its source and to its destination, of shape [events, 2, values]."""
        keys = np.column_stack((events.src, events.dst, *self._build_pair_keys(events)))
        updates = Updates(keys[:, :3], events.time, np.empty((events.size, 1, 0)))
        ages, counts, _ = self._degrees.scan(updates, Lookups(keys, events.time), commit)
        has_events, other = counts[:, :, 1] > np.log(0.5), [1, 0]
        attributes = (
            events.numbers[:, self._numbers],
            events.relation[:, None] == self._relations,
            events.categories[:, self._code_columns] == self._codes,
        )
        values = np.empty((events.size, 2, _GRAPH_VALUE_COUNT + sum(part.shape[1] for part in attributes)), np.float32)
        values[:, :, 0], values[:, :, 1] = ~has_events[:, 2:3], has_events[:, 3:]
        values[:, :, 2:4] = np.logaddexp(counts[:, other], 0)
        values[:, :, 4] = np.logaddexp(ages[:, other, 1] + 5, 0) * has_events[:, other]
        values[:, :, _GRAPH_VALUE_COUNT:] = np.concatenate(attributes, axis=1)[:, None]
        return values

    def _compute_deviations(self, rows: EventLog, means: FloatArray) -> FeatureBlock:
        """Each number less its mean over the source's events, a difference that trees cannot form."""
        step = len(EVENT_SCALES.mean_decays)
        source_means = means[:, 0, step * (_GRAPH_VALUE_COUNT + 1) - 1 :: step][:, : len(self._numbers)]
        names = list(self._encoding.events.event_scaler.numbers)
        groups = [f"{names[column // 2]!r} relative to the source's mean" for column in self._numbers]
        return FeatureBlock(groups, rows.numbers[:, self._numbers] - source_means)

    def _scan_pairs_and_contexts(self, events: EventLog, rows: EventLog, commit: bool) -> list[FeatureBlock]:
        def build_keys(log: EventLog, contexts: IntArray) -> IntArray:
            pair, reverse = self._build_pair_keys(log)
            return np.column_stack((reverse, pair, _pack_codes(log.src[:, None], contexts[:, 1:])))

        event_contexts, row_contexts = self._build_context_keys(events), self._build_context_keys(rows)
        updates = Updates(build_keys(events, event_contexts)[:, 1:], events.time, np.empty((events.size, 1, 0)))
        pair_readings = self._pairs.scan(updates, Lookups(build_keys(rows, row_contexts), rows.time), commit)
        pair_names = ["events of the reverse pair", "events of the pair"]
        pair_names += [f"events from the source with {name}" for name in self._context_names]

        updates = Updates(event_contexts, events.time, events.numbers[:, None, self._numbers])
        _, counts, means = self._contexts.scan(updates, Lookups(row_contexts, rows.time), commit)
        # A context's age and long-term count would only identify the date, so its share of all events replaces them.
        context_values = np.concatenate((counts[..., :2], counts[..., 3:4] - counts[:, :1, 3:4], means), axis=2)
        context_names = ["all recent events", *(f"events with {name}" for name in self._context_names)]
        return [
            FeatureBlock.from_slots(pair_names, np.concatenate(pair_readings, axis=2)),
            FeatureBlock.from_slots(context_names, context_values),
        ]

    def _scan_labels(self, labels: LabelLog, rows: EventLog, commit: bool) -> FeatureBlock:
        def build_keys(log: EventLog) -> IntArray:
            if not self._is_event:
                return np.column_stack((log.src, np.full(log.size, -1)))
            nodes, contexts = self._build_node_keys(log), self._build_context_keys(log) + (1 << 40)
            return np.column_stack((nodes[:, 2:], nodes[:, :2], self._build_pair_keys(log)[0], contexts))

        names = ["of the node", "of all nodes"]
        if self._is_event:
            names = [f"of events {name}" for name in (*self._node_key_names[2:], *self._node_key_names[:2])]
            names += ["of the pair", "of all events", *(f"of events with {name}" for name in self._context_names)]
        features, class_count = self._encoding.features, len(self._encoding.target.classes)
        values = (
            encode_label_values(labels.values, class_count) - np.array(features.label_center)
        ) / features.label_scale
        updates = Updates(build_keys(labels.rows)[:, 2 * self._is_event :], labels.known_time, values[:, None])
        _, _, means = self._labels.scan(updates, Lookups(build_keys(rows), rows.time), commit)
        return FeatureBlock.from_slots([f"known labels {name}" for name in names], np.arcsinh(10 * means))


def encode_label_values(values: FloatArray, class_count: int) -> FloatArray:
    """Numbers as one column, or indicators of the classes after the first."""
    if not class_count:
        return values[:, None]
    return np.equal.outer(values, np.arange(1, min(class_count, MAX_AGGREGATED_CLASSES + 1))).astype(float)


def _pack_codes(high: IntArray, low: IntArray) -> IntArray:
    return high.astype(np.int64) << 32 | low
