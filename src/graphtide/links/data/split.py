"""The chronological split into training, validation and test events."""

from typing import NamedTuple

import numpy as np

from graphtide.data.durations import parse_duration
from graphtide.data.events import Events
from graphtide.data.readers.times import parse_time
from graphtide.data.schema import Clock
from graphtide.data.times import format_time
from graphtide.errors import InputError, format_option
from graphtide.links.data.history import EventHistory
from graphtide.links.data.memory_estimate import WINDOW_EVENTS
from graphtide.links.settings import LinkSettings
from graphtide.runtime.jit import BoolArray, IntArray

MIN_EVENTS = 20
HIDDEN_FRACTION = 0.1
# A training window spans at least this many distinct times, and horizons: its test part then has a whole horizon.
_MIN_WINDOW_TIMES, _MIN_WINDOW_HORIZONS = 20, 7


class Split(NamedTuple):
    """Events with equal times are always in the same part."""

    window_start: int | None  # as in `Encoding`
    training_time: int  # earlier events are history only
    validation_time: int
    test_time: int
    is_held_out_node: BoolArray  # per node: whether the inductive protocol excludes it from training

    def has_held_out_endpoint(self, src: IntArray, dst: IntArray) -> BoolArray:
        if not self.is_held_out_node.any():
            return np.zeros(len(src), bool)
        touches: BoolArray = self.is_held_out_node[src] | self.is_held_out_node[dst]
        return touches

    def get_training_mask(self, src: IntArray, dst: IntArray, time: IntArray) -> BoolArray:
        return (time < self.validation_time) & ~self.has_held_out_endpoint(src, dst)


def split_events(events: Events, settings: LinkSettings) -> Split:
    if len(events) < MIN_EVENTS:
        raise InputError(f"{len(events)} events are too few to split and train on. Provide at least {MIN_EVENTS}.")
    clock, time = events.schema.clock, events.time
    window_start = _choose_window_start(time, settings, clock)
    time_boundaries = np.flatnonzero(time[1:] != time[:-1])
    time_boundaries += 1
    if len(time_boundaries) < 3:
        raise InputError(
            f"The events have only {len(time_boundaries) + 1} distinct times. A split needs at least 4: two to train "
            "on, one to validate and one to test. Check the time column, or use a finer time resolution."
        )

    def choose_time(requested: str | None, target_index: float, boundaries: IntArray) -> int:
        """The `requested` time, or else the time of the boundary in `boundaries` that is nearest to `target_index`."""
        if requested is not None:
            return parse_time(requested, clock)
        boundaries = boundaries[max(np.searchsorted(boundaries, int(target_index)) - 1, 0) :][:3]
        return int(time[boundaries[np.abs(boundaries - target_index).argmin()]] if len(boundaries) else time[-1])

    # If only one split time is set, the other keeps the 70/15/15 proportions on its side of it.
    first = _find_first_event(time, settings, clock, window_start)
    if first > len(time) - MIN_EVENTS:
        raise InputError(
            f"Fewer than {MIN_EVENTS} events follow {settings.train_from}. Set {format_option('train_from')} earlier."
        )
    if settings.test_from is None:
        validation_time = choose_time(settings.validation_from, 0.7 * len(time) + 0.3 * first, time_boundaries[1:-1])
        start = np.searchsorted(time, validation_time)
        test_time = choose_time(
            None, (start + len(time)) / 2, time_boundaries[np.searchsorted(time_boundaries, start, "right") :]
        )
    else:
        test_time = parse_time(settings.test_from, clock)
        start = np.searchsorted(time, test_time)
        validation_time = choose_time(
            settings.validation_from,
            (start * 70 + first * 15) / 85,
            time_boundaries[1 : np.searchsorted(time_boundaries, start)],
        )

    is_ordered = time[time_boundaries[0]] < validation_time < test_time <= time[-1]
    if not is_ordered or not np.diff(np.searchsorted(time, [validation_time, test_time])):
        earliest, latest = (format_time(ticks, clock) for ticks in time[[0, -1]])
        raise InputError(
            f"The events run from {earliest} to {latest}. Set {format_option('validation_from')} before "
            f"{format_option('test_from')}, with two distinct times before both, and events between them and after."
        )
    if first >= np.searchsorted(time, validation_time):
        raise InputError(
            f"Validation starts at {format_time(validation_time, clock)}, which leaves no events to train on. "
            f"Set {format_option('train_from')} earlier, or {format_option('validation_from')} later."
        )
    split = Split(window_start, int(time[first]), validation_time, test_time, np.zeros(len(events.nodes), bool))
    return _hide_nodes(events, split, settings.seed) if settings.inductive else split


def find_first_training_event(history: EventHistory, settings: LinkSettings) -> int:
    """The index of the first training event. Earlier events only build the state."""
    return _find_first_event(history.log.time, settings, history.encoding.table.clock, history.encoding.window_start)


def _find_first_event(time: IntArray, settings: LinkSettings, clock: Clock, window_start: int | None) -> int:
    start = window_start if settings.train_from is None else parse_time(settings.train_from, clock)
    return 0 if start is None else int(np.searchsorted(time, start))


def _choose_window_start(time: IntArray, settings: LinkSettings, clock: Clock) -> int | None:
    """The time from which about WINDOW_EVENTS events are split. None if the whole stream is."""
    if len(time) <= WINDOW_EVENTS or settings.inductive:
        return None
    if settings.train_from is not None:
        start = parse_time(settings.train_from, clock)
        return start if np.searchsorted(time, start) >= WINDOW_EVENTS else None
    if not settings.relies_on_head(WINDOW_EVENTS):
        return None
    # The window is measured back from the earliest split time that is set, and `fraction` of it precedes that.
    stop, fraction = len(time), 1.0
    for requested, preceding_fraction in ((settings.test_from, 0.85), (settings.validation_from, 0.7)):
        if requested is not None:
            stop, fraction = max(1, int(np.searchsorted(time, parse_time(requested, clock)))), preceding_fraction
    horizon = 0 if settings.horizon is None else parse_duration(settings.horizon, clock, "horizon", allow_zero=True)
    start = last_time = int(time[stop - 1])
    for _ in range(_MIN_WINDOW_TIMES):
        start = int(time[max(0, int(np.searchsorted(time, start)) - 1)])
    by_count = int(time[max(0, stop - int(fraction * WINDOW_EVENTS))])
    start = min(start, by_count, last_time - int(fraction * _MIN_WINDOW_HORIZONS * horizon))
    return start if start > int(time[0]) else None


def _hide_nodes(events: Events, split: Split, seed: int) -> Split:
    """Hide `HIDDEN_FRACTION` of the nodes, sampled from those that are active after the training span."""
    after_training = events.time >= split.validation_time
    active = np.union1d(events.src[after_training], events.dst[after_training])
    active = active[events.nodes[active].argsort()]  # by id, so that the order of the rows does not matter
    count = max(1, round(HIDDEN_FRACTION * len(events.nodes)))
    split.is_held_out_node[np.random.default_rng(seed).permutation(active)[:count]] = True

    evaluated_times = events.time[after_training & split.has_held_out_endpoint(events.src, events.dst)]
    training_times = events.time[split.get_training_mask(events.src, events.dst, events.time)]
    if not (
        evaluated_times[0] < split.test_time <= evaluated_times[-1]
        and len(training_times)
        and training_times[0] < training_times[-1]
    ):
        raise InputError(
            f"With {HIDDEN_FRACTION:.0%} of the nodes hidden, the training, validation or test part has no events. "
            f"Provide more events, or omit {format_option('inductive', True)}."
        )
    return split
