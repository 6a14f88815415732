import pandas as pd
import polars as pl
import pytest

from graphtide.data.readers.events import read_events
from graphtide.data.readers.queries import read_queries
from graphtide.errors import InputError
from graphtide.io.writers import write_table

LOG = pd.DataFrame({"user": ["ann"], "item": ["5"], "time": ["2024-01-01"], "type": ["buy"], "price": [1]})


@pytest.fixture(scope="module")
def schema():
    return read_events(LOG, features=["price"]).schema


def test_row_order_and_values_are_preserved(schema, write_file, tmp_path):
    text = 'User,item,time,type,,note,note\n007,5,2 Feb 2024,buy,0,1.50,\nNA,007,2024-01-05,view,1,"a,b",x\n'
    queries = read_queries(write_file(text), schema)
    assert queries.nodes[queries.src].tolist() == [("user", "007"), ("user", "NA")]
    assert queries.nodes[queries.dst].tolist() == [("item", "5"), ("item", "007")]
    assert queries.time[0] > queries.time[1]
    assert [queries.types[code] for code in queries.type] == ["buy", "view"]
    assert queries.locate_row(1).endswith("log.csv, row 3")
    write_table(queries.table, tmp_path / "out.csv")
    assert (tmp_path / "out.csv").read_text() == text


def test_frame_keeps_its_index_and_is_not_changed(schema):
    frame = pd.DataFrame({"src": [1, 2], "dst": [3, 4]}, index=pd.Index([9, 4], name="row"))
    queries = read_queries(frame, schema)
    pd.testing.assert_frame_equal(queries.table, frame.reset_index())
    plain = frame.rename_axis(None)
    queries = read_queries(plain, schema)
    pd.testing.assert_frame_equal(queries.table, plain)
    queries.table["score"] = 0.5
    assert "score" not in plain


def test_large_integers_with_nulls_are_not_rounded(schema, capsys):
    frame = pl.DataFrame({"src": [1, 2], "dst": [3, 4], "session": [2**60 + 1, None]})
    write_table(read_queries(frame, schema).table, None)
    assert capsys.readouterr().out == f"src,dst,session\n1,3,{2**60 + 1}\n2,4,\n"


def test_time_and_type_are_optional(schema, write_file):
    path = write_file("user,item\nann,5\n,\nann,6\n")
    queries = read_queries(path, schema)
    assert (queries.time, queries.type, len(queries.table)) == (None, None, 2)
    queries = read_queries(path, schema, at="1970-01-01 00:00:01", type="buy")
    assert (queries.time.tolist(), queries.type.tolist(), queries.types) == ([10**9] * 2, [0, 0], ("buy",))


def test_untyped_schema_uses_default_event_type(write_file):
    schema = read_events(LOG.drop(columns="type")).schema
    assert read_queries(LOG, schema).types == ("event",)
    with pytest.raises(InputError, match="no types"):
        read_queries(LOG, schema, type="buy")


def test_empty_query_table(schema, write_file):
    queries = read_queries(write_file("user,item,time,type\n"), schema)
    assert (len(queries), queries.table.shape, len(queries.time)) == (0, (0, 4), 0)


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("user,item\nann,5\nann,\n", {}, "row 3, column 'item'.*no destination"),
        ("user,thing\nann,5\n", {}, "no column 'item'"),
        ("user,item,time\nann,5,17\n", {}, "row 2.*times are dates"),
        ("user,item,time\nann,5,2024-01-02\n", {"at": "2024-01-03"}, "at is set too"),
        ("user,item,type\nann,5,buy\n", {"type": "view"}, "type is set too"),
    ],
)
def test_invalid_queries_raise(text, options, message, schema, write_file):
    with pytest.raises(InputError, match=message):
        read_queries(write_file(text), schema, **options)
