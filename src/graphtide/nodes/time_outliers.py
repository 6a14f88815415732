"""Detection of mistyped times: a few rows that a long gap separates from the start or the end of all others."""

import numpy as np

from graphtide.data.snapshots import Snapshots
from graphtide.data.time_grid import SECONDS_PER_DAY
from graphtide.errors import InputError
from graphtide.nodes.snapshot_utils import format_snapshot_time
from graphtide.runtime.jit import IntArray

_MAX_OUTLIER_SNAPSHOTS = 100
# A wrong month or year makes a gap of at least _LONG_GAP_DAYS. _LONG_GAP_STEPS is for times of no known unit.
_LONG_GAP_DAYS, _LONG_GAP_STEPS = 25, 100


def check_time_outliers(snapshots: Snapshots, window: int, stored: Snapshots | None = None) -> None:
    """Raise if `snapshots` starts or ends with an outlier. The span of `stored`, which they extend, is accepted."""
    row_counts = (~np.isnan(snapshots.values)).any(2).sum(1)
    if snapshots.edges.offsets is not None:
        row_counts += np.diff(snapshots.edges.offsets)
    if not row_counts.any():
        return
    nonempty, long_gap = np.flatnonzero(row_counts), _count_long_gap_steps(snapshots)
    # A row without values also sets the end. At the start such rows are usual, and a gap must be longer to matter.
    forward, backward = np.union1d(nonempty, len(snapshots) - 1), np.union1d(nonempty, 0)[::-1]
    start_gap = max(window, len(nonempty))
    scans = (forward, window, long_gap), (backward, start_gap, long_gap if row_counts[0] else max(long_gap, start_gap))
    for indices, short_limit, long_limit in scans:
        for position in _find_outliers(np.abs(np.diff(indices)), row_counts[indices], short_limit, long_limit):
            inlier, outlier = map(int, indices[position : position + 2])
            if stored is None or not 0 <= snapshots.first_step + outlier - stored.first_step < len(stored):
                inlier_time, outlier_time = (format_snapshot_time(snapshots, index) for index in (inlier, outlier))
                raise InputError(
                    f"The time {outlier_time} looks mistyped: it has few rows, and there are no readings or dated "
                    f"edges between it and {inlier_time}. Correct that time, or remove its rows. If the gap is real, "
                    f"give at least two whole snapshots {'after' if outlier > inlier else 'before'} it."
                )


def _find_outliers(gaps: IntArray, row_counts: IntArray, short_gap: int, long_gap: int) -> list[int]:
    """Return the indices of the gaps that only outliers follow. `gaps[i]` follows the snapshot of `row_counts[i]`."""
    # A quantile, so that a pause or an outlier at the other end does not mask this one.
    usual_gap = np.quantile(np.append(1, gaps), 0.9, method="lower")
    long_limit, positions = max(long_gap - 1, 3 * usual_gap), []
    for index in range(max(len(gaps) - _MAX_OUTLIER_SNAPSHOTS, 0), len(gaps)):
        is_unusual_gap = gaps[index] > min(long_limit, max(short_gap, 2 * gaps[:index].max(initial=1)))
        is_sparse = is_unusual_gap and 2 * row_counts[index + 1 :].sum() < np.median(row_counts[: index + 1])
        # One row of a wide table is a whole snapshot, so isolated snapshots are outliers whatever their size.
        if is_sparse or gaps[index:].min() > long_limit:
            positions.append(index)
    return positions


def _count_long_gap_steps(snapshots: Snapshots) -> int:
    grid, clock = snapshots.grid, snapshots.grid.clock
    if clock.kind != "date" and not clock.unit:
        return _LONG_GAP_STEPS
    return 1 if grid.step is None else -(-_LONG_GAP_DAYS * SECONDS_PER_DAY * clock.ticks_per_second // grid.step)
