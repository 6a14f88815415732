import errno
import json
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor, wait

import pytest
from filelock import FileLock

from graphtide.errors import ModelFolderError
from graphtide.storage import model_directory
from graphtide.storage.model_directory import (
    LOCK,
    MANIFEST,
    check_writable,
    lock_model,
    open_for_reading,
    open_for_writing,
)

KILLED_SAVE_PROGRAM = """
import os, sys
from graphtide.storage.model_directory import open_for_writing

path, kill_point = sys.argv[1:]
replace = os.replace

def replace_and_exit(source, target):
    if kill_point == "after":
        replace(source, target)
    os._exit(9)

os.replace = replace_and_exit
with open_for_writing(path, "links") as directory:
    (directory / "weights").write_text("new")
"""


def save_model(path, text):
    with open_for_writing(path, "links") as directory:
        (directory / "weights").write_text(text)


def load_model(path):
    with open_for_reading(path, "links") as directory:
        return (directory / "weights").read_text()


def read_tree(root):
    return {path: path.is_file() and path.read_bytes() for path in root.rglob("*")}


def edit_manifest(model_path, **changes):
    manifest = model_path / MANIFEST
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | changes))


def find_weights_file(model_path):
    (weights,) = model_path.glob("*/weights")
    return weights


def kill_during_save(path, kill_point):
    assert subprocess.run([sys.executable, "-c", KILLED_SAVE_PROGRAM, path, kill_point]).returncode == 9


@pytest.fixture
def model_path(tmp_path):
    save_model(tmp_path / "model", "old")
    return tmp_path / "model"


def test_a_save_replaces_the_model_and_keeps_the_users_files(model_path):
    (model_path / "data-2024").mkdir()
    (model_path / "data-2024" / "notes.txt").write_text("mine")
    save_model(model_path, "new")
    assert load_model(model_path) == find_weights_file(model_path).read_text() == "new"
    assert (model_path / "data-2024" / "notes.txt").read_text() == "mine"


def test_check_writable_creates_nothing(tmp_path):
    check_writable(tmp_path)
    check_writable(tmp_path / "new" / "model")
    assert not read_tree(tmp_path)


@pytest.mark.parametrize(
    ("name", "text", "target", "message"),
    [
        ("file", "mine", "file", "not a directory"),
        ("file", "mine", "file/model", "not a directory"),
        ("notes.txt", "mine", ".", "contains notes.txt"),
        (MANIFEST, '{"theme": "dark"}', ".", "did not write"),
        (MANIFEST, "[]", ".", "did not write"),
        (MANIFEST, '{"format": "graphtide", "format_version": 99}', ".", "newer format"),
    ],
)
def test_foreign_files_are_never_overwritten(tmp_path, name, text, target, message):
    (tmp_path / name).write_text(text)
    before = read_tree(tmp_path)
    with pytest.raises(ModelFolderError, match=message):
        check_writable(tmp_path / target)
    with pytest.raises(ModelFolderError, match=message):
        save_model(tmp_path / target, "new")
    assert read_tree(tmp_path) == before


@pytest.mark.parametrize("target", ["model", "empty", "new/nested"])
def test_an_interrupted_save_changes_nothing(tmp_path, model_path, target):
    def interrupt_save():
        with open_for_writing(tmp_path / target, "links") as directory:
            (directory / "weights").write_text("half")
            raise KeyboardInterrupt

    (tmp_path / "empty").mkdir()
    before = read_tree(tmp_path)
    with pytest.raises(KeyboardInterrupt):
        interrupt_save()
    assert read_tree(tmp_path) == before


def test_a_full_disk_leaves_the_old_model(model_path, monkeypatch):
    def raise_disk_full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    before = read_tree(model_path)
    monkeypatch.setattr(os, "fsync", raise_disk_full)
    with pytest.raises(ModelFolderError, match="No space left"):
        save_model(model_path, "new")
    assert read_tree(model_path) == before


@pytest.mark.parametrize(("kill_point", "expected"), [("before", "old"), ("after", "new")])
def test_a_kill_before_or_after_the_commit_leaves_a_complete_model(model_path, kill_point, expected):
    kill_during_save(model_path, kill_point)
    assert load_model(model_path) == expected
    save_model(model_path, "next")
    assert find_weights_file(model_path).read_text() == "next"


def test_a_killed_first_save_does_not_block_the_next(tmp_path):
    kill_during_save(tmp_path, "before")
    with pytest.raises(ModelFolderError, match="not a graphtide model"):
        load_model(tmp_path)
    save_model(tmp_path, "next")
    assert find_weights_file(tmp_path).read_text() == "next"


@pytest.mark.parametrize(
    ("corrupt_model", "message"),
    [
        (shutil.rmtree, "does not exist"),
        (lambda model_path: (model_path / MANIFEST).unlink(), "has no graphtide.json"),
        (lambda model_path: (model_path / MANIFEST).write_text('{"format": "gra'), "is damaged"),
        (lambda model_path: find_weights_file(model_path).unlink(), "weights is missing"),
        (lambda model_path: shutil.rmtree(find_weights_file(model_path).parent), "weights is missing"),
        (lambda model_path: find_weights_file(model_path).write_text("o"), "weights does not match the manifest"),
        (lambda model_path: find_weights_file(model_path).write_text("odd"), "weights does not match the manifest"),
        (lambda model_path: edit_manifest(model_path, files={}), "weights does not match the manifest"),
        (lambda model_path: edit_manifest(model_path, format_version=99), "Upgrade graphtide"),
        (lambda model_path: edit_manifest(model_path, kind="nodes"), "contains a 'nodes' model"),
    ],
)
def test_a_corrupt_or_incompatible_directory_is_rejected(model_path, corrupt_model, message):
    corrupt_model(model_path)
    with pytest.raises(ModelFolderError, match=message):
        load_model(model_path)


def test_the_manifest_cannot_point_outside_the_directory(tmp_path, model_path):
    shutil.copytree(find_weights_file(model_path).parent, tmp_path / "outside")
    saved = json.loads((model_path / MANIFEST).read_text())
    files = saved["files"] | {"../../outside/weights": saved["files"]["weights"]}
    for change in ({"data": "../outside"}, {"files": files}):
        edit_manifest(model_path, **saved | change)
        with pytest.raises(ModelFolderError, match="damaged"):
            load_model(model_path)


def test_a_read_only_directory_is_read_without_modification(model_path):
    (model_path / LOCK).unlink()
    before = read_tree(model_path)
    model_path.chmod(0o555)
    try:
        assert load_model(model_path) == "old"
    finally:
        model_path.chmod(0o755)
    assert read_tree(model_path) == before


@pytest.mark.parametrize("has_lock_file", [True, False])
def test_a_save_waits_for_a_reader(model_path, has_lock_file):
    if not has_lock_file:
        (model_path / LOCK).unlink()
    with ThreadPoolExecutor() as pool, open_for_reading(model_path, "links") as directory:
        assert not wait([pool.submit(save_model, model_path, "new")], timeout=0.1).done
        assert (directory / "weights").read_text() == "old"
    assert load_model(model_path) == "new"


def test_concurrent_updates_lose_nothing(model_path):
    def append_letter(letter):
        with open_for_writing(model_path, "links") as directory:
            (directory / "weights").write_text(load_model(model_path) + letter)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(append_letter, "abcdefgh"))
    assert sorted(load_model(model_path).removeprefix("old")) == list("abcdefgh")


def deny_lock_file(*_, **__):
    raise PermissionError(errno.EACCES, "Permission denied")


def test_only_a_reader_proceeds_without_permission_to_lock(model_path, monkeypatch):
    monkeypatch.setattr(FileLock, "acquire", deny_lock_file)
    assert load_model(model_path) == "old"
    with pytest.raises(ModelFolderError, match="Permission denied"), lock_model(model_path, "links", to_write=True):
        pass


def test_a_save_during_an_unlocked_read_is_not_reported_as_corruption(model_path, monkeypatch):
    def save_before_verification(*arguments):
        monkeypatch.undo()
        save_model(model_path, "new")
        return compute_fingerprints(*arguments)

    compute_fingerprints = model_directory._compute_fingerprints
    monkeypatch.setattr(FileLock, "acquire", deny_lock_file)
    monkeypatch.setattr(model_directory, "_compute_fingerprints", save_before_verification)
    with pytest.raises(ModelFolderError, match="was replaced while being read"):
        load_model(model_path)
    assert load_model(model_path) == "new"
