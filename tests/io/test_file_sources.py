"""Compressed files, zip archives, Parquet directories and Arrow sources."""

import bz2
import gzip
import lzma
import zipfile
from compression import zstd

import duckdb
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import pytest

from graphtide import InputError, read_events, read_snapshots
from graphtide.io.compression import estimate_data_bytes
from graphtide.io.writers import write_table

TABLE = pa.table({"src": ["007", "8", "a/b =%"], "dst": ["x", "y", "z"], "time": [1, 2, 3]})
EXPECTED = [("007", "x", 1), ("8", "y", 2), ("a/b =%", "z", 3)]
TEXT = TABLE.to_pandas().to_csv(index=False).encode()
COMPRESSORS = {"gz": gzip, "zst": zstd, "bz2": bz2, "xz": lzma}


def write_zip(path, members):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return path


def write_parts(directory, parts):
    for name, columns in parts.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        pq.write_table(pa.table(columns), directory / name)
    return directory


@pytest.mark.parametrize("suffix", COMPRESSORS)
def test_compressed_text_is_read_and_truncation_raises(suffix, tmp_path, list_events):
    path, compress = tmp_path / f"log.csv.{suffix}", COMPRESSORS[suffix].compress
    path.write_bytes(compress(TEXT[:20]) + compress(TEXT[20:]))
    assert list_events(read_events(path)) == EXPECTED
    assert estimate_data_bytes(path) == len(TEXT)
    for content in (compress(TEXT)[:-9], TEXT):
        path.write_bytes(content)
        with pytest.raises(InputError, match=r"Cannot read .*log\.csv"):
            read_events(path)


@pytest.mark.parametrize("name", ["a.csv", "a.tsv.zst", "a.csv.gz", "a.parquet", "a.parquet.zst", "a.xlsx", "a.arrows"])
def test_written_file_is_read_plain_and_zipped(name, tmp_path, list_events):
    write_table(TABLE.to_pandas(), tmp_path / name)
    members = {"data/": "", f"data/{name}": (tmp_path / name).read_bytes(), f"__MACOSX/data/._{name}": "x"}
    for path in (tmp_path / name, write_zip(tmp_path / "a.zip", members)):
        assert list_events(read_events(path)) == EXPECTED


def test_member_of_an_archive_is_named_by_path(tmp_path, list_events):
    path = write_zip(tmp_path / "ml.zip", {"ml/u.data": "1\t1\t5\t7\n2\t1\t3\t8\n", "log.csv": TEXT + b"a,b,soon\n"})
    for source in (path, path / "absent.csv"):
        with pytest.raises(InputError, match=r"contains 'ml/u.data', 'log.csv'.* as in .*ml.zip/ml/u.data"):
            read_events(source)
    assert read_events(path / "ml/u.data").schema.columns.format == "movielens"
    with pytest.raises(InputError, match=r"ml.zip/log.csv, row 5"):
        read_events(path / "log.csv")


def test_empty_or_truncated_archive_raises(tmp_path):
    with pytest.raises(InputError, match="contains no file"):
        read_events(write_zip(tmp_path / "a.zip", {}))
    path = write_zip(tmp_path / "a.zip", {"a.csv": TEXT})
    path.write_bytes(path.read_bytes()[:-30])
    with pytest.raises(InputError, match=r"Cannot read .*a\.zip"):
        read_events(path)


def test_zipped_dyglib_table_does_not_lose_its_features(tmp_path):
    with pytest.raises(InputError, match="Extract the archive"):
        read_events(write_zip(tmp_path / "a.zip", {"ml_a.csv": ",u,i,ts,label,idx\n0,1,2,3,0,1\n"}))


@pytest.mark.parametrize("writer", ["arrow", "pandas", "polars", "duckdb"])
def test_partition_values_stay_exact_text(writer, tmp_path, list_events):
    table = pa.concat_tables([TABLE, pa.table({"src": [None], "dst": ["w"], "time": [4]}, TABLE.schema)])
    path = tmp_path / "dst=ignored" / "log"
    path.parent.mkdir()
    {
        "arrow": lambda: pq.write_to_dataset(table, path, ["src", "time"]),
        "pandas": lambda: table.to_pandas().to_parquet(path, partition_cols=["src"]),
        "polars": lambda: pl.DataFrame(table).write_parquet(path, partition_by="src"),
        "duckdb": lambda: duckdb.from_arrow(table).write_parquet(str(path), partition_by=["src"]),
    }[writer]()
    events = read_events(path)
    assert (list_events(events), events.left_out) == (EXPECTED, 1)


def test_directory_has_the_union_of_columns_in_natural_file_order(tmp_path, list_events):
    parts = {
        "part-0.parquet": TABLE.slice(0, 0),
        "part-2.snappy.parquet": {"src": [1], "dst": ["x"], "time": [5]},
        "part-10.parquet.gz": {"time": [5], "dst": ["y"], "src": ["03"], "price": [2.5]},
        "sub/000000_0": {"src": [2], "dst": ["x"], "time": [6], "price": [None]},
    }
    for name in ("_SUCCESS", ".part-2.crc", "README.md"):
        (tmp_path / name).write_text("x")
    events = read_events(write_parts(tmp_path, parts), features=["price"])
    assert list_events(events) == [("1", "x", 5), ("03", "y", 5), ("2", "x", 6)]
    assert events.features["price"].fillna(0).tolist() == [0, 2.5, 0]
    assert events.locate_row(1).endswith("part-10.parquet.gz, row 1")


@pytest.mark.parametrize(
    ("name", "message"),
    [("b.csv", "b.csv is not named as"), ("b.parquet", "b.parquet as Parquet"), ("_delta_log", "deleted rows")],
)
def test_directory_with_other_data_raises(name, message, tmp_path):
    (write_parts(tmp_path, {"a.parquet": TABLE}) / name).write_bytes(TEXT)
    with pytest.raises(InputError, match=message):
        read_events(tmp_path)


def test_readings_are_partitioned_by_node_and_date(tmp_path):
    parts = {f"node={node}/date=2024-01-0{day}/0.parquet": {"speed": [day]} for node in ("01", "02") for day in (1, 2)}
    snapshots = read_snapshots(write_parts(tmp_path, parts), {"src": ["01"], "dst": ["02"]})
    assert (len(snapshots), snapshots.nodes.get_level_values("id").tolist()) == (2, ["01", "02"])


ARROW_SOURCES = {
    "dataset": lambda: ds.dataset(TABLE),
    "filtered dataset": lambda: ds.dataset(pa.concat_tables([TABLE, TABLE.set_column(2, "time", [[7, 8, 9]])])).filter(
        ds.field("time") < 4
    ),
    "scanner": lambda: ds.dataset(TABLE).scanner(),
    "reader": TABLE.to_reader,
    "batches": lambda: TABLE.to_batches(1),
    "lazy frame": lambda: pl.DataFrame(TABLE).lazy().group_by("src").first(),
    "duckdb relation": lambda: duckdb.connect().from_arrow(TABLE).order("time DESC"),
    "duckdb result": lambda: duckdb.connect().register("log", TABLE).execute("SELECT * FROM log"),
}


@pytest.mark.filterwarnings("ignore:Arrow output on a DB-API result")
@pytest.mark.parametrize("name", ARROW_SOURCES)
def test_arrow_source_is_read(name, list_events):
    assert list_events(read_events(ARROW_SOURCES[name]())) == EXPECTED


def test_duckdb_types_are_read(list_events):
    uuid = "00000000-0000-0000-0000-000000000041"
    sql = f"SELECT '{uuid}'::UUID src, {10**25}::HUGEINT dst, 5::DECIMAL(9, 2) AS time, 1.5 price"
    events = read_events(duckdb.sql(sql), features=["price"])
    assert list_events(events) == [(uuid, str(10**25), 5)]
    assert events.features["price"].tolist() == [1.5]


def test_adjacency_matrix_is_read_from_a_stream():
    readings = {"node": ["a", "b"] * 2, "time": [1, 1, 2, 2], "speed": [1, 2, 3, 4]}
    matrix = pa.table({"a": [0, 0], "b": [2, 0]})
    expected = read_snapshots(readings, matrix)
    assert repr(read_snapshots(readings, matrix.to_reader())) == repr(expected)


def test_failing_lazy_query_raises():
    with pytest.raises(InputError, match=r"(?s)LazyFrame.*absent"):
        read_events(pl.DataFrame(TABLE).lazy().select("absent"))


@pytest.mark.parametrize("method", ["write_ipc", "write_ipc_stream"])
def test_ipc_file_is_read(method, tmp_path, list_events):
    path = tmp_path / "log.feather"
    getattr(pl.DataFrame(TABLE), method)(path, compression="zstd")
    assert list_events(read_events(path)) == EXPECTED
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(InputError, match="as Arrow IPC"):
        read_events(path)
    write_table(TABLE.to_pandas(), path)
    assert pd.read_feather(path).equals(TABLE.to_pandas())
