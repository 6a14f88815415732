"""The base estimator: settings, run options, the fitted model, serialization and scikit-learn's parameter protocol."""

import json
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack, suppress
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from pydantic import BaseModel

from graphtide.errors import GraphtideError, InputError, ModelFolderError, format_option
from graphtide.runtime.devices import LocalGeneratorMode
from graphtide.runtime.options import TrainingOptions
from graphtide.settings import ModelSettings
from graphtide.storage import model_directory, write_ahead_log
from graphtide.storage.files import Arrays, read_arrays, read_json, set_weights, write_json, write_weights
from graphtide.storage.manifest import MANIFEST, Manifest, read_manifest
from graphtide.training import checkpoints
from graphtide.training.context import RunContext, translate_device_errors
lazy from graphtide.data.events import Events


class ModelComponents(NamedTuple):
    """The parts of a fitted model that `Estimator` saves and loads. Every model has these three attributes."""

    encoding: Any  # pydantic model: the preprocessing fixed by fit()
    network: Any  # nn.Module
    report: Any  # pydantic model


class Estimator[SettingsType: ModelSettings, ModelType, ReportType: BaseModel](ABC):
    KIND: ClassVar[str]  # the model kind in the manifest
    _SHARDS_QUERIES: ClassVar[bool] = False  # whether a fitted model has a use for `workers`
    _settings_type: type[SettingsType]
    _encoding_type: type[BaseModel]
    _report_type: type[ReportType]
    _constructor_arguments: dict[str, Any]

    def __new__(cls, *_: Any, **arguments: Any) -> Self:
        # Recorded because the settings do not distinguish an explicit value from one that a preset supplied.
        estimator = super().__new__(cls)
        estimator._constructor_arguments = arguments
        return estimator

    def __init__(self, *, progress: bool = False, **settings: Any) -> None:
        options = {name: settings.pop(name) for name in TrainingOptions.model_fields if name in settings}
        self._settings = self._settings_type.from_values(**settings)
        self._run = RunContext.from_options(TrainingOptions.from_values(**options), progress)
        self._fitted: ModelType | None = None
        self._manifests: dict[Path, Manifest] = {}  # by directory, as of this model's last load or save
        self._was_loaded = False

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.settings.format_overrides()})"

    def __sklearn_clone__(self) -> Self:
        return self._clone_with({})

    @property
    def settings(self) -> SettingsType:
        """The settings as passed. Sizes that fit() derives from the data remain None."""
        return self._settings

    @property
    def report(self) -> ReportType:
        """Held-out metrics of the model and the baselines. Print it, or read its fields."""
        report: ReportType = _get_components(self._model).report
        return report

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Return every setting and run option, keyed by constructor parameter."""
        return dict(self.settings) | dict(self._run.options) | {"progress": False} | self._constructor_arguments

    def set_params(self, **params: Any) -> Self:
        """Change settings. This discards the fitted model, whose weights depend on the previous settings."""
        if params:
            vars(self).update(vars(self._clone_with(params)))
        return self

    def save(self, path: str | Path, *, overwrite: bool = False) -> None:
        """Write the model directory `path`, atomically replacing any model in it. Under torchrun only rank 0 writes.

        Args:
            overwrite: Replace a link model even if it has observed events that this model lacks.
        """
        model, options = self._model, self._run.options
        if not options.is_rank_zero:
            return
        directory, parts = Path(path).expanduser().resolve(), _get_components(model)
        fit_id = next((manifest.fit_id for manifest in self._manifests.values()), None)
        with ExitStack() as stack:
            with model_directory.open_for_writing(
                path, self.KIND, fit_id, self._count_observed_events()
            ) as data_directory:
                stack.enter_context(model_directory.get_file_lock(directory))  # held until the new manifest is read
                self._check_write_conflict(directory)
                if not overwrite:
                    self.check_safe_to_overwrite(directory)
                write_json(self.settings, data_directory / "settings.json")
                write_json(parts.encoding, data_directory / "encoding.json")
                write_json(parts.report, data_directory / "report.json")
                write_weights(parts.network, data_directory)
                self._write_state(model, data_directory)
            self._manifests[directory] = read_manifest(directory)
        if options.checkpoint is not None:
            model_directory.remove_model(options.checkpoint, checkpoints.KIND)

    def check_safe_to_overwrite(self, path: str | Path, events: Events | None = None) -> None:
        """Raise if saving to `path` would destroy observed events. Before `fit`, pass the training `events`."""
        directory = Path(path).expanduser().resolve()
        if not (directory / MANIFEST).exists():
            return
        manifest = read_manifest(directory)
        if self._manifests.get(directory) == manifest:
            return
        with suppress(ModelFolderError), model_directory.translate_decode_errors(directory):
            if not _has_observed_events(directory, manifest) or self._contains_observed_events(directory, events):
                return
        # A damaged model is kept too, since its events may be recoverable.
        raise ModelFolderError(
            f"{directory} contains a model with observed events that would be lost. Save to another directory, "
            f"train on those events too, or give {format_option('overwrite', True)}."
        )

    @classmethod
    def load(
        cls,
        path: str | Path,
        *,
        threads: int | None = None,
        device: str = "auto",
        workers: int | None = None,
        progress: bool = False,
    ) -> Self:
        if workers is not None and not cls._SHARDS_QUERIES:
            raise InputError(f"{format_option('workers')} does not apply to a saved {cls.KIND!r} model. Omit it.")
        with model_directory.open_for_reading(path, cls.KIND) as data_directory:
            settings = cls._read_settings(data_directory)
            estimator = cls(threads=threads, device=device, workers=workers, progress=progress, **dict(settings))
            estimator._load_model(Path(path).expanduser().resolve(), data_directory)
        return estimator

    @abstractmethod
    def _write_state(self, model: ModelType, data_directory: Path) -> None:
        """Write the parts of `model` other than `ModelComponents`."""

    @abstractmethod
    def _read_state(self, parts: ModelComponents, data_directory: Path, log_records: list[bytes]) -> ModelType:
        """Build the model from `parts`, the files of `_write_state` and the records of the write-ahead log."""

    def _build_network(self, encoding: Any) -> Any:
        return encoding.build_network(self.settings)

    def _count_observed_events(self) -> int:
        """The events that were added after fit(), of which the model directory may hold the only copy."""
        return 0

    def _contains_observed_events(self, directory: Path, events: Events | None) -> bool:
        """Whether `events`, or else this model, has every observed event of the model in `directory`."""
        return False

    def _migrate_weights(self, weights: Arrays, network: Any, data_directory: Path) -> Arrays:
        """Convert a state dict of any saved format to the current one."""
        return weights

    @classmethod
    def _read_settings(cls, data_directory: Path) -> SettingsType:
        with model_directory.translate_decode_errors(data_directory.parent):
            return read_json(cls._settings_type, data_directory / "settings.json")

    def _load_model(self, directory: Path, data_directory: Path) -> None:
        manifest = read_manifest(directory)
        if manifest.data != data_directory.name:  # A read-only directory is read without its lock.
            raise ModelFolderError(f"The model in {directory} was saved again while it was being read. Try again.")
        with (
            model_directory.translate_decode_errors(directory),
            translate_device_errors(self._run.device),
            LocalGeneratorMode(self.settings.seed),
        ):
            weights = read_arrays(data_directory / "weights.safetensors")
            if not all(np.isfinite(array).all() for array in weights.values()):
                raise ValueError("a weight is not a finite number")
            encoding: Any = read_json(self._encoding_type, data_directory / "encoding.json")
            network = self._build_network(encoding).to(self._run.device)
            set_weights(network, self._migrate_weights(weights, network, data_directory))
            parts = ModelComponents(encoding, network, read_json(self._report_type, data_directory / "report.json"))
            self._fitted = self._read_state(parts, data_directory, write_ahead_log.read_records(directory, manifest))
        self._manifests, self._was_loaded = {directory: manifest}, True

    def _check_write_conflict(self, directory: Path) -> None:
        if (expected := self._manifests.get(directory)) and model_directory.contains_model(directory, self.KIND):
            actual = read_manifest(directory)
            is_modified = (actual.files, actual.journal) != (expected.files, expected.journal)
            # An estimator that ran fit() itself may replace the result of another fit. A loaded one may not.
            if is_modified and (self._was_loaded or actual.fit_id == expected.fit_id):
                raise ModelFolderError(
                    f"Write conflict: another writer modified {directory} after this model was loaded or saved. "
                    "Reload the model and repeat your changes, or save to another directory."
                )

    @property
    def _model(self) -> ModelType:
        if self._fitted is None:
            raise GraphtideError(f"This {type(self).__name__} has not been fitted. Call fit, or load a saved model.")
        return self._fitted

    def _set_new_model(self, model: ModelType) -> None:
        """Store the result of fit(), which is unrelated to any saved model."""
        self._fitted, self._manifests, self._was_loaded = model, {}, False

    def _update_model(self, update: Callable[..., ModelType], *arguments: Any) -> Self:
        """Replace the model by `update(model, *arguments, run)` if that succeeds. `update` must not modify `model`."""
        with self._activate_context():
            self._fitted = update(self._model, *arguments, self._run)
        return self

    def _activate_context(self) -> AbstractContextManager[None]:
        return self._run.configure_torch(self.settings.seed)

    def _clone_with(self, params: dict[str, Any]) -> Self:
        return type(self)(**self._constructor_arguments | params)


def _has_observed_events(directory: Path, manifest: Manifest) -> bool:
    if manifest.journal.size or manifest.observed_events is not None or "intake.json" not in manifest.files:
        return bool(manifest.journal.size or manifest.observed_events)
    # A link model of format 2 has no such count, but its report has the number of events given to fit().
    data_directory = directory / manifest.data
    fitted_count: int = json.loads((data_directory / "report.json").read_bytes())["events"]
    return len(read_arrays(data_directory / "events.safetensors")["time"]) > fitted_count


def _get_components(model: object) -> ModelComponents:
    return ModelComponents._make(getattr(model, name) for name in ModelComponents._fields)
