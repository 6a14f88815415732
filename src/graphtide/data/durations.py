"""Durations such as `30d`, as ticks."""

import re

from graphtide.data.schema import DATE_CLOCK, Clock
from graphtide.data.time_grid import SECONDS_PER_DAY, TimeGrid
from graphtide.errors import InputError, format_option

_SECONDS_PER_MONTH = SECONDS_PER_DAY * 146_097 // 4800  # the Gregorian mean


def parse_duration(text: str, clock: Clock, option: str, *, allow_zero: bool = False) -> int:
    """A month has its mean length. `option` is the setting that gave `text`."""
    if allow_zero and re.fullmatch(r"0+(\.0*)? *[a-z]*", text.strip().lower()):
        return 0
    try:
        grid = TimeGrid.from_duration(text, clock)
    except InputError as error:
        raise InputError(str(error).replace(format_option("every", text), format_option(option, text))) from None
    return grid.step or (grid.months or 0) * _SECONDS_PER_MONTH * clock.ticks_per_second


def format_duration(ticks: int, clock: Clock) -> str:
    """A string that `parse_duration` converts back to `ticks`."""
    is_whole_seconds = clock.has_calendar and ticks % clock.ticks_per_second == 0
    ticks, clock = (ticks // clock.ticks_per_second * 10**9, DATE_CLOCK) if is_whole_seconds else (ticks, clock)
    return TimeGrid(clock=clock, origin=0, step=ticks).format_duration()


def round_duration(ticks: int, clock: Clock) -> int:
    """`ticks` in whole days, hours, minutes or seconds, or without a calendar, to two significant digits."""
    units = [seconds * clock.ticks_per_second for seconds in (SECONDS_PER_DAY, 3600, 60, 1)] * clock.has_calendar
    unit: int = next((unit for unit in units if ticks >= 3 * unit), 10 ** max(len(str(ticks)) - 2, 0))
    return max(1, (ticks + unit // 2) // unit) * unit
