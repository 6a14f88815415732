"""Equal ids, times and numbers in the formats of different programs."""

import csv
import io

import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from graphtide.data.readers.events import read_events, read_events_with_schema
from graphtide.data.readers.queries import read_queries
from graphtide.data.readers.snapshots.labels import read_node_labels
from graphtide.data.readers.snapshots.reader import read_snapshots
from graphtide.data.schema import EventSchema
from graphtide.errors import InputError
from graphtide.io.writers import write_table

SEEDED = settings(max_examples=40, deadline=None, derandomize=True, suppress_health_check=list(HealthCheck))
SPECIAL_STRINGS = [
    "it's",
    'a "b"',
    "a,b;c",
    "'); DROP TABLE x; --",
    "<script>alert(1)</script>",
    "=1+1",
    "%s {0}",
    "#tag",
]


def make_columns(*times):
    return {"src": ["a"] * len(times), "dst": ["b"] * len(times), "time": list(times)}


def read_prices(write_file, cells, delimiter, **options):
    text = "".join(f'a,b,1,"{cell}"\n'.replace(",", delimiter, 3) for cell in cells)
    path = write_file(delimiter.join(["src", "dst", "time", "price\n"]) + text)
    return read_events(path, features="price", **options).features["price"].tolist()


@pytest.mark.parametrize(
    ("cells", "delimiter", "options", "expected"),
    [
        (["1,5", "-2"], ",", {}, [1.5, -2]),
        (["1,234", "0,125"], ",", {}, [1.234, 0.125]),
        (["1.234", "1.234,5", "1\u00a0000"], ";", {}, [1234, 1234.5, 1000]),
        (["1,234", "1,234.5", "\u22122"], ",", {}, [1234, 1234.5, -2]),
        (["1,234"], ";", {}, [1.234]),
        (["1.234"], ";", {}, [1.234]),
        (["1,234"], ",", {"decimal": "."}, [1234]),
        (["1.234"], ";", {"decimal": ","}, [1234]),
    ],
)
def test_decimal_commas_and_thousands(cells, delimiter, options, expected, write_file):
    assert read_prices(write_file, cells, delimiter, **options) == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('src,dst,time,price\na,b,1,"1,234"\n', "decimal="),
        ("src;dst;time;price\na;b;1,5;1.234\n", "decimal="),
        ("src;dst;time;price\na;b;1;1,5\na;b;1;2,5\na;b;1;2.5\n", "row 4.*another decimal mark"),
        ("src,dst,time,price\n1.23457E+18,b,1,1\n", "rounded"),
        ("src,dst,time,price\na,b,1700000000,1\na,b,1700000001,1\na,b,1700000000000,1\n", "row 4.*in s and in ms"),
        ("src,dst,time,price\na,b,20190610,1\na,b,20190631,1\n", "row 3.*not a date"),
        ("src,dst,time,price\nTotal,1\na,b,1,1\n", "row 2.*fields"),
    ],
)
def test_ambiguous_values_raise(text, message, write_file):
    with pytest.raises(InputError, match=message):
        read_events(write_file(text), features="price")


@pytest.mark.parametrize("total", ["Total,,", "TOTAL:,12", "Total,9,30\n,,\n", "Sum,x,30", "Total,3,"])
def test_total_row_is_dropped_and_counted(total, write_file):
    events = read_events(write_file(f"src,dst,time\na,4,10\nb,5,20\n{total}\n"))
    assert (len(events), events.left_out) == (2, 1)


def test_total_is_a_valid_id(write_file):
    assert len(read_events(write_file("src,dst,time\na,4,10\nb,5,20\nTotal,6,25\n"))) == 3


def test_total_row_is_dropped_from_readings_and_labels(write_file):
    snapshots = read_snapshots(write_file("time,node,x\n1,7,1\n2,8,1\nTotal,15,2\n"))
    assert (snapshots.values.shape, snapshots.left_out) == ((2, 2, 1), 1)
    assert read_node_labels(write_file("node,label\n7,a\n8,b\nTotal,2\n"), snapshots.nodes).tolist() == ["a", "b"]


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_encoding_option_is_required_and_stored(encoding, write_file, list_events):
    path = write_file("src,dst,time\nZoë,b,1\n".encode(encoding))
    with pytest.raises(InputError, match="with encoding"):
        read_events(path)
    assert list_events(read_events_with_schema(path, read_events(path, encoding=encoding).schema)) == [("Zoë", "b", 1)]


def test_float_and_integer_ids_match_across_files(write_file):
    paths = [write_file("src,dst,time\n17850.0,a,1\n"), write_file("src,dst,time\n17850,a,2\n", "b.csv")]
    assert len(read_events(paths).nodes) == 2


def test_compact_dates_are_detected_by_default():
    for time in (20190610, "20190610", "20190610.0", 20190610000000):
        assert read_events(make_columns(time)).time.tolist() == read_events(make_columns("2019-06-10")).time.tolist()
    assert read_events(make_columns(20190610), time_format="number").time.tolist() == [20190610]
    assert read_events(make_columns(20190610, 20190699)).time.tolist() == [20190610, 20190699]


def test_steps_follow_the_unit_of_unix_times():
    for scale in (1, 10**3, 10**9):
        assert len(read_events(make_columns(1700000000 * scale, 1700007200 * scale)).snapshots("1h")) == 3


def test_clock_without_unit_does_not_convert_numbers():
    saved = read_events(make_columns(1700000000)).schema.model_dump(exclude={"clock": {"unit"}})
    assert read_events_with_schema(make_columns(1700000000000), EventSchema(**saved)).time.tolist() == [1700000000000]


@SEEDED
@given(st.integers(10**8, 4 * 10**9), st.data())
def test_later_time_in_any_format_converts_to_schema_clock(second, data):
    timestamp = pd.Timestamp(second, unit="s", tz="UTC")
    representations = [second * 10**power for power in (0, 3, 6, 9)] + [f"{second}.0", f"{second},0", timestamp]
    representations += [timestamp.strftime("%Y%m%d%H%M%S"), timestamp.tz_convert("Asia/Kolkata").isoformat()]
    first = read_events(make_columns(data.draw(st.sampled_from(representations))), time_zone="UTC")
    for value in representations:
        assert read_events_with_schema(make_columns(value), first.schema).time.tolist() == first.time.tolist()


@SEEDED
@given(
    st.lists(
        st.text(st.characters(exclude_categories=["Cs", "Cc"]) | st.sampled_from(',;"\n\t|#0'), min_size=1), min_size=1
    ),
    st.sampled_from(",;\t|"),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_any_id_round_trips_through_csv(write_file, list_events, ids, delimiter, quoting):
    rows = [(f"<{node_id}>", "b", time) for time, node_id in enumerate(ids)]
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter, quoting=quoting).writerows([("src", "dst", "time"), *rows])
    assert list_events(read_events(write_file(text.getvalue()))) == rows


@pytest.mark.parametrize("text", SPECIAL_STRINGS)
@pytest.mark.parametrize("suffix", [".csv", ".parquet", ".jsonl"])
def test_names_ids_and_paths_stay_text(text, suffix, tmp_path, list_events):
    frame = pd.DataFrame({text: [text, "x"], "dst": ["y", text], "time": [1, 2]})
    path = tmp_path / (text.replace("/", "") + suffix)
    frame.to_json(path, orient="records", lines=True) if suffix == ".jsonl" else write_table(frame, path)
    events = read_events(path, src=text, src_type=text, dst_type=text)
    assert list_events(events) == [(text, "y", 1), ("x", text, 2)]
    schema = EventSchema.model_validate_json(events.schema.model_dump_json())
    assert read_queries(path, schema).table[text].tolist() == [text, "x"]


def test_time_format_selects_serial_dates():
    events = read_events(make_columns("45361.375011574"), time_format="serial")
    for later in ("2024-03-10 09:00:01", 45361.375011574):
        assert read_events_with_schema(make_columns(later), events.schema).time.tolist() == events.time.tolist()
    with pytest.raises(InputError, match="serial date"):
        read_events(make_columns(1700000000), time_format="serial")
