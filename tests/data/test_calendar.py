"""Periods, time zones, business days, and keys that span columns."""

import json

import numpy as np
import pandas as pd
import pytest

from graphtide.cli import main
from graphtide.data.readers.events import read_events, read_events_with_schema
from graphtide.data.readers.snapshots.append import append_snapshots
from graphtide.data.readers.snapshots.reader import read_snapshots
from graphtide.data.readers.times import parse_time
from graphtide.data.schema import EventSchema
from graphtide.data.time_grid import TimeGrid
from graphtide.data.times import format_time
from graphtide.errors import InputError
from graphtide.io.writers import write_table

MONTHS = pd.date_range("2018-01", "2019-12", freq="MS")
QUARTERS = pd.period_range("2018Q1", "2019Q4", freq="Q")
WEEKS = pd.date_range("2020-11-02", "2021-12-27", freq="W-MON")
HOURS = pd.date_range("2024-01-30", "2024-01-31 23:00", freq="h")
LONDON_DAYS = pd.date_range("2024-02-01", "2024-06-30", tz="Europe/London")


def make_readings(times):
    return pd.DataFrame({"time": times, "node": "a", "x": np.arange(len(times))})


def make_events(*times):
    return {"src": ["a"] * len(times), "dst": ["b"] * len(times), "time": list(times)}


def format_next_time(snapshots):
    return snapshots.grid.format_step(snapshots.first_step + len(snapshots))


def get_ids(snapshots):
    return snapshots.nodes.get_level_values("id").tolist()


def to_unix_seconds(times):
    return times.as_unit("s").asi8


@pytest.mark.parametrize(
    ("times", "next_time"),
    [
        *((MONTHS.strftime(text), "2020-01-01") for text in ("%Y-%m", "%Y%m", "%YM%m", "%b %Y", "%m/%Y", "%Y %B")),
        *((QUARTERS.strftime(text), "2020-01-01") for text in ("%Y Q%q", "%YQ%q", "%Y-q%q", "Q%q %Y", "%Y%q")),
        ([2024013123, 2024013124], "2024-02-01 01:00:00"),
        (["2018 H2", "2019-S1", "2019H2"], "2020-01-01"),
        *((WEEKS.strftime(text), "2022-01-03") for text in ("%G-W%V", "%GW%V", "%G%V", "%G-W%V-1")),
        *((HOURS.strftime(text), "2024-02-01") for text in ("%Y%m%d%H", "%Y%m%d%H%M")),
        (to_unix_seconds(MONTHS), str(int(pd.Timestamp("2020-01-01").timestamp()))),
        (pd.bdate_range("2024-01-01", "2024-01-26"), "2024-01-29"),
        (pd.bdate_range("2024-01-07", "2024-01-25", freq="C", weekmask="Sun Mon Tue Wed Thu"), "2024-01-28"),
        (pd.date_range("2023-01", "2024-03", freq="BME"), "2024-03-29"),
        (pd.date_range("2023-01", "2024-05-02", freq="BMS"), "2024-06-03"),
        (pd.date_range("2022-01", "2024-01", freq="BQE"), "2024-03-29"),
        (["2024-01-31", "2024-02-29", "2024-03-28", "2024-04-30", "2024-05-31"], "2024-06-28"),
        (LONDON_DAYS, "2024-07-01 00:00:00+01:00"),
        (LONDON_DAYS.map(pd.Timestamp.isoformat), "2024-07-01 00:00:00+01:00"),
        (LONDON_DAYS[:60], "2024-04-01 00:00:00+01:00"),
        (MONTHS.tz_localize("Asia/Tokyo").map(str), "2020-01-01 00:00:00+09:00"),
        (pd.date_range("2024-10-26", "2024-10-28", freq="h", tz="Europe/Berlin"), "2024-10-28 01:00:00+01:00"),
        (pd.date_range("2024-10-20", periods=50, freq="6h", tz="Europe/Berlin"), "2024-11-01 11:00:00+01:00"),
        (pd.date_range("2024-10-20", periods=50, freq="6h").tz_localize("CET"), "2024-11-01 12:00:00+01:00"),
    ],
)
def test_calendar_step_is_inferred_and_continued(times, next_time, capsys):
    table = make_readings(times)
    snapshots = read_snapshots(table, table.assign(src="a", dst="a"))
    assert snapshots.values.ravel().tolist() == list(range(len(times)))
    assert snapshots.edges.offsets.tolist() == list(range(len(times) + 1))
    assert format_next_time(snapshots) == next_time
    grid, steps = TimeGrid.model_validate_json(snapshots.grid.model_dump_json()), np.arange(-9, 99)
    assert (grid.to_steps(grid.to_ticks(steps)) == steps).all()
    assert (grid.to_steps(grid.to_ticks(steps) - 1) == steps - 1).all()

    stored = read_snapshots(table)
    assert append_snapshots(stored, table[-1:].assign(x=-1)).values[-1].item() == -1
    write_table(pd.DataFrame({"time": grid.to_time_values([stored.first_step + len(stored)])}), None)
    for printed in (next_time, capsys.readouterr().out.splitlines()[1]):
        assert len(append_snapshots(stored, make_readings([printed]))) == len(stored) + 1


@pytest.mark.parametrize(
    ("times", "options", "length", "next_time"),
    [
        (MONTHS.tz_localize("+09:00").map(str), {"every": "1mo"}, 24, "2020-01-01 00:00:00+09:00"),
        ([2020, 2021], {"every": "1y"}, 2, "2022-01-01"),
        (MONTHS, {"every": "1q"}, 8, "2020-01-01"),
        (LONDON_DAYS, {"every": "1d"}, 151, "2024-07-01 00:00:00+01:00"),
        (LONDON_DAYS.tz_convert("UTC"), {"time_zone": "Europe/London"}, 151, "2024-07-01 00:00:00+01:00"),
        (to_unix_seconds(LONDON_DAYS), {"every": "1mo", "time_zone": "Europe/London"}, 5, "1719788400"),
        (["2024-01-01 10:10+05:30", "2024-01-01 10:50+05:30"], {"every": "1h"}, 1, "2024-01-01 11:00:00+05:30"),
        (["2024-01-04", "2024-01-05", "2024-01-06"], {"every": "1bd"}, 2, "2024-01-08"),
        (["Jan-20", "Feb-20"], {"time_format": "%b-%y"}, 2, "2020-03-01"),
    ],
)
def test_options_select_local_steps(times, options, length, next_time):
    snapshots = read_snapshots(make_readings(times), **options)
    assert (len(snapshots), format_next_time(snapshots)) == (length, next_time)


def test_summer_midnight_keeps_its_day_after_training_on_winter_times():
    table = make_readings(LONDON_DAYS.map(str))
    later = append_snapshots(read_snapshots(table[:30], every="1d"), table[30:])
    assert later.values.ravel().tolist() == list(range(len(table)))


def test_monthly_readings_on_varying_days_suggest_a_monthly_step():
    table = make_readings(pd.date_range("2024-01", periods=12, freq="WOM-3FRI"))
    with pytest.raises(InputError, match='every="1mo"'):
        read_snapshots(table)
    assert len(read_snapshots(table, every="1mo")) == 12


@pytest.mark.parametrize("times", [range(200001, 200040), range(20101, 20105), [202401, 202460]])
def test_counters_stay_numbers(times):
    assert read_events(make_events(*times)).time.tolist() == list(times)


@pytest.mark.parametrize(
    "time",
    [
        "Thu, 14 Mar 2024 08:30:00 -0700 (PDT)",
        "Thu, 14 Mar 2024 08:30:00 PDT",
        "14 Mar 2024 15:30 GMT (Coordinated Universal Time)",
        "Thu Mar 14 08:30:00 2024 -0700",
        "Thu Mar 14 15:30:00 +0000 2024",
        "Thu Mar 14 15:30:00 UTC 2024",
        "[14/Mar/2024:08:30:00 -0700]",
        "14/Mar/2024:21:00:00 +0530",
        "Thu Mar 14 2024 08:30:00 GMT-0700 (Pacific Daylight Time)",
        "2024-03-15T00:30+09:00[Asia/Tokyo]",
        "[Thu Mar 14 15:30:00.000 2024]",
        "1710430200 -0700",
    ],
)
def test_mail_git_and_apache_dates(time):
    events = read_events(make_events(time))
    clock = events.schema.clock
    assert events.time[0] == 1710430200 * clock.ticks_per_second
    assert parse_time(time, clock) == parse_time(format_time(events.time[0], clock), clock) == events.time[0]


def test_local_time_needs_a_known_zone():
    table = make_events("2024-03-01T10:00+09:00")
    schema = read_events(table).schema
    with pytest.raises(InputError, match=r'has no UTC offset.*time_zone="\+09:00"'):
        read_events_with_schema(make_events("2024-03-01 10:00"), schema)
    assert parse_time("2024-03-01", schema.clock) == parse_time("2024-02-29 15:00Z", schema.clock)
    events = read_events(table, time_zone="+09:00")
    assert parse_time("2024-03-01 10:00", events.schema.clock) == events.time[0]


def test_offset_needs_a_known_zone():
    table, later = make_events("2024-03-01 10:00"), make_events("2024-03-01T10:00+09:00")
    for source in (later, read_events(later)):
        with pytest.raises(InputError, match="time_zone"):
            read_events_with_schema(source, read_events(table).schema)
    events = read_events(table, time_zone="Asia/Tokyo")
    assert read_events_with_schema(later, events.schema).time == events.time


def test_clock_without_a_stored_zone_reads_local_times_as_utc():
    events = read_events(make_events("2024-03-01T10:00+09:00"))
    schema = EventSchema(**events.schema.model_dump(exclude={"clock": {"zone", "offsets"}}))
    for time in ("2024-03-01 01:00", "2024-03-01T10:00+09:00"):
        assert read_events_with_schema(make_events(time), schema).time == events.time


@pytest.mark.parametrize(("time", "zone"), [("2024-01-01", "Mars"), ("2024-01-01", "+9x"), (5, "UTC")])
def test_invalid_time_zone_raises(time, zone):
    with pytest.raises(InputError, match="time_zone"):
        read_events(make_events(time), time_zone=zone)


def test_serial_dates_are_converted_or_rejected():
    events = read_events({"src": "a", "dst": "b", "date": 45361.375})
    assert format_time(events.time[0], events.schema.clock) == "2024-03-10 09:00:00"
    for column in ({"time": 45361}, {"date": 23000}):
        with pytest.raises(InputError, match=r'time_format="serial".*time_format="number"'):
            read_events({"src": "a", "dst": "b", **column})
    assert read_events(make_events(45361), time_format="number").time == 45361


@pytest.mark.parametrize(
    ("header", "cells", "time", "expected"),
    [
        ("Time,Date", "9:05:01,2024-03-14", None, "2024-03-14 09:05:01"),
        ("date,time", "3/14/2024 00:00:00,9:05 PM", None, "2024-03-14 21:05:00"),
        ("date,time_of_day", "20240314,09:05", None, "2024-03-14 09:05:00"),
        ("tag,uhr", "14.03.2024,09:05", ["tag", "uhr"], "2024-03-14 09:05:00"),
        ("date,hour", "2024-03-14,9", "date,hour", "2024-03-14 09:00:00"),
        ("day,month,year,hour,minute", "4,3,2024,9,5", None, "2024-03-04 09:05:00"),
        ("Month,Year", "March,2024", "Month,Year", "2024-03-01"),
        ("year,quarter", "2024,Q2", None, "2024-04-01"),
        ("year,period", "2024,M05", None, "2024-05-01"),
        ("year,week", "2024,2", None, "2024-01-08"),
        ("Jahr,Monat", "2024,3", "3,4", "2024-03-01"),
    ],
)
def test_time_spans_columns(header, cells, time, expected, write_file):
    path = write_file(f"src,dst,{header}\na,b,{cells}\n")
    events = read_events(path, time=time)
    assert format_time(events.time[0], events.schema.clock) == expected
    assert read_events_with_schema(path, events.schema).time == events.time


def test_inspect_shows_both_time_columns_and_the_zone(write_file, capsys):
    path = str(write_file("from,to,date,time\na,b,2024-03-01,10:00+09:00\nb,a,2024-03-02,10:00+09:00\n"))
    main(["inspect", path, "--json"])
    summary = json.loads(capsys.readouterr().out)
    assert [column["role"] for column in summary["columns"]][2:] == ["time", "time"]
    assert summary["stream"]["first_time"] == "2024-03-01 01:00:00"
    main(["inspect", path])
    assert "2024-03-01 10:00:00+09:00" in capsys.readouterr().out


def test_long_readings_with_composite_node_and_time(write_file):
    path = write_file("state,country,year,month,x\n,A,2023,11,1\nN,B,2023,11,2\n,A,2023,12,3\n")
    edges = write_file('src,dst,year,month\nA,"N, B",2023,12\n', "edges.csv")
    snapshots = read_snapshots(path, edges, node=["state", "country"])
    assert (get_ids(snapshots), snapshots.columns, format_next_time(snapshots)) == (["A", "N, B"], ("x",), "2024-01-01")
    assert snapshots.edges.offsets.tolist() == [0, 0, 1]
    assert append_snapshots(snapshots, path, edges).edges.offsets.tolist() == [0, 0, 1]


def test_wide_table_suggests_its_composite_key(write_file):
    path = write_file(
        "state,country,lat,1/22/21,1/23/21,1/24/21\n,A,1.5,1,2,3\nN,B,2.5,4,5,6\nS,B,3.5,7,8,9\n,C,4,1,1,1\n"
    )
    with pytest.raises(InputError, match='node="state,country"'):
        read_snapshots(path)
    snapshots = read_snapshots(path, node="state,country")
    assert get_ids(append_snapshots(snapshots, path)) == ["A", "C", "N, B", "S, B"]


@pytest.mark.parametrize(
    ("text", "options", "next_time"),
    [
        ("name,2021,2022,2023\na,1,2,3\nb,4,5,6\n", {}, "2024"),
        ("Title\n\nname,code,2021,2022,2023,\nx,a,1,2,3,\ny,b,4,5,6,\n", {"node": "code"}, "2024"),
        ("name,2021 [YR2021],2022 [YR2022],2023 [YR2023]\na,1,2,3\nb,4,5,6\n", {}, "2024"),
        ("name,Oct-23,Nov-23,Dec-23\na,1,2,3\nb,4,5,6\n", {"time_format": "%b-%y"}, "2024-01-01"),
        ("name,202310,202311,202312\na,1,2,3\nb,4,5,6\n", {"format": "wide"}, "2024-01-01"),
        ("name,2023 Q2,2023 Q3,2023 Q4\na,1,2,3\nb,4,5,6\n", {}, "2024-01-01"),
        ("name,Oct 2023,Nov 2023,Dec 2023\na,1,2,3\nb,4,5,6\n", {}, "2024-01-01"),
        ("id,Year,2023-10,2023-11,2023-12\na,1990,1,2,3\nb,1991,4,5,6\n", {}, "2024-01-01"),
        ("Year,a,b\n2021,1,4\n2022,2,5\n2023,3,6\n", {"format": "wide"}, "2024"),
        ("Year,Month,a,b,notes\n2023,10,1,4,\n2023,11,2,5,wet\n2023,12,3,6,\n", {"format": "wide"}, "2024-01-01"),
        ("date,year,a,b\n2023-10,2023,1,4\n2023-11,2023,2,5\n2023-12,2023,3,6\n", {"format": "wide"}, "2024-01-01"),
        ("unit,Datum,a,b\nkg,29.12.2023,1,4\nkg,30.12.2023,2,5\nkg,31.12.2023,3,6\n", {"format": "wide"}, "2024-01-01"),
    ],
)
def test_wide_table_has_only_readings_as_nodes_and_times(text, options, next_time, write_file):
    path = write_file(text)
    snapshots = read_snapshots(path, **options)
    assert (get_ids(snapshots), format_next_time(snapshots)) == (["a", "b"], next_time)
    assert append_snapshots(snapshots, path).values[:, :, 0].T.tolist() == [[1, 2, 3], [4, 5, 6]]


@pytest.mark.parametrize("text", ["2001,2002,2003\n1,2,3\n4,5,6\n", ",2001,2002,2003\n0,1,2,3\n1,4,5,6\n"])
def test_node_ids_may_look_like_years(text, write_file):
    assert get_ids(read_snapshots(write_file(text), format="wide")) == ["2001", "2002", "2003"]


def test_node_whose_first_readings_are_words_is_not_dropped():
    with pytest.raises(InputError, match="closed"):
        read_snapshots({"a": [1] * 200, "b": ["closed"] * 60 + [1] * 140}, format="wide")


def test_unnamed_sequence_of_years_is_the_time():
    snapshots = read_snapshots({"Jahr": list(range(2010, 2024)), "a": [1] * 14}, format="wide")
    assert (get_ids(snapshots), format_next_time(snapshots)) == (["a"], "2024")


def test_start_keeps_its_offset():
    snapshots = read_snapshots({"a": [1, 2]}, format="wide", start="2024-03-01T00:00+09:00", every="1d")
    assert format_next_time(snapshots) == "2024-03-03 00:00:00+09:00"
