"""The locks that make a link model thread-safe, and the status that can be read without them."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from threading import RLock
from typing import Any

from graphtide.estimator import Estimator
from graphtide.links.inference.online_state import OnlineState
from graphtide.links.report import LinkReport
from graphtide.links.results import ModelStatus
from graphtide.links.serialization import FittedLinkModel
from graphtide.links.settings import LinkSettings
from graphtide.training.context import translate_device_errors


class LockingEstimator(Estimator[LinkSettings, FittedLinkModel, LinkReport]):
    """The base of `LinkPredictor`."""

    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings)
        # `_write_lock` serializes writers, and is taken first. `_state_lock` guards each access to the state.
        self._write_lock, self._state_lock = RLock(), RLock()
        self._status: ModelStatus | None = None

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if not name.endswith("_lock")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _write_lock=RLock(), _state_lock=RLock())

    @property
    def status(self) -> ModelStatus:
        """The numbers of events and nodes, and the last time. It does not wait for a running query or write."""
        self._synchronize_for_reading()
        if self._status is None:
            with self._state_lock:
                self._status = self._model.compute_status()
        return self._status

    def save(self, path: str | Path, *, overwrite: bool = False) -> None:
        with self._lock_for_writing():
            super().save(path, overwrite=overwrite)

    def _replace_model(self, model: FittedLinkModel) -> None:
        with self._modify_state():
            self._fitted = model

    def _synchronize_for_reading(self) -> None:
        """A hook for `AttachedPredictor`."""

    @contextmanager
    def _lock_for_writing(self) -> Iterator[None]:
        with self._write_lock, translate_device_errors(self._run.device):
            yield

    @contextmanager
    def _read_online_state(self) -> Iterator[OnlineState]:
        self._synchronize_for_reading()
        with self._state_lock, translate_device_errors(self._run.device):
            yield self._model.online_state

    @contextmanager
    def _modify_state(self) -> Iterator[None]:
        with self._state_lock, translate_device_errors(self._run.device):
            try:
                yield
            finally:
                self._status = None if self._fitted is None else self._fitted.compute_status()
