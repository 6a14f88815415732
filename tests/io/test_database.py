import sqlite3
import sys
import traceback
from contextlib import closing

import pandas as pd
import pytest

from graphtide import InputError, SqlQuery, read_events
from graphtide.data.readers.node_tables import read_node_ids
from graphtide.io.sql_query import redact_passwords

ROWS = "SELECT '007' AS src, 9007199254740993 AS dst, 1 AS time UNION ALL SELECT '8', 5, 2"
EXPECTED = [("007", "9007199254740993", 1), ("8", "5", 2)]


@pytest.fixture
def sqlite_url(tmp_path):
    with closing(sqlite3.connect(tmp_path / "my shop?.db")) as connection:
        connection.execute(f"CREATE TABLE events AS {ROWS}")
    return f"sqlite:///{tmp_path}/my shop?.db"


@pytest.fixture(params=["sqlite_url", "postgresql_url"])
def url(request):
    return request.getfixturevalue(request.param)


def format_failure(source):
    """The traceback of the error, with any chained exceptions."""
    with pytest.raises(InputError) as error:
        read_events(source)
    assert error.value.__context__ is None
    return "".join(traceback.format_exception(error.value))


def test_query_is_read(url, list_events):
    for source in (f"{url}#{ROWS}", SqlQuery(f"{url}#{ROWS}; "), [f"{url}#-- all\n{ROWS} -- rows"]):
        assert list_events(read_events(source)) == EXPECTED


def test_query_text_is_not_interpreted(url, list_events):
    text = "%41 %s {0} $1 :a ? # a//b/./c ann@x"
    assert list_events(read_events(f"{url}#SELECT '{text}' AS src, 'b' AS dst, 1 AS time")) == [(text, "b", 1)]


def test_errors_name_the_query_and_the_cause(url):
    with pytest.raises(InputError, match=r'FROM absent.*(no such table|"absent" does not exist)'):
        read_events(f"{url}#SELECT * FROM absent")
    with pytest.raises(InputError, match=r"the query .*, row 3, column 'time'"):
        read_events(f"{url}#{ROWS} UNION ALL SELECT 'a', 1, NULL")
    with pytest.raises(InputError, match="no events"):
        read_events(f"{url}#SELECT * FROM ({ROWS}) AS events WHERE time > 5")


def test_database_is_read_only(url):
    assert "only" in format_failure(f"{url}#CREATE TABLE copied AS {ROWS}")


def test_node_ids_need_the_query_type(url):
    schema, text = read_events(f"{url}#{ROWS}").schema, f"{url}#SELECT '007' AS node"
    assert read_node_ids(SqlQuery(text), schema) == ["007"]
    with pytest.raises(InputError, match="SqlQuery"):
        read_node_ids(text, schema)


def test_sqlite_file_is_never_created_or_changed(sqlite_url, tmp_path, monkeypatch, list_events):
    monkeypatch.chdir(tmp_path)
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    assert list_events(read_events("sqlite:///my%20shop?.db#SELECT * FROM events")) == EXPECTED
    assert "does not exist" in format_failure("sqlite:///absent.db#SELECT 1")
    assert "does not exist" in format_failure("sqlite:///absent.db?mode=rwc#SELECT 1")
    assert "readonly" in format_failure(f"{sqlite_url}#DELETE FROM events RETURNING *")
    assert "sqlite:///my shop?.db#SELECT" in format_failure("my shop?.db")
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_sqlite_type_may_change_late_in_a_column(sqlite_url, list_events):
    numbers = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 5000)"
    events = read_events(f"{sqlite_url}#{numbers} SELECT iif(i < 5000, i, 'C9') src, 'x' dst, i time FROM n")
    assert list_events(events)[-2:] == [("4999", "x", 4999), ("C9", "x", 5000)]


def test_sqlite_floats_among_text_are_not_rounded(sqlite_url):
    rows = "FROM (SELECT 'a' src, 'b' dst, 1 time, 123456.75 x UNION ALL SELECT 'a', 'b', 2, '')"
    assert len(read_events(f"{sqlite_url}#SELECT * {rows}")) == 2
    with pytest.raises(InputError, match="mixes REAL and TEXT"):
        read_events(f"{sqlite_url}#SELECT * {rows}", features=["x"])
    events = read_events(f"{sqlite_url}#SELECT src, dst, time, CAST(NULLIF(x, '') AS REAL) x {rows}", features=["x"])
    assert events.features["x"][0] == 123456.75


def test_postgresql_types_are_read_or_rejected(postgresql_url, list_events):
    uuid = "00000000-0000-0000-0000-000000000041"
    query = (
        f"{postgresql_url}#SELECT '{uuid}'::uuid src, {10**25}::numeric dst, '2024-03-14 15:30+01'::timestamptz AS t,"
        " 1.50::numeric(5, 2) price, '192.0.2.1'::inet address, 1::money cost, ARRAY[1] tags"
    )
    events = read_events(query, time="t", features=["price"])
    assert list_events(events) == [(uuid, str(10**25), pd.Timestamp("2024-03-14 14:30").value)]
    assert events.features["price"].tolist() == [1.5]
    for name, advice in (("address", "::text"), ("cost", "::numeric")):
        with pytest.raises(InputError, match=f"column '{name}' has the type .*{advice}"):
            read_events(query, time="t", features=[name])


def test_password_is_in_no_message(postgresql_url):
    as_parameter = postgresql_url.replace(":s3cret%2Fpw", "") + "?password=s3cret%2Fpw&connect_timeout=5"
    for url in (postgresql_url, as_parameter):
        query = SqlQuery(f"{url}#{ROWS}")
        events = read_events(query)
        assert "s3cret" not in f"{query} {query!r} {events.locate_row(0)} {events.schema.model_dump_json()}"
        assert "s3cret" not in format_failure(f"{url}#SELECT 1")
        assert "authentication failed" in format_failure(f"{url.replace('s3cret%2Fpw', 's3cret2')}#{ROWS}")
        for password in (
            "s3cret",
            "s3cret%zz",
            "s3cret%00",
            "s3cret x",
            "s3cret@x",
            "s3cret#x",
            "1#s3cret",
            "s3cret&x",
        ):
            assert "s3cret" not in format_failure(f"{url.replace('s3cret%2Fpw', password)}#{ROWS}")


@pytest.mark.parametrize(
    "text",
    [
        "postgresql://ann:s3cret/x@host/db#SELECT 1",
        "postgresql://ann:1/s3cret@host/db#SELECT 1",
        "postgresql://ann:1/2#s3cret@host/db#SELECT 1",
        "postgresql://ann:s3cret@host/db",
        "postgresql+psycopg://ann:s3cret@host/db#SELECT 1",
        "mysql://ann:s3cret@host/db#SELECT 1",
    ],
)
def test_malformed_url_is_rejected_without_quoting_it(text):
    with pytest.raises(InputError, match="URL") as error:
        SqlQuery(text)
    assert "s3cret" not in str(error.value) + redact_passwords(text) + redact_passwords(text.replace("//", "/"))


def test_missing_driver_names_the_extra(sqlite_url, monkeypatch):
    monkeypatch.setitem(sys.modules, "adbc_driver_sqlite.dbapi", None)
    with pytest.raises(InputError, match=r"pip install 'graphtide\[sql\]'"):
        read_events(f"{sqlite_url}#{ROWS}")
