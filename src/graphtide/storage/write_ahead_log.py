"""The write-ahead log (the file `journal`): records appended to a saved model without rewriting it.

Each record has a length prefix. The manifest stores the log's committed size and a hash chained through its records,
so a write torn by a crash is ignored, and any other change is detected. Callers must hold the directory's lock.
"""

import hashlib
from pathlib import Path

from graphtide.storage.manifest import FileDigest, Manifest, fsync_path, replace_manifest
from graphtide.storage.model_directory import JOURNAL, build_corruption_error

_LENGTH_BYTES = 8
_EMPTY_LOG = FileDigest()
_MISMATCH_REASON = f"the write-ahead log `{JOURNAL}` does not match the manifest"


def append_record(directory: Path, manifest: Manifest, record: bytes) -> Manifest:
    """Append and commit `record` durably, and return the new manifest."""
    path = directory / manifest.data / JOURNAL
    with path.open("ab") as file:
        if file.tell() < manifest.journal.size:  # `truncate` would pad the log, making the new record unreadable.
            raise build_corruption_error(directory, _MISMATCH_REASON)
        file.truncate(manifest.journal.size)
        file.write(len(record).to_bytes(_LENGTH_BYTES) + record)
    fsync_path(path)
    if not manifest.journal.size:
        fsync_path(path.parent)
    manifest = Manifest.for_current_format(**dict(manifest) | {"journal": _extend_hash_chain(manifest.journal, record)})
    replace_manifest(directory, manifest)
    return manifest


def read_records(directory: Path, manifest: Manifest, after: FileDigest = _EMPTY_LOG) -> list[bytes]:
    """Return the committed records that follow the log prefix whose fingerprint is `after`."""
    path, records = directory / manifest.data / JOURNAL, []
    if after != manifest.journal and path.is_file() and path.stat().st_size >= manifest.journal.size:
        with path.open("rb") as file:
            file.seek(after.size)
            while after.size < manifest.journal.size:
                records.append(file.read(min(int.from_bytes(file.read(_LENGTH_BYTES)), manifest.journal.size)))
                after = _extend_hash_chain(after, records[-1])
    if after != manifest.journal:
        raise build_corruption_error(directory, _MISMATCH_REASON)
    return records


def _extend_hash_chain(prefix: FileDigest, record: bytes) -> FileDigest:
    digest = hashlib.sha256(prefix.sha256.encode() + record).hexdigest()
    return FileDigest(size=prefix.size + _LENGTH_BYTES + len(record), sha256=digest)
