"""A label model that stays synchronized with its directory, for the `observe` command and the server."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from graphtide.errors import ModelFolderError
from graphtide.labels.inference.observation import Observation
from graphtide.labels.predictor import LabelPredictor
from graphtide.labels.serialization import apply_records
from graphtide.labels.training.fitting import FittedLabelModel
from graphtide.links.data.encoding import Relation
from graphtide.links.serialization import encode_record
from graphtide.storage import model_directory, write_ahead_log

# Loading replays the write-ahead log, so the model is saved again once the log exceeds this size.
MAX_LOG_BYTES = 1 << 20


class AttachedLabelPredictor(LabelPredictor):
    """What `observe` adds is on disk when it returns, and queries see what other processes have written.

    The directory's lock is taken before `_lock`, so a write that waits for it blocks no query.
    """

    _directory: Path

    @property
    def last_event(self) -> tuple[str, str, Relation]:
        """The source, destination and relation of the last event."""
        with self._read_model() as model:
            store = model.stream.event_store
            log, ids = store.history.log, store.nodes.ids
            return ids[log.src[-1]], ids[log.dst[-1]], store.encoding.relations[log.relation[-1]]

    def _load_model(self, directory: Path, data_directory: Path) -> None:
        self._settings, self._directory = self._read_settings(data_directory), directory
        super()._load_model(directory, data_directory)

    def _commit_observation(self, observation: Observation) -> None:
        record = encode_record(observation.batch, observation.labels.to_arrays())
        # Until the record is applied, the model matches no manifest, so that an interrupt leads to a reload.
        manifest = write_ahead_log.append_record(self._directory, self._manifests.pop(self._directory), record)
        super()._commit_observation(observation)
        self._manifests[self._directory] = manifest
        if manifest.journal.size > MAX_LOG_BYTES:
            with suppress(ModelFolderError):  # The record is safe in the log, and a later write tries again.
                self.save(self._directory)

    @contextmanager
    def _read_model(self) -> Iterator[FittedLabelModel]:
        if model_directory.require_manifest(self._directory) != self._manifests.get(self._directory):
            with model_directory.lock_model(self._directory, self.KIND), self._lock:
                self._synchronize_with_directory()
        with self._lock:
            yield self._model

    @contextmanager
    def _lock_for_writing(self) -> Iterator[FittedLabelModel]:
        with model_directory.lock_model(self._directory, self.KIND, to_write=True), self._lock:
            self._synchronize_with_directory()
            yield self._model

    def _synchronize_with_directory(self) -> None:
        directory = self._directory
        manifest, applied = model_directory.require_manifest(directory), self._manifests.get(directory)
        if applied == manifest:
            return
        self._manifests.pop(directory, None)
        if applied is not None and applied.data == manifest.data:
            with suppress(ModelFolderError, OSError), model_directory.translate_decode_errors(directory):
                apply_records(write_ahead_log.read_records(directory, manifest, applied.journal), self._model.stream)
                self._manifests[directory] = manifest
                return
        with model_directory.open_for_reading(directory, self.KIND) as data_directory:
            self._load_model(directory, data_directory)
