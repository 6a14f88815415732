import os
import subprocess
import sys
import threading

import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from graphtide.data.readers.events import read_events
from graphtide.errors import InputError
from graphtide.io.writers import write_table

CLEAN = "src,dst,time\na,b,1\nb,c,2\nc,a,3\n"
EXPECTED = [("a", "b", 1), ("b", "c", 2), ("c", "a", 3)]
COLUMNS = {"src": ["a", "b", "c"], "dst": ["b", "c", "a"], "time": [1, 2, 3]}

CSV_VARIANTS = {
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "spaces after commas": CLEAN.replace(",", ", "),
    "bom": "\ufeff" + CLEAN,
    "bom and quotes": '\ufeff"src","dst","time"\n"a","b","1"\n"b","c","2"\n"c","a","3"\n',
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "mixed line ends": CLEAN.replace("\n", "\r\n", 2),
    "no last line end": CLEAN.strip(),
    "header case": CLEAN.replace("src,dst,time", " Source ,TARGET,Time Stamp"),
    "empty rows": "\n\nsrc,dst,time\n\na,b,1\n,,\nb,c,2\n  \nc,a,3\n\n",
    "title": "Messages, exported by Ann\n\n" + CLEAN,
    "title of two lines": '"Messages\nof 2024",,\n' + CLEAN,
    "title with an open quote": '"Messages\n' + CLEAN,
    "padded title": "From,2024,\r\n,,\r\n" + CLEAN.replace("\n", "\r\n"),
    "Excel sep= line": "sep=;\n" + CLEAN.replace(",", ";"),
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "index column": ",src,dst,time\n0,a,b,1\n1,b,c,2\n2,c,a,3\n",
    "line break in a cell": 'src,dst,time,note\na,b,1,"x\ny"\nb,c,2,\nc,a,3,5" disk\n',
    "shuffled": "time,dst,src\n3,a,c\n1,b,a\n2,c,b\n",
}


@pytest.mark.parametrize("variant", CSV_VARIANTS)
def test_csv_variant_matches_clean_file(variant, write_file, list_events):
    events = read_events(write_file(CSV_VARIANTS[variant]))
    assert list_events(events) == EXPECTED
    assert events.left_out == 0


@pytest.mark.parametrize("constructor", [pd.DataFrame, pl.DataFrame, pa.table])
def test_frames_are_read(constructor, list_events):
    assert list_events(read_events(constructor(COLUMNS))) == EXPECTED


def test_categoricals_and_named_index_are_read(list_events):
    assert list_events(read_events(pd.DataFrame(COLUMNS).set_index("time").astype("category"))) == EXPECTED
    assert list_events(read_events(pl.DataFrame(COLUMNS).cast({"src": pl.Categorical}))) == EXPECTED


@pytest.mark.parametrize("name", ["a.csv", "a.tsv", "a.csv.gz", "a.parquet", "a.parquet.gz", "A.CSV.GZ"])
def test_write_table_round_trip(name, tmp_path, list_events):
    ids = ["007", "NA", 'say "hi"', "a,b", "a\tb", "two\nlines", "é", "123456789012345678901"]
    write_table(pd.DataFrame({"src": ids, "dst": "x", "time": range(len(ids))}), tmp_path / name)
    assert list_events(read_events(tmp_path / name)) == [(node_id, "x", time) for time, node_id in enumerate(ids)]
    assert [path.name for path in tmp_path.iterdir()] == [name]


def test_multiple_files_are_concatenated(write_file, tmp_path, list_events):
    pd.DataFrame({"time": [2], "src": [7], "dst": ["c"]}).to_parquet(tmp_path / "b.parquet")
    events = read_events([write_file("src,dst,time\n7,a,3\n7,b,1\n"), tmp_path / "b.parquet"])
    assert list_events(events) == [("7", "b", 1), ("7", "c", 2), ("7", "a", 3)]
    assert len(events.nodes) == 4
    assert events.locate_row(1).endswith("b.parquet, row 1")


def test_type_column_in_only_some_files_raises(write_file):
    plain, typed = write_file(CLEAN), write_file("src,dst,time,type\na,b,4,buy\n", "typed.csv")
    for files in ([plain, typed], [typed, plain]):
        with pytest.raises(InputError, match=r"log\.csv has no column 'type'"):
            read_events(files)


@pytest.mark.parametrize("name", ["l[o]g.csv", "*.csv", "lo?.csv", "it's; --.csv", "c0=9/log.csv"])
def test_path_is_not_a_glob(name, write_file, list_events):
    write_file("src,dst,time\nx,y,9\n", "log.csv")
    assert list_events(read_events(write_file(CLEAN, name))) == EXPECTED


def test_column_name_is_not_interpreted(write_file, list_events):
    path = write_file(CLEAN.replace("src", '"a""); DROP TABLE x; --"').replace("dst", "*"))
    events = read_events(path, src='a"); DROP TABLE x; --', dst="*", src_type="n", dst_type="n")
    assert list_events(events) == EXPECTED


def test_locate_row_returns_line_number(write_file):
    events = read_events(write_file('Title\nsrc,dst,time,note\n\na,b,2,"x\ny"\n,b,5,\n,,,\nb,c,1,\n'))
    assert [events.locate_row(event).split("/")[-1] for event in (0, 1)] == ["log.csv, row 8", "log.csv, row 4"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("src,dst,time\n", "no events"),
        ("1,2,3\n4,5,6\n", "add a header"),
        (CLEAN + "a,b,4,5\n", "row 5: the header has 3 fields but this row has 4"),
        (CLEAN + "a,b\n", "row 5: the header has 3 fields but this row has 2"),
        (CLEAN + '"a,b,4\nb,c,5\n', "row 5"),
        ('src,dst,time,note\na,b,1,"open\nb,c,2,x\nc,a,3,y\n', "row 2"),
        ("src,dst,time\né,b,1\n".encode("latin-1"), "UTF-8"),
        ((CLEAN + "a,b,4\n" * 5000 + "é,b,1\n").encode("latin-1"), "UTF-8"),
        (CLEAN.encode("utf-16"), "UTF-8"),
        ("src,dst,time,note\na,b,1,x\nSmith, J,b,2,x\n", "row 3: the header has 4 fields"),
        (CLEAN + CLEAN, "row 5, column 'time': 'time' is not a number"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 30 else "file",
)
def test_malformed_file_raises(content, message, write_file):
    with pytest.raises(InputError, match=rf"log\.csv.*{message}"):
        read_events(write_file(content))


def test_truncated_gzip_raises(write_file):
    path = write_file("src,dst,time\n" + "".join(f"a{n},b,{n}\n" for n in range(20_000)), "log.csv.gz")
    path.write_bytes(path.read_bytes()[:-2000])
    with pytest.raises(InputError, match=r"Cannot read .*log\.csv\.gz"):
        read_events(path)


def test_non_table_source_raises(write_file, tmp_path):
    for source in (tmp_path / "absent.csv", tmp_path, [], 5, write_file(CLEAN, "a.parquet"), pl.Series([1])):
        with pytest.raises(InputError):
            read_events(source)


def test_csv_goes_to_stdout_with_quotes_only_where_needed(capsys):
    write_table(pd.DataFrame({"a,b": ["7", 'x"y', None], "score": [0.25, 1.0, None]}), None)
    assert capsys.readouterr().out == '"a,b",score\n7,0.25\n"x""y",1\n,\n'


def test_failed_write_preserves_existing_file(write_file, tmp_path):
    path = write_file("old")
    with pytest.raises(InputError, match="Cannot write"):
        write_table(pd.DataFrame({"a": [[1], [2]]}), path)
    assert path.read_text() == "old"
    assert list(tmp_path.iterdir()) == [path]
    for unwritable in (tmp_path / "absent" / "out.csv", tmp_path, path / "out.csv"):
        with pytest.raises(InputError, match="Cannot write"):
            write_table(pd.DataFrame({"a": [1]}), unwritable)


def test_pipe_is_written_to_and_not_replaced(tmp_path):
    pipe, received = tmp_path / "pipe", []
    os.mkfifo(pipe)
    reader = threading.Thread(target=lambda: received.append(pipe.read_text()), daemon=True)
    reader.start()
    write_table(pd.DataFrame({"a": [1]}), pipe)
    reader.join(5)
    assert received == ["a\n1\n"]


def test_readers_import_no_heavy_libraries():
    code = """
import sys
import graphtide.data.schema
assert not {"numpy", "pandas", "pyarrow"} & set(sys.modules)
import graphtide.data.readers.demo_datasets, graphtide.data.readers.queries
assert not {"torch", "numba", "polars", "networkx"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", code], check=True)


def test_records_and_lists_may_mix_types(list_events):
    records = [
        {"src": 7, "dst": "007", "time": 1, "extra": {"a": 1}},
        {"src": " 7", "dst": 10**21, "time": "2", "extra": 3},
        {"dst": 7, "time": 3.0},
        {"src": 2**53 + 1, "dst": 7, "time": 4},
        {"src": None, "dst": "x", "time": None},
    ]
    for source in (records, {name: [record.get(name) for record in records] for name in records[0]}):
        events = read_events(source, id_format="text")
        assert list_events(events) == [("7", "007", 1), ("7", str(10**21), 2), (str(2**53 + 1), "7", 4)]
        assert (events.left_out, events.locate_row(2)) == (2, "the table, row 4")
    assert list_events(read_events(records[0], id_format="text")) == [("7", "007", 1)]


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ({"src": [1, 2], "dst": [1], "time": [1, 2]}, "differ in length"),
        ([{"src": [1], "dst": 1, "time": 1}, {"src": "a", "dst": 1, "time": 1}], "lists or records"),
        ([{"src": "\ud800", "dst": 1, "time": 1}], "Unicode"),
        ([{"src": 1, "dst": 1, "time": True}], "is not a date"),
        ([{}], "no columns"),
    ],
)
def test_invalid_records_raise(source, message):
    with pytest.raises(InputError, match=message):
        read_events(source)
