"""Public dataset layouts and other libraries' objects, on small synthetic inputs."""

import json
from datetime import datetime
from types import SimpleNamespace

import networkx as nx
import numpy as np
import pandas as pd
import pytest
import torch
import xlsxwriter

from graphtide.data.readers.events import read_events, read_events_with_schema
from graphtide.data.readers.queries import read_queries
from graphtide.errors import InputError

START = 1700000000
EXPECTED = [("1", "2", START), ("2", "1", START + 5)]
JODIE = "user_id,item_id,timestamp,state_label,comma_separated_list_of_features\n"


@pytest.mark.parametrize(
    ("name", "text", "options", "nodes"),
    [
        ("msgs.txt.gz", f"# From source to target\n# Nodes: 2\n2 1 {START + 5}\n1 2 {START}\n", {}, 2),
        ("msgs.txt", f"# FromNodeId\tToNodeId\tWhen\n1\t2\t{START}\n2\t1\t{START + 5}\n", {}, 2),
        ("msgs.dat", f" 1   2\t{START}\n\n# a b\n2 1  {START + 5} \r\n", {"format": "snap"}, 2),
        ("msgs.txt", f"# src dst time\n1 2 {START}\n2 1 {START + 5}\n", {}, 2),
        ("soc-sign-otc.csv.gz", f"1,2,-3,{START}\n2,1,4,{START + 5}\n", {}, 2),
        ("out.mail", f"% asym positive\n% 2 2 2\n1 2 1 {START}\n2\t1 1\t{START + 5}\n", {}, 2),
        ("out.edits", f"% asym positive\n1 2  1\t{START}\n2 1  1\t{START + 5}\n", {}, 2),
        ("out.likes", f"% bip unweighted\n1 2 1 {START}\n2 1 1 {START + 5}\n", {}, 4),
        ("u.data", f"1\t2\t5\t{START}\n2\t1\t3\t{START + 5}\n", {}, 4),
        ("ratings.tsv", f"1\t2\t5\t{START}\n2\t1\t3\t{START + 5}\n", {"format": "movielens"}, 4),
        ("wiki.csv", f"{JODIE}1,2,{START}.0,0,0.5\n2,1,{START + 5}.0,1,0.25\n", {}, 4),
        ("ml_mail.csv", f",u,i,ts,label,idx\n0,1,2,{START}.0,0,1\n1,2,1,{START + 5}.0,0,2\n", {}, 2),
        ("met.csv", f"{START}\t1\t2\tA\tB\n{START + 5}\t2\t1\tB\tA\n", {"format": "sociopatterns"}, 2),
        (
            "any.csv",
            f"1,2,4,{START}\n2,1,x,{START + 5}\n",
            {"src": 1, "dst": 2, "time": 4, "src_type": "n", "dst_type": "n"},
            2,
        ),
        (
            "any.csv",
            f"a,b,c\n1,2,{START}\n2,1,{START + 5}\n",
            {"src": "1", "dst": 2, "time": 3, "src_type": "u", "dst_type": "i"},
            4,
        ),
        (
            "frame.csv",
            f"0,1,2\n1,2,{START}\n2,1,{START + 5}\n",
            {"src": "0", "dst": "1", "time": "2", "src_type": "n", "dst_type": "n"},
            2,
        ),
        (
            "log.jsonl.gz",
            f'{{"src": 1, "dst": "2", "time": {START}}}\n\n{{"time": {START + 5}, "src": 2, "dst": 1, "x": []}}',
            {},
            2,
        ),
        (
            "log.json",
            json.dumps([dict(zip(["src", "dst", "time"], row, strict=True)) for row in EXPECTED], indent=1),
            {},
            2,
        ),
    ],
    ids=lambda value: str(value)[:12],
)
def test_layout_is_read_with_inferred_and_stored_schema(name, text, options, nodes, write_file, list_events):
    path = write_file(text, name)
    events = read_events(path, **options)
    assert (list_events(events), len(events.nodes), events.left_out) == (EXPECTED, nodes, 0)
    plain = write_file(f"src,dst,time,feature_1\n1,2,{START},1\n2,1,{START + 5},1\n", "later.csv")
    for source in (path, plain):
        later = read_events_with_schema(source, events.schema)
        assert (list_events(later), later.nodes.tolist()) == (EXPECTED, events.nodes.tolist())
    assert sorted(list_events(read_queries(path, events.schema))) == EXPECTED


@pytest.mark.parametrize(
    ("name", "text", "options", "message"),
    [
        ("a.txt", "1 2 3\n2 1 4\n", {}, "no header.*with src, pass format"),
        ("a.data", f"1\t2\t5\t{START}\n2\t1\t3\t{START}\n", {"src": 1, "dst": 2, "time": 4}, "src_type and dst_type"),
        ("a.txt", "1 2 3 4 5\n", {"format": "snap"}, "has 5 columns"),
        ("a.txt", "1 2\n1 2 3\n1 2 4\n", {"format": "snap"}, "row 1: the other rows have 3 fields"),
        ("a.txt", "1 2 1 3\n", {"format": "konect"}, "% bip"),
        ("a.csv", "src,dst,time\n1,2,3\n", {"format": "dyglib"}, "header"),
        ("a.csv", "src,dst,time\n1,2,3\n", {"format": "snapp"}, "option format"),
        ("a.jsonl", '{"src": 1, "dst": 2, "time": 3}\n{"src": \n', {}, "row 2 is not JSON"),
        ("a.jsonl", '{"src": 1, "dst": 2, "time": 3}\n7\n', {}, "row 2 is not an object"),
        ("a.xlsx", "src,dst,time\n", {}, "as a workbook"),
    ],
)
def test_invalid_layout_raises(name, text, options, message, write_file):
    with pytest.raises(InputError, match=message):
        read_events(write_file(text, name), **options)


def test_stack_exchange_files_are_typed_by_name(write_file):
    paths = [
        write_file(f"1 2 {START + n}\n", f"sx-site-{event_type}.txt") for n, event_type in enumerate(["a2q", "c2q"])
    ]
    events = read_events(paths)
    assert events.types == ("a2q", "c2q")
    assert read_events_with_schema(paths[1], events.schema).types == ("c2q",)
    assert read_queries(write_file("1 2\n", "pairs.txt"), events.schema, type="a2q").types == ("a2q",)


def test_konect_removal_is_dropped(write_file, list_events):
    events = read_events(write_file("% sym dynamic\n1 2 +1 5\n1 2 -1 6\n2 3 +1 7\n", "out.links"))
    assert (list_events(events), events.left_out) == ([("1", "2", 5), ("2", "3", 7)], 1)
    assert len(read_events(write_file("% asym signed\n1 2 -1 6\n", "out.votes"))) == 1


def test_jodie_keeps_every_feature_but_not_the_label(write_file):
    values = np.arange(344).reshape(2, 172) / 4
    rows = [f"0,0,{time},1,{','.join(map(str, row))}\n" for time, row in zip((9, 3), values, strict=True)]
    events = read_events(write_file(JODIE + "".join(rows)))
    np.testing.assert_array_equal(events.features, values[::-1])
    assert events.nodes.tolist() == [("user", "0"), ("item", "0")]


def test_dyglib_features_are_joined_by_idx(write_file, tmp_path):
    np.save(tmp_path / "ml_x.npy", np.array([[0.0], [10], [20]]))
    np.save(tmp_path / "ml_x_node.npy", np.array([[0.0], [1], [2], [3]]))
    path = write_file(",u,i,ts,label,idx\n0,3,2,1.0,0,2\n1,1,2,2.0,0,1\n", "ml_x.csv")
    events = read_events(path)
    assert events.features["feature_1"].tolist() == [20, 10]
    assert events.node_features.reindex(events.nodes)["feature_1"].tolist() == [3, 2, 1]
    assert read_events_with_schema(path, events.schema).features.equals(events.features)


def test_read_workbook(tmp_path, list_events):
    def write_workbook(last):
        with xlsxwriter.Workbook(tmp_path / "log.xlsx", {"default_date_format": "dd/mm/yy hh:mm"}) as book:
            book.add_worksheet("Notes").write(0, 0, "Exported by Ann")
            sheet = book.add_worksheet()
            rows = [["Orders"], [], ["From", "To", "Date"], [17850, "007", datetime(1970, 1, 2, 0, 0, 1)], [], last]
            for number, row in enumerate(rows, 1):
                sheet.write_row(number, 1, row)
        return tmp_path / "log.xlsx"

    events = read_events(write_workbook(["Total", 1, "Total"]))
    assert (list_events(events), events.left_out) == ([("17850", "007", 86401 * 10**9)], 1)
    with pytest.raises(InputError, match=r"row 7, column 'From'.*rounded"):
        read_events(write_workbook([1234567890123456789, 1, datetime(1970, 1, 3)]))


def test_read_temporal_data(list_events):
    data = SimpleNamespace(src=torch.tensor([1, 2]), dst=torch.tensor([2, 1]), t=torch.tensor([START, START + 5]))
    assert list_events(read_events(data)) == EXPECTED
    data.msg = torch.tensor([[1.0, 2], [3, 4]], requires_grad=True)
    events = read_events(data)
    assert events.features.to_numpy().tolist() == [[1, 2], [3, 4]]
    assert list_events(read_events_with_schema(data, events.schema)) == EXPECTED
    data.t = data.t.float()
    with pytest.raises(InputError, match="float32"):
        read_events(data)


def test_read_tgb_dataset(list_events):
    arrays = {"sources": [1, 2], "destinations": [2, 1], "timestamps": [START, START + 5], "edge_type": [4, 0]}
    dataset = SimpleNamespace(full_data={**arrays, "edge_feat": np.ones(2)}, node_type=np.array([0, 0, 1]))
    for source in (dataset, SimpleNamespace(dataset=dataset)):
        events = read_events(source)
        assert (list_events(events), events.types, events.features.shape) == (EXPECTED, ("4", "0"), (2, 1))
        assert events.nodes.tolist() == [("0", "1"), ("1", "2")]


def test_read_networkx_graph(list_events):
    graph = nx.MultiDiGraph([(2, 1, {"at": START + 5, "source": "web"}), (1, 2, {"at": START, "source": "app"})])
    assert list_events(read_events(graph, time="at")) == EXPECTED
    graph.add_edge(1, 3)
    with pytest.raises(InputError, match=r"edge \(1, 3\).*no time"):
        read_events(graph, time="at")


def test_frame_is_not_mistaken_for_temporal_data(list_events):
    assert list_events(read_events(pd.DataFrame(EXPECTED, columns=["src", "dst", "t"]), time="t")) == EXPECTED
