import io

import numpy as np
import pandas as pd
import pytest

from graphtide.data.readers.events import read_events, read_events_with_schema
from graphtide.errors import InputError

LOG = """src,dst,time,price,color,zip,paid,other
a,b,1,1.5,red,10,True,x
a,b,2,N/A,,,False,y
a,b,3,-2e1,blue,20,,z
"""


def test_only_named_features_are_read_and_frames_agree_with_files(write_file):
    options = {"features": ["price", "color", "zip", "paid"], "categorical": ["zip"]}
    expected = pd.DataFrame(
        {
            "price": [1.5, np.nan, -20],
            "color": pd.Categorical(["red", None, "blue"]),
            "zip": pd.Categorical(["10", None, "20"]),
            "paid": [1, 0, np.nan],
        }
    )
    for source in (write_file(LOG), pd.read_csv(io.StringIO(LOG))):
        events = read_events(source, **options)
        pd.testing.assert_frame_equal(events.features, expected)
        assert events.schema.categorical_features == ("color", "zip")


def test_later_category_that_looks_like_a_number_stays_a_category(write_file):
    schema = read_events(write_file(LOG), features=["color"]).schema
    assert read_events_with_schema(write_file("src,dst,time,color\na,b,4,7\n"), schema).features["color"][0] == "7"


@pytest.mark.parametrize("values", [["1", "2", "oops"], ["1", "2", "inf"], ["1,500"], ["$3"], ["40%"], [np.inf]])
def test_malformed_numbers_are_not_read_as_categories(values):
    frame = pd.DataFrame({"src": "a", "dst": "b", "time": 1, "price": values})
    with pytest.raises(InputError, match=f"row {len(values)}, column 'price'"):
        read_events(frame, features=["price"])


def test_node_table_may_contain_nodes_without_events(write_file):
    nodes = write_file("id,age,city,other\na,30,Rome,x\n007,,Oslo,y\n", "nodes.csv")
    events = read_events(write_file(LOG), node_table=nodes, node_features=["age", "city"])
    assert events.node_features.index.tolist() == [("node", "a"), ("node", "007")]
    assert events.node_features.dtypes.astype(str).to_dict() == {"age": "float64", "city": "category"}
    assert events.schema.numeric_node_features == ("age",)


def test_all_columns_of_a_node_table_are_the_default(write_file):
    nodes = write_file("id,age,zip\na,30,123\n", "nodes.csv")
    schema = read_events(write_file(LOG), node_table=nodes, categorical=["zip"]).schema
    assert schema.describe().endswith("node features 'age' (numeric), 'zip' (categorical)")


def test_node_features_are_scoped_by_type(write_file):
    nodes = pd.DataFrame({"node": [5, 5], "type": ["item", "user"], "size": [1, 2]})
    options = {"src_type": "user", "dst_type": "item", "node_table": nodes, "node_features": ["size"]}
    events = read_events(write_file("src,dst,time\n5,5,1\n"), **options)
    assert events.node_features.reindex(events.nodes)["size"].tolist() == [2, 1]


@pytest.mark.parametrize(
    ("text", "names", "message"),
    [
        ("node,type\na,user", [], "has only node ids"),
        ("node,type,age\na,user,1", ["height"], "no column 'height'"),
        ("name,type,age\na,user,1", ["age"], "no column 'node'"),
        ("node,age\na,1", ["age"], "several node types"),
        ("node,type,age\na,user,1\na,user,2", ["age"], "row 3.*listed twice"),
        ("node,type,age\na,person,1", ["age"], "none of the graph's nodes"),
        ("node,type,age\na,user,1\nb,Item,2", ["age"], "row 3.*'Item'"),
    ],
)
def test_invalid_node_table_raises(text, names, message, write_file):
    nodes = write_file(text, "nodes.csv")
    with pytest.raises(InputError, match=rf"nodes\.csv.*{message}"):
        read_events(write_file(LOG), src_type="user", dst_type="item", node_table=nodes, node_features=names)
