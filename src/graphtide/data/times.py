"""Conversion of int64 times to and from local time, and their formatting."""

from collections.abc import Sequence
from datetime import datetime, tzinfo
from zoneinfo import ZoneInfo, available_timezones

import numpy as np
import pandas as pd

from graphtide.data.schema import Clock
from graphtide.errors import InputError, format_option
from graphtide.io.arrays import Ticks

# Many zones fit the same offsets. These have priority, because most of the others follow their daylight saving rules.
_COMMON_ZONES = ["Europe/London", "Europe/Berlin", "Europe/Athens", "Australia/Sydney", "Pacific/Auckland"]
_COMMON_ZONES += ["America/New_York", "America/Chicago", "America/Denver", "America/Los_Angeles"]


def load_zone(name: str) -> tzinfo | None:
    try:
        return datetime.strptime(name, "%z").tzinfo if name.startswith(("+", "-")) else ZoneInfo(name)
    except ValueError, KeyError, OSError:
        option = format_option("time_zone", name)
        raise InputError(f"{option} is not a time zone. Pass one such as Europe/London, UTC or +09:00.") from None


def infer_zone(seconds: Sequence[int], offsets: Sequence[int]) -> str:
    """A zone that has the UTC offsets `offsets`, in minutes, at the Unix times `seconds`. UTC if there is none."""
    if len(set(offsets)) == 1 and offsets[0]:
        return "{}{:02}:{:02}".format("-" if offsets[0] < 0 else "+", *divmod(abs(offsets[0]), 60))
    for name in [*_COMMON_ZONES, *sorted(available_timezones())] if len(set(offsets)) == 2 else ():
        actual = (pd.Timestamp(second, unit="s", tz=name).utcoffset() for second in seconds)
        if all(offset == pd.Timedelta(minutes=minutes) for offset, minutes in zip(actual, offsets, strict=True)):
            return name
    return "UTC"


def to_local_ticks(ticks: Ticks, clock: Clock) -> Ticks:
    """The wall-clock times in `clock.zone`."""
    return _shift_ticks(ticks, clock, "UTC", clock.zone)


def to_utc_ticks(ticks: Ticks, clock: Clock) -> Ticks:
    """The inverse of `to_local_ticks`. A repeated time is its first occurrence, and a skipped time moves forward."""
    return _shift_ticks(ticks, clock, clock.zone, "UTC")


def _shift_ticks(ticks: Ticks, clock: Clock, source: str, target: str) -> Ticks:
    if source == target:
        return ticks
    seconds = np.ravel(ticks // clock.ticks_per_second)
    times = pd.DatetimeIndex(seconds.astype("M8[s]"))
    times = times.tz_localize(load_zone(source), ambiguous=np.ones(len(times), bool), nonexistent="shift_forward")
    shifts = np.asarray(times.tz_convert(load_zone(target)).tz_localize(None), "M8[s]").view(np.int64) - seconds
    return ticks + shifts.reshape(np.shape(ticks)) * clock.ticks_per_second


def format_time(ticks: int, clock: Clock) -> str:
    """The shortest string that `parse_time` converts back to `ticks`. Dates have an offset unless the zone is UTC."""
    if clock.kind == "number":
        integer, fraction = divmod(abs(int(ticks)), clock.ticks_per_unit)
        return f"{'-' if ticks < 0 else ''}{integer}.{fraction:0{clock.decimals}}".rstrip("0").removesuffix(".")
    if clock.zone != "UTC":
        return pd.Timestamp(int(ticks), tz="UTC").tz_convert(load_zone(clock.zone)).isoformat(" ")
    text = str(np.datetime64(int(ticks), "ns")).replace("T", " ")
    return text.rstrip("0").removesuffix(".").removesuffix(" 00:00:00")
