"""An attached model keeps every acknowledged event exactly once, under crashes, concurrency and failed writes."""

import errno
import itertools
import json
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from threading import Event

import pytest

import graphtide as gt
from graphtide.errors import NoNewDataError
from graphtide.links import attached, predictor
from graphtide.storage.manifest import read_manifest
from graphtide.storage.model_directory import is_out_of_space

from live_stream import (
    LAST_TIME,
    LATER,
    PAST,
    SAVED_MODELS,
    assert_equals_backtest,
    assert_same_scores,
    build_event,
    compute_scores,
)

TIMEOUT_SECONDS = 60
requires_fork = pytest.mark.skipif(sys.platform != "linux", reason="Forks a process that has loaded torch.")


@pytest.fixture
def save_after_each_batch(monkeypatch):
    monkeypatch.setattr(attached, "_MIN_LOG_BYTES", 0)
    monkeypatch.setattr(attached, "_LOG_FRACTION", 0)


def run_writer_processes(tmp_path, *arguments):
    directory = shutil.copytree(SAVED_MODELS / "format-1/links", tmp_path / "model")
    command = [sys.executable, Path(__file__).with_name("killing.py"), directory, *arguments]
    environment = os.environ | {"OMP_NUM_THREADS": "1", "CUDA_VISIBLE_DEVICES": ""}
    process = subprocess.run(command, capture_output=True, text=True, env=environment)
    assert process.returncode == 0, process.stderr
    return process.stdout


@contextmanager
def pause_in_thread(monkeypatch, owner, name, call):
    """Run `call` in a thread that waits in its first call of `owner.name` until the block ends. Yields its future."""
    is_paused, may_resume, original = Event(), Event(), getattr(owner, name)

    def wait_and_call(*arguments):
        if not is_paused.is_set():
            is_paused.set()
            assert may_resume.wait(TIMEOUT_SECONDS), "The block waited for the paused thread."
        return original(*arguments)

    monkeypatch.setattr(owner, name, wait_and_call)
    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(call)
        try:
            assert is_paused.wait(TIMEOUT_SECONDS), future.exception(0)
            yield future
        finally:
            may_resume.set()


@requires_fork
def test_100_kills_lose_and_repeat_nothing(tmp_path):
    counts = json.loads(run_writer_processes(tmp_path, "kill", "100"))
    print(counts)
    assert sum(counts[writer] for writer in ("observe", "save", "server", "forget", "update")) == 100
    assert all(counts[f"{writer} while saving"] for writer in ("save", "forget", "update"))
    assert counts["observe while saving"] + counts["server while saving"]


@requires_fork
def test_writers_in_several_processes_lose_nothing(tmp_path):
    run_writer_processes(tmp_path, "race")


@pytest.mark.usefixtures("save_after_each_batch")
def test_writers_in_several_threads_lose_nothing(directory):
    models = [gt.attach(directory, threads=1) for _ in range(2)]

    def write_and_read(number):
        models[number % 2].observe(build_event(f"x{number // 3}", LAST_TIME - number // 3), id=str(number // 3))
        assert models[1 - number % 2].explain("n1", f"x{number // 3}", type="call").events == 1

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(write_and_read, range(60)))
    for model in models:
        assert model.status.events == len(PAST) + 20
        assert_same_scores(model, gt.load(directory, threads=1))


@pytest.mark.parametrize("write", ["observe", "forget", "partial_fit"])
def test_queries_read_the_previous_version_during_a_long_write(directory, fitted, monkeypatch, write):
    model, follower = gt.attach(directory, threads=1), gt.attach(directory, threads=1)
    monkeypatch.setattr(attached, "_MAX_BLOCKING_EVENTS", 10)
    events = PAST[:5] if write == "forget" else LATER
    with pause_in_thread(
        monkeypatch, predictor.LinkPredictor, "_replay_all", lambda: getattr(model, write)(events)
    ) as future:
        assert model.status == fitted.status
        assert_same_scores(model, fitted)
        # Another attachment reads a batch as soon as it is in the write-ahead log.
        assert follower.status.events == len(PAST) + len(LATER) * (write == "observe")
        compute_scores(follower)
    future.result()
    assert model.status.events == follower.status.events != len(PAST)
    assert read_manifest(directory).journal.size == 0
    assert_same_scores(follower, model)


@pytest.mark.parametrize("is_same_attachment", [False, True])
def test_partial_fit_keeps_what_is_observed_and_forgotten_meanwhile(directory, monkeypatch, is_same_attachment):
    def write_to(model):
        model.forget(node="n5")
        model.observe(LATER[100:].assign(type="fax"), id="meanwhile")
        model.observe(build_event(time=LAST_TIME - 600), node_table=[{"node": "n3", "age": 99, "city": "Rome"}])

    model = gt.attach(directory, threads=1)
    model.observe(LATER[:100])
    write_to(expected := gt.load(directory, threads=1).partial_fit())
    with pause_in_thread(monkeypatch, predictor, "train_incrementally", model.partial_fit) as future:
        write_to(model if is_same_attachment else gt.attach(directory, threads=1))
    future.result()
    for actual in (model, gt.load(directory, threads=1)):
        assert actual.status == expected.status
        assert actual.status.events - actual.status.trained_events == 101
        assert_same_scores(actual, expected)
    assert model.observe(LATER[100:].assign(type="fax"), id="meanwhile").repeated


@pytest.mark.parametrize("has_newer_events", [False, True])
def test_concurrent_partial_fits_train_on_each_event_once(directory, monkeypatch, has_newer_events):
    slow, fast, expected = (open_model(directory, threads=1) for open_model in (gt.attach, gt.attach, gt.load))
    slow.observe(LATER[:100])
    expected.partial_fit(LATER[:100])
    # One process trains one model at a time, so pause between the snapshot and the torch lock.
    with pause_in_thread(monkeypatch, predictor.LinkPredictor, "_activate_context", slow.partial_fit) as future:
        fast.partial_fit()
        if has_newer_events:
            fast.observe(LATER[100:])
    if has_newer_events:
        future.result()
        expected.partial_fit(LATER[100:])
    else:
        assert isinstance(future.exception(), NoNewDataError)
    loaded = gt.load(directory, threads=1)
    assert loaded.report.incremental_events == expected.report.incremental_events == 100 + 100 * has_newer_events
    assert_same_scores(loaded, expected)


@pytest.mark.parametrize("other_saves", [False, True])
def test_saving_over_newer_events_is_refused(directory, other_saves):
    stale, other = gt.load(directory), gt.attach(directory)
    other.observe(build_event("theirs"))
    if other_saves:
        other.save(directory)
    stale.observe(build_event("ours"))
    stale.save(directory.with_name("elsewhere"))
    with pytest.raises(gt.ModelFolderError, match="Write conflict"):
        stale.save(directory)
    assert gt.load(directory).embed(["theirs", "ours"])["cold_start"].tolist() == [False, True]


def test_an_attached_model_follows_a_restored_backup(directory, tmp_path):
    model, backup = gt.attach(directory), shutil.copytree(directory, tmp_path / "backup")
    model.observe(build_event("undone"))
    shutil.copytree(backup, directory, dirs_exist_ok=True)
    for dst in "ab":
        gt.attach(directory).observe(build_event(dst))
    assert model.embed(["undone", "b"])["cold_start"].tolist() == [True, False]


@pytest.mark.parametrize("action", ["observe", "save"])
@pytest.mark.parametrize("free_bytes", [0, 700, 1300])
def test_a_full_disk_leaves_the_model_intact_and_usable(directory, fitted, action, free_bytes):
    resource = pytest.importorskip("resource")
    model, limits = gt.attach(directory, threads=1), resource.getrlimit(resource.RLIMIT_FSIZE)
    model.observe(LATER[:1])
    resource.setrlimit(resource.RLIMIT_FSIZE, (free_bytes, limits[1]))
    try:
        with pytest.raises(gt.ModelFolderError, match="free space") as caught:
            model.observe(LATER[1:2], id="x") if action == "observe" else model.save(directory)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert is_out_of_space(caught.value)
    for actual in (model, gt.load(directory, threads=1)):
        assert_equals_backtest(actual, fitted, LATER[:1])
    assert model.observe(LATER[1:2], id="x").events == 1
    assert gt.load(directory).status.events == len(PAST) + 2


@pytest.mark.usefixtures("save_after_each_batch")
@pytest.mark.parametrize("failing_call", range(18))
def test_a_retry_counts_once_whichever_fsync_failed(directory, monkeypatch, failing_call):
    model, call_numbers = gt.attach(directory), itertools.count()

    def fail_once(_):
        if next(call_numbers) == failing_call:
            raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", fail_once)
    try:
        model.observe(build_event(), id="x")
    except gt.ModelFolderError:
        model.observe(build_event(), id="x")
    assert next(call_numbers) > failing_call
    assert model.status.events == gt.load(directory).status.events == len(PAST) + 1
