"""Saving and loading a link model: its state, mapped files, earlier formats, and the guard against losing events."""

import copy
import shutil
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import safetensors.numpy

import graphtide as gt
from graphtide.links import array_validation
from graphtide.links.inference import online_state
from graphtide.links.models.htgraph.network import HTGraph
from graphtide.storage import files, model_directory
from graphtide.storage.manifest import FORMAT_VERSION, MANIFEST, read_manifest

from live_stream import (
    ALL,
    LAST_TIME,
    LATER,
    PAST,
    SAVED_MODELS,
    assert_equals_backtest,
    assert_same_scores,
    build_event,
    compute_scores,
    edit_json,
    get_data_file,
    recompute_hash,
)

LOST_EVENTS = "observed events that would be lost.*overwrite=True"


def fail_test(*_):
    pytest.fail("This must not be called.")


def test_loading_does_not_replay_the_events(directory, fitted, monkeypatch):
    monkeypatch.setattr(HTGraph, "remember", fail_test)
    at_last_time = compute_scores(gt.load(directory, threads=1), at=LAST_TIME)
    monkeypatch.undo()
    np.testing.assert_array_equal(at_last_time, compute_scores(fitted, at=LAST_TIME))


def test_savepoints_that_were_merged_many_times_are_valid(model, fitted, tmp_path):
    events = [row for minute in range(1, 400) for row in build_event("n2", LAST_TIME + 60 * minute)]
    for row in events:
        model.observe([row])
    model.save(tmp_path)
    loaded, late_event = gt.load(tmp_path, threads=1), build_event("n3", LAST_TIME + 6000)
    loaded.observe(late_event)
    assert_equals_backtest(loaded, fitted, events + late_event)


@pytest.mark.parametrize("settings", [{"statistics": False}, {"tastes": False, "relations": False}, {"model": "mlp"}])
def test_the_saved_state_of_other_settings_rolls_back(tmp_path, monkeypatch, settings):
    monkeypatch.setattr(online_state, "_MIN_SAVEPOINT_SPACING", 8)
    fitted = gt.LinkPredictor(epochs=1, threads=1, **settings).fit(PAST)
    # Without features, some rows are equal, so they need ids.
    model, events = copy.deepcopy(fitted), LATER.assign(key=range(len(LATER)))
    model.observe(events[::2], event_id="key")
    model.save(tmp_path)
    loaded = gt.load(tmp_path, threads=1)
    loaded.observe(events[1::2], event_id="key")
    assert_equals_backtest(loaded, fitted, LATER)


@pytest.fixture
def large_directory(model, tmp_path, monkeypatch):
    """Its events, weights and state count as large files."""
    for module in (files, model_directory):
        monkeypatch.setattr(module, "LARGE_FILE_BYTES", 10_000)
    model.save(tmp_path / "large")
    return tmp_path / "large"


def test_large_files_are_mapped_unverified_and_never_written(large_directory, fitted, monkeypatch):
    def record_name(file, algorithm, file_digest=model_directory.hashlib.file_digest):
        hashed_names.add(Path(file.name).name)
        return file_digest(file, algorithm)

    state_file, hashed_names = get_data_file(large_directory, "state.safetensors"), set()
    saved_bytes = state_file.read_bytes()
    monkeypatch.setattr(model_directory.hashlib, "file_digest", record_name)
    monkeypatch.setattr(array_validation, "check_state", fail_test)
    model = gt.load(large_directory, threads=1)
    assert "settings.json" in hashed_names
    assert state_file.name not in hashed_names
    assert sys.platform != "linux" or str(state_file) in Path("/proc/self/maps").read_text()

    events = pd.concat([LATER, PAST[-50:].assign(dst="n2", price=0)])
    model.observe(events)
    assert state_file.read_bytes() == saved_bytes
    other = gt.load(large_directory, threads=1)
    model.save(large_directory)
    assert_same_scores(other, fitted)  # The files that it maps have been deleted.
    assert_equals_backtest(gt.load(large_directory, threads=1), fitted, events)


def test_large_files_are_verified_in_a_copy(large_directory, fitted, tmp_path):
    copied = shutil.copytree(large_directory, tmp_path / "copy")
    assert not model_directory.is_unmodified(get_data_file(copied, ""))
    assert_same_scores(gt.load(copied, threads=1), fitted)
    for directory in (copied, large_directory):
        with get_data_file(directory, "events.safetensors").open("r+b") as file:
            file.seek(-4, 2)
            file.write(b"\xff" * 4)
        with pytest.raises(gt.ModelFolderError, match=r"events\.safetensors does not match"):
            gt.load(directory)


@pytest.mark.parametrize("name", ["state.safetensors", "nodes.parquet"])
@pytest.mark.parametrize("keeps_stamp", [True, False])
def test_editing_any_file_of_a_large_model_triggers_validation(large_directory, name, keeps_stamp):
    path = get_data_file(large_directory, name)
    if name == "nodes.parquet":
        pd.read_parquet(path)[:5].to_parquet(path)
    else:
        arrays = safetensors.numpy.load(path.read_bytes())
        arrays["neighbor"][0, 0] = 10**6
        path.write_bytes(safetensors.numpy.save(arrays))
    recompute_hash(large_directory, name)
    if not keeps_stamp:
        edit_json(large_directory / MANIFEST, lambda manifest: manifest["stamps"].pop(name))
    with pytest.raises(gt.ModelFolderError, match="is damaged"):
        gt.load(large_directory)


def copy_saved_model(version, tmp_path, kind="links"):
    return shutil.copytree(SAVED_MODELS / f"format-{version}" / kind, tmp_path / f"{kind}-{version}")


@pytest.mark.parametrize("version", [1, 2])
def test_a_migrated_model_accepts_late_events(tmp_path, version):
    directory = copy_saved_model(version, tmp_path)
    original, model = gt.load(directory, threads=1), gt.attach(directory, threads=1)
    events = [row for delay in (-5, 0, 600, 5000) for row in build_event("n2", int(model.status.last_time) - delay)]
    for number, row in enumerate(events):
        assert model.observe([row], id=str(number)).events == 1
        model.recommend("n1")
    assert read_manifest(directory).format_version == FORMAT_VERSION  # An older release must refuse the new journal.
    for _ in range(2):
        for actual in (model, gt.load(directory, threads=1)):
            assert_equals_backtest(actual, original, events)
        assert gt.attach(directory).observe(events[:1], id="0").repeated == ("0",)
        model.save(directory)
    model.forget(events)
    assert_same_scores(model, original)  # So the replayed memory equals the saved one.


@pytest.fixture(scope="module")
def retrained():
    return gt.LinkPredictor(epochs=1, model="mlp").fit(PAST)


@pytest.mark.parametrize("is_in_journal", [True, False])
def test_a_save_that_would_lose_observed_events_needs_overwrite(directory, retrained, tmp_path, is_in_journal):
    from_copy = gt.load(shutil.copytree(directory, tmp_path / "copy"))
    forecaster = gt.load(copy_saved_model(2, tmp_path, "forecasts"))
    model = gt.attach(directory)
    model.observe(LATER)
    if not is_in_journal:
        model.partial_fit()
    from_copy.observe(LATER[1:])
    for other in (copy.deepcopy(retrained), from_copy, forecaster):
        with pytest.raises(gt.ModelFolderError, match=LOST_EVENTS):
            other.save(directory)
    assert gt.load(directory).status.events == len(PAST) + len(LATER)
    copy.deepcopy(retrained).save(directory, overwrite=True)
    assert gt.load(directory).status.events == len(PAST)


def test_a_save_that_loses_no_observed_event_is_allowed(directory, retrained):
    copy.deepcopy(retrained).save(directory)
    gt.attach(directory).observe(ALL)
    model, as_dates = gt.LinkPredictor(epochs=1, model="mlp"), ALL.assign(time=pd.to_datetime(ALL["time"], unit="s"))
    with pytest.raises(gt.ModelFolderError, match=LOST_EVENTS):
        model.check_no_events_are_lost(directory, gt.read_events(as_dates[:-1]))
    model.check_no_events_are_lost(directory, gt.read_events(as_dates))
    model.fit(as_dates[100:]).save(directory)
    assert gt.load(directory).status.events == len(ALL) - 100


def test_undirected_events_are_compared_in_either_orientation(tmp_path):
    model = gt.LinkPredictor(epochs=1, model="mlp").fit(gt.read_events(PAST, undirected=True))
    model.observe(ALL)
    model.save(tmp_path)
    gt.LinkPredictor().check_no_events_are_lost(tmp_path, gt.read_events(ALL, undirected=True))
    with pytest.raises(gt.ModelFolderError, match=LOST_EVENTS):
        gt.LinkPredictor().check_no_events_are_lost(tmp_path, gt.read_events(ALL[:-1], undirected=True))


def test_a_damaged_model_with_observed_events_needs_overwrite(directory, retrained):
    gt.attach(directory).observe(LATER)
    get_data_file(directory, "weights.safetensors").unlink()
    with pytest.raises(gt.ModelFolderError, match=LOST_EVENTS):
        copy.deepcopy(retrained).save(directory)
    copy.deepcopy(retrained).save(directory, overwrite=True)


@pytest.mark.parametrize("observed", ["in the journal", "before the first save", "nothing"])
def test_observed_events_of_format_2_are_not_lost(tmp_path, retrained, observed):
    directory = copy_saved_model(2, tmp_path)
    if observed != "in the journal":
        edit_json(directory / MANIFEST, lambda manifest: manifest.update(journal={}))
    if observed == "before the first save":
        edit_json(get_data_file(directory, "report.json"), lambda report: report.update(events=190))
        recompute_hash(directory, "report.json")
    for other in (copy.deepcopy(retrained), gt.load(copy_saved_model(2, tmp_path, "forecasts"))):
        if observed == "nothing":
            other.save(shutil.copytree(directory, tmp_path / other.KIND))
        else:
            with pytest.raises(gt.ModelFolderError, match=LOST_EVENTS):
                other.save(directory)
