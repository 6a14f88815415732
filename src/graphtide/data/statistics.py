"""Summary statistics of an event stream."""

from collections import Counter

import numpy as np
from pydantic import BaseModel

from graphtide.data.events import Events
from graphtide.data.times import format_time

ACTIVITY_BINS = 48
TRAIN_FRACTION = 0.7
"""The default training split of a link model."""


class EventStatistics(BaseModel, frozen=True):
    events: int
    nodes: int
    left_out: int
    node_types: dict[str, int]
    """The node count of each type, in descending order."""
    event_types: dict[str, int]
    first_time: str
    last_time: str
    times: str
    """How the time column was parsed."""
    ties: float
    """The fraction of events that have the same time as another event."""
    repeats: float
    """The fraction of events whose (source, destination) pair occurred earlier."""
    new_nodes: float
    """The fraction of events after the training split that have a node which is absent from that split."""
    activity: list[int]
    """A histogram of event times, with bins of equal duration."""


def compute_event_statistics(events: Events) -> EventStatistics:
    time, clock, count = events.time, events.schema.clock, len(events)
    is_tie = time[1:] == time[:-1]
    pair_keys = events.src.astype(np.int64) * len(events.nodes) + events.dst
    pair_keys.sort()
    # Node codes follow first appearance, so a node is new if its code exceeds every code in the training split.
    split = int(TRAIN_FRACTION * count)
    max_train_code = max(events.src[:split].max(initial=-1), events.dst[:split].max(initial=-1))
    start, duration = int(time[0]), int(time[-1]) - int(time[0]) + 1
    bin_count = min(ACTIVITY_BINS, duration)
    bin_offsets = np.searchsorted(time, [start - (-duration * index // bin_count) for index in range(bin_count)])
    return EventStatistics(
        events=count,
        nodes=len(events.nodes),
        left_out=events.left_out,
        node_types=_sort_by_count(list(events.nodes.levels[0]), np.bincount(events.nodes.codes[0]).tolist()),
        event_types=_sort_by_count(list(events.types), np.bincount(events.type).tolist()),
        first_time=format_time(time[0], clock),
        last_time=format_time(time[-1], clock),
        times=clock.format_summary(),
        ties=float((np.append(is_tie, False) | np.append(False, is_tie)).mean()),
        repeats=np.count_nonzero(pair_keys[1:] == pair_keys[:-1]) / count,
        new_nodes=float((np.maximum(events.src[split:], events.dst[split:]) > max_train_code).mean()),
        activity=np.diff(bin_offsets, append=count).tolist(),
    )


def _sort_by_count(names: list[str], counts: list[int]) -> dict[str, int]:
    return dict(Counter(dict(zip(names, counts, strict=False))).most_common())
