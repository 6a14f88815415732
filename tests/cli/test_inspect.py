import json
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import graphtide as gt
from graphtide.cli import main

from simulated import simulate_messages, simulate_sensors


@pytest.fixture
def run_inspect(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def parse_output(*arguments):
        assert main(["inspect", *arguments, "--json"]) == 0
        return json.loads(capsys.readouterr().out)

    return parse_output


def run_suggestion(command):
    """Split `command` with a real shell, and run it."""
    script = f"graphtide() {{ printf '%s\\0' \"$@\"; }}; {command}"
    arguments = subprocess.run(["bash", "-c", script], capture_output=True, check=True).stdout.decode().split("\0")[:-1]
    assert main([*arguments, "--epochs", "1", "--threads", "1"]) == 0


def test_stream_statistics(run_inspect):
    rows = ["a,b,0,x", "a,b,0,x", "b,a,1,y", "a,c,2,x", "a,b,2,x", "b,c,4,x", "c,a,5,x", "a,b,6,x", "d,a,7,x"]
    Path("log.csv").write_text("\n".join(["src,dst,time,type", *rows, ",a,8,x", "a,c,9,y"]))
    summary = run_inspect("log.csv")
    assert summary["columns"][0] == {"name": "src", "role": "source", "examples": ["a", "b", "c"]}
    assert summary["stream"] == {
        **{"events": 10, "nodes": 4, "left_out": 1, "node_types": {"node": 4}, "event_types": {"x": 8, "y": 2}},
        **{"first_time": "0", "last_time": "9", "times": "whole numbers", "ties": 0.4, "repeats": 0.4},
        **{"new_nodes": pytest.approx(1 / 3), "activity": [2, 1, 2, 0, 1, 1, 1, 1, 0, 1]},
    }
    assert summary["memory"]["training_bytes"] > 0


def test_unused_low_cardinality_column_is_suggested_as_the_event_type(run_inspect):
    simulate_messages(200).drop(columns="channel").rename(columns={"type": "action"}).to_csv("log.csv", index=False)
    assert len(run_inspect("log.csv", "--type", "action")["next"]) == 1
    _, with_event_type = run_inspect("log.csv")["next"]
    run_suggestion(with_event_type["command"])
    assert len(gt.load("model").report.test.by_relation) > 1


def test_suggested_command_quotes_names_and_output_has_no_control_characters(run_inspect, capsys):
    names = {"src": "-who's $(id)", "dst": "\x1b[2Jwhom", "time": "None", "price": "-a, b", "channel": "[kg]"}
    path = "-a\x1b'b $HOME.csv"
    simulate_messages(100).replace({"call": "\x1b]0;x\x07", "mail": "\x9b2J"}).rename(columns=names).to_csv(
        path, index=False
    )
    flags = [f"--{role}={names[role]}" for role in ("src", "dst", "time")]
    arguments = [f"./{path}", *flags, "--features=-a, b", "--features=[kg]"]
    summary = run_inspect(*arguments)
    assert "ids in common" in summary["problem"]
    same_node_type, _ = (suggestion["command"] for suggestion in summary["next"])
    run_suggestion(same_node_type)
    assert gt.load("model").status.nodes == 25
    assert "'-a, b' (numeric), '[kg]' (categorical)" in capsys.readouterr().err
    for extra_flags in ([], ["--json"], ["--src-type=\x1b", "--dst-type=b"]):
        assert main(["inspect", *arguments, *extra_flags]) == 0
        assert capsys.readouterr().out.replace("\n", "").isprintable()


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_unrecognized_columns_are_listed_with_the_flags_that_map_them(run_inspect, suffix):
    log = simulate_messages(100).rename(columns={"src": "buyer", "dst": "thing", "time": "when"})
    getattr(log.assign(thing="a " + log["thing"]), f"to_{suffix}")(f"log.{suffix}", index=False)
    summary = run_inspect(f"log.{suffix}")
    assert [column["role"] for column in summary["columns"]] == [None, None, None, "event type", None, None]
    assert summary["columns"][0]["examples"] == log["buyer"].unique()[:3].tolist()
    command = summary["next"][0]["command"].replace("COLUMN", "buyer", 1).replace("COLUMN", "thing")
    assert run_inspect(*shlex.split(command)[2:])["stream"]["node_types"].keys() == {"buyer", "thing"}


@pytest.mark.parametrize("layout", ["long", "by node", "by date", "npz"])
def test_readings_suggest_train_nodes(run_inspect, layout):
    readings, path = simulate_sensors(60, node_count=10), "speeds.npz" if layout == "npz" else "speeds.csv"
    wide = readings.pivot(index="time", columns="node", values="speed")
    if layout == "npz":
        np.savez(path, data=wide.to_numpy())
    else:
        {"long": readings.set_index("time"), "by node": wide, "by date": wide.T}[layout].to_csv(path)
    (suggestion,) = run_inspect(path)["next"]
    run_suggestion(suggestion["command"])
    assert len(gt.load("model").predict()) == 10


def test_invalid_row_is_reported_after_the_columns(run_inspect, capsys):
    Path("log.csv").write_text("src,dst,time\na,b,1\na,b,soon\n")
    assert main(["inspect", "log.csv"]) == 1
    out, err = capsys.readouterr()
    assert "destination" in out
    assert "row 3" in err


def test_neither_torch_nor_numba_is_imported(run_inspect):
    simulate_messages(100).to_csv("log.csv", index=False)
    script = "import sys; from graphtide.cli import main; main(['inspect', 'log.csv']); print(*sys.modules)"
    stdout = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert "graphtide train links log.csv -o model" in stdout
    assert not {"torch", "numba"} & set(stdout.split())
