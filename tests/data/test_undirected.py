"""The `undirected` option of event tables."""

import networkx as nx
import pytest

from graphtide.data.readers.events import read_events
from graphtide.data.schema import EventSchema
from graphtide.errors import InputError


@pytest.mark.parametrize(
    ("text", "options", "expected"),
    [
        ("src,dst,time\n1,2,5\n", {}, False),
        ("src,dst,time\n1,2,5\n", {"undirected": True}, True),
        ("% sym unweighted\n1 2 1 5\n", {}, True),
        ("% sym unweighted\n1 2 1 5\n", {"undirected": False}, False),
        ("% asym unweighted\n1 2 1 5\n", {}, False),
        ("% bip unweighted\n1 2 1 5\n", {}, False),
        ("5 1 2\n", {"format": "sociopatterns"}, True),
    ],
)
def test_undirected_defaults_to_the_layout(text, options, expected, write_file, list_events):
    events = read_events(write_file(text), **options)
    assert events.schema.columns.undirected is expected
    assert list_events(events) == [("1", "2", 5)]
    assert len(events.snapshots(1).edges.src) == 1 + expected


@pytest.mark.parametrize(("graph_type", "expected"), [(nx.Graph, True), (nx.MultiGraph, True), (nx.DiGraph, False)])
def test_undirected_defaults_to_the_graph_type(graph_type, expected):
    assert read_events(graph_type([(1, 2, {"time": 5})])).schema.columns.undirected is expected


@pytest.mark.parametrize("text", ["user,item,time\na,b,1\n", "src,src_type,dst,dst_type,time\na,user,b,item,1\n"])
def test_undirected_event_between_node_types_raises(text, write_file):
    with pytest.raises(InputError, match=r"row 2.*different node types.*undirected=False"):
        read_events(write_file(text), undirected=True)


def test_stored_schema_without_the_field_is_directed():
    stored = read_events({"src": "a", "dst": "b", "time": 1}).schema.model_dump()
    del stored["columns"]["undirected"]
    assert EventSchema.model_validate(stored).columns.undirected is False
