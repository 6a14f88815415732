"""Finding the few events whose times are far from all others, as a mistyped year makes them.

Such events at the end of a log are *deferred*: they are stored, but they do not move the model's last time. Only the
stored times decide: trailing events stop being outliers once they exceed _MAX_CLUSTER_TIMES or _MAX_OUTLIERS.
"""

import numpy as np

from graphtide.data.schema import Clock
from graphtide.runtime.jit import IntArray
from graphtide.runtime.mapped_arrays import iterate_chunks

# Outliers are at most this many events, in clusters of at most this many distinct times.
_MAX_OUTLIERS, _MAX_CLUSTER_TIMES = 100, 2
# A gap separates outliers if it is this many times the longest usual gap and, on a calendar, at least this long.
_GAP_FACTOR, _MIN_GAP_DAYS = 3, 25


def find_gap_range(times: IntArray) -> tuple[int, int]:
    """The shortest and the longest interval between consecutive distinct `times`, which are sorted. (1, 0) if none."""
    extremes = []
    for rows in iterate_chunks(len(times)):
        if (gaps := np.diff(times[rows.start : rows.stop + 1])).any():
            extremes += [int(gaps[gaps > 0].min()), int(gaps.max())]
    return min(extremes, default=1), max(extremes, default=0)


def compute_gap_threshold(clock: Clock, longest_gap: int, span_length: int) -> int:
    """In ticks. For times of no known unit, `span_length` takes the place of _MIN_GAP_DAYS."""
    is_calendar = clock.kind == "date" or clock.unit
    return max(
        _GAP_FACTOR * longest_gap, _MIN_GAP_DAYS * 86400 * clock.ticks_per_second if is_calendar else span_length
    )


def count_trailing_outliers(times: IntArray, gap_threshold: int) -> int:
    """`times` are sorted, in either direction."""
    tail = times[-min(_MAX_OUTLIERS, len(times) // 10) - 1 :]
    gaps, stop = np.abs(np.diff(tail)), len(tail)
    for start in (np.flatnonzero(gaps > gap_threshold)[::-1] + 1).tolist():
        if np.count_nonzero(gaps[start : stop - 1]) >= _MAX_CLUSTER_TIMES:
            break
        stop = start
    return len(tail) - stop


def find_inliers(times: IntArray, clock: Clock) -> slice:
    """The events of a training table that remain without the outliers at either end."""
    margin = min(_MAX_OUTLIERS, len(times) // 10)
    interior = times[margin : len(times) - margin]
    if len(interior) < 2:
        return slice(0, len(times))
    span_length = int(interior[-1]) - int(interior[0])
    threshold = compute_gap_threshold(clock, find_gap_range(interior)[1], span_length)
    # Streams often start sparsely, so a leading event is excluded only if its gap also exceeds `span_length`.
    start = count_trailing_outliers(times[::-1], max(threshold, span_length))
    return slice(start, len(times) - count_trailing_outliers(times, threshold))
