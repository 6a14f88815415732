"""A link model that stays synchronized with its directory."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from io import FileIO
from pathlib import Path
from threading import RLock
from typing import Any, NoReturn

from graphtide.data.events import Events
from graphtide.data.readers.sources import Source
from graphtide.data.readers.times import TimeValue
from graphtide.errors import GraphtideError, ModelFolderError
from graphtide.links.data.encoding import Relation
from graphtide.links.data.event_store import EventBatch
from graphtide.links.inference.id_resolution import DurationValue, resolve_horizon, resolve_query_time
from graphtide.links.inference.recommendation import RecommendationRequest, recommend_in_batch
from graphtide.links.inference.shared_reads import ReadWriteLock, StateView
from graphtide.links.predictor import LinkPredictor
from graphtide.links.ranking.ranker import PeriodRanker
from graphtide.links.serialization import FittedLinkModel, apply_records, encode_record
from graphtide.storage import model_directory, write_ahead_log
from graphtide.storage.manifest import MANIFEST, Manifest
from graphtide.training.context import translate_device_errors

# Loading replays the write-ahead log, so the model is saved again once the log exceeds both of these sizes.
_MIN_LOG_BYTES, _LOG_FRACTION = 1 << 20, 0.01
# A batch that replays more events than this is applied to a copy, so that queries continue, and is saved at once.
_MAX_BLOCKING_EVENTS = 50_000
_CANNOT_FIT = "An attached model cannot be fitted from scratch. Fit a new LinkPredictor, and save that."

type _ModelView = tuple[StateView, PeriodRanker | None]


class AttachedPredictor(LinkPredictor):
    """Each write is on disk when it returns, and queries see what other threads and processes have written.

    Locks are taken in this order: `_write_lock`, the directory's, `_sync_lock`, `_state_lock`.
    """

    _directory: Path

    def __init__(self, **settings: object) -> None:
        super().__init__(**settings)
        self._sync_lock, self._shared_lock = RLock(), ReadWriteLock[_ModelView]()
        self._state_lock = self._shared_lock  # type: ignore[assignment]  # It is used only in `with` statements.
        self._holds_directory_lock = False
        self._last_match: tuple[bytes | None, Manifest] | None = None

    def __getstate__(self) -> NoReturn:
        raise GraphtideError("An attached model cannot be copied. Attach to its directory again, or load it.")

    @property
    def last_event(self) -> tuple[str, str, Relation]:
        """The source, destination and relation of the last event."""
        with self._read_online_state() as online_state:
            log, ids = online_state.event_store.history.log, online_state.event_store.nodes.ids
            return ids[log.src[-1]], ids[log.dst[-1]], self.encoding.relations[log.relation[-1]]

    def recommend_batch(
        self,
        node_lists: list[list[str | int]],
        *,
        type: str | None,
        at: TimeValue | None,
        horizon: DurationValue | None,
        **options: Any,
    ) -> list[list[dict[str, Any]]]:
        """For each of `node_lists`, the rows of `recommend` as records. `options` are of `RecommendationRequest`.

        Calls with an equal `at` run in parallel, each on its own thread only.
        """

        def create_view() -> _ModelView:
            model = self._model  # A reload replaces it before taking the lock.
            time = resolve_query_time(model.online_state.event_store, at)
            return StateView(model.online_state, time), model.ranker

        self._synchronize_for_reading()
        with (
            translate_device_errors(self._run.device),
            self._shared_lock.borrow_view(at, create_view) as (view, ranker),
        ):
            store, id_lists = view.event_store, []
            # Known ids are in normal form, and parsing them would cost as much as their lists.
            for nodes in node_lists:
                ids = list(map(str, nodes))
                id_lists.append(ids if all(map(store.nodes.find_node_types, ids)) else self._read_ids(nodes))
            ticks = resolve_horizon(store, horizon)
            request = RecommendationRequest(None, event_type=type, time=view.time, horizon=ticks, **options)
            return recommend_in_batch(view, ranker, request, id_lists)

    def fit(self, events: Events | Source) -> NoReturn:
        raise GraphtideError(_CANNOT_FIT)

    def _clone_with(self, params: dict[str, Any]) -> NoReturn:
        raise GraphtideError(_CANNOT_FIT)

    def _commit_batch(self, batch: EventBatch) -> None:
        with self._state_lock:
            online_state = self._model.online_state
            exceeds_blocking_limit = online_state.count_replayed_events(batch) > _MAX_BLOCKING_EVENTS
            fork = online_state.copy() if exceeds_blocking_limit else None
        # Until the batch is applied, the model matches no manifest, so that an interrupt leads to a reload.
        manifest = write_ahead_log.append_record(
            self._directory, self._manifests[self._directory], encode_record(batch)
        )
        del self._manifests[self._directory]
        if fork is None:
            super()._commit_batch(batch)
        else:
            fork.add_batch(batch)
            super()._replace_model(self._model._replace(online_state=self._replay_all(fork)))
        self._manifests[self._directory] = manifest
        model_bytes = sum(file.size for file in manifest.files.values())
        if exceeds_blocking_limit or manifest.journal.size > max(_MIN_LOG_BYTES, _LOG_FRACTION * model_bytes):
            with suppress(ModelFolderError):  # The events are safe in the log, and a later write tries again.
                self.save(self._directory)

    def _replace_model(self, model: FittedLinkModel) -> None:
        previous = self._model
        super()._replace_model(model)
        try:
            self.save(self._directory)
        except BaseException:
            super()._replace_model(previous)
            raise

    def _load_model(self, directory: Path, data_directory: Path) -> None:
        self._settings, self._directory = self._read_settings(data_directory), directory
        super()._load_model(directory, data_directory)
        with self._modify_state():
            pass

    @contextmanager
    def _lock_for_writing(self) -> Iterator[None]:
        with super()._lock_for_writing(), model_directory.lock_model(self._directory, self.KIND, to_write=True):
            with self._sync_lock:
                if not self._apply_new_records():
                    self._reload_model()
                was_holding, self._holds_directory_lock = self._holds_directory_lock, True
            try:
                yield
            finally:
                self._holds_directory_lock = was_holding

    def _synchronize_for_reading(self) -> None:
        """Catch up with other writers. Only a reload after another process's save takes the directory's lock."""
        content = self._read_manifest_bytes()
        with self._sync_lock:
            applied = self._manifests.get(self._directory)
            if self._holds_directory_lock or (content and (content, applied) == self._last_match):
                return
            if self._apply_new_records():
                self._last_match = content, self._manifests[self._directory]
                return
        with model_directory.lock_model(self._directory, self.KIND), self._sync_lock:
            if not self._apply_new_records():
                self._reload_model()

    def _read_manifest_bytes(self) -> bytes | None:
        """Comparing the bytes is several times cheaper than parsing them, which also reports any error."""
        with suppress(OSError), FileIO(f"{self._directory}/{MANIFEST}") as file:
            return file.readall()
        return None

    def _apply_new_records(self) -> bool:
        """Returns whether the model now matches the directory's manifest."""
        manifest, applied = model_directory.require_manifest(self._directory), self._manifests.get(self._directory)
        if applied is None or applied.data != manifest.data or applied.journal.size >= manifest.journal.size:
            return applied == manifest
        del self._manifests[self._directory]
        # A save may remove the log meanwhile, and a restored backup may have diverged. A reload detects damage.
        with suppress(ModelFolderError, OSError), model_directory.translate_decode_errors(self._directory):
            records = write_ahead_log.read_records(self._directory, manifest, applied.journal)
            with self._modify_state():
                apply_records(records, self._model.online_state)
            self._manifests[self._directory] = manifest
            return True
        return False

    def _reload_model(self) -> None:
        self._manifests.pop(self._directory, None)
        with model_directory.open_for_reading(self._directory, self.KIND) as data_directory:
            self._load_model(self._directory, data_directory)
