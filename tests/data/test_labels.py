import pandas as pd
import pytest

from graphtide.data.readers.snapshots.labels import read_node_labels
from graphtide.data.schema import SnapshotColumns
from graphtide.errors import InputError

NODES = pd.MultiIndex.from_product([["node"], ["007", "7", "8"]], names=["type", "id"])
VERBATIM = SnapshotColumns(id_format="text", label_format="text")
TYPED = pd.MultiIndex.from_product([["item", "user"], ["5"]], names=["type", "id"])


def test_table_with_null_duplicate_and_unknown_nodes(write_file):
    labels = read_node_labels(
        write_file("who,team\n9,x\n7,NA\n8,\n007,x\n7,NA\n"), NODES, node="who", label="team", options=VERBATIM
    )
    assert list(labels.items()) == [(("node", "007"), "x"), (("node", "7"), "NA"), (("node", "9"), "x")]
    pd.testing.assert_series_equal(read_node_labels(labels, NODES, options=VERBATIM), labels)


@pytest.mark.parametrize("constructor", [dict, pd.Series])
def test_labels_from_mapping(constructor):
    labels = read_node_labels(constructor({7: 1, "007": 2, 8: None}), NODES)
    assert labels.to_dict() == {("node", "007"): "2", ("node", "7"): "1"}


def test_node_types(write_file):
    for source in (write_file("node,type,label\n5,user,x\n"), {("user", 5): "x"}):
        assert read_node_labels(source, TYPED).to_dict() == {("user", "5"): "x"}
    for source in (write_file("node,label\n5,x\n"), {5: "x"}):
        with pytest.raises(InputError, match="several node types"):
            read_node_labels(source, TYPED)


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("7,x\n7,y\n", "row 3.*another label"),
        ("1,x\n", "none of the graph's nodes"),
        ("7,\n", "no labels"),
        (",x\n", "no node"),
    ],
)
def test_invalid_input_raises(write_file, rows, message):
    with pytest.raises(InputError, match=message):
        read_node_labels(write_file("node,label\n" + rows), NODES, options=VERBATIM)


def read_label_list(labels, classes=(), **options):
    nodes = pd.MultiIndex.from_product([["node"], map(str, range(len(labels)))], names=["type", "id"])
    source = dict(enumerate(labels))
    return read_node_labels(source, nodes, options=SnapshotColumns(**options), classes=classes).tolist()


@pytest.mark.parametrize(
    ("labels", "options", "expected"),
    [
        (["new york", "New York", "NewYork ", "New York", "Rome"], {}, ["New York"] * 4 + ["Rome"]),
        (["RED", "blue"], {"classes": ["red", "blue"]}, ["red", "blue"]),
        (["red", "NA", "null", "N/A", "None", "-"], {}, ["red", "None", "-"]),
        (["1", "?", "None", "2"], {}, ["1", "2"]),
        (["a", "A", "NA"], {"label_format": "text"}, ["a", "A", "NA"]),
        (["EU", "NA"], {"label_format": "normalized"}, ["EU"]),
    ],
)
def test_labels_are_normalized(labels, options, expected):
    assert read_label_list(labels, **options) == expected


def test_na_among_codes_raises():
    with pytest.raises(InputError, match=r"'NA'.*label_format=.normalized.*label_format=.text"):
        read_label_list(["EU", "APAC", "NA"])
