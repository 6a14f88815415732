import numpy as np
import pandas as pd
import pytest

from graphtide.data.readers.demo_datasets import load_pubmed
from graphtide.data.readers.events import read_events
from graphtide.data.readers.snapshots.append import append_snapshots
from graphtide.data.readers.snapshots.reader import read_snapshots
from graphtide.data.schema import SnapshotSchema
from graphtide.data.snapshot_files import load_snapshots, save_snapshots
from graphtide.data.snapshots import Snapshots
from graphtide.errors import InputError

NAN = np.nan
READINGS = "time,node,speed,road\n1,b,10,x\n1,a,20,x\n2,a,21,y\n4,b,13,y\n4,a,,y\n"


def get_ids(snapshots):
    return snapshots.nodes.get_level_values("id").tolist()


def get_graphs(snapshots):
    """{"ab": weight} for a static graph, or a list of those."""
    src, dst, weight, offsets = snapshots.edges
    names = get_ids(snapshots)
    edges = [(names[a] + names[b], w) for a, b, w in zip(src, dst, weight, strict=True)]
    return dict(edges) if offsets is None else [dict(edges[offsets[t] : offsets[t + 1]]) for t in range(len(snapshots))]


def assert_snapshots_equal(actual, expected):
    assert (actual.schema, actual.grid, actual.first_step, actual.columns) == (
        expected.schema,
        expected.grid,
        expected.first_step,
        expected.columns,
    )
    pd.testing.assert_index_equal(actual.nodes, expected.nodes)
    np.testing.assert_array_equal(actual.values, expected.values, strict=True)
    for actual_array, expected_array in zip(actual.edges, expected.edges, strict=True):
        np.testing.assert_array_equal(actual_array, expected_array, strict=True)


@pytest.fixture
def read_texts(write_file):
    def read_texts(readings=None, edges=None, stored=None, **options):
        paths = [text and write_file(text, name) for text, name in ((readings, "readings.csv"), (edges, "edges.csv"))]
        return read_snapshots(*paths, **options) if stored is None else append_snapshots(stored, *paths)

    return read_texts


def test_absent_readings_are_nan_and_nodes_are_the_union(read_texts):
    snapshots = read_texts(READINGS + "2,,5,x\n", "src,dst,weight\nc,a,2\nb,a,1\nc,a,3\na,b,0\n,a,1\n")
    assert (get_ids(snapshots), snapshots.columns, snapshots.left_out) == (["a", "b", "c"], ("speed",), 2)
    np.testing.assert_array_equal(snapshots.values[:, :, 0], [[20, 10, NAN], [21, NAN, NAN], [NAN] * 3, [NAN, 13, NAN]])
    assert list(get_graphs(snapshots).items()) == [("ba", 1), ("ca", 5)]
    assert "4 snapshots every 1, 1 to 4, 3 nodes, 2 static edges" in repr(snapshots)
    assert "weighted by 'weight', static" in snapshots.schema.describe()


def test_result_is_independent_of_row_order():
    rng = np.random.default_rng(0)
    time, node, other = rng.integers(0, 9, (3, 500))
    readings = pd.DataFrame({"time": time, "node": node, "value": rng.random(500)})
    edges = pd.DataFrame({"time": time, "src": node, "dst": other, "weight": rng.random(500)})
    shuffled = (frame.sample(frac=1, random_state=1) for frame in (readings, edges))
    options = {"every": 3, "undirected": True}
    assert_snapshots_equal(read_snapshots(readings, edges, **options), read_snapshots(*shuffled, **options))


def test_events_on_days_1_and_4_make_four_snapshots(write_file):
    path = write_file("src,dst,time\nb,c,2024-01-04 01:00\na,b,2024-01-01 23:00\na,b,2024-01-01 09:00\n")
    for snapshots in (read_events(path).snapshots(every="1d"), read_snapshots(edges=path, every="1d")):
        assert get_graphs(snapshots) == [{"ab": 2}, {}, {}, {"bc": 1}]
        assert snapshots.values.shape == (4, 3, 0)


def test_appended_events_keep_node_types(write_file, read_texts):
    events = read_events(write_file("user,item,time,price\n5,5,0,1\n"), src_type="u", dst_type="i", features="price")
    later = read_texts(edges="user,item,time\n6,5,25\n", stored=events.snapshots(every=10))
    assert later.nodes.tolist() == [("i", "5"), ("u", "5"), ("u", "6")]
    assert get_graphs(later) == [{"55": 1}, {}, {"65": 1}]


def test_dated_edges_outside_the_readings_are_ignored(read_texts):
    snapshots = read_texts(READINGS.replace("time", "week"), "week,src,dst\n0,a,y\n2.5,a,b\n5,z,a\n", time="week")
    assert (get_ids(snapshots), get_graphs(snapshots)) == (["a", "b"], [{}, {"ab": 1}, {}, {}])


def test_undirected_adds_reverse_edges(read_texts):
    assert get_graphs(read_texts(READINGS, "src,dst\na,b\na,a\n", undirected=True)) == {"aa": 1, "ab": 1, "ba": 1}
    assert get_graphs(read_texts(READINGS, "src,dst\na,b\nb,a\n", undirected=True)) == {"ab": 2, "ba": 2}


def test_every_averages_non_null_readings(read_texts):
    snapshots = read_texts("time,node,x\n0,a,1\n3,a,2\n4,a,NA\n,,\n11,a,7\n", every=5)
    np.testing.assert_array_equal(snapshots.values.ravel(), [1.5, NAN, 7])
    assert get_graphs(snapshots) == {}


def test_ids_stay_text_across_tables(read_texts):
    snapshots = read_texts("time,node,x\n0,007,1\n1,7,2\n1,NA,3\n", "src,dst\n7.0,007\n", id_format="text")
    assert (get_ids(snapshots), get_graphs(snapshots)) == (["007", "7", "NA"], {"7007": 1})


@pytest.mark.parametrize(
    ("readings", "edges", "options", "message"),
    [
        (None, None, {}, "No table"),
        (None, "src,dst\na,b\n", {"every": 1}, "edge_time"),
        (None, "src,dst,time\na,b,1\n", {}, "Pass every"),
        (None, "src,dst,time\na,b,1\na,b,1700000000\n", {"every": 1}, "1,700,000,000 snapshots"),
        (READINGS + "2,a,5,x\n", None, {}, "row 7: node 'a' has a second reading at 2.*every=.1."),
        (READINGS + "5,a,fast,x\n", None, {}, "row 7, column 'speed': 'fast' is not a plain number"),
        (READINGS, None, {"columns": ["road"]}, "row 2, column 'road'"),
        (READINGS, None, {"columns": ["sped"]}, "no column 'sped'"),
        (READINGS, None, {"columns": ["time"]}, "already the time"),
        (READINGS, None, {"evry": 1}, "Did you mean 'every'"),
        (READINGS, None, {"weight": "km"}, "there are no edges"),
        (READINGS, "src,dst\na,b\n", {"weight": "km"}, "no column 'km'"),
        (READINGS, "src,dst,weight\na,b,-1\n", {}, "edges.csv, row 2.*negative"),
        (READINGS, "src,dst,weight\na,b,\n", {}, "edges.csv, row 2.*no weight"),
        (READINGS, "src,dst\nA,B\n", {}, "none of the nodes"),
        (READINGS, "src,dst,time\na,b,99\n", {}, "no edge in the time range"),
        ("time,node,x\n1,a,1\n", None, {}, "only one time"),
        ("time,node,x\n1,a,1\n1,b,1\n2,a,1\nsoon,a,1\n", None, {}, "row 5, column 'time': 'soon'"),
        ("time,node,x\n1,a,1\n,a,1\n", None, {}, "row 3.*no time"),
        ("time,node,x\n", None, {}, "no readings"),
        ("time,sensor,x\n1,a,1\n", None, {}, "with node"),
        ("time,node,x\n1,a,\n2,a,\n", None, {"columns": "x"}, "has no values"),
        ("time,node,x\n" + "".join(f"{n * 9000},{n},1\n" for n in range(500)), None, {"every": 1}, "500 values each"),
    ],
    ids=lambda value: str(value)[-20:],
)
def test_invalid_input_raises(read_texts, readings, edges, options, message):
    with pytest.raises(InputError, match=message):
        read_texts(readings, edges, **options)


def test_slice_is_a_view(read_texts):
    snapshots = read_texts(READINGS, "time,src,dst\n1,a,b\n2,b,a\n4,a,a\n")
    tail = snapshots[-3:]
    assert np.shares_memory(tail.values, snapshots.values)
    assert (tail.grid.to_time_values(tail.first_step), get_graphs(tail)) == (2, [{"ba": 1}, {}, {"aa": 1}])
    assert get_graphs(snapshots[3:1]) == []


@pytest.mark.parametrize(("readings", "edges"), [(READINGS, None), (None, "time,src,dst\n1,007,b\n3,b,NA\n")])
def test_files_round_trip(read_texts, tmp_path, readings, edges):
    snapshots = read_texts(readings, edges, every=1)[1:]
    save_snapshots(snapshots, tmp_path)
    assert_snapshots_equal(load_snapshots(tmp_path), snapshots)
    assert SnapshotSchema.model_validate_json(snapshots.schema.model_dump_json()) == snapshots.schema


def test_from_arrays_keeps_numeric_node_order():
    values = np.arange(24.0).reshape(2, 12)
    snapshots = Snapshots.from_arrays(values, [11, 2], [0, 1], snapshot=[1, 0])
    assert (get_ids(snapshots), get_graphs(snapshots)) == ([str(n) for n in range(12)], [{"21": 1}, {"110": 1}])
    assert_snapshots_equal(append_snapshots(snapshots[:1], snapshots[1:]), snapshots)
    assert get_graphs(Snapshots.from_arrays(np.empty((2, 3, 0)), [], [])) == {}
    with pytest.raises(InputError, match="dst must be 1 integers from 0 to 11"):
        Snapshots.from_arrays(values, [0], [12])


def test_appended_readings_overwrite_and_extend_the_range(read_texts):
    stored = read_texts(READINGS, "src,dst\na,b\n")[1:]
    later = read_texts("node,time,speed\nb,4,\na,2,99\nA,5,1\na,1,7\n", stored=stored)
    assert (get_ids(later), later.grid.to_time_values(later.first_step), get_graphs(later)) == (
        ["A", "a", "b"],
        1,
        {"ab": 1},
    )
    np.testing.assert_array_equal(
        later.values[:, :, 0].T, [[NAN] * 4 + [1], [7, 99, NAN, NAN, NAN], [NAN] * 3 + [13, NAN]]
    )
    assert stored.values[0, 0, 0] == 21
    assert_snapshots_equal(read_texts("time,node,speed\n", stored=stored), stored)


def test_later_edges_replace_the_graph(read_texts):
    static, dated = read_texts(READINGS, "src,dst\na,b\n"), read_texts(READINGS, "time,src,dst\n1,a,b\n4,a,b\n")
    assert get_graphs(read_texts(edges="src,dst\nb,a\n", stored=dated)) == {"ba": 1}
    later = "time,src,dst\n3,b,a\n9,z,a\n"
    for stored in (static, dated):
        with pytest.raises(InputError, match="most of those of 4 would be lost"):
            read_texts(edges=later, stored=stored)
    assert get_graphs(read_texts(edges="time,src,dst\n3,b,a\n", stored=dated)) == [{"ab": 1}, {}, {"ba": 1}, {}]
    later += "4,b,a\n"
    assert get_graphs(read_texts(edges=later, stored=static)) == [{"ab": 1}, {"ab": 1}, {"ba": 1}, {"ba": 1}]
    assert get_graphs(read_texts(edges=later, stored=dated)) == [{"ab": 1}, {}, {"ba": 1}, {"ba": 1}]
    assert get_ids(read_texts(edges=later, stored=dated)) == ["a", "b"]
    with pytest.raises(InputError, match="with edges"):
        read_texts("time,node,speed\n5,a,1\n", stored=dated)


def test_appended_input_must_match_schema(read_texts):
    stored = read_texts("time,node,x\n0,a,1\n10,a,2\n")
    with pytest.raises(InputError, match=r"row 2.*train again with every="):
        read_texts("time,node,x\n25,a,1\n", stored=stored)
    assert len(append_snapshots(stored, read_texts("time,node,y,x\n30,a,0,1\n40,a,0,2\n"))) == 5
    for text, message in [
        ("time,node,x\n20,a,1\n25,a,2\n", "steps of 5"),
        ("time,node,x\n25,a,1\n35,a,2\n", "between two"),
        ("time,node,y\n20,a,1\n30,a,2\n", "lack the readings 'x'"),
    ]:
        with pytest.raises(InputError, match=message):
            append_snapshots(stored, read_texts(text))


def test_load_pubmed():
    snapshots, labels = load_pubmed()
    assert snapshots.grid.to_time_values(
        [snapshots.first_step, snapshots.first_step + len(snapshots) - 1]
    ).tolist() == [1967, 2010]
    assert labels.index.equals(snapshots.nodes)
    assert (len(labels), labels.nunique()) == (19717, 3)
