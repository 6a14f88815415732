"""Time steps on a calendar. Step k covers the half-open interval from `to_ticks(k)` to `to_ticks(k + 1)`."""

import re
from collections.abc import Iterator
from decimal import Decimal
from fractions import Fraction
from functools import partial
from math import gcd
from typing import Any, Literal, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from pydantic import Field, model_validator

from graphtide.data.schema import Clock
from graphtide.data.times import format_time, load_zone, to_local_ticks, to_utc_ticks
from graphtide.errors import InputError, format_option
from graphtide.io.arrays import Mask, Ticks
from graphtide.io.dates import INT64_MAX, NANOSECONDS_PER_SECOND
from graphtide.settings import Settings

Steps = NDArray[np.int64]

SECONDS_PER_DAY, SECONDS_PER_WEEK = 86400, 604800
MAX_SNAPSHOTS = 5_000_000
MAX_VALUES = 500_000_000  # 4 GB of float64.
_UNIT_SECONDS = {"w": SECONDS_PER_WEEK, "d": SECONDS_PER_DAY, "h": 3600, "min": 60, "s": 1}
_UNIT_MONTHS = {"mo": 1, "q": 3, "y": 12}
_UNIT_ALIASES = {"sec": "s", "second": "s", "minute": "min", "hour": "h", "day": "d", "week": "w"}
_UNIT_ALIASES |= {"month": "mo", "quarter": "q", "year": "y", "b": "bd"}
_FIRST_MONDAY_SECONDS = 4 * SECONDS_PER_DAY
_MAX_HOLIDAY_DAYS = 4  # How far holidays and a weekend may move the first or last business day of a month.
_MIN_BUSINESS_DAYS = {5: 9, 6: 20}  # By days per week: the times needed to tell days off from missing readings.


class TimeGrid(Settings):
    clock: Clock
    origin: int
    """The start of step 0, in ticks."""
    step: int | None = Field(default=None, gt=0)
    """The duration of a step in ticks, or None if it is in months."""
    months: int | None = Field(default=None, gt=0)
    """The duration of a step in calendar months. Numeric times are then Unix times."""
    day: int = Field(default=1, ge=1, le=31)
    """The day of the month on which a monthly step starts, clipped to the last day of a shorter month."""
    roll: Literal["forward", "backward"] | None = None
    """The direction in which the start of a monthly step moves from a weekend to a business day."""
    weekmask: str | None = Field(default=None, pattern="^[01]{7}$")
    """The business days from Monday to Sunday, such as 1111100, if only they start a step. `step` is then a day."""
    is_local: bool = False
    """Whether `origin` and `step` are in the wall-clock time of `clock.zone`, so that a day may have 23 or 25 hours."""

    @model_validator(mode="after")
    def _validate_duration(self) -> Self:
        if (self.step is None) == (self.months is None):
            raise ValueError("Exactly one of step and months must be set.")
        return self

    @classmethod
    def from_duration(cls, every: str, clock: Clock) -> Self:
        """Steps are aligned to the local hour, midnight, Monday or the 1st, so they do not depend on the data."""
        match = re.fullmatch(r"(\d{1,20}(?:\.\d{1,20})?) *([a-z]*)", every.strip().lower())
        count, unit = (Fraction(match[1]), match[2]) if match else (0, "")
        unit = _UNIT_ALIASES.get(unit.removesuffix("s"), unit)
        option, second = format_option("every", every), clock.ticks_per_second
        if (count, unit) == (1, "bd"):
            return cls(clock=clock, origin=0, step=SECONDS_PER_DAY * second, weekmask="1111100", is_local=True)
        if not count or unit not in ("", *_UNIT_SECONDS, *_UNIT_MONTHS):
            examples = "30s, 5min, 1h, 1d, 1bd, 1w, 1mo, 1q or 1y, or a positive number if the times are numbers"
            raise InputError(f"{option} is not a duration. Pass one such as {examples}.")
        if not unit and clock.kind == "date":
            raise InputError(f"{option} has no unit, but the times are dates. Pass one such as {every}d or {every}h.")
        unit_ticks = _UNIT_SECONDS[unit] * second if unit in _UNIT_SECONDS else clock.ticks_per_unit
        length = count * _UNIT_MONTHS.get(unit, unit_ticks)
        if length.denominator != 1:
            resolution = "months" if unit in _UNIT_MONTHS else "the smallest unit of the time column"
            raise InputError(f"{option} is not a whole number of {resolution}. Round it.")
        if length * (31 * SECONDS_PER_DAY * second if unit in _UNIT_MONTHS else 1) > INT64_MAX:
            raise InputError(f"{option} is longer than the range of these times. Pass a shorter duration.")
        if unit in _UNIT_MONTHS:
            return cls(clock=clock, origin=0, months=int(length), is_local=True)
        if length <= 3600 * second:  # The hour that daylight saving repeats gets steps of its own.
            offset = to_local_ticks(np.array([10**9 * second]), clock)[0] - 10**9 * second if clock.zone != "UTC" else 0
            return cls(clock=clock, origin=-int(offset) % int(length), step=int(length))
        is_weekly = unit and length % (SECONDS_PER_WEEK * second) == 0
        origin = _FIRST_MONDAY_SECONDS * second if is_weekly else 0
        return cls(clock=clock, origin=origin, step=int(length), is_local=True)

    @property
    def _ticks_per_day(self) -> int:
        return SECONDS_PER_DAY * self.clock.ticks_per_second

    def to_ticks(self, steps: ArrayLike) -> Ticks:
        """The start of each step."""
        ticks = self._compute_starts(np.asarray(steps, np.int64))
        return to_utc_ticks(ticks, self.clock) if self.is_local else ticks

    def _compute_starts(self, steps: Steps) -> Ticks:
        if self.months is None and self.weekmask is None:
            return np.asarray(self.origin + steps * np.int64(self.step or 0))
        origin_day, time_of_day = divmod(self.origin, self._ticks_per_day)
        if self.months is None:
            dates = np.busday_offset(np.datetime64(origin_day, "D"), steps, weekmask=str(self.weekmask))
        else:
            months = _ticks_to_months(self.origin, self.clock) + steps * self.months
            dates = (np.minimum(_months_to_days(months) + self.day, _months_to_days(months + 1)) - 1).astype("M8[D]")
            dates = np.busday_offset(dates, 0, self.roll) if self.roll else dates
        return np.asarray(dates.astype(np.int64) * self._ticks_per_day + time_of_day)

    def to_steps(self, ticks: ArrayLike) -> Steps:
        """The step that contains each time."""
        ticks = np.asarray(ticks, np.int64)
        ticks = to_local_ticks(ticks, self.clock) if self.is_local else ticks
        if self.step is None:
            months = _ticks_to_months(ticks, self.clock) - _ticks_to_months(self.origin, self.clock)
            steps = months // (self.months or 1)
            return np.asarray(steps - (ticks < self._compute_starts(steps)))
        origin_steps, phase = divmod(self.origin, self.step)  # Divide first: a difference of centuries overflows.
        steps = np.asarray(ticks // self.step - (ticks % self.step < phase))
        if self.weekmask is None:
            return np.asarray(steps - origin_steps)
        dates = np.busday_offset(steps.astype("M8[D]"), 0, "backward", self.weekmask)
        return np.asarray(np.busday_count(np.datetime64(origin_steps, "D"), dates, self.weekmask))

    def snap_to_steps(self, ticks: Ticks) -> tuple[Steps, Mask]:
        """Return each time's step, and whether the time is the start of that step.

        If the zone is unknown, daylight saving time shifts local midnight by an hour, so steps of whole days tolerate
        that offset. The first or last business day of a month may also be shifted by holidays.
        """
        is_daily = self.clock.has_calendar and (self.step or 0) % self._ticks_per_day == 0
        hour = self._ticks_per_day // 24 if is_daily else 0
        tolerance = _MAX_HOLIDAY_DAYS * self._ticks_per_day if self.roll else hour
        steps = self.to_steps(ticks + tolerance)
        distance = np.abs(ticks - (starts := self.to_ticks(steps)))
        if self.roll is None:
            return steps, (distance == 0) | (distance == hour)
        month, start_month = (
            _ticks_to_months(to_local_ticks(t, self.clock) + hour, self.clock) for t in (ticks, starts)
        )
        return steps, (distance <= tolerance) & (month == start_month)

    def to_edge_steps(self, ticks: Ticks, reading_ticks: Ticks) -> Steps:
        """Like `to_steps`, but an edge at the time of a reading is snapped to the same step as that reading."""
        steps, on_grid = self.snap_to_steps(reading_ticks)
        is_shifted = np.isin(ticks, reading_ticks[on_grid & (steps != self.to_steps(reading_ticks))])
        return self.to_steps(ticks) + is_shifted

    def to_time_values(self, steps: ArrayLike) -> NDArray[Any] | pd.DatetimeIndex:
        """The start of each step in the input's representation: numbers, or datetimes with any zone but UTC."""
        ticks, unit = self.to_ticks(steps), self.clock.ticks_per_unit
        divisor = gcd(self.origin, self.step or unit, unit)
        if self.clock.kind == "date":
            dates = np.asarray(ticks // unit).astype("M8[s]") if divisor == unit else ticks.view("M8[ns]")
            if self.clock.zone == "UTC":
                return dates
            return pd.DatetimeIndex(np.atleast_1d(dates), tz="UTC").tz_convert(load_zone(self.clock.zone))
        # After reducing the fraction, both operands are exact as floats, so 0.3 is returned as 0.3.
        return np.asarray(ticks // unit if divisor == unit else (ticks // divisor) / (unit // divisor))

    def format_step(self, step: int) -> str:
        """The start of `step`, for messages."""
        return format_time(int(self.to_ticks(step)), self.clock)

    def format_duration(self) -> str:
        """The duration of a step as a value of `every`. Equal durations give equal strings."""
        if self.step is None:
            years, months = divmod(self.months or 0, 12)
            return f"{self.months}mo" if months else f"{years}y"
        if self.weekmask is not None:
            return "1bd"
        units = f"{Decimal(self.step).scaleb(-self.clock.decimals).normalize():f}"
        if self.clock.kind == "number":
            return units
        for name, seconds in _UNIT_SECONDS.items():
            if self.step % (seconds * NANOSECONDS_PER_SECOND) == 0:
                return f"{self.step // (seconds * NANOSECONDS_PER_SECOND)}{name}"
        return f"{units}s"

    def check_size(self, start: int, stop: int, values_per_snapshot: int = 0) -> None:
        """Raise before allocating the steps `start:stop`, if an outlier or a wrong unit makes them too many."""
        length = stop - start
        if length > MAX_SNAPSHOTS or length * values_per_snapshot > MAX_VALUES:
            size = f" of {values_per_snapshot:,} values each" if length <= MAX_SNAPSHOTS else ""
            raise InputError(
                f"From {self.format_step(start)} to {self.format_step(stop - 1)} in steps of {self.format_duration()} "
                f"would be {length:,} snapshots{size}, which is too many. "
                f"Check those two times, or increase {format_option('every')}."
            )


def infer_time_grid(times: Ticks, clock: Clock) -> TimeGrid:
    """The grid of two or more sorted, unique times. If no grid fits all of them, the one that fits the most."""
    for grid in _iter_candidate_grids(times, clock):
        steps, on_grid = grid.snap_to_steps(times)
        if on_grid.all() and np.diff(steps).all():
            return grid
    step = _compute_mode(_compute_gaps(times))
    if clock.has_calendar and (months := round(step / clock.ticks_per_second / SECONDS_PER_DAY / 30.44)):
        monthly = TimeGrid(clock=clock, origin=0, months=months, is_local=True)
        if (np.diff(monthly.to_steps(times)) == 1).all():  # One time in each month, but on varying days.
            return monthly
    has_modal_phase = times % step == _compute_mode(times % step)
    return TimeGrid(clock=clock, origin=int(times[has_modal_phase.argmax()]), step=step)


def _iter_candidate_grids(times: Ticks, clock: Clock) -> Iterator[TimeGrid]:
    """Calendar steps have priority, because July, August and September are also 31 days apart."""
    day, min_gap = SECONDS_PER_DAY * clock.ticks_per_second, _compute_gaps(times).min()
    if clock.has_calendar and min_gap > (hour := day // 24):
        local = to_local_ticks(times, clock)
        # If the zone is unknown, a step starts at the earlier of summer and winter time, so that it contains both.
        aligned = local - hour * np.isin((local - hour) % day, local % day)
        days, months = aligned // day, _ticks_to_months(aligned, clock)
        create_grid = partial(TimeGrid, clock=clock, origin=int(aligned[0]), is_local=True)
        if month_step := _infer_step(months) if min_gap >= 24 * day else None:
            is_month_end = (days + 1 == _months_to_days(months + 1)).all()
            day_of_month = 31 if is_month_end else int((days - _months_to_days(months)).max()) + 1
            yield create_grid(months=month_step, day=day_of_month)
        if min_gap >= day - hour and (day_step := _infer_step(days)):
            weekmask = "".join(str(int(is_used)) for is_used in np.isin(range(7), (days + 3) % 7))
            if day_step == 1 and len(days) >= _MIN_BUSINESS_DAYS.get(weekmask.count("1"), np.inf):
                yield create_grid(step=day, weekmask=weekmask)
            yield create_grid(step=min(day_step * day, INT64_MAX))
        if month_step and np.is_busday(days.astype("M8[D]")).all():
            yield create_grid(months=month_step, day=1, roll="forward")
            yield create_grid(months=month_step, day=31, roll="backward")
        if clock.zone != "UTC" and (step := _infer_step(local)) and step == _compute_mode(_compute_gaps(local)):
            yield create_grid(origin=int(local[0]), step=step)
    if step := _infer_step(times):
        yield TimeGrid(clock=clock, origin=int(times[0]), step=step)


def _infer_step(values: Ticks) -> int | None:
    """The GCD of all gaps, unless an outlier makes it so small that most steps would be empty."""
    gaps = _compute_gaps(values)
    if not gaps.all():
        return None
    step = int(np.gcd.reduce(gaps))
    is_dense = int(values[-1]) - int(values[0]) < 2 * step * len(values)
    return step if is_dense or step == _compute_mode(gaps) else None


def _compute_gaps(values: Ticks) -> Ticks:
    gaps = np.diff(values)
    return np.where(gaps < 0, INT64_MAX, gaps)  # `values` is sorted, so a negative gap is an overflow.


def _compute_mode(values: Ticks) -> int:
    uniques, counts = np.unique(values, return_counts=True)
    return int(uniques[counts.argmax()])


def _ticks_to_months(ticks: ArrayLike, clock: Clock) -> Ticks:
    """Months since January 1970."""
    days = np.asarray(np.asarray(ticks, np.int64) // (SECONDS_PER_DAY * clock.ticks_per_second))
    return days.astype("datetime64[D]").astype("datetime64[M]").astype(np.int64)


def _months_to_days(months: ArrayLike) -> Ticks:
    """The first day of each month, in days since 1970."""
    return np.asarray(months).astype("datetime64[M]").astype("datetime64[D]").astype(np.int64)
