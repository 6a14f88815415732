"""Large tables are read in blocks, through temporary files. These tests lower the size limits, to use small tables."""

import mmap
import tempfile
import tracemalloc

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from graphtide.data.readers.events import read_events
from graphtide.data.readers.sorting import sort_times
from graphtide.errors import GraphtideError, InputError
from graphtide.io import blocks
from graphtide.io.formats import delimited, parquet
from graphtide.runtime import mapped_arrays, memory


@pytest.fixture(autouse=True)
def shrink_blocks(monkeypatch):
    monkeypatch.setattr(blocks, "BLOCK_ROWS", 64)
    monkeypatch.setattr(delimited, "BLOCK_CHARACTERS", 1024)
    monkeypatch.setattr(delimited, "BLOCKS_PER_BATCH", 2)
    monkeypatch.setattr(parquet, "BATCH_ROWS", 100)
    monkeypatch.setattr(mapped_arrays, "MAX_IN_MEMORY_BYTES", 600)


def is_mapped(array):
    while isinstance(array, np.ndarray):
        array = array.base
    return isinstance(array, memoryview) and isinstance(array.obj, mmap.mmap)


def write_source(frame, layout, directory):
    """Write `frame` as the file `layout`, or as three files whose `src` columns differ in type."""
    if "." in layout:
        (frame.to_parquet if layout.endswith("parquet") else frame.to_csv)(directory / layout, index=False)
        return directory / layout
    paths = [directory / f"part-{number}.parquet" for number in range(3)]
    frame[:300].astype({"src": "category"}).to_parquet(paths[0], index=False)
    frame[:0].to_parquet(paths[1], index=False)
    frame[300:].astype({"src": "Int64"}).to_parquet(paths[2], index=False)
    return directory if layout == "directory" else paths


@pytest.mark.parametrize("layout", ["log.csv", "log.csv.gz", "log.parquet", "directory", "files"])
@pytest.mark.parametrize("is_sorted", [True, False])
def test_mapped_events_equal_in_memory_events(layout, is_sorted, tmp_path, monkeypatch):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"src": rng.choice([*map(str, range(30)), None], 1500), "time": rng.integers(0, 200, 1500)})
    frame["dst"], frame["type"], frame["color"] = rng.choice(["a", " b", "'=c"], (3, 1500))
    frame["amount"] = rng.choice([1.5, 2, np.nan], 1500)
    frame = frame.sort_values("time", kind="stable") if is_sorted else frame
    source = write_source(frame, layout, tmp_path)
    events = read_events(source, features=["amount", "color"])
    monkeypatch.undo()
    expected = read_events(source, features=["amount", "color"])
    for name in ("src", "dst", "time", "type"):
        assert is_mapped(getattr(events, name))
        assert not is_mapped(getattr(expected, name))
        np.testing.assert_array_equal(getattr(events, name), getattr(expected, name), strict=True)
    arrays = events.provenance.rows, events.features["amount"].to_numpy(), events.features["color"].array.codes
    assert all(map(is_mapped, arrays))
    pd.testing.assert_frame_equal(events.features, expected.features)
    assert events.nodes.equals(expected.nodes)
    assert (events.schema, events.types, events.left_out) == (expected.schema, expected.types, expected.left_out)
    assert events.locate_row(1000) == expected.locate_row(1000)


@pytest.mark.parametrize(
    ("early_row", "last_row", "first_id", "first_time"),
    [
        ("7.0,8,5", "9.0,8,6", "7", 5),
        ("7.0,8,5", "7.1,8,6", "7.0", 5),
        ("7,8,5", "7,8,5.5", "7", 5 * 10**9),
        ("7,8,01/02/2024", "7,8,13/02/2024", "7", pd.Timestamp("2024-02-01").value),
        ("7,8,01/02/2024", "7,8,02/13/2024", "7", pd.Timestamp("2024-01-02").value),
        ("7,8,2024-01-02", "7,8,13 Feb 2024", "7", pd.Timestamp("2024-01-02").value),
        ("7,8,20240102", "7,8,20240199", "7", 20240102),
    ],
)
def test_last_row_determines_schema_of_first_block(early_row, last_row, first_id, first_time, write_file):
    events = read_events(write_file("src,dst,time\n" + f"{early_row}\n" * 1100 + last_row))
    assert (events.nodes[events.src[0]][1], events.time[0]) == (first_id, first_time)


@pytest.mark.parametrize(("is_sorted", "max_row_bytes"), [(True, 4), (False, 12)])
def test_peak_memory_per_row_is_bounded(is_sorted, max_row_bytes, tmp_path, monkeypatch):
    monkeypatch.setattr(blocks, "BLOCK_ROWS", 1024)
    monkeypatch.setattr(parquet, "BATCH_ROWS", 4096)
    row_count, peaks = 200_000, []
    index = np.arange(row_count)
    time = (index if is_sorted else index[::-1]) + 0.5  # With fractions, no array of zeros is allocated.
    pd.DataFrame({"src": index % 7, "dst": index % 11, "time": time}).to_parquet(tmp_path / "log.parquet")
    append, arrow_bytes = mapped_arrays.ArrayBuilder.append, pa.total_allocated_bytes()

    def record_arrow_bytes(builder, chunk):
        peaks.append(pa.total_allocated_bytes() - arrow_bytes)
        append(builder, chunk)

    monkeypatch.setattr(mapped_arrays.ArrayBuilder, "append", record_arrow_bytes)
    tracemalloc.start()
    try:
        assert len(read_events(tmp_path / "log.parquet")) == row_count
        numpy_peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert max(peaks) < 3 * row_count  # One int32 for each row would exceed it.
    assert numpy_peak < max_row_bytes * row_count


def test_unwritable_temporary_directory_raises(write_file, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "absent"))
    with pytest.raises(GraphtideError, match=r"Cannot write a temporary file.*TMPDIR"):
        read_events(write_file("src,dst,time\n" + "a,b,1\n" * 500))


@pytest.mark.parametrize("scale", [1, 10**9, 10**9 + 7, 2**57])
def test_sort_times_matches_stable_argsort(scale):
    time = np.random.default_rng(0).integers(-60, 60, 500) * scale * (10**7 if 1 < scale < 2**57 else 1) // 10
    ordered, order = sort_times(time)
    assert order.tolist() == np.argsort(time, kind="stable").tolist()
    assert ordered.tolist() == sorted(time)


@pytest.mark.parametrize("time_format", ["%Y-%m-%d %H:%M:%S", "%d.%m.%Y %H:%M:%S"])
@pytest.mark.parametrize("node_types", [["a"], ["a", "b"], ["a", "b", "c"]])
def test_multi_block_file_matches_pandas(time_format, node_types, write_file):
    rng = np.random.default_rng(0)
    ids = [f"n{number}" for number in range(40)] + [None, 'a "b", c', "é"]
    frame = pd.DataFrame({endpoint: rng.choice(ids, 700) for endpoint in ("src", "dst")})
    frame["src_type"], frame["dst_type"], frame["type"] = rng.choice(node_types, (3, 700))
    frame["time"] = pd.to_datetime(rng.integers(0, 200, 700) * 90001, unit="s")
    events = read_events(write_file(frame.to_csv(index=False, date_format=time_format).replace("n7,", " n7 ,")))
    expected = frame.dropna().sort_values("time", kind="stable")
    endpoints = [tuple(node) for node in expected[["src_type", "src", "dst_type", "dst"]].to_numpy().reshape(-1, 2)]
    assert events.nodes.tolist() == list(dict.fromkeys(endpoints))
    assert events.nodes[np.stack([events.src, events.dst], 1).ravel()].tolist() == endpoints
    assert events.time.tolist() == expected["time"].dt.as_unit("ns").astype("int64").tolist()
    assert [events.types[code] for code in events.type] == expected["type"].tolist()
    assert events.left_out == len(frame) - len(expected)
    assert events.locate_row(300).endswith(f"row {expected.index[300] + 2}")
    assert sum(
        array.nbytes for array in (events.src, events.dst, events.time, events.type, events.provenance.rows)
    ) == 24 * len(events)


@pytest.mark.parametrize(
    ("valid", "invalid"), [("7", "soon"), ("2024-01-13", "soon"), ("13.1.2024", "13.1.2024 25:00")]
)
def test_invalid_time_in_later_block_reports_row(valid, invalid, write_file):
    with pytest.raises(InputError, match=f"row 302, column 'time': '{invalid}'"):
        read_events(write_file("src,dst,time\n" + f"a,b,{valid}\n" * 300 + f"a,b,{invalid}\n"))


@pytest.mark.parametrize("row", ['"a"b,c,1', 'a,b,"1'])
def test_unclosed_quote_in_later_block_reports_row(row, write_file):
    with pytest.raises(InputError, match=r"row 902.*double quote"):
        read_events(write_file("src,dst,time\n" + '"a",b,1\n' * 900 + row))


@pytest.mark.parametrize("name", ["log.csv", "log.csv.gz", "log.parquet"])
def test_file_larger_than_memory_raises_with_estimate(name, tmp_path, monkeypatch):
    frame = pd.DataFrame({"src": "a" * 20, "dst": "b" * 20, "time": range(30_000)})
    (frame.to_parquet if name.endswith("parquet") else frame.to_csv)(tmp_path / name)
    monkeypatch.undo()  # Small blocks would be slow.
    monkeypatch.setattr(memory, "NEGLIGIBLE_BYTES", 0)
    monkeypatch.setattr(memory, "get_available_bytes", lambda: 1_000_000)
    with pytest.raises(InputError, match=r"about 3.,000 rows\) needs about [23] MB of memory, but only 1 MB"):
        read_events(tmp_path / name)
    monkeypatch.setattr(mapped_arrays, "MAX_IN_MEMORY_BYTES", 1000)  # The cells then take no memory.
    assert len(read_events(tmp_path / name)) == 30_000


@pytest.mark.parametrize(
    ("membership", "directory", "limit", "usage", "stat"),
    [
        ("0::/box/job", "box", "memory.max", "memory.current", "inactive_file 100"),
        ("4:memory:/unseen", "memory", "memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file 100"),
    ],
)
def test_available_memory_respects_cgroup_limit(
    membership, directory, limit, usage, stat, write_file, tmp_path, monkeypatch
):
    for name, text in {limit: "1000\n", usage: "700\n", "memory.stat": stat}.items():
        write_file(text, f"{directory}/{name}")
    monkeypatch.setattr(memory, "CGROUPS", tmp_path)
    monkeypatch.setattr(memory, "OWN_CGROUPS", write_file(membership, "cgroup"))
    assert memory.get_available_bytes() == 400


@pytest.mark.parametrize("time", ["1.500", "1,500"])
def test_the_decimal_mark_of_times_does_not_depend_on_the_blocks(time):
    short, long = (
        read_events(pd.DataFrame({"src": "a", "dst": "b", "time": [time] * size + ["1,5"]})) for size in (3, 99)
    )
    np.testing.assert_array_equal(np.unique(long.time), np.unique(short.time))


def test_binary_categories_are_decoded_alike_in_every_block():
    ids = pd.Categorical([b"\xff"] + [b"ab"] * blocks.BLOCK_ROWS)
    assert len(np.unique(read_events(pd.DataFrame({"src": ids, "dst": "b", "time": range(len(ids))})).src)) == 2
