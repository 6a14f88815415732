import csv
import zipfile
from datetime import date, datetime

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from python_calamine import CalamineWorkbook

from graphtide import InputError, read_events
from graphtide.io.formats.header import HeaderHint
from graphtide.io.options import TextOptions
from graphtide.io.sources import open_table
from graphtide.io.writers import write_table

FORMULAS = [
    "=1+1",
    "+A1",
    "-2+3",
    "@SUM(A1)",
    "\t=1",
    "\r=1",
    "\n=1",
    "  =1",
    "\u00a0=1",
    "\uff1d1",
    "\tx",
    "'=1",
    "''@a",
]
ORDINARY = ["-5", "+4930123", "-1.5e-07", "-", "007", "a=b", "a@b.c", "'t Hooft", "'-5", "'", "O'Brien", "1" * 25]


def read_csv_cells(path):
    with path.open(newline="", encoding="utf-8") as stream:
        return list(csv.reader(stream))


def read_columns(path, options=None):
    table = open_table(path, HeaderHint(["id", "time"]), options)
    return dict(zip(table.header, (column.to_pylist() for column in table.read_all()), strict=True))


def read_sheet(path):
    return CalamineWorkbook.from_path(path).get_sheet_by_index(0, load_merged_cells=False).to_python()


@pytest.mark.parametrize("dtype", ["str", "category", object])
def test_only_formulas_are_escaped(dtype, tmp_path):
    write_table(pd.DataFrame({"=id": pd.Series(FORMULAS + ORDINARY, dtype=dtype), "-5": -0.5}), tmp_path / "a.csv")
    expected = [f"'{text}" for text in FORMULAS] + ORDINARY
    assert read_csv_cells(tmp_path / "a.csv") == [["'=id", "-5"], *([text, "-0.5"] for text in expected)]


def test_stdout_is_escaped_and_quotes_a_formula_after_another_delimiter(capsys):
    write_table(pd.DataFrame({"id": ["=1+1", "a;=1", "a;b"]}), None)
    assert capsys.readouterr().out == 'id\n\'=1+1\n"a;=1"\na;b\n'


@pytest.mark.parametrize("name", ["a.csv", "a.tsv.zst", "a.xlsx", "a.parquet", "a.feather"])
def test_text_round_trips(name, tmp_path):
    ids = [*FORMULAS, *ORDINARY, "{=1}", "mailto:a", "<r><t>a</t></r>", "_x0041_", "a\x01b"]
    columns = {"id": ids, "time": ["x"] * len(ids), "=a": ids[::-1], "'=a": ids}
    write_table(pd.DataFrame(columns), tmp_path / name)
    assert read_columns(tmp_path / name) == columns


@given(st.lists(st.text("'=+-@ \t\n1.a\",;", min_size=1, max_size=5), min_size=1, max_size=8))
def test_any_text_round_trips_through_csv(tmp_path_factory, ids):
    path, columns = tmp_path_factory.getbasetemp() / "round_trip.csv", {"id": ids, "time": ["x"] * len(ids)}
    write_table(pd.DataFrame(columns), path)
    assert read_columns(path, TextOptions(quoting=True)) == columns


def test_apostrophes_in_other_files_are_kept(write_file, list_events):
    events = read_events(write_file("src,dst,time\n't Hooft,'007,1\n'-5,'a',2\n"))
    assert list_events(events) == [("'t Hooft", "'007", 1), ("'-5", "'a'", 2)]
    assert list_events(read_events(write_file("src,dst,time\n=a,'=a,1\n"))) == [("=a", "'=a", 1)]


def test_workbook_has_typed_cells_and_no_formula(tmp_path):
    times = pd.to_datetime(["2024-03-14 15:30:00", "2024-03-15 00:00:00"])
    columns = {
        "=id": ["=1+1", "12345678901234567890"],
        "long": [2**60 + 1, 1],
        "rank": [1, 2],
        "score": np.array([0.1, -np.inf], np.float32),
        "missing": [np.nan, 1.0],
        "flag": [True, False],
        "day": times.normalize(),
        "time": times,
        "precise": times + pd.Timedelta(1, "us"),
        "zoned": times.tz_localize("UTC"),
    }
    write_table(pd.DataFrame(columns), tmp_path / "a.xlsx")
    header, first, second = read_sheet(tmp_path / "a.xlsx")
    assert header == list(columns)
    assert first[:8] == ["=1+1", str(2**60 + 1), 1, 0.1, "", True, date(2024, 3, 14), datetime(2024, 3, 14, 15, 30)]
    assert first[8:] == ["2024-03-14 15:30:00.000001", "2024-03-14 15:30:00.000000Z"]
    assert second[:4] == ["12345678901234567890", "1", 2, "-inf"]
    with zipfile.ZipFile(tmp_path / "a.xlsx") as archive:
        assert b"<f" not in archive.read("xl/worksheets/sheet1.xml")
    events = read_events(tmp_path / "a.xlsx", src="=id", dst="long", time="time")
    assert events.time.tolist() == times.as_unit("ns").asi8.tolist()


def test_empty_workbook_has_a_header(tmp_path):
    write_table(pd.DataFrame({"id": ["a"], "rank": [1], "time": pd.to_datetime(["2024"])})[:0], tmp_path / "a.xlsx")
    assert read_sheet(tmp_path / "a.xlsx") == [["id", "rank", "time"]]


def test_table_beyond_a_workbook_limit_raises_and_keeps_the_file(write_file, tmp_path):
    path = write_file("old", "a.xlsx")
    for values, message in ((np.zeros(1 << 20), "at most 1,048,575 rows"), (["a" * 32_768], "at most 32,767")):
        with pytest.raises(InputError, match=message):
            write_table(pd.DataFrame({"a": values}), path)
    assert (path.read_text(), list(tmp_path.iterdir())) == ("old", [path])
