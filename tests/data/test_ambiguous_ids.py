"""Ids that could be missing, or could be one node: each error, and the result of following its advice."""

import pandas as pd
import pytest

from graphtide.data.readers.events import read_events, read_events_with_schema
from graphtide.data.readers.node_tables import read_node_ids
from graphtide.data.readers.queries import read_queries
from graphtide.data.readers.snapshots.append import append_snapshots
from graphtide.data.readers.snapshots.labels import read_node_labels
from graphtide.data.readers.snapshots.reader import read_snapshots
from graphtide.data.schema import EventSchema
from graphtide.errors import InputError

READINGS = "time,node,x\n1,07101,1\n1,43101,2\n2,07101,3\n"
TRIPLES = "1 2 1700000000\n2 1 1700000005\n"


def make_events(*sources):
    return {"src": list(sources), "dst": ["x"] * len(sources), "time": list(range(len(sources)))}


def list_sources(events):
    return events.nodes.get_level_values("id")[events.src].tolist()


@pytest.mark.parametrize("marker", ["NA", "NULL", "null", "\\N", "#N/A", "nan", "None", "<NA>"])
def test_null_marker_among_numeric_ids_needs_an_option(marker):
    source = make_events("007", marker, "12")
    with pytest.raises(InputError, match=r"row 2, column 'src'.*missing_ids=\[.*id_format=.text"):
        read_events(source)
    assert list_sources(read_events(source, id_format="text")) == ["007", marker, "12"]
    events = read_events(source, missing_ids=marker)
    for result in (events, read_events_with_schema(source, events.schema)):
        assert (list_sources(result), result.left_out) == (["007", "12"], 1)


def test_numeric_sentinel_is_missing_in_any_dtype():
    for sources in ([5, -1], [5.0, -1.0], ["5.0", "-1.0"]):
        assert list_sources(read_events(make_events(*sources), missing_ids=[-1])) == ["5"]


@pytest.mark.parametrize("ids", [["NA", "FR", "7"], ["007", "8"], ["12e3", "12000"], ["1e+05", "5"], ["2.0", "2.1"]])
def test_unambiguous_ids_are_verbatim(ids):
    events = read_events(make_events(*ids))
    assert list_sources(events) == ids
    assert list_sources(read_events_with_schema(make_events(*ids[::2]), events.schema)) == ids[::2]


@pytest.mark.parametrize(("other", "plain"), [("07101", "7101"), ("1e+05", "100000"), ("7.0", "7"), ("00", "0")])
def test_two_spellings_of_an_integer_need_an_option(other, plain):
    source = make_events(other, plain)
    with pytest.raises(InputError, match=r"id_format=.number.*id_format=.text") as error:
        read_events(source)
    assert f"{other!r}, {plain!r}" in str(error.value)
    assert list_sources(read_events(source, id_format="text")) == [other, plain]
    events = read_events(source, id_format="number")
    assert list_sources(events) == list_sources(read_queries(source, events.schema)) == [plain, plain]
    assert read_node_ids([other], events.schema) == [plain]


def test_number_format_expands_only_exact_exponents():
    assert list_sources(read_events(make_events("1.2e+07", "a01"), id_format="number")) == ["12000000", "a01"]
    for rounded in ("1.23457E+18", "1.23457e+06", "1.2E+11"):
        with pytest.raises(InputError, match="rounded"):
            read_events(make_events(rounded), id_format="number")


def test_spellings_of_different_node_types_are_distinct():
    assert len(read_events({"user": ["07", "07"], "item": ["7", "7"], "time": [1, 2]}).nodes) == 2


def test_model_with_text_ids_reads_later_ids_verbatim():
    source, schema = make_events("7", "007", "NA"), read_events(make_events("ann")).schema
    assert list_sources(read_events_with_schema(source, schema)) == source["src"]


def test_stored_schema_without_id_format_reads_ids_verbatim():
    source, schema = make_events("7", "007", "NA"), read_events(make_events("1")).schema
    with pytest.raises(InputError, match="'NA'"):
        read_events_with_schema(source, EventSchema.model_validate_json(schema.model_dump_json()))
    stored = schema.model_dump_json(exclude={"columns": {"id_format"}})
    assert list_sources(read_events_with_schema(source, EventSchema.model_validate_json(stored))) == source["src"]


@pytest.mark.parametrize("edges", ["src,dst\n7101,43101\n", ",7101,43101\n7101,0,1\n43101,0,0\n"])
def test_spellings_are_compared_across_tables(edges, write_file):
    paths = write_file(READINGS), write_file(edges, "edges.csv")
    with pytest.raises(InputError, match=r"edges\.csv.*'07101', '7101'"):
        read_snapshots(*paths)
    snapshots = read_snapshots(*paths, id_format="number")
    assert (snapshots.nodes.get_level_values("id").tolist(), len(snapshots.edges.src)) == (["43101", "7101"], 1)
    labels = read_node_labels({"07101": "a"}, snapshots.nodes, options=snapshots.schema.columns)
    assert labels.index.tolist() == [("node", "7101")]


def test_spellings_are_compared_with_the_graph(write_file):
    snapshots = read_snapshots(write_file(READINGS))
    with pytest.raises(InputError, match="'07101', '7101'"):
        append_snapshots(snapshots, {"time": 3, "node": 7101, "x": 1})
    with pytest.raises(InputError, match="'07101', '7101'"):
        read_node_labels({7101: "a", 43101: "b"}, snapshots.nodes)
    node_table = pd.DataFrame({"node": [7, 8], "age": [1, 2]})
    with pytest.raises(InputError, match="'07', '7'"):
        read_events(make_events("07", "8"), node_table=node_table, node_features="age")


def test_three_integer_columns_need_node_types(write_file):
    path = write_file(TRIPLES, "ratings.txt")
    with pytest.raises(InputError, match=r"src_type and dst_type.*format=.snap"):
        read_events(path)
    assert len(read_events(path, src_type="user", dst_type="item").nodes) == 4
    assert len(read_events(path, format="snap").nodes) == 2
    assert len(read_events(write_file(TRIPLES, "CollegeMsg.txt")).nodes) == 2


def test_recbole_header_is_read_without_field_types(write_file):
    text = "user_id:token\titem_id:token\trating:float\ttimestamp:float\n1\t1\t4\t5\n"
    path = write_file(text, "shop.inter")
    events = read_events(path, features="rating")
    for result in (events, read_events_with_schema(path, events.schema)):
        assert (result.nodes.tolist(), result.features["rating"].tolist()) == ([("user", "1"), ("item", "1")], [4])
    raw = read_events(path, src="user_id:token", dst=2, time=4, src_type="n", dst_type="n")
    assert len(read_events_with_schema(path, raw.schema).nodes) == 1
