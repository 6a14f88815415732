"""A damaged or edited model is refused on loading. The kernels check no bounds, so nothing may reach them unchecked."""

import copy
import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import safetensors.numpy

import graphtide as gt
from graphtide.cli import main
from graphtide.links.features.decayed_counts import COUNT_RECORD
from graphtide.storage import write_ahead_log
from graphtide.storage.manifest import FORMAT_VERSION, MANIFEST, read_manifest

from live_stream import PAST, SAVED_MODELS, build_event, edit_json, get_data_file, recompute_hash

NODE_COUNT = 27
FILES = [
    *(f"{name}.json" for name in ("settings", "encoding", "report", "batches", "pair_features", "ranker")),
    *(f"{name}.safetensors" for name in ("weights", "events", "state", "node_features", "ranker")),
    "nodes.parquet",
]
DAMAGE = {
    "truncated": lambda path: path.write_bytes(path.read_bytes()[:-9]),
    "emptied": lambda path: path.write_bytes(b""),
    "edited": lambda path: path.write_bytes(b"\xff" * 9 + path.read_bytes()[9:]),
    "missing": Path.unlink,
}


@pytest.fixture(scope="module")
def template(fitted, tmp_path_factory):
    copy.deepcopy(fitted).save(path := tmp_path_factory.mktemp("template"))
    gt.attach(path).observe(build_event(), id="first")
    assert sorted(read_manifest(path).files) == sorted(FILES)
    assert gt.load(path).status.nodes == NODE_COUNT + 1
    return path


@pytest.fixture
def directory(template, tmp_path):
    """With one event in its write-ahead log."""
    return shutil.copytree(template, tmp_path / "model")


def assert_refused(directory, message="is damaged.*Restore the directory"):
    for open_model in (gt.load, gt.attach):
        with pytest.raises(gt.ModelFolderError, match=message):
            open_model(directory)


def edit_arrays(directory, name, changes):
    """`changes` has a function for each array to edit or add. A result of None removes the array."""
    path = get_data_file(directory, f"{name}.safetensors")
    arrays = safetensors.numpy.load(path.read_bytes())
    arrays |= {key: change(arrays.get(key)) for key, change in changes.items()}
    path.write_bytes(safetensors.numpy.save({key: array.copy() for key, array in arrays.items() if array is not None}))
    recompute_hash(directory, path.name)


def set_element(value, index=-1):
    def change(array):
        array = array.copy()
        array.flat[index] = value
        return array

    return change


def set_count_field(field, value):
    def change(array):
        array = array.copy()
        array.view(COUNT_RECORD)[field][array.view(COUNT_RECORD)["last_relation"] != 0] = value
        return array

    return change


def fill_count_table(array):
    array = array.copy()
    array.view(COUNT_RECORD)["last_relation"] = 1
    return array


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize("name", [*FILES, "journal"])
def test_a_damaged_file_is_named(directory, name, damage):
    DAMAGE[damage](get_data_file(directory, name))
    assert_refused(directory, f"is damaged: .*{name}")


@pytest.mark.parametrize("damage", ["truncated", "missing"])
def test_nothing_is_acknowledged_into_a_damaged_write_ahead_log(directory, damage):
    model = gt.attach(directory)
    DAMAGE[damage](get_data_file(directory, "journal"))
    with pytest.raises(gt.ModelFolderError, match="journal"):
        model.observe(build_event("other"))
    model.save(directory)  # It still has the logged event.
    assert gt.load(directory).status.events == len(PAST) + 1


def test_a_torn_record_is_ignored(directory):
    with get_data_file(directory, "journal").open("ab") as file:
        file.write(b"half of a rec")
    gt.attach(directory).observe(build_event("other"))
    assert gt.load(directory).status.events == len(PAST) + 2


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda manifest: manifest.update(format_version=FORMAT_VERSION + 1), "newer format.*Upgrade"),
        (lambda manifest: manifest.pop("journal"), "is damaged"),
        (lambda manifest: manifest["journal"].update(size=0), "journal"),
        (lambda manifest: manifest["journal"].update(size=10**30), "journal"),
    ],
)
def test_an_edited_manifest_is_refused(directory, change, message):
    edit_json(directory / MANIFEST, change)
    assert_refused(directory, message)


@pytest.mark.parametrize("name", FILES)
def test_an_undecodable_file_is_refused(directory, name, capsys):
    DAMAGE["truncated"](get_data_file(directory, name))
    recompute_hash(directory, name)
    assert main(["recommend", str(directory)]) == 1
    assert "is damaged" in capsys.readouterr().err


@pytest.mark.parametrize("kind", ["forecasts", "classes"])
def test_an_undecodable_file_of_a_node_model_is_refused(tmp_path, kind):
    directory = shutil.copytree(SAVED_MODELS / "format-1" / kind, tmp_path / kind)
    DAMAGE["truncated"](get_data_file(directory, "snapshots.safetensors"))
    recompute_hash(directory, "snapshots.safetensors")
    with pytest.raises(gt.ModelFolderError, match="is damaged"):
        gt.load(directory)


EVENT_EDITS = [
    ("src", set_element(NODE_COUNT + 1)),
    ("src", set_element(2**31 - 1)),
    ("dst", set_element(-1)),
    ("dst", lambda array: array[:-1]),
    ("dst", lambda array: array.astype(np.float32)),
    ("relation", set_element(2)),
    ("time", set_element(-(2**63))),
    ("time", set_element(2**63 - 1)),
    ("numbers", set_element(np.nan)),
    ("numbers", lambda array: array[:, :1].copy()),
    ("categories", set_element(3)),
    ("event_id", lambda _: np.zeros(7, np.int64)),
]
STATE_EDITS = [
    ("neighbor", set_element(NODE_COUNT, 0)),
    ("neighbor", set_element(-2, 0)),
    ("neighbor", set_element(2**31 - 1, 0)),
    ("neighbor", set_element(0)),
    ("neighbor", lambda array: array[:, :-1]),
    ("half_edge", set_element(2 * len(PAST), 0)),
    ("half_edge", set_element(-2, 0)),
    ("half_edge", lambda array: array.astype(np.int64)),
    ("previous", set_element(2 * len(PAST))),
    ("previous", set_element(-2)),
    ("previous", set_element(5, 5)),
    ("previous", lambda array: array[:-2]),
    ("count_records", fill_count_table),
    ("count_records", set_count_field("last_relation", 3)),
    ("count_records", set_count_field("counts", np.nan)),
    ("count_records", lambda array: array[:0]),
    ("used_rows", set_element(0)),
    ("used_rows", lambda array: array[:0]),
    ("active_node_count", lambda array: array[:0]),
    ("committed", set_element(len(PAST) + 1)),
    ("committed", lambda array: array[:0]),
    *(
        (name, lambda array: array[:3])
        for name in ("words", "popcount", "arrival_time", "arrival_rank", "embeddings", "factors", "memory")
    ),
    ("embeddings", lambda array: array[:, :1]),
    ("embeddings", set_element(np.inf)),
    ("factors", set_element(np.inf)),
    ("memory", set_element(np.inf)),
    ("positions", set_element(-1)),
    ("positions", set_element(0)),
    ("positions", set_element(len(PAST) + 1)),
    ("positions", set_element(len(PAST), 0)),
    ("positions", lambda array: array.astype(float)),
    ("savepoint.1.neighbor.values", set_element(NODE_COUNT, 0)),
    ("savepoint.1.half_edge.values", set_element(2 * len(PAST) - 20, 0)),
    ("savepoint.1.half_edge.rows", lambda array: array * 0),
    ("savepoint.1.words.rows", set_element(10**6)),
    ("savepoint.1.words.rows", lambda _: None),
    ("savepoint.1.memory.rows", set_element(-1)),
    ("savepoint.1.memory.values", lambda array: array[:, :1]),
    ("savepoint.1.count_records", set_count_field("src", 10**6)),
    ("savepoint.1.count_records", set_count_field("last_relation", -1)),
]


@pytest.mark.parametrize(
    ("name", "key", "change"),
    [
        *(("events", *edit) for edit in EVENT_EDITS),
        *(("state", *edit) for edit in STATE_EDITS),
        ("events", "time", set_element(0)),
        ("events", "batch_number", set_element(1)),
        ("node_features", "categories", set_element(-1)),
        ("node_features", "numbers", lambda array: array[:3]),
        ("weights", "head.relation", set_element(np.nan)),
        ("weights", "head.relation", lambda array: array.ravel()[:0]),
    ],
)
def test_an_edited_array_is_refused(directory, name, key, change):
    edit_arrays(directory, name, {key: change})
    assert_refused(directory)


def test_a_savepoint_cannot_restore_another_array(directory):
    changes = {"rows": lambda _: np.array([0]), "values": lambda _: np.array([10**9], np.int32)}
    edit_arrays(directory, "state", {f"savepoint.1.previous.{key}": change for key, change in changes.items()})
    assert_refused(directory)


@pytest.mark.parametrize("change", [lambda array: array[:1], set_element(np.inf)])
def test_an_edited_memory_of_format_2_is_refused(tmp_path, change):
    directory = shutil.copytree(SAVED_MODELS / "format-2/links", tmp_path / "model")
    edit_arrays(directory, "memory", {"after": change})
    assert_refused(directory)


@pytest.mark.parametrize(
    ("name", "fields"),
    [
        ("encoding", {"block_size": 0}),
        ("encoding", {"shortest_gap": -1}),
        ("encoding", {"span": [0, -5]}),
        ("encoding", {"relations": [["node", "call", "node"]]}),
        ("encoding", {"relations": [["node", "call", "node"], ["node", "mail", "planet"]]}),
        ("settings", {"width": 8}),
        ("settings", {"neighbors": [0]}),
        ("settings", {"neighbors": [50, 50]}),
        ("batches", {"trained_events": 999}),
        ("batches", {"last_batch_number": -1}),
        ("batches", {"last_batch_number": 2**31}),
        ("batches", {"by_id": {"a": 1}}),
    ],
)
def test_an_edited_json_file_is_refused(directory, name, fields):
    edit_json(get_data_file(directory, f"{name}.json"), lambda content: content.update(fields))
    recompute_hash(directory, f"{name}.json")
    assert_refused(directory)


@pytest.mark.parametrize(
    "change",
    [
        lambda nodes: nodes[:5],
        lambda nodes: nodes.assign(type="planet"),
        lambda nodes: nodes.assign(type=None, id=""),
        lambda nodes: nodes.assign(id="same"),
        lambda nodes: nodes.assign(id=range(len(nodes))),
        lambda nodes: nodes.drop(columns="id"),
    ],
)
def test_edited_nodes_are_refused(directory, change):
    path = get_data_file(directory, "nodes.parquet")
    change(pd.read_parquet(path)).to_parquet(path)
    recompute_hash(directory, path.name)
    assert_refused(directory)


def set_header(node_types=(), node_ids=(), **fields):
    text = json.dumps({"node_types": node_types, "node_ids": node_ids} | fields)
    return lambda _: np.frombuffer(text.encode(), np.uint8)


def append_edited_record(directory, key, change):
    manifest = read_manifest(directory)
    arrays = safetensors.numpy.load(write_ahead_log.read_records(directory, manifest)[0])
    arrays["label"] = set_header()(None)
    write_ahead_log.append_record(directory, manifest, safetensors.numpy.save(arrays | {key: change(arrays.get(key))}))


def test_a_valid_appended_record_is_accepted(directory):
    append_edited_record(directory, "src", set_element(NODE_COUNT))
    assert gt.load(directory).status.events == len(PAST) + 2


@pytest.mark.parametrize(
    ("key", "change"),
    [
        *EVENT_EDITS,
        ("label", set_header([0], ["n1"])),
        ("label", set_header([7], ["x"])),
        ("label", set_header([-1], [""])),
        ("label", set_header([], ["x"])),
        ("label", set_header(relations=[["node", "fax", "planet"]])),
        ("label", lambda array: array[:-1]),
        ("nodes", lambda _: np.zeros(1, np.int32)),
    ],
)
def test_an_edited_record_is_refused(directory, key, change):
    follower = gt.attach(directory)
    append_edited_record(directory, key, change)
    assert_refused(directory)
    with pytest.raises(gt.ModelFolderError, match="is damaged"):
        follower.recommend("n1")
