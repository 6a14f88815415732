import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import graphtide as gt
from graphtide.data.readers.snapshots.append import append_snapshots
from graphtide.data.snapshot_files import load_snapshots, save_snapshots
from graphtide.nodes.feature_encoding import FeatureEncoding

EDGES = pd.DataFrame({"src": ["a", "b", "c"], "dst": ["b", "c", "d"], "time": [1, 2, 3]})
TABLE = pd.DataFrame(
    {
        "node": ["c", "a", "b", "isolated"],
        "age": [30, 0, None, 60],
        "type": ["x", "x", None, "y"],
        "title": ["Red fox", "red, RED hen", "the hen", None],
    }
)


def read_graph(table=TABLE, edges=EDGES, **options):
    return gt.read_snapshots(edges=edges, every=1, node_table=table, **options)


def to_frame(graph):
    features = graph.node_features
    frame = pd.DataFrame(features.numbers.toarray(), columns=features.numeric_columns).join(features.strings)
    return frame.set_axis(features.nodes.get_level_values("id")).sort_index()


def encode_features(graph):
    encoding = FeatureEncoding.fit(graph.node_features)
    return pd.DataFrame(encoding.transform(graph).toarray(), graph.nodes.get_level_values("id"), encoding.names)


def test_all_columns_are_read_and_table_nodes_join_the_graph(tmp_path):
    TABLE.to_csv(tmp_path / "nodes.csv")  # with an unnamed index
    graph = read_graph(tmp_path / "nodes.csv")
    assert graph.nodes.get_level_values("id").tolist() == ["a", "b", "c", "d", "isolated"]
    pd.testing.assert_frame_equal(to_frame(graph), TABLE.set_index("node").rename_axis("id").sort_index())
    assert graph[1:].node_features is graph.node_features


def test_columns_and_dtypes_can_be_selected():
    features = read_graph(node_features="age", categorical="age").node_features
    assert (features.columns, features.numeric_columns) == (("age",), ())


def test_static_graph_with_features_is_one_snapshot():
    graph = gt.read_snapshots(edges=EDGES.drop(columns="time"), node_table=TABLE)
    assert (len(graph), len(graph.nodes), len(graph.edges.src)) == (1, 5, 3)


def test_readings_determine_the_nodes():
    readings = pd.DataFrame({"time": [1, 2], "node": "a", "value": 1.0})
    assert encode_features(gt.read_snapshots(readings, node_table=TABLE)).index.tolist() == ["a"]


def test_events_carry_their_node_features_into_snapshots():
    table = TABLE.drop(columns="type")
    graph = gt.read_events(EDGES, node_table=table, node_features=["age", "title"]).snapshots(1)
    pd.testing.assert_frame_equal(to_frame(graph), to_frame(read_graph(table)))


def test_sparse_frame_and_matrix_equal_the_dense_table():
    matrix = sparse.random_array((4, 300), density=0.1, rng=0)
    names = [f"feature_{index}" for index in range(300)]
    frames = pd.DataFrame(matrix.toarray(), columns=names), pd.DataFrame.sparse.from_spmatrix(matrix, columns=names)
    graphs = [read_graph(frame.assign(node=list("abcd"))) for frame in frames]
    for graph in (*graphs, gt.Snapshots.from_arrays(np.empty((1, 4, 0)), [0], [1], node_features=matrix)):
        assert graph.node_features.columns == tuple(names)
        np.testing.assert_array_equal(graph.node_features.numbers.toarray(), matrix.toarray())
        np.testing.assert_allclose(np.linalg.norm(encode_features(graph).iloc[:, :250], axis=1), 3, rtol=0.3)


def test_encoding_scales_numbers_and_expands_strings():
    encoded = encode_features(read_graph())
    assert encoded.columns.tolist() == ["age", "age is missing", "type=x", "title: hen", "title: red"]
    assert np.sign(encoded).T.to_numpy().tolist() == [
        [-1, 0, 0, 0, 1],
        [0, 1, 0, 0, 0],
        [1, 0, 1, 0, 0],
        [1, 1, 0, 0, 0],
        [1, 0, 1, 0, 0],
    ]
    assert encoded.loc["a", "title: red"] / encoded.loc["a", "title: hen"] == pytest.approx(1 + np.log(2))


def test_encoding_is_finite_for_extreme_constant_and_empty_columns():
    table = TABLE.assign(age=[1e308, -1e308, 0, 1e-300], constant=5, empty=np.nan, title=None)
    assert np.isfinite(encode_features(read_graph(table))).all(axis=None)


def test_later_rows_replace_and_add_nodes():
    later = pd.DataFrame({"node": ["a", "new"], "title": ["1", "2"], "age": [7, 8], "type": "z"})
    graph = append_snapshots(read_graph(), node_table=later)
    assert len(graph.nodes) == 6
    assert to_frame(graph).loc[["a", "c", "new"]].to_numpy().tolist() == [
        [7, "z", "1"],
        [30, "x", "Red fox"],
        [8, "z", "2"],
    ]


@pytest.mark.parametrize("columns", [["age"], ["type"], ["age", "type", "title"]], ids=str)
def test_save_and_load_round_trip(tmp_path, columns):
    save_snapshots(graph := read_graph(node_features=columns), tmp_path)
    pd.testing.assert_frame_equal(to_frame(load_snapshots(tmp_path)), to_frame(graph))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: read_graph(TABLE[["node"]]), "only node ids"),
        (lambda: read_graph(TABLE.assign(node="a")), "row 2, column 'node': 'a' is listed twice"),
        (lambda: read_graph(TABLE.assign(node=list("wxyz"))), "none of the graph's nodes"),
        (lambda: read_graph(node_features=["size"]), "no column 'size'"),
        (lambda: read_graph(categorical=["size"]), "not a node feature"),
        (lambda: read_graph(None, node_features=["age"]), "requires"),
        (lambda: append_snapshots(read_graph(None), node_table=TABLE), "trained without node features"),
        (lambda: append_snapshots(read_graph(), node_table=TABLE.drop(columns="age")), "no column 'age'"),
        (lambda: append_snapshots(read_graph(), node_table=TABLE.assign(age="old")), "not a plain number"),
        (lambda: gt.Snapshots.from_arrays(np.ones((1, 2)), [0], [1], node_features=[1, 2]), r"Expected \(2, features"),
    ],
)
def test_invalid_input_raises(call, message):
    with pytest.raises(gt.InputError, match=message):
        call()
