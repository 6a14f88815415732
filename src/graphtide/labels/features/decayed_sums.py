"""A table of exponentially decayed sums and recent timestamps by key, and the kernel that updates and reads it."""

from itertools import repeat
from typing import NamedTuple

import numpy as np
import pandas as pd

from graphtide.links.data.event_log import pad_rows
from graphtide.runtime.jit import FloatArray, IntArray, kernel

NO_TIME = np.iinfo(np.int64).min
# The first channels of an update are implicit: 1, and `1 - exp(-gap / time)` for each session time, where `gap` is the
# time since the key's previous update. Their sums count events, and sessions of activity. `Updates.values` follow.
COUNT_CHANNEL, FIRST_SESSION_CHANNEL, FIRST_VALUE_CHANNEL = 0, 1, 3


class TableLayout(NamedTuple):
    """Rates are per tick. Sum `i` adds the channel `channels[i]`, and decays at `decay_rates[decays[i]]`."""

    decay_rates: FloatArray
    session_rates: FloatArray  # [2]
    channels: IntArray
    decays: IntArray
    lags: IntArray  # ascending. A lookup gives the age of the key's n-th latest distinct timestamp for each n.


class Updates(NamedTuple):
    """In time order. Each row adds its values to each of its keys."""

    keys: IntArray  # [rows, keys per row]
    time: IntArray
    values: FloatArray  # [rows, keys per row or 1, values]


class Lookups(NamedTuple):
    """In time order. A row reads the updates strictly before its time."""

    keys: IntArray  # [rows, keys per row]
    time: IntArray


class Readings(NamedTuple):
    ages: FloatArray  # [rows, keys per row, lags + 1] in ticks, or infinity. The last is the age of the first update.
    sums: FloatArray  # [rows, keys per row, sums]


class DecayedSumTable:
    def __init__(self, layout: TableLayout) -> None:
        self.layout = layout
        self._rows: dict[int, int] = {}  # Row 0 stays empty, and represents every absent key.
        self._times = np.full((1, layout.lags[-1] + 1), NO_TIME)
        self._sums = np.zeros((1, len(layout.channels)))

    def scan(self, updates: Updates, lookups: Lookups, commit: bool) -> Readings:
        """Interleave `updates` and `lookups`, which must follow the committed updates, on a copy of their rows.

        The table changes only if `commit` is set.
        """
        codes, keys = pd.factorize(np.concatenate((updates.keys.ravel(), lookups.keys.ravel())))
        rows = np.fromiter(map(self._rows.get, keys.tolist(), repeat(0), strict=False), np.int64, len(keys))
        times, sums = self._times[rows], self._sums[rows]
        update_codes, lookup_codes = codes[: updates.keys.size], codes[updates.keys.size :]
        readings = Readings(
            np.empty((*lookups.keys.shape, len(self.layout.lags) + 1), np.float32),
            np.empty((*lookups.keys.shape, sums.shape[1]), np.float32),
        )
        # One signature, so that the kernel compiles once.
        _scan_rows(
            self.layout,
            times,
            sums,
            Updates(
                update_codes.reshape(updates.keys.shape),
                np.array(updates.time),
                np.array(updates.values, "f4", order="C"),
            ),
            Lookups(lookup_codes.reshape(lookups.keys.shape), np.array(lookups.time)),
            readings,
        )
        if commit:
            updated_count = update_codes.max(initial=-1) + 1  # `factorize` numbers the keys in order of appearance.
            self._write_rows(keys[:updated_count], rows[:updated_count], times[:updated_count], sums[:updated_count])
        return readings

    def _write_rows(self, keys: IntArray, rows: IntArray, times: IntArray, sums: FloatArray) -> None:
        is_new = rows == 0
        rows[is_new] = len(self._rows) + 1 + np.arange(is_new.sum())
        self._rows.update(zip(keys[is_new].tolist(), rows[is_new].tolist(), strict=True))
        self._times, self._sums = pad_rows(self._times, len(self._rows) + 1), pad_rows(self._sums, len(self._rows) + 1)
        self._times[rows], self._sums[rows] = times, sums


@kernel
def _scan_rows(
    layout: TableLayout, times: IntArray, sums: FloatArray, updates: Updates, lookups: Lookups, out: Readings
) -> None:
    """`times` has a key's latest distinct timestamps, newest first, and its first. `sums` are as of the newest."""
    factors, values = np.empty(len(layout.decay_rates)), np.ones(FIRST_VALUE_CHANNEL + updates.values.shape[2])
    update, first_column, lookup_count = 0, times.shape[1] - 1, len(lookups.time)
    for lookup in range(lookup_count + 1):
        while update < len(updates.time) and (lookup == lookup_count or updates.time[update] < lookups.time[lookup]):
            time = updates.time[update]
            for slot in range(updates.keys.shape[1]):
                row = updates.keys[update, slot]
                is_first = times[row, 0] == NO_TIME
                gap = 0 if is_first else time - times[row, 0]
                for index in range(len(factors)):
                    factors[index] = np.exp(-gap * layout.decay_rates[index])
                for index in range(len(layout.session_rates)):
                    values[FIRST_SESSION_CHANNEL + index] = (
                        1 if is_first else 1 - np.exp(-gap * layout.session_rates[index])
                    )
                for index in range(updates.values.shape[2]):
                    values[FIRST_VALUE_CHANNEL + index] = updates.values[update, slot % updates.values.shape[1], index]
                for index in range(sums.shape[1]):
                    sums[row, index] = sums[row, index] * factors[layout.decays[index]] + values[layout.channels[index]]
                if is_first:
                    times[row, first_column] = time
                if is_first or gap:
                    for index in range(first_column - 1, 0, -1):
                        times[row, index] = times[row, index - 1]
                    times[row, 0] = time
            update += 1
        if lookup == lookup_count:
            break
        time = lookups.time[lookup]
        for slot in range(lookups.keys.shape[1]):
            row = lookups.keys[lookup, slot]
            for index in range(len(layout.lags) + 1):
                earlier = times[row, layout.lags[index] - 1 if index < len(layout.lags) else first_column]
                out.ages[lookup, slot, index] = np.inf if earlier == NO_TIME else time - earlier
            gap = 0 if times[row, 0] == NO_TIME else time - times[row, 0]
            for index in range(len(factors)):
                factors[index] = np.exp(-gap * layout.decay_rates[index])
            for index in range(sums.shape[1]):
                out.sums[lookup, slot, index] = sums[row, index] * factors[layout.decays[index]]
