"""A model on disk: one directory, updated atomically under a file lock. docs/model-directory.md lists its contents.

Directories cannot be swapped portably, but `os.replace` swaps a file atomically. So a save writes a new data
directory, and commits it by replacing the manifest. Committed files never change, except for the write-ahead log.
"""

import errno
import hashlib
import os
import re
import secrets
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from pathlib import Path

from filelock import BaseFileLock, FileLock

from graphtide.errors import DeviceError, ModelFolderError
from graphtide.storage.manifest import (
    DATA_DIRECTORY_PATTERN,
    MANIFEST,
    RECOVERY_ADVICE,
    Fingerprint,
    Manifest,
    fsync_path,
    read_manifest,
    replace_manifest,
)

LOCK = "graphtide.lock"
CHECKPOINT = "graphtide-checkpoint"
JOURNAL = "journal"
# A larger file is memory-mapped, and is verified on loading only if it was copied or modified.
LARGE_FILE_BYTES = 32 << 20
_LOCK_POLL_SECONDS = 0.005
_is_data_directory = re.compile(DATA_DIRECTORY_PATTERN).match

type StrPath = str | os.PathLike[str]


def check_writable(path: StrPath) -> None:
    """Raise `ModelFolderError` unless a model can be saved at `path` without overwriting other data."""
    with _translate_os_errors("save a model to", path) as directory:
        existing = next(candidate for candidate in (directory, *directory.parents) if os.path.lexists(candidate))
        if not existing.is_dir():
            raise ModelFolderError(f"Cannot save to {directory}: {existing} is not a directory. Choose another path.")
        if not os.access(existing, os.W_OK | os.X_OK):
            raise ModelFolderError(f"Cannot save to {directory}: {existing} is read-only. Choose another path.")
        names = {entry.name for entry in directory.iterdir()} if existing == directory else set()
        if MANIFEST in names:
            read_manifest(directory)
        elif foreign_names := [name for name in names - {LOCK, CHECKPOINT} if not _is_data_directory(name)]:
            raise ModelFolderError(
                f"{directory} contains {min(foreign_names)} and is not a graphtide model. "
                "Choose a new or empty directory."
            )


@contextmanager
def open_for_writing(path: StrPath, kind: str, origin: str | None = None, observed_events: int = 0) -> Iterator[Path]:
    """Yield an empty data directory, and commit its files as the model at `path` if the block succeeds.

    It must contain only regular files, whose names do not start with a dot. The lock is held throughout, so a block
    that calls `open_for_reading(path)` is an atomic read-modify-write.
    """
    check_writable(path)
    with _translate_os_errors("save a model to", path) as directory:
        new_directories = [candidate for candidate in (directory, *directory.parents) if not candidate.exists()]
        try:
            directory.mkdir(parents=True, exist_ok=True)
            with get_file_lock(directory):
                _remove_stale_data(directory)  # Frees the disk space that a killed save left allocated.
                try:
                    data_directory = directory / f"graphtide-data-{secrets.token_hex(8)}"
                    data_directory.mkdir()
                    yield data_directory
                    _commit_data(data_directory, kind=kind, origin=origin, observed_events=observed_events)
                    for new_directory in new_directories:
                        fsync_path(new_directory.parent)
                finally:
                    _remove_stale_data(directory)
                    if not (directory / MANIFEST).exists():
                        _remove_lock_file(directory)
        except BaseException:
            for new_directory in new_directories:
                with suppress(OSError):  # It is not empty if another writer is using it.
                    new_directory.rmdir()
            raise


@contextmanager
def lock_model(path: StrPath, kind: str, to_write: bool = False) -> Iterator[Manifest]:
    """Lock the model at `path` and yield its manifest. A reader that cannot write the lock file proceeds unlocked."""
    action = "update the model in" if to_write else "read the model in"
    with _translate_os_errors(action, path) as directory, ExitStack() as stack:
        require_manifest(directory)
        had_lock_file = (directory / LOCK).exists()
        with nullcontext() if to_write else suppress(OSError):
            stack.enter_context(get_file_lock(directory))
            if not (had_lock_file or to_write):  # A lock file that the reader owns could block the model's owner.
                stack.callback(_remove_lock_file, directory)
        manifest = read_manifest(directory)
        if manifest.kind != kind:
            raise ModelFolderError(f"{directory} contains a {manifest.kind!r} model. Expected a {kind!r} model.")
        yield manifest


@contextmanager
def open_for_reading(path: StrPath, kind: str) -> Iterator[Path]:
    """Verify the model at `path` and yield its data directory. Read it inside the block: a later save removes it."""
    directory = Path(path).expanduser()
    with lock_model(directory, kind) as manifest:
        try:
            # File names in the manifest are compared but never opened, which rules out path traversal.
            unmodified = _find_unmodified_files(directory, manifest)
            trusted = {name: file for name, file in unmodified.items() if file.size > LARGE_FILE_BYTES}
            actual = _compute_fingerprints(directory / manifest.data, trusted)
            for name in sorted(actual.keys() | manifest.files.keys()):
                if actual.get(name) != manifest.files.get(name):
                    problem = "does not match the manifest" if name in actual else "is missing"
                    raise build_corruption_error(directory, f"{name} {problem}")
            yield directory / manifest.data
        except (ModelFolderError, OSError) as error:
            if read_manifest(directory).data == manifest.data:
                raise
            # An unlocked reader can see files disappear, but never a mix of two saves.
            raise ModelFolderError(f"The model in {directory} was replaced while being read. Try again.") from error


def is_unmodified(data_directory: Path) -> bool:
    """Whether the model has large files, and every file, of any size, is untouched since the save."""
    manifest = read_manifest(data_directory.parent)
    return _find_unmodified_files(data_directory.parent, manifest) == manifest.files


def build_corruption_error(directory: Path, reason: str) -> ModelFolderError:
    return ModelFolderError(f"The model in {directory} is damaged: {reason}. {RECOVERY_ADVICE}")


@contextmanager
def translate_decode_errors(directory: Path) -> Iterator[None]:
    """Report a failure to decode the model as corruption. Edited files can have matching, recomputed hashes."""
    try:
        yield
    except ModelFolderError, DeviceError:
        raise
    except MemoryError as error:
        raise ModelFolderError(f"The model in {directory} does not fit in memory. Use a larger machine.") from error
    except Exception as error:  # Some parsers' exceptions have no narrower base class.
        if isinstance(error, OSError) and error.errno not in (None, errno.ENOENT):
            raise
        reason = " ".join(str(error).split())[:200].rstrip(".")
        raise build_corruption_error(directory, f"its files cannot be decoded ({reason})") from error


def is_out_of_space(error: ModelFolderError) -> bool:
    return isinstance(error.__cause__, OSError) and error.__cause__.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def read_model_kind(path: StrPath) -> str:
    return require_manifest(path).kind


def require_manifest(path: StrPath) -> Manifest:
    with _translate_os_errors("read the model in", path) as directory:
        if not (directory / MANIFEST).is_file():
            reason = f"it has no {MANIFEST}" if directory.exists() else "it does not exist"
            raise ModelFolderError(f"{directory} is not a graphtide model: {reason}. Pass a saved model's directory.")
        return read_manifest(directory)


def contains_model(path: StrPath, kind: str) -> bool:
    return (Path(path).expanduser() / MANIFEST).is_file() and read_model_kind(path) == kind


def remove_model(path: StrPath, kind: str) -> None:
    """Delete the model at `path` if it is of this `kind`, and then the directory if it is empty."""
    directory = Path(path).expanduser()
    with suppress(OSError):
        if contains_model(directory, kind):
            with get_file_lock(directory):
                (directory / MANIFEST).unlink()
                _remove_stale_data(directory)
            _remove_lock_file(directory)
            directory.rmdir()


def get_file_lock(directory: Path) -> BaseFileLock:
    # One object per path makes the lock reentrant within a thread.
    return FileLock(directory.resolve() / LOCK, is_singleton=True, poll_interval=_LOCK_POLL_SECONDS)


def _remove_lock_file(directory: Path) -> None:
    with suppress(OSError):  # Windows cannot delete an open file. There, filelock deletes it on release.
        (directory / LOCK).unlink()


def _commit_data(data_directory: Path, **manifest_fields: object) -> None:
    for entry in (*data_directory.iterdir(), data_directory, data_directory.parent):
        fsync_path(entry)
    files = _compute_fingerprints(data_directory, {})
    has_large_file = any(file.size > LARGE_FILE_BYTES for file in files.values())
    stamps = {name: _read_stamp(data_directory / name) for name in files if has_large_file}
    manifest = Manifest.for_current_format(data=data_directory.name, files=files, stamps=stamps, **manifest_fields)
    replace_manifest(data_directory.parent, manifest)


def _remove_stale_data(directory: Path) -> None:
    # Read the manifest from disk, so that an interrupt just after a commit cannot remove the new data directory.
    current_name = read_manifest(directory).data if (directory / MANIFEST).exists() else None
    for entry in directory.iterdir():
        if _is_data_directory(entry.name) and entry.name != current_name:
            shutil.rmtree(entry, ignore_errors=True)  # The next save retries.


def _find_unmodified_files(directory: Path, manifest: Manifest) -> dict[str, Fingerprint]:
    """The stamped files that are untouched since the save. Like git's index, this spares reading them."""
    paths = (directory / manifest.data).glob("[!.]*")
    names = [path.name for path in paths if manifest.stamps.get(path.name) == _read_stamp(path)]
    return {name: file for name, file in manifest.files.items() if name in names}


def _read_stamp(path: Path) -> str:
    status = path.stat()
    return f"{status.st_ino}:{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}"


def _compute_fingerprints(directory: Path, known: dict[str, Fingerprint]) -> dict[str, Fingerprint]:
    fingerprints = known.copy()
    for path in sorted(set(directory.glob("[!.]*")) - {directory / JOURNAL}):  # File managers create hidden files.
        if path.name in known:
            continue
        with path.open("rb") as file:
            digest = hashlib.file_digest(file, "sha256").hexdigest()
        fingerprints[path.name] = Fingerprint(size=path.stat().st_size, sha256=digest)
    return fingerprints


@contextmanager
def _translate_os_errors(action: str, path: StrPath) -> Iterator[Path]:
    """Yield `path` with `~` expanded, and convert an `OSError` to a `ModelFolderError`."""
    directory = Path(path).expanduser()
    try:
        yield directory
    except OSError as error:
        advice = "Check the path, its permissions and the free space."
        raise ModelFolderError(f"Cannot {action} {directory}: {error}. {advice}") from error
