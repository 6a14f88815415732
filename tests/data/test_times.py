from datetime import date, datetime, timedelta, timezone

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from graphtide.data.readers.events import read_events, read_events_with_schema
from graphtide.data.readers.times import parse_time
from graphtide.data.schema import Clock
from graphtide.data.times import format_time
from graphtide.errors import InputError

DATE_CLOCK = Clock(kind="date", decimals=9)
INTEGER_CLOCK = Clock(kind="number")


def make_table(times):
    return pd.DataFrame({"src": "a", "dst": "b", "time": times})


def format_times(events):
    return [format_time(ticks, events.schema.clock) for ticks in events.time]


@pytest.mark.parametrize("convert", [int, float, str, "{}.0".format, "{:.9e}".format, "+{}".format])
def test_large_times_keep_full_precision(convert):
    times = [1700000000, 1700000001, 1700000060]
    events = read_events(make_table([convert(time) for time in times]))
    assert (events.time.tolist(), events.schema.clock) == (times, Clock(kind="number", unit="s"))


def test_nanosecond_counts_stay_exact():
    assert read_events(make_table(["1700000000000000001.0"])).time.tolist() == [1700000000000000001]


@pytest.mark.parametrize("convert", [float, str])
@pytest.mark.parametrize(
    ("times", "decimals"),
    [(["-1.5", "0.000000001", "1700000000.123"], 9), (["-0.25", "1700000000000.5"], 6)],
)
def test_fractions_become_fixed_point(times, decimals, convert):
    events = read_events(make_table([convert(time) for time in times]))
    assert (format_times(events), events.schema.clock.decimals) == (times, decimals)


def test_float_noise_is_rounded_away():
    assert format_times(read_events(make_table([5e-324, 0.1 + 0.2, 2.9999999999999996]))) == ["0", "0.3", "3"]


@pytest.mark.parametrize(
    "time",
    [
        "2024-03-14 15:30:00",
        "2024-03-14T15:30Z",
        "2024-03-14T17:30:00+02:00",
        "2024-03-14 10:30:00.000 -0500",
        "2024-03-14 15:30:00 UTC",
        "2024/3/14 15:30",
        "14.03.2024 15:30",
        "3/14/24 3:30 PM",
        "3/14/2024, 3:30:00\u202fpm",
        "14-Mar-24 15:30",
        "14.03.2024 17:30:00+02",
        "14.03.2024 21:00:00,0 +5:30",
        "March 14th, 2024 at 3:30 p.m.",
        "Thu, 14 Mar 2024 16:30:00 GMT+1",
        datetime(2024, 3, 14, 15, 30),
        datetime(2024, 3, 14, 16, 30, tzinfo=timezone(timedelta(hours=1))),
        np.datetime64("2024-03-14T15:30:00"),
    ],
)
def test_all_date_formats_give_the_same_timestamp(time):
    assert read_events(make_table([time])).time.tolist() == [1710430200 * 10**9]
    assert parse_time(time, DATE_CLOCK) == 1710430200 * 10**9


def test_formats_and_zones_may_be_mixed():
    times = ["1/13/2024 12:05 AM", "1/13/2024 12:05 PM", "2024-01-14", "2024-01-15 01:00:00.000000001+01:00"]
    expected = ["2024-01-13 00:05:00", "2024-01-13 12:05:00", "2024-01-14", "2024-01-15 00:00:00.000000001"]
    assert format_times(read_events(make_table(times))) == expected
    assert format_times(read_events(make_table([date(2024, 1, 14)]))) == ["2024-01-14"]


def test_datetime_objects_keep_their_own_zones():
    times = [datetime(2024, 1, 1, 12), datetime(2024, 1, 1, 15, tzinfo=timezone(timedelta(hours=2)))]
    assert format_times(read_events(make_table(times))) == ["2024-01-01 12:00:00", "2024-01-01 13:00:00"]


def test_ambiguous_date_requires_time_format():
    with pytest.raises(InputError, match=r"row 1.*2024-04-03 or 2024-03-04.*time_format=.%d/%m/%Y."):
        read_events(make_table(["03/04/2024 10:00"]))
    events = read_events(make_table(["03/04/2024 10:00", "04/04/2024"]), time_format="%d/%m/%Y")
    assert format_times(events) == ["2024-04-03 10:00:00", "2024-04-04"]
    assert parse_time("2024-04-04", events.schema.clock) == events.time[1]


def test_time_format_parses_numeric_dates():
    assert format_times(read_events(make_table([20190610]), time_format="%Y%m%d")) == ["2019-06-10"]
    with pytest.raises(InputError, match="time_format"):
        read_events(make_table([20190610]), time_format="%Q")


def test_date_order_is_stored_in_schema():
    schema = read_events(make_table(["03/04/2024", "13/04/2024"])).schema
    assert format_times(read_events_with_schema(make_table(["05/06/2024"]), schema)) == ["2024-06-05"]
    with pytest.raises(InputError, match="another order"):
        read_events_with_schema(make_table(["06/25/2024"]), schema)


@pytest.mark.parametrize(
    ("times", "message"),
    [
        (["1", "2", None], "gives no time"),
        (["1", "2", "soon"], "'soon' is not a number"),
        (["1", "2", "1,500"], "decimal="),
        ([1, 2, np.inf], "is not a number"),
        (["1", "2", "1e30"], "too large"),
        (np.array([1, 2, 1700000000], np.float32), "float32"),
        (["2024-01-01", "2024-01-02", "2024-02-30"], "is not a date"),
        (["2024-01-01", "2024-01-02", "17"], "is not a date"),
        (["2024-01-01", "2024-01-02", "now"], "is not a date"),
        (["2024-01-01", "2024-01-02", "2024-01-03 25:00"], "time of day"),
        (["2024-01-01", "2024-01-02", "2024-01-03 10:00 CST"], "time zone"),
        (["2024-01-01", "2024-01-02", "9999-12-31"], "outside the years"),
        ([date(2024, 1, 1), date(2024, 1, 2), date(9999, 12, 31)], "outside the years"),
        (["13/01/2024", "14/01/2024", "01/15/2024"], "another order"),
    ],
)
def test_invalid_time_reports_row(times, message):
    with pytest.raises(InputError, match=f"row 3, column 'time'.*{message}"):
        read_events(make_table(times))


@pytest.mark.parametrize(
    ("time", "clock"),
    [
        (5, DATE_CLOCK),
        ("2024-01-01", INTEGER_CLOCK),
        (1.5, INTEGER_CLOCK),
        (10**11, Clock(kind="number", decimals=9)),
        ("", INTEGER_CLOCK),
    ],
)
def test_time_incompatible_with_clock_raises(time, clock):
    with pytest.raises(InputError):
        parse_time(time, clock)


@settings(max_examples=60, deadline=None, derandomize=True)
@given(st.integers(-(2**62), 2**62), st.sampled_from([DATE_CLOCK, INTEGER_CLOCK, Clock(kind="number", decimals=6)]))
def test_formatted_times_parse_back(ticks, clock):
    assert parse_time(format_time(ticks, clock), clock) == ticks


@pytest.mark.parametrize("unit", ["ms", "us", "ns"])
def test_durations_are_seconds_in_any_unit(unit):
    times = pd.to_timedelta([-1500, 7_200_000], unit="ms")
    events = read_events(make_table(times.as_unit(unit)))
    assert [format_time(time, events.schema.clock) for time in events.time] == ["-1.5", "7200"]
    assert read_events_with_schema(make_table(times[1:].as_unit("s")), events.schema).time[0] == events.time[1]
    assert len(events.snapshots(every="1h")) == 4


def test_period_converts_to_its_start():
    events = read_events(make_table(pd.period_range("2024-03", periods=2, freq="M")))
    assert [format_time(time, events.schema.clock) for time in events.time] == ["2024-03-01", "2024-04-01"]
