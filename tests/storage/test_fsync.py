"""Platform differences in flushing to disk. macOS and the file systems are mocked."""

import errno
import os
import stat
from types import SimpleNamespace

import pytest

from graphtide.storage import manifest
from graphtide.storage.manifest import fsync_path, read_manifest
from graphtide.storage.model_directory import JOURNAL, open_for_writing
from graphtide.storage.write_ahead_log import append_record, read_records

F_FULLFSYNC = 51


def mock_macos(monkeypatch, fcntl):
    monkeypatch.setattr(manifest, "sys", SimpleNamespace(platform="darwin"))
    monkeypatch.setitem(vars(manifest), "fcntl", SimpleNamespace(fcntl=fcntl, F_FULLFSYNC=F_FULLFSYNC))


def build_failing_call(error_number):
    def raise_os_error(*_):
        raise OSError(error_number, os.strerror(error_number))

    return raise_os_error


def save_and_append(directory):
    with open_for_writing(directory, "links") as data_directory:
        (data_directory / "weights").write_text("weights")
    append_record(directory, read_manifest(directory), b"record")
    return data_directory


def test_macos_flushes_the_model_and_the_write_ahead_log_with_f_fullfsync(tmp_path, monkeypatch):
    def record_call(descriptor, command):
        assert command == F_FULLFSYNC
        status = os.fstat(descriptor)
        flushed_sizes[status.st_ino] = status.st_size

    flushed_sizes = {}
    mock_macos(monkeypatch, record_call)
    monkeypatch.setattr(os, "fsync", build_failing_call(errno.EIO))
    data_directory = save_and_append(tmp_path)
    for path in (data_directory / "weights", data_directory / JOURNAL, tmp_path / manifest.MANIFEST):
        assert flushed_sizes[path.stat().st_ino] == path.stat().st_size
    assert tmp_path.stat().st_ino in flushed_sizes


def test_macos_falls_back_to_fsync_only_if_f_fullfsync_is_unsupported(tmp_path, monkeypatch):
    descriptors = []
    monkeypatch.setattr(os, "fsync", descriptors.append)
    mock_macos(monkeypatch, build_failing_call(errno.ENOTSUP))
    fsync_path(tmp_path)
    mock_macos(monkeypatch, build_failing_call(errno.EIO))
    with pytest.raises(OSError, match=os.strerror(errno.EIO)):
        fsync_path(tmp_path)
    assert len(descriptors) == 1


def test_a_model_is_saved_on_a_file_system_that_cannot_sync_directories(tmp_path, monkeypatch):
    def sync_only_files(descriptor):
        if stat.S_ISDIR(os.fstat(descriptor).st_mode):
            raise OSError(errno.EINVAL, "Invalid argument")

    monkeypatch.setattr(os, "fsync", sync_only_files)
    save_and_append(tmp_path)
    assert read_records(tmp_path, read_manifest(tmp_path)) == [b"record"]


@pytest.mark.parametrize(("name", "error_number"), [("file", errno.EINVAL), (".", errno.EIO)])
def test_other_fsync_errors_are_raised(tmp_path, monkeypatch, name, error_number):
    (tmp_path / "file").touch()
    monkeypatch.setattr(os, "fsync", build_failing_call(error_number))
    with pytest.raises(OSError, match=os.strerror(error_number)):
        fsync_path(tmp_path / name)
