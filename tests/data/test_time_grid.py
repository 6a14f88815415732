import numpy as np
import pandas as pd
import pytest

from graphtide.data.readers.snapshots.append import append_snapshots
from graphtide.data.readers.snapshots.reader import read_snapshots
from graphtide.errors import InputError
from graphtide.io.writers import write_table


def make_readings(times):
    return pd.DataFrame({"time": times, "node": "a", "x": np.arange(len(times))})


@pytest.mark.parametrize(
    ("times", "every", "length", "next_time"),
    [
        ([10, 15, 30], None, 5, "35"),
        ([0, 1, 3, 5], None, 6, "6"),
        ([0.1, 0.2], None, 2, "0.3"),
        (["2012-03-06 14:10", "2012-03-06 14:15"], None, 2, "2012-03-06 14:20:00"),
        (["2024-01-07", "2024-01-14"], None, 2, "2024-01-21"),
        (["2024-07-01", "2024-08-01", "2024-09-01"], None, 3, "2024-10-01"),
        (["2024-02-29", "2024-04-30", "2024-06-30"], None, 3, "2024-08-31"),
        (["2023-12-30", "2024-01-30", "2024-02-29"], None, 3, "2024-03-30"),
        (["2023-01-01", "2023-04-01", "2023-10-01"], None, 4, "2024-01-01"),
        (["1700-01-01", "1701-01-01", "2020-01-01"], None, 321, "2021-01-01"),
        (["2023-02-01", "2023-03-01", "2023-03-29"], None, 3, "2023-04-26"),
        (["2024-01-07 13:00", "2024-01-08 01:00"], "1w", 2, "2024-01-15"),
        (["2024-02-17", "2024-04-01"], "3 months", 2, "2024-07-01"),
        ([3599, 7200], "1h", 3, "10800"),
        ([0, 86400 * 31], "1mo", 2, str(86400 * 59)),
        ([-1, 1], 2, 2, "2"),
    ],
)
def test_step_count_and_next_time(capsys, times, every, length, next_time):
    snapshots = read_snapshots(make_readings(times), every=every)
    grid, steps = snapshots.grid, np.arange(-3, 9) + snapshots.first_step
    assert len(snapshots) == length
    assert (grid.to_steps(grid.to_ticks(steps)) == steps).all()
    assert (grid.to_steps(grid.to_ticks(steps) - 1) == steps - 1).all()
    write_table(pd.DataFrame({"time": grid.to_time_values([snapshots.first_step + length])}), None)
    assert capsys.readouterr().out == f"time\n{next_time}\n"


@pytest.mark.parametrize("frequency", ["D", "W", "MS"])
@pytest.mark.parametrize("start", ["2024-01-01", "2024-07-01"])
@pytest.mark.parametrize("zone", ["Europe/Berlin", "Europe/London", "America/New_York"])
def test_daylight_saving_moves_neither_readings_nor_edges(frequency, start, zone):
    table = make_readings(pd.date_range(start, periods=130, freq=frequency, tz=zone))
    edges = table.assign(src="a", dst="a", weight=table["x"] + 1)
    stored = read_snapshots(table[:3], edges)
    for snapshots in (read_snapshots(table, edges), append_snapshots(stored, table, edges)):
        assert snapshots.values.ravel().tolist() == list(range(130))
        assert snapshots.edges.offsets.tolist() == list(range(131))


def test_off_grid_time_reports_row():
    with pytest.raises(InputError, match=r"row 1, column 'time': '-7' falls between the steps of 300.*every=.300."):
        read_snapshots(make_readings([-7, 0, 300, 600, 900]))


@pytest.mark.parametrize(
    ("time", "every", "message"),
    [
        (1, "1m", "not a duration"),
        (1, "0", "not a duration"),
        (1, "0.5", "not a whole number"),
        ("2024-01-01", "5", "no unit"),
        ("2024-01-01", "9999y", "longer than"),
    ],
)
def test_invalid_every_raises(time, every, message):
    with pytest.raises(InputError, match=message):
        read_snapshots(make_readings([time]), every=every)
