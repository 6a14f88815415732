"""The manifest lists the contents of a model directory. Replacing it is the commit point of every write."""

import errno
import json
import os
import sys
from importlib.metadata import version
from pathlib import Path
from typing import Literal
lazy import fcntl

from pydantic import BaseModel, Field

from graphtide.errors import ModelFolderError

FORMAT_VERSION = 3
MANIFEST = "graphtide.json"
DATA_DIRECTORY_PATTERN = r"^graphtide-data-[0-9a-f]{16}$"
RECOVERY_ADVICE = "Restore the directory from a backup, or train again into a new one."
_PACKAGE_VERSION = version("graphtide")


class Fingerprint(BaseModel, frozen=True):
    size: int = Field(default=0, ge=0)
    sha256: str = ""


class Manifest(BaseModel, frozen=True):
    format: Literal["graphtide"]
    format_version: int = Field(ge=1)
    kind: str  # The model type, such as "links".
    package_version: str
    data: str = Field(pattern=DATA_DIRECTORY_PATTERN)  # The name of the current data directory.
    files: dict[str, Fingerprint]
    journal: Fingerprint = Fingerprint()  # The committed prefix of the write-ahead log.
    origin: str | None = None  # The data directory of this fit's first save, if that is not `data`.
    observed_events: int | None = None  # In the saved files. Formats 1 and 2 did not record it.
    stamps: dict[str, str] = {}  # If a file is large: each file's inode, size and times, as of the save.

    @classmethod
    def for_current_format(cls, **fields: object) -> Manifest:
        current = {"format": "graphtide", "format_version": FORMAT_VERSION, "package_version": _PACKAGE_VERSION}
        return cls.model_validate(fields | current)

    @property
    def fit_id(self) -> str:
        """An identifier shared by all saves of one fit, including those after `observe`."""
        return self.origin or self.data


def read_manifest(directory: Path) -> Manifest:
    path = directory / MANIFEST
    try:
        content = json.loads(path.read_bytes())
        # Check the version before validating, since a newer format may have other fields.
        match content:
            case {"format": "graphtide", "format_version": int(found_version)} if found_version > FORMAT_VERSION:
                raise ModelFolderError(
                    f"{directory} contains a model of a newer format (format_version {found_version} > "
                    f"{FORMAT_VERSION}). Upgrade graphtide, or use another directory."
                )
            case {"format_version": int(found_version)} if found_version > 1 and "journal" not in content:
                raise ValueError("`journal` is missing. Its default would drop the logged events.")
        return Manifest.model_validate(content)
    except (ValueError, RecursionError) as error:
        raise ModelFolderError(f"{path} is damaged, or graphtide did not write it. {RECOVERY_ADVICE}") from error


def replace_manifest(directory: Path, manifest: Manifest) -> None:
    """Replace the manifest atomically and durably."""
    temporary_path = directory / manifest.data / f".{MANIFEST}"
    temporary_path.write_text(manifest.model_dump_json(indent=2) + "\n", encoding="utf-8")
    fsync_path(temporary_path)
    temporary_path.replace(directory / MANIFEST)
    fsync_path(directory)


def fsync_path(path: Path) -> None:
    """Flush a file, or a directory's entries, to stable storage."""
    is_directory = path.is_dir()
    if is_directory and os.name == "nt":  # Windows cannot open a directory.
        return
    descriptor = os.open(path, os.O_RDONLY if is_directory else os.O_RDWR)
    try:
        _fsync_descriptor(descriptor)
    except OSError as error:
        if not (is_directory and error.errno == errno.EINVAL):  # Some file systems cannot sync a directory.
            raise
    finally:
        os.close(descriptor)


def _fsync_descriptor(descriptor: int) -> None:
    if sys.platform == "darwin":  # There, fsync leaves the data in the drive's write cache.
        try:
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
            return
        except OSError as error:
            if error.errno not in (errno.ENOTSUP, errno.ENOTTY, errno.EINVAL):  # Network file systems lack it.
                raise
    os.fsync(descriptor)
