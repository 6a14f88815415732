"""`forget` removes events from the state and from every file."""

import errno
import os

import pandas as pd
import pytest

import graphtide as gt

from live_stream import LAST_TIME, LATER, PAST, assert_equals_backtest, assert_same_scores, build_event
from simulated import FEATURES, simulate_messages, simulate_people

PRIVATE_ID = "ada@example.org"


def find_files_containing(directory, text):
    """Parquet is compressed, so it is also searched decoded."""
    return [
        path.name
        for path in directory.rglob("*")
        if path.is_file()
        and (
            text.encode() in path.read_bytes() or (path.suffix == ".parquet" and text in pd.read_parquet(path).to_csv())
        )
    ]


def test_forgotten_events_leave_the_state_of_the_others(model, fitted):
    model.observe(LATER)
    model.recommend("n1")
    result = model.forget(pd.concat([LATER[::7], pd.DataFrame(build_event("unknown"))]))
    assert (result.events, result.trained_events, result.unmatched) == (len(LATER[::7]), 0, 1)
    assert_equals_backtest(model, fitted, LATER.drop(LATER.index[::7]))


def test_each_row_removes_one_of_several_equal_events(model):
    model.observe(build_event() * 3)
    assert model.forget(build_event() * 2).events == 2
    assert model.status.events == len(PAST) + 1


def test_an_event_id_identifies_the_event_whatever_its_other_values(model, fitted):
    model.observe(build_event("n2", key="a") + build_event("n3", key="b"), event_id="key")
    assert model.forget(build_event("n3", key="a"), event_id="key").events == 1
    assert_equals_backtest(model, fitted, build_event("n3"))


def test_trained_events_are_reported_and_can_be_observed_again(model, fitted):
    result = model.forget(PAST[100:110])
    assert (result.trained_events, model.status.trained_events) == (10, len(PAST) - 10)
    assert "train again" in str(result)
    assert model.observe(PAST).events == 10
    assert_same_scores(model, fitted)


def test_a_forgotten_batch_takes_its_nodes_and_frees_its_id(directory, fitted):
    model = gt.attach(directory, threads=1)
    model.observe(LATER, id="wrong file")
    assert "journal" in find_files_containing(directory, "newcomer")
    result = model.forget(batch="wrong file")
    assert (result.events, result.nodes) == (len(LATER), 2)
    assert find_files_containing(directory, "newcomer") == find_files_containing(directory, "wrong file") == []
    for actual in (model, gt.load(directory, threads=1)):
        assert actual.status == fitted.status
        assert_same_scores(actual, fitted)
    assert model.observe(LATER[:5], id="wrong file").events == 5


@pytest.mark.parametrize("model_name", ["htgraph", "mlp"])
def test_a_forgotten_node_is_in_no_file_and_no_result(tmp_path, model_name):
    training, later, people = (table.replace("n4", PRIVATE_ID) for table in (PAST, LATER, simulate_people()))
    events = gt.read_events(training, node_table=people, **FEATURES)
    gt.LinkPredictor(epochs=1, model=model_name).fit(events).save(tmp_path)
    model, follower = gt.attach(tmp_path), gt.attach(tmp_path)
    model.observe(later, id="later")
    assert "nodes.parquet" in find_files_containing(tmp_path, PRIVATE_ID)
    result = model.forget(node=[PRIVATE_ID, "unknown"])
    expected_count = (pd.concat([training, later])[["src", "dst"]] == PRIVATE_ID).any(axis=1).sum()
    assert (result.events, result.nodes, result.unmatched) == (expected_count, 1, 1)
    assert find_files_containing(tmp_path, PRIVATE_ID) == []
    assert model.observe(later, id="later").repeated
    model.partial_fit()
    for actual in (model, follower, gt.load(tmp_path)):
        results = {*actual.embed()["node"], *actual.recommend(k=99)[["src", "dst"]].to_numpy().ravel()}
        assert len(results) == actual.status.nodes == 26
        assert PRIVATE_ID not in results
        forgotten, unknown = actual.embed([PRIVATE_ID, "unknown"]).drop(columns="node").to_numpy(float)
        assert forgotten == pytest.approx(unknown, abs=1e-6)
    assert model.observe(build_event(PRIVATE_ID)).new_nodes == 1
    assert gt.load(tmp_path).status.nodes == 27


def test_an_id_of_several_node_types_needs_a_node_type():
    frame = simulate_messages(200, node_count=9)
    model = gt.LinkPredictor(epochs=1, model="mlp").fit(gt.read_events(frame, src_type="user", dst_type="item"))
    with pytest.raises(gt.InputError, match="Give node_type"):
        model.forget(node="n1")
    assert model.forget(node="n1", node_type="item").events == (frame["dst"] == "n1").sum()
    assert model.embed("n1")["type"].tolist() == ["user"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "exactly one"),
        ({"node": "n1", "batch": "a"}, "exactly one"),
        ({"node": "unknown"}, "no node 'unknown'"),
        ({"batch": "unknown"}, "batch 'unknown'"),
        ({"events": build_event(time=LAST_TIME + 1)}, "None of these rows"),
        ({"events": PAST}, "every event"),
    ],
)
def test_an_invalid_request_removes_nothing(model, fitted, arguments, message):
    with pytest.raises(gt.InputError, match=message):
        model.forget(**arguments)
    assert model.status == fitted.status


def test_a_failed_save_removes_nothing(directory, fitted, monkeypatch):
    def raise_disk_full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    model = gt.attach(directory, threads=1)
    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", raise_disk_full)
        with pytest.raises(gt.ModelFolderError, match="free space"):
            model.forget(node="n1")
    for actual in (model, gt.load(directory, threads=1)):
        assert actual.status == fitted.status
        assert_same_scores(actual, fitted)
