"""Queries, directories and archives as table arguments, and spreadsheet output."""

import json
import shlex
import shutil
import sqlite3
import zipfile
from contextlib import closing
from pathlib import Path

import adbc_driver_postgresql.dbapi
import pandas as pd
import pyarrow as pa
import pytest

import graphtide as gt
from graphtide.cli import main

from simulated import build_roads, simulate_messages, simulate_sensors

LOG = simulate_messages(260)[["src", "dst", "time"]].astype({"src": str, "dst": str}).reset_index(names="id")
FORMULA = "=1+1"
LOG[["src", "dst"]] = LOG[["src", "dst"]].replace(LOG["src"][0], FORMULA)
DATABASE = "sqlite:///shop.db"


@pytest.fixture(scope="module")
def original_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("original")
    gt.LinkPredictor(epochs=1, threads=1).fit(LOG[:200]).save(directory / "model")
    with closing(sqlite3.connect(directory / "shop.db")) as connection:
        for name, table in {"events": LOG, "speeds": simulate_sensors(40), "roads": build_roads()}.items():
            table.to_sql(name, connection, index=False)
    return directory


@pytest.fixture(autouse=True)
def change_to_copy(original_directory, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(original_directory, tmp_path / "work"))


@pytest.fixture
def observe_tables(capsys):
    def observe_tables(*arguments):
        assert main(["observe", "model", *arguments, "--json", "--threads", "1"]) == 0
        return json.loads(capsys.readouterr().out)

    return observe_tables


def test_batch_id_of_a_query_follows_its_result(observe_tables, capsys):
    query = f"{DATABASE}#SELECT * FROM events WHERE id >= 200"
    first = observe_tables(f"{query} AND id < 230")
    repeated = observe_tables(f"{query} AND id <= 229")
    grown = observe_tables(query)
    assert [result["events"] for result in (first, repeated, grown)] == [30, 0, 30]
    assert first["batches"] == repeated["batches"] != grown["batches"]
    assert main(["forget", "model", "--batch", *grown["batches"]]) == 0
    assert main(["forget", "model", "--events", f"{query} AND id < 210"]) == 0
    assert gt.load("model").status.events == 220


def test_growing_directory_is_observed_once(observe_tables):
    LOG[200:230].to_parquet("log", partition_cols=["src"])
    first = observe_tables("log")
    Path("log/_SUCCESS").touch()
    assert observe_tables(str(Path("log").rename("moved")))["batches"] == first["batches"]
    LOG[230:].to_parquet("moved", partition_cols=["src"])
    assert (first["events"], observe_tables("moved")["events"]) == (30, 30)


def test_members_of_an_archive_are_separate_batches(observe_tables):
    with zipfile.ZipFile("log.zip", "w") as archive:
        archive.writestr("a.csv", LOG[200:230].to_csv())
        archive.writestr("b.csv", LOG[230:].to_csv())
    assert [observe_tables(f"log.zip/{name}.csv")["events"] for name in "aba"] == [30, 30, 0]


@pytest.mark.parametrize("name", ["top.csv", "top.xlsx"])
def test_output_with_a_formula_id_is_read_back(name):
    nodes = f"{DATABASE}#SELECT '{FORMULA}' AS node"
    candidates = f"{DATABASE}#SELECT DISTINCT dst AS node FROM events WHERE id < 200"
    assert main(["recommend", "model", "--nodes-from", nodes, "--candidates", candidates, "-o", name]) == 0
    assert main(["embed", "model", FORMULA, "-o", "embedding.csv"]) == 0
    assert pd.read_csv("embedding.csv")["node"].tolist() == [f"'{FORMULA}"]
    assert main(["embed", "model", "--nodes-from", "embedding.csv", "-o", name]) == 0
    assert main(["embed", "model", "--nodes-from", name, "-o", "embedding.parquet"]) == 0
    assert pd.read_parquet("embedding.parquet")["node"].tolist() == [FORMULA]


def test_node_model_is_trained_on_queries():
    speeds, roads = (f"{DATABASE}#SELECT * FROM {name}" for name in ("speeds", "roads"))
    flags = ["--target", "speed", "--window", "4", "--epochs", "1", "--threads", "1", "-o", "traffic"]
    assert main(["train", "nodes", speeds, "--edges", roads, *flags]) == 0
    assert main(["predict", "traffic", speeds, "-o", "next.feather"]) == 0
    assert len(pd.read_feather("next.feather")) == simulate_sensors(40)["node"].nunique()


def test_suggested_command_keeps_the_query(capsys):
    query = f"{DATABASE}#SELECT * FROM events WHERE src != 'a//b/./c'"
    assert main(["inspect", query, "--json"]) == 0
    assert query in shlex.split(json.loads(capsys.readouterr().out)["next"][0]["command"])


def test_output_cannot_replace_a_database_or_join_a_directory(capsys):
    LOG.to_parquet("log", partition_cols=["src"])
    for source, output, message in (
        (f"{DATABASE}#SELECT * FROM events", "shop.db", "also an input"),
        ("log", "log/scores.parquet", "input directory"),
        ("log", "scores.xlsx.gz", "only CSV"),
    ):
        assert main(["score", "model", source, "-o", output]) == 1
        assert message in capsys.readouterr().err


def test_password_is_neither_printed_nor_saved(postgresql_url, capfd):
    with adbc_driver_postgresql.dbapi.connect(postgresql_url, autocommit=True) as database, database.cursor() as cursor:
        cursor.adbc_ingest("messages", pa.table(LOG), mode="replace")
    query = f"{postgresql_url}#SELECT * FROM messages"
    for arguments, exit_code in (
        (["inspect", query], 0),
        (["train", "links", f"{query} WHERE id < 200", "-o", "other", "--epochs", "1", "--threads", "1"], 0),
        (["observe", "other", query, "--event-id", "id"], 0),
        (["report", "other", "-o", "other/report.html"], 0),
        (["observe", "other", f"{query}_absent"], 1),
        (["observe", "other", query.replace("%2Fpw", "/pw")], 1),
        (["embed", "other", "--nodes-from", query.replace("%2Fpw", "/pw")], 1),
        (["observe", query, "other"], 1),
        (["score", "other", "log.csv", query], 2),
        (["embed", "other", "-o", query], 1),
        ([query], 2),
    ):
        assert main(arguments) == exit_code, arguments
        assert "s3cret" not in "".join(capfd.readouterr()), arguments
    assert gt.load("other").status.events == 260
    assert not any(b"s3cret" in path.read_bytes() for path in Path("other").rglob("*") if path.is_file())
