from types import SimpleNamespace

import numpy as np
import pytest

from graphtide.cli import main
from graphtide.data.readers.snapshots.append import append_snapshots
from graphtide.data.readers.snapshots.labels import read_node_labels
from graphtide.data.readers.snapshots.reader import read_snapshots
from graphtide.errors import InputError

DAYS = ["2024-01-13", "2024-01-14", "2024-01-15"]
VALUES = [[2, 1], [4, np.nan], [6, 5.5]]  # Of the nodes 10 and 20.
BY_NODE = "20,10\n1,2\n,4\n5.5,6\n"
WIDE = {"format": "wide"}


def list_edges(snapshots):
    ids = snapshots.nodes.get_level_values("id")
    src, dst, weight, _ = snapshots.edges
    return list(zip(ids[src], ids[dst], weight, strict=True))


@pytest.mark.parametrize(
    ("text", "options"),
    [
        (BY_NODE, {**WIDE, "start": DAYS[0], "every": "1d"}),
        ("date,20,10\n{},1,2\n{},,4\n{},5.5,6\nTotal,6.5,12\n", WIDE),
        (",20,10\n{},1,2\n{},,4\n{},5.5,6\n", WIDE),
        ("name,{},{},{}\n20,1,,5.5\n10,2,4,6\n", {}),
        ("Cases\n\nregion;id;{};{};{};Total\nx;20;1;;5,5;6,5\ny;10;2;4;6;12\n;Total;3;4;11,5;18,5\n", {}),
        ("name,{},{},{}\n20,1,0,5.5\n10,2,4,6\n", {"missing": 0}),
    ],
)
def test_headerless_adjacency_follows_wide_table_order(text, options, write_file):
    snapshots = read_snapshots(
        write_file(text.format(*DAYS)), write_file("0,3\n0,0\n", "adj.csv"), columns="cases", **options
    )
    np.testing.assert_array_equal(snapshots.values[:, :, 0], VALUES)
    assert (snapshots.grid.format_step(snapshots.first_step), snapshots.columns) == (DAYS[0], ("cases",))
    assert list_edges(snapshots) == [("20", "10", 3)]
    later = append_snapshots(snapshots, write_file("node,time,cases\n10,2024-01-16,8\n"))
    np.testing.assert_array_equal(later.values[3, :, 0], [8, np.nan])


def test_later_wide_readings_need_times(write_file):
    stored = read_snapshots(write_file(BY_NODE), **WIDE)
    assert append_snapshots(stored, write_file("time,10,20\n3,7,8\n")).values[3, :, 0].tolist() == [7, 8]
    with pytest.raises(InputError, match="has no times"):
        append_snapshots(stored, write_file(BY_NODE))


@pytest.mark.parametrize("matrix", [",b,a\na,3,0\nb,0,0\n", "b,a\n0,0\n3,0\n"])
def test_matrix_with_a_header(matrix, write_file):
    snapshots = read_snapshots(write_file("time,node,x\n1,a,1\n2,b,1\n"), write_file(matrix, "adj.csv"))
    assert list_edges(snapshots) == [("a", "b", 3)]


@pytest.mark.parametrize(
    ("readings", "edges", "options", "message"),
    [
        (BY_NODE, None, {}, 'format="wide"'),
        (BY_NODE, None, {**WIDE, "every": "5min"}, "Pass start"),
        (BY_NODE, None, {**WIDE, "start": DAYS[0]}, "Pass every"),
        (BY_NODE, None, {**WIDE, "columns": ["a", "b"]}, "one kind of reading"),
        (BY_NODE + "7,x\n", None, WIDE, "row 5, under '10'"),
        ("time,node,x\n1,1,1\n2,2,1\n", None, {"start": DAYS[0]}, "times of its own"),
        ("time,node,x\n1,1,1\n2,2,1\n", "0,1\n1,0\n", {}, "node order is unknown"),
        (BY_NODE, "% bip\n10 20\n", WIDE, "two node types"),
    ],
)
def test_invalid_input_raises(readings, edges, options, message, write_file):
    with pytest.raises(InputError, match=message):
        read_snapshots(write_file(readings), edges and write_file(edges, "edges.csv"), **options)


def test_edges_and_labels_by_position(write_file):
    snapshots = read_snapshots(
        write_file("1,a,5\n2,b,6\n"), write_file("a,b\nb,a\n", "edges.csv"), time=1, node=2, src=1, dst=2
    )
    assert list_edges(snapshots) == [("b", "a", 1), ("a", "b", 1)]
    labels = read_node_labels(write_file("a,x\nb,y\n"), snapshots.nodes, node="1", label="2")
    assert labels.tolist() == ["x", "y"]


def test_sociopatterns_file_provides_labels(write_file):
    path = write_file("20\t1\t2\t3A\t3B\n40\t3\t1\tTeachers\t3A\n")
    snapshots = read_snapshots(edges=path, every=100, format="sociopatterns")
    assert len(list_edges(snapshots)) == 4
    assert read_node_labels(path, snapshots.nodes, options=snapshots.schema.columns).tolist() == [
        "3A",
        "3B",
        "Teachers",
    ]


def test_read_pems_npz(write_file, tmp_path):
    data = np.arange(12.0).reshape(3, 2, 2)
    np.savez(tmp_path / "pems.npz", data=data)
    options = {"start": "2018-01-01", "every": "5min", "missing": 0}
    snapshots = read_snapshots(tmp_path / "pems.npz", write_file("from,to,cost\n0,1,352.6\n"), **options)
    np.testing.assert_array_equal(snapshots.values, np.where(data == 0, np.nan, data))
    assert (snapshots.grid.format_step(snapshots.first_step + 2), list_edges(snapshots)) == (
        "2018-01-01 00:10:00",
        [("0", "1", 1)],
    )


def test_npz_with_graphs_attributes_and_labels(tmp_path, write_file):
    path, adjs, attmats = tmp_path / "brain.npz", np.zeros((2, 3, 3)), np.arange(6.0).reshape(3, 2, 1)
    adjs[1, 0, 2] = 4
    np.savez(path, adjs=adjs, attmats=attmats, labels=[[0, 1], [0, 0], [1, 0]])
    snapshots = read_snapshots(path)
    np.testing.assert_array_equal(snapshots.values, attmats.swapaxes(0, 1))
    assert (list_edges(snapshots), snapshots.edges.offsets.tolist()) == ([("2", "0", 4)], [0, 0, 1])
    assert read_node_labels(path, snapshots.nodes).to_dict() == {("node", "0"): "1", ("node", "2"): "0"}
    np.savez(path, data=np.array([{}], object))
    for broken in (path, write_file("text", "text.npz")):
        with pytest.raises(InputError, match="Cannot read"):
            read_snapshots(broken)


def test_signal_drops_future_horizons():
    series = np.arange(10.0).reshape(5, 2)
    signal = SimpleNamespace(
        edge_indices=[np.array([[0], [1]]), None, np.array([[1], [0]])],
        edge_weights=[np.array([2.0]), None, None],
        features=[series[step, :, None] for step in range(3)],
        targets=[series[step + 1 : step + 3].T for step in range(3)],
    )
    snapshots = read_snapshots(signal)
    assert snapshots.columns == ("target", "feature_1")
    np.testing.assert_array_equal(snapshots.values[:, :, 0], series[1:4])
    assert (list_edges(snapshots), snapshots.edges.offsets.tolist()) == ([("0", "1", 2), ("1", "0", 1)], [0, 1, 1, 2])


def test_label_flags_need_labels(write_file, tmp_path, capsys):
    assert (
        main(
            [
                "train",
                "nodes",
                str(write_file(BY_NODE)),
                "--target",
                "x",
                "--label-node",
                "1",
                "-o",
                str(tmp_path / "m"),
            ]
        )
        == 1
    )
    assert "--labels" in capsys.readouterr().err
