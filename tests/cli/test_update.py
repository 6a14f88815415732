from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import graphtide as gt
from graphtide.cli import main

from simulated import FEATURES, build_roads, simulate_contacts, simulate_messages, simulate_people, simulate_sensors

FAST_SETTINGS = {"epochs": 1, "refit": False, "threads": 1}


@pytest.fixture(autouse=True)
def change_to_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run_update(arguments=""):
    return main(f"update model {arguments} --threads 1".split())


def assert_update_is_idempotent(arguments, capsys):
    manifest = Path("model/graphtide.json").read_bytes()
    assert "Nothing changed" not in capsys.readouterr().out
    assert run_update(arguments) == 0
    assert "Nothing changed" in capsys.readouterr().out
    assert Path("model/graphtide.json").read_bytes() == manifest


def test_update_of_a_link_model(capsys):
    log = simulate_messages(400)
    gt.LinkPredictor(**FAST_SETTINGS).fit(log[:300]).save("model")
    log[300:360].to_csv("later.csv", index=False)
    assert run_update("later.csv") == 0
    assert_update_is_idempotent("later.csv", capsys)
    gt.attach("model").observe(log[360:])
    assert run_update() == 0
    assert_update_is_idempotent("", capsys)
    assert gt.load("model").report.incremental_events == 100
    assert run_update("--labels later.csv") == 1


@pytest.mark.parametrize(("flag", "expected_count"), [("", 400), ("--skip-late", 399)])
def test_update_inserts_or_skips_late_events_and_ignores_duplicates(flag, expected_count):
    log = simulate_messages(400)
    gt.LinkPredictor(**FAST_SETTINGS).fit(log[:300].drop(index=260)).save("model")
    log[250:].to_csv("later.csv", index=False)
    assert run_update(f"later.csv {flag}") == 0
    model = gt.load("model")
    assert model.status.events == model.status.trained_events == 299 + model.report.incremental_events == expected_count


def test_update_takes_event_ids_and_a_node_table(capsys):
    log, people = simulate_messages(300).reset_index(), simulate_people()
    gt.LinkPredictor(**FAST_SETTINGS).fit(gt.read_events(log[:250], node_table=people, **FEATURES)).save("model")
    log[250:].to_csv("later.csv", index=False)
    log[299:].assign(price=99).to_csv("corrected.csv", index=False)
    people[:2].assign(age=99).to_csv("people.csv", index=False)
    assert run_update("later.csv --event-id index") == run_update("corrected.csv --event-id index") == 0
    assert "Replaced 1 events" in capsys.readouterr().out
    assert run_update("corrected.csv --event-id index --node-table people.csv") == 0
    out = capsys.readouterr().out
    assert ("Set the features of 2 nodes" in out, "Nothing changed" in out) == (True, False)
    assert gt.load("model").status.events == 300
    assert run_update("--node-table people.csv") == 1
    assert "apply to a table of events" in capsys.readouterr().err


def test_update_of_a_forecaster(capsys):
    readings = simulate_sensors(50)
    gt.NodeRegressor(window=4, **FAST_SETTINGS).fit(gt.read_snapshots(readings[:240], build_roads()), "speed").save(
        "model"
    )
    readings[240:].to_csv("later.csv", index=False)
    assert run_update("later.csv") == 0
    assert_update_is_idempotent("later.csv", capsys)
    assert gt.load("model").predict()["time"].min() > readings["time"].max()
    for flag in ("--skip-late", "--event-id id"):
        assert run_update(f"later.csv {flag}") == 1
        assert f"{flag.split()[0]} does not apply" in capsys.readouterr().err
    assert run_update("later.csv --node-table later.csv") == 1
    assert "trained without node features" in capsys.readouterr().err
    assert run_update() == 1
    assert "give later readings" in capsys.readouterr().err


def test_concurrent_updates_of_a_classifier_lose_nothing(capsys):
    log, labels = simulate_contacts()
    gt.NodeClassifier(**FAST_SETTINGS).fit(gt.read_events(log).snapshots(every="1d"), labels[:21]).save("model")
    for part in range(3):
        labels[30 + 5 * part :][:5].to_csv(f"{part}.csv", index=False)
    with ThreadPoolExecutor(3) as pool:
        assert set(pool.map(run_update, [f"--labels {part}.csv" for part in range(3)])) == {0}
    assert gt.load("model").report.incremental_labels == 15
    assert_update_is_idempotent("--labels 0.csv", capsys)
