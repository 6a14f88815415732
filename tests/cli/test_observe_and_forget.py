"""`observe`, `forget`, and the protection of observed events from `train`."""

import json
import re
import shutil
from pathlib import Path

import pytest

import graphtide as gt
from graphtide.cli import main

from simulated import FEATURES, simulate_messages, simulate_people, simulate_sensors

LOG = simulate_messages(260).reset_index(names="order")
FAST_FLAGS = "--epochs 1 --threads 1"


@pytest.fixture(scope="module")
def original_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("original")
    events = gt.read_events(LOG[:200], node_table=simulate_people(), **FEATURES)
    gt.LinkPredictor(epochs=1, threads=1).fit(events).save(directory / "model")
    tables = {"first": LOG[:200], "a": LOG[200:230], "b": LOG[230:], "all": LOG, "speeds": simulate_sensors(40)}
    for name, table in tables.items():
        table.to_csv(directory / f"{name}.csv", index=False)
    return directory


@pytest.fixture(autouse=True)
def change_to_copy(original_directory, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(original_directory, tmp_path / "work"))


@pytest.fixture
def run_json(capsys):
    def run_command(arguments):
        assert main(f"{arguments} --json --threads 1".split()) == 0
        return json.loads(capsys.readouterr().out)

    return run_command


def compute_scores():
    return gt.load("model").score(LOG[["src", "dst", "type"]][:20])["score"].tolist()


def test_late_and_overlapping_files_equal_one_ordered_pass(run_json):
    expected = gt.load("model")
    expected.observe(LOG[200:])
    assert run_json("observe model b.csv")["events"] == 30
    result = run_json("observe model all.csv")
    assert (result["events"], result["out_of_order"], result["duplicates"]) == (30, 30, 230)
    assert run_json("observe model all.csv")["repeated"] == result["batches"]
    assert compute_scores() == pytest.approx(expected.score(LOG[["src", "dst", "type"]][:20])["score"], abs=1e-5)


def test_forget_takes_the_batch_id_that_observe_prints(run_json, capsys):
    expected = compute_scores()
    assert main(["observe", "model", "a.csv", "b.csv"]) == 0
    batch_ids = re.findall(r"forget --batch: (\S+)", capsys.readouterr().out)
    assert [run_json(f"forget model --batch {batch_id}")["events"] for batch_id in batch_ids] == [30, 30]
    assert compute_scores() == pytest.approx(expected, abs=1e-5)
    assert run_json("observe model a.csv b.csv --id week")["batches"] == ["week"]
    assert run_json("forget model --batch week")["events"] == 60


def test_event_ids_identify_the_events_to_replace_and_forget(run_json):
    LOG[200:205].assign(price=99).to_csv("corrected.csv", index=False)
    run_json("observe model a.csv --event-id order")
    assert run_json("observe model corrected.csv --event-id order")["replaced"] == 5
    assert run_json("forget model --events a.csv").items() >= {"events": 25, "unmatched": 5}.items()
    assert run_json("forget model --events a.csv --event-id order")["events"] == 5
    assert gt.load("model").status.events == 200


def test_a_new_node_table_is_used_with_a_file_that_was_observed(run_json):
    run_json("observe model a.csv")
    for age in (5, 99):
        simulate_people()[:3].assign(age=age).to_csv("people.csv", index=False)
        result = run_json("observe model a.csv --node-table people.csv")
        assert (result["events"], result["node_features"]) == (0, 3)


def test_forget_nodes_reports_what_remains_in_the_weights(capsys):
    event_count = LOG[:200][["src", "dst"]].isin(["n1", "n2"]).any(axis=1).sum()
    assert main(["forget", "model", "--node", "n1", "n2", "--node-type", "node"]) == 0
    out = capsys.readouterr().out
    assert f"Removed {event_count} events and 2 nodes." in out
    assert "train again" in out
    assert not {"n1", "n2"} & set(gt.load("model").embed()["node"])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("forget model", "exactly one of --events, --node, --batch"),
        ("forget model --node n1 --batch week", "exactly one of"),
        ("forget model --node nobody", "no node 'nobody'"),
        ("forget model --batch week", "'week'"),
        ("forget model --events a.csv", "nothing was removed"),
        ("forget model --node n1 --event-id order", "--event-id applies only with --events"),
        ("forget model --events first.csv --node-type node", "--node-type applies only with --node"),
        ("observe model a.csv --event-id absent", "'absent'"),
        ("observe model a.csv --node-table absent.csv", "absent.csv"),
    ],
)
def test_invalid_input_changes_nothing(capsys, arguments, message):
    manifest = Path("model/graphtide.json").read_bytes()
    assert main(arguments.split()) == 1
    assert message in capsys.readouterr().err
    assert Path("model/graphtide.json").read_bytes() == manifest


@pytest.mark.parametrize(
    "arguments", ["links first.csv", "links a.csv first.csv", "nodes speeds.csv --target speed --window 3"]
)
def test_train_needs_overwrite_to_discard_observed_events(run_json, capsys, arguments):
    run_json("observe model a.csv b.csv")
    manifest, command = Path("model/graphtide.json").read_bytes(), f"train {arguments} -o model {FAST_FLAGS}".split()
    assert main(command) == 1
    err = capsys.readouterr().err
    assert ("--overwrite" in err, "Epoch" in err) == (True, False)
    assert Path("model/graphtide.json").read_bytes() == manifest
    assert main([*command, "--overwrite"]) == 0
    assert Path("model/graphtide.json").read_bytes() != manifest


def test_train_replaces_a_model_whose_observed_events_are_all_in_the_table(run_json):
    run_json("observe model a.csv b.csv")
    assert main(f"train links all.csv -o model {FAST_FLAGS}".split()) == 0
    assert gt.load("model").status.trained_events == 260


def test_an_older_copy_needs_overwrite_to_replace_a_model(run_json):
    run_json("observe model a.csv")
    older = gt.load(shutil.copytree("model", "copy"))
    run_json("observe model b.csv")
    with pytest.raises(gt.GraphtideError, match="overwrite=True"):
        older.save("model")
    assert gt.load("model").status.events == 260
    older.save("model", overwrite=True)
    assert gt.load("model").status.events == 230
