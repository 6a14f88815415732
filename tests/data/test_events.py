import numpy as np
import pandas as pd
import pytest

from graphtide.data.readers.demo_datasets import load_uci_messages
from graphtide.data.readers.events import read_events, read_events_with_schema
from graphtide.data.schema import EventColumns, EventOptions, EventSchema
from graphtide.errors import InputError

SHOP = "buyer,product,when,action,price\nann,5,2,buy,1.5\nbob,6,1,view,2\n"
SHOP_COLUMNS = {"src": "buyer", "dst": "product", "time": "when", "type": "action", "features": ["price"]}


def test_ids_are_distinct_and_preserved(write_file):
    ids = ["16777217", "16777216", "007", "7", "7.0", "NA", "null", "-8845298781299428018", "1" * 21, "1e3"]
    text = "src,dst,time\n" + "".join(f"{node_id},x,{time}\n" for time, node_id in enumerate(ids))
    for source in (write_file(text), pd.DataFrame({"src": ids, "dst": "x", "time": range(len(ids))})):
        events = read_events(source, id_format="text")
        assert [node_id for _, node_id in events.nodes[events.src]] == ids
        assert read_events_with_schema(source, events.schema).nodes.equals(events.nodes)


@pytest.mark.parametrize("ids", [[17850, -8845298781299428018], [17850, 10**21], [17850, "a"], [2**64 - 1, 1]])
def test_integer_ids_are_converted_to_strings(ids, list_events):
    events = read_events(pd.DataFrame({"src": ids, "dst": "x", "time": [1, 2]}))
    assert list_events(events) == [(str(ids[0]), "x", 1), (str(ids[1]), "x", 2)]


def test_float_ids_caused_by_nulls_are_restored(write_file, list_events):
    frame = pd.DataFrame({"src": [17850, None, 10**15], "dst": [1, 2, 17850], "time": [1, 2, 3]})
    for source in (frame, write_file(frame.to_csv(index=False)), frame.astype({"src": object})):
        events = read_events(source)
        assert list_events(events) == [("17850", "1", 1), (str(10**15), "17850", 3)]
        assert (len(events.nodes), events.left_out) == (3, 1)


def test_inexact_float_ids_raise():
    with pytest.raises(InputError, match=r"row 1, column 'src'.*as text"):
        read_events(pd.DataFrame({"src": [-8845298781299428018.0], "dst": "x", "time": 1}))


def test_sort_is_stable_and_permutes_every_field(write_file, list_events):
    path = write_file("src,dst,time,type,size\nc,d,2,x,30\nb,a,1,y,10\na,b,1,z,20\n")
    events = read_events(path, features="size")
    assert list_events(events) == [("b", "a", 1), ("a", "b", 1), ("c", "d", 2)]
    assert [events.types[code] for code in events.type] == ["y", "z", "x"]
    assert events.features["size"].tolist() == [10, 20, 30]
    assert (events.src.dtype, events.type.dtype, events.time.dtype) == (np.int32, np.int32, np.int64)
    assert list_events(events[1:]) == list_events(events)[1:]
    assert events[1:].features["size"].to_dict() == {0: 20, 1: 30}
    assert events[2:].locate_row(0).endswith("row 2")
    assert repr(events) == "Events(3 events, 4 nodes, 3 event types, 1 to 2)"


def test_codes_do_not_depend_on_later_events(write_file):
    events = read_events(write_file("src,dst,time\na,b,9\nz,y,1\ny,x,2\n"))
    assert (events.src.tolist(), events.dst.tolist()) == ([0, 1, 3], [1, 2, 4])


def test_rows_without_endpoint_are_dropped_and_counted(write_file):
    events = read_events(write_file("src,dst,time,note\na,b,1,\n,b,2,\na, ,never,\n,,,total\n,,,\n"))
    assert (len(events), events.left_out) == (1, 3)


@pytest.mark.parametrize("header", ["src,dst", "Source,Target", "from,to", "sender,receiver"])
def test_untyped_endpoint_names_share_one_id_space(header, write_file):
    events = read_events(write_file(f"{header},time\n1,2,1\n2,1,2\n"))
    assert events.nodes.tolist() == [("node", "1"), ("node", "2")]
    assert events.types == ("event",)
    assert events.features.shape == (2, 0)


def test_disjoint_endpoint_ids_give_two_node_types(write_file):
    events = read_events(write_file("user,item,source,time\nann,5,web,1\n"))
    assert events.nodes.tolist() == [("user", "ann"), ("item", "5")]


def test_overlapping_endpoint_ids_require_node_types(write_file):
    path = write_file("user,item,time\n5,5,1\n")
    with pytest.raises(InputError, match=r"'5'.*src_type and dst_type"):
        read_events(path)
    assert len(read_events(path, src_type="user", dst_type="item").nodes) == 2
    assert len(read_events(path, src_type="person", dst_type="person").nodes) == 1


def test_node_types_can_differ_by_row(write_file):
    events = read_events(write_file("src,src_type,dst,dst_type,time\n1,user,1,item,1\n1,item,1,shop,2\n"))
    assert events.nodes.tolist() == [("user", "1"), ("item", "1"), ("shop", "1")]
    assert events.schema.node_types == ("user", "item", "shop")


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("src,dst,time\na,b,1", {"scr": "src"}, "no option 'scr'"),
        ("src,dst,time\na,b,1", {"src": 1.5}, "option src"),
        ("src,dst,time\na,b,1", {"src": "who"}, "no column 'who'.*'src', 'dst', 'time'.*with src"),
        ("src,dst,time\na,b,1", {"src": "dst", "dst": "dst"}, "different columns"),
        ("src,dst,time\na,b,1", {"src_type": "user"}, "dst_type"),
        ("src,dst,time\na,b,1", {"src_type": "", "dst_type": ""}, "option src_type"),
        ("src,dst,time\na,b,1", {"src_type": "user", "src_type_column": "src"}, "not both"),
        ("src,dst,time\na,b,1", {"categorical": ["src"]}, "Add it to features"),
        ("src,dst,when\na,b,1", {}, "with time"),
        ("src,dst,date,time\na,b,1,2", {}, "'date', 'time'.*with time"),
        ("src,src,dst,time\na,a,b,1", {"src": "src"}, "2 columns called 'src'"),
        ("src,dst,time,type\na,b,1,", {}, "row 2, column 'type'"),
    ],
)
def test_invalid_column_mapping_raises(text, options, message, write_file):
    with pytest.raises(InputError, match=message):
        read_events(write_file(text), **options)


def test_keyword_arguments_match_the_columns():
    assert list(EventOptions.__annotations__) == list(EventColumns.model_fields)
    assert all(field.description for field in EventColumns.model_fields.values())


def test_schema_json_round_trip_and_description(write_file):
    schema = read_events(write_file(SHOP), **SHOP_COLUMNS).schema
    assert EventSchema.model_validate_json(schema.model_dump_json()) == schema
    assert schema.describe() == (
        "source 'buyer' (buyer); destination 'product' (product); time 'when' (whole numbers); "
        "event type 'action'; features 'price' (numeric)"
    )


@pytest.mark.parametrize("header", ["Buyer,Product,When,Action,Price", "src,dst,time,type,price"])
def test_later_events_are_read_by_the_schema(header, write_file):
    schema = read_events(write_file(SHOP), **SHOP_COLUMNS).schema
    later = read_events_with_schema(write_file(f"{header}\n5,5.0,3,buy,\n"), schema)
    assert later.nodes.tolist() == [("buyer", "5"), ("product", "5")]
    assert later.features["price"].isna().all()
    for empty in (write_file(f"{header}\n"), pd.DataFrame(columns=header.split(","))):
        result = read_events_with_schema(empty, schema)
        assert (len(result), len(result.nodes), result.features["price"].dtype) == (0, 0, np.float64)


def test_later_events_require_schema_columns(write_file):
    schema = read_events(write_file(SHOP), **SHOP_COLUMNS).schema
    with pytest.raises(InputError, match="no column 'action'"):
        read_events_with_schema(write_file("src,dst,time,price\na,b,3,1\n"), schema)
    with pytest.raises(InputError, match="row 2, column 'price': 'free'"):
        read_events_with_schema(write_file("src,dst,time,type,price\na,b,3,buy,free\n"), schema)


def test_events_with_other_schema_are_cast_or_rejected(write_file):
    def read_row(row, **options):
        return read_events(write_file(f"src,dst,time,kind\n{row}\n"), **options)

    schema = read_row("a,b,1.5,x").schema
    later = read_events_with_schema(read_row("a,b,2,x", type="kind"), schema)
    assert (later.time.tolist(), later.types, later.schema) == ([2 * 10**9], ("event",), schema)
    for events, model, message in [
        (read_row("a,b,2024-01-01,x"), schema, "timed in dates"),
        (read_row("a,b,2,x", src_type="user", dst_type="item"), schema, "node types"),
        (read_row("a,b,2,x"), read_row("a,b,1,x", type="kind").schema, "no event types"),
        (read_row("a,b,2,x"), read_row("a,b,1,x", features="kind").schema, "feature 'kind'"),
        (read_row("a,b,2.5,x"), read_row("a,b,1,x").schema, "row 2.*fraction"),
    ]:
        with pytest.raises(InputError, match=message):
            read_events_with_schema(events, model)


def test_load_uci_messages():
    assert repr(load_uci_messages()) == "Events(59,835 events, 1,899 nodes, 2004-04-15 14:56:00 to 2004-10-26 07:52:00)"
