"""The rows that a label model trains on, and their split in time."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from graphtide.data.readers.times import parse_time
from graphtide.data.schema import Clock
from graphtide.data.times import format_time
from graphtide.errors import InputError, format_option
from graphtide.labels.data.encoding import Target
from graphtide.labels.data.label_log import LabelLog, build_node_rows
from graphtide.labels.settings import LabelSettings
from graphtide.links.data.event_log import EventLog
from graphtide.runtime.jit import BoolArray, FloatArray, IntArray

MIN_LABELS = 30
HELD_OUT_FRACTION = 0.15
# A node is recent at a cutoff if it was a source in this many horizons before it, and is otherwise dormant.
RECENT_HORIZONS = 4
_MAX_CUTOFFS, _CUTOFFS_PER_HORIZON = 60, 4
_DORMANT_FRACTION = 0.15


class Examples(NamedTuple):
    """In time order."""

    labels: LabelLog  # whose known times are the ends of their windows
    weights: FloatArray  # the inverse of the rate at which each row's class was sampled
    is_evaluated: BoolArray  # False for dormant nodes, whose easy predictions would inflate the metrics
    event_counts: FloatArray  # within the horizon, for activity

    @classmethod
    def from_labels(cls, labels: LabelLog) -> Examples:
        return cls(labels, np.ones(labels.size), np.ones(labels.size, bool), np.zeros(labels.size))

    @property
    def size(self) -> int:
        return self.labels.size

    def take(self, indices: IntArray | BoolArray) -> Examples:
        columns = self.weights[indices], self.is_evaluated[indices], self.event_counts[indices]
        return Examples(self.labels.take(indices), *columns)


class SplitTimes(NamedTuple):
    validation: int
    test: int

    def get_masks(self, examples: Examples) -> tuple[BoolArray, BoolArray, BoolArray]:
        """The training, validation and test rows. A row whose window reaches into the next part is in none."""
        time, known_time = examples.labels.rows.time, examples.labels.known_time
        return (
            (time < self.validation) & (known_time <= self.validation),
            (time >= self.validation) & (time < self.test) & (known_time <= self.test) & examples.is_evaluated,
            (time >= self.test) & examples.is_evaluated,
        )


def build_examples(
    log: EventLog, labels: LabelLog, target: Target, is_undirected: bool, settings: LabelSettings
) -> Examples:
    if target.subject == "activity":
        return build_activity_examples(log, target.delay or 0, is_undirected, settings)
    if target.subject == "nodes" and not settings.uses_label_inputs:
        labels = labels._replace(known_time=labels.rows.time + estimate_label_window(labels))
    return Examples.from_labels(labels)


def estimate_label_window(labels: LabelLog) -> int:
    """The median interval between a node's labels, which is taken to be the period that a label describes."""
    order = np.argsort(labels.rows.src, kind="stable")
    gaps = np.diff(labels.rows.time[order])[np.diff(labels.rows.src[order]) == 0]
    return int(np.median(gaps)) if len(gaps) else 0


def build_activity_examples(
    log: EventLog, horizon: int, is_undirected: bool, settings: LabelSettings, start_time: int | None = None
) -> Examples:
    """At each of many cutoffs from `start_time` on, whether each earlier source acts in [cutoff, cutoff + horizon)."""
    nodes, time = list_actions(log, is_undirected)
    first_time, last_cutoff = int(time[0]) + 1 if start_time is None else start_time, int(time[-1]) + 1 - horizon
    # The cutoffs cover at least half of the history, however short the horizon is.
    step = max(horizon // _CUTOFFS_PER_HORIZON, (last_cutoff - first_time) // (2 * _MAX_CUTOFFS), 1)
    cutoffs = range(last_cutoff, first_time - 1, -step)[:_MAX_CUTOFFS][::-1]
    rng, node_count = np.random.default_rng(settings.seed), int(nodes.max()) + 1
    limit = max(settings.max_examples // (2 * len(cutoffs) or 1), 10)
    appearance_order = pd.unique(nodes)  # Unlike their codes, it does not depend on the order of the input.
    last_action, previous_stop, parts = np.full(node_count, -1), 0, [np.empty((4, 0), np.int64)]
    for cutoff in cutoffs:
        bounds = max(cutoff - RECENT_HORIZONS * horizon, int(time[0])), cutoff, cutoff + horizon
        recent_start, stop, window_stop = np.searchsorted(time, bounds)
        np.maximum.at(last_action, nodes[previous_stop:stop], np.arange(previous_stop, stop))
        previous_stop, actions = stop, last_action[appearance_order]
        recent = rng.permutation(appearance_order[actions >= recent_start])[:limit]
        dormant = rng.permutation(appearance_order[(actions >= 0) & (actions < recent_start)])
        selected = np.append(recent, dormant[: 1 + int(_DORMANT_FRACTION * len(recent))])
        counts = np.bincount(nodes[stop:window_stop], minlength=node_count)[selected]
        parts.append(
            np.stack((selected, np.full(len(selected), cutoff), counts, np.arange(len(selected)) < len(recent)))
        )
    selected, times, counts, is_recent = np.concatenate(parts, axis=1)
    labels = LabelLog(build_node_rows(selected, times), (counts > 0).astype(float), times + horizon)
    return Examples(labels, np.ones(labels.size), is_recent.astype(bool), counts.astype(float))


def list_actions(log: EventLog, is_undirected: bool) -> tuple[IntArray, IntArray]:
    """The acting nodes and their times. Both endpoints of an undirected event act."""
    return (np.column_stack((log.src, log.dst)).ravel(), log.time.repeat(2)) if is_undirected else (log.src, log.time)


def choose_split(examples: Examples, settings: LabelSettings, clock: Clock) -> SplitTimes:
    labels = examples.labels.take(examples.is_evaluated)
    time = labels.rows.time
    advice = "Give more labels, at more times"
    if settings.activity is not None:
        advice = f"The events must span more than three horizons. Shorten {format_option('activity')}, or give more"
    elif (labels.known_time > time).any():
        advice += f", or a shorter {format_option('label_delay')}"
    if labels.size < MIN_LABELS:
        raise InputError(f"{labels.size} labels are too few to split and train on, which needs {MIN_LABELS}. {advice}.")

    def choose_time(requested: str | None, times: IntArray, fraction: float) -> int:
        """The `requested` time, or that at which the last `fraction` of `times` begins."""
        if requested is not None:
            return parse_time(requested, clock)
        return int(times[int((1 - fraction) * len(times))] if len(times) else time[0])

    # Long windows purge many rows, so the held-out parts shrink until the training part is the largest.
    for fraction in HELD_OUT_FRACTION * np.array([1, 0.5, 0.2, 1e-9]):
        start = 0 if settings.validation_from is None else parse_time(settings.validation_from, clock)
        later_times = time if settings.validation_from is None else time[time >= start]
        test_time = choose_time(settings.test_from, later_times, fraction if later_times is time else 0.5)
        earlier_times = time[(time < test_time) & (labels.known_time <= test_time)]
        split = SplitTimes(choose_time(settings.validation_from, earlier_times, fraction / (1 - fraction)), test_time)
        sizes = [int(mask.sum()) for mask in split.get_masks(examples)]
        if min(sizes) and 3 * sizes[0] > labels.size:
            break
    if not min(sizes):
        if settings.validation_from or settings.test_from:
            advice = f"Change {format_option('validation_from')} or {format_option('test_from')}"
        first, last = (format_time(ticks, clock) for ticks in time[[0, -1]])
        part = ("training", "validation", "test")[sizes.index(0)]
        raise InputError(f"The labels run from {first} to {last}, and the split leaves no {part} labels. {advice}.")
    return split


def sample_by_class(
    values: FloatArray, has_classes: bool, limit: int, rng: np.random.Generator
) -> tuple[IntArray, FloatArray]:
    """At most about `limit` sorted indices, and the inverse of their sampling rates. Only large classes are reduced."""
    classes = values.astype(int) if has_classes else np.zeros(len(values), int)
    counts = np.bincount(classes, minlength=1)
    ascending = np.sort(counts)
    cap = max(((limit - np.cumsum(ascending) + ascending) // np.arange(len(counts), 0, -1)).max(), 1)
    order = rng.permutation(len(values))
    order = order[np.argsort(classes[order], kind="stable")]
    ranks = np.arange(len(values)) - (np.cumsum(counts) - counts)[classes[order]]
    indices = np.sort(order[ranks < cap])
    return indices, np.maximum(counts / cap, 1)[classes[indices]]
