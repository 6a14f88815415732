"""The CSV reader on its own: dialect parameters, irregular files, and records that span blocks."""

import csv
import io

import pytest

from graphtide.errors import InputError
from graphtide.io.formats import delimited
from graphtide.io.formats.delimited import CsvTable
from graphtide.io.formats.header import HeaderHint
from graphtide.io.options import TextOptions


@pytest.fixture(autouse=True, params=[8, 1 << 20])
def set_block_size(request, monkeypatch):
    monkeypatch.setattr(delimited, "BLOCK_CHARACTERS", request.param)
    monkeypatch.setattr(delimited, "BLOCKS_PER_BATCH", 2)


@pytest.fixture
def open_csv(write_file):
    return lambda text, **dialect: CsvTable(write_file(text), HeaderHint(["a", "b"]), TextOptions(**dialect))


def read_rows(table):
    return list(zip(*(column.to_pylist() for column in table.read_all()), strict=True))


@pytest.mark.parametrize(
    ("text", "dialect", "expected"),
    [
        ("a:b\n1,5:2\n", {"delimiter": ":"}, [("1,5", "2")]),
        ("a,b\nx,y\nb,a\n1,2\n", {"skip_rows": 2}, [("1", "2")]),
        ('a\tb\n1\t"x\n2\ty"\n', {"quoting": False}, [("1", '"x'), ("2", 'y"')]),
        ('a, b\n"1", "x, ""y"""\n "2" ,5" disk\n', {}, [("1", 'x, "y"'), ("2", '5" disk')]),
        ("a,b\n1,2,\n3,4,,\n5,6\n", {}, [("1", "2"), ("3", "4"), ("5", "6")]),
        ('a b\n #tag\t "x  y" \n# 1\n#no such row\n1 2', {}, [("#tag", "x  y"), ("1", "2")]),
        ('"c\nd",a,b\n1,2,3\n', {}, [("1", "2", "3")]),
        ("a,b", {}, []),
    ],
)
def test_rows_are_parsed(open_csv, text, dialect, expected):
    assert read_rows(open_csv(text, **dialect)) == expected


def test_short_total_is_detected_before_trailing_blank_rows(open_csv):
    table = open_csv("a,b\n1,2\nTotal\n" + ",\n" * 20)
    assert read_rows(table)[:2] == [("1", "2"), ("Total", None)]
    assert table.ends_in_total


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_multiline_fields_are_preserved_and_located(open_csv, newline):
    rows = [(str(index), f'x"{newline}' * index + "y") for index in range(6)]
    text = io.StringIO()
    csv.writer(text, lineterminator=newline).writerows([("a", "b"), *rows])
    table = open_csv(text.getvalue())
    assert read_rows(table) == rows
    assert [int(table.locate_row(row).split()[-1]) for row in range(6)] == [2, 3, 5, 8, 12, 17]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('a,b\n1,x\n2,"x\n3,y\n4,"z\n5,w\n', "row 3.*double quote"),
        ('a,b\n1,"x\ny"\n\n\n2\n3,4\n', "row 6: the header has 2 fields but this row has 1"),
        ("a,b\n1,2,\n\n3,4,,5\n", "row 4: the header has 2 fields but this row has 4"),
    ],
)
def test_malformed_row_raises_with_line_number(open_csv, text, message):
    with pytest.raises(InputError, match=message):
        open_csv(text).read_columns([0])
