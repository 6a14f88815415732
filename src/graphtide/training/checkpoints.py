"""Training checkpoints. Only rank 0 reads and writes them, so machines need no shared file system."""

import hashlib
import time
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
import safetensors.torch
from numpy.typing import NDArray
from torch import Tensor

from graphtide.errors import InputError, format_option
from graphtide.storage import model_directory
from graphtide.storage.manifest import MANIFEST
from graphtide.training.context import RunContext

KIND = "checkpoint"
TRAINER_STATE_FILE, _FINGERPRINT_FILE = "standing.json", "fit.txt"
_MAX_WRITE_TIME_FRACTION = 0.05  # Large checkpoints are written less often, to stay within it.

Tensors = dict[str, Tensor]


class Checkpoint(NamedTuple):
    trainer_state: str  # JSON
    shared_tensors: Tensors  # Equal on all ranks.
    rank_tensors: Tensors  # Specific to this rank.


def compute_fingerprint(parts: Iterable[str | NDArray[Any]]) -> str:
    """Hash the settings and data that determine a fit."""
    digest = hashlib.sha256()
    for part in parts:
        digest.update(part.encode() if isinstance(part, str) else np.ascontiguousarray(part).ravel().data)
    return digest.hexdigest()


class CheckpointManager:
    def __init__(self, fingerprint: str, context: RunContext) -> None:
        self._context, group = context, context.process_group
        self._fingerprint = f"{fingerprint} on {group.size}"
        self._path = path = context.options.checkpoint if group.rank == 0 else None
        self._next_save_time = time.monotonic() + context.options.checkpoint_seconds
        if path is not None:
            model_directory.check_writable(path)
            if (path.expanduser() / MANIFEST).exists() and not model_directory.contains_model(path, KIND):
                raise InputError(f"{path} contains a model, which a checkpoint would replace. Use another directory.")
        if not group.have_equal_values(fingerprint):
            raise InputError("The workers have different data or settings. Pass the same files and options to each.")

    @property
    def is_due(self) -> bool:
        """Whether it is time to save. Always False on ranks > 0."""
        return self._path is not None and time.monotonic() >= self._next_save_time

    def save(self, checkpoint: Checkpoint) -> None:
        start_time = time.monotonic()
        payloads = self._context.process_group.gather_objects(safetensors.torch.save(checkpoint.rank_tensors))
        if self._path is None:
            return
        with model_directory.open_for_writing(self._path, KIND) as directory:
            (directory / _FINGERPRINT_FILE).write_text(self._fingerprint)
            (directory / TRAINER_STATE_FILE).write_text(checkpoint.trainer_state)
            (directory / "shared.safetensors").write_bytes(safetensors.torch.save(checkpoint.shared_tensors))
            for rank, payload in enumerate(payloads):
                (directory / f"worker-{rank}.safetensors").write_bytes(payload)
        now, interval = time.monotonic(), self._context.options.checkpoint_seconds
        self._next_save_time = now + (interval and max(interval, (now - start_time) / _MAX_WRITE_TIME_FRACTION))

    def load(self) -> Checkpoint | None:
        """Return the last checkpoint, if the `resume` option is set and one exists."""
        group = self._context.process_group
        if not (files := group.broadcast_object(self._read_files())):
            return None
        # A checkpoint saved after the distributed phase, during the refit, has only rank 0's tensors.
        rank_payload = files.get(f"worker-{group.rank}.safetensors", files["worker-0.safetensors"])
        tensors = map(safetensors.torch.load, (files["shared.safetensors"], rank_payload))
        return Checkpoint(files[TRAINER_STATE_FILE].decode(), *tensors)

    def _read_files(self) -> dict[str, bytes]:
        log_message, resume_option = self._context.progress.log_message, format_option("resume", True)
        if self._path is None or not model_directory.contains_model(self._path, KIND):
            if self._context.options.resume:
                log_message("There is no checkpoint, so training starts from the beginning.")
            return {}
        if not self._context.options.resume:
            log_message(f"This run will replace the checkpoint in {self._path}. Use {resume_option} to continue it.")
            return {}
        with model_directory.open_for_reading(self._path, KIND) as directory:
            if (directory / _FINGERPRINT_FILE).read_text() != self._fingerprint:
                raise InputError(
                    f"The checkpoint in {self._path} was saved with different data, settings or number of workers. "
                    f"Use the original ones, or omit {resume_option}."
                )
            log_message(f"Resuming from the checkpoint in {self._path}.")
            return {file.name: file.read_bytes() for file in directory.glob("[!.]*")}
