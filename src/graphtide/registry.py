"""The registry of model kinds. To add a kind, add an entry to `MODEL_KINDS`; the commands and the server follow it."""

from collections.abc import Callable
from inspect import signature
from pathlib import Path
from typing import Any, NamedTuple

from graphtide.errors import InputError, ModelFolderError, format_option
from graphtide.reporting.base import TrainingReport
from graphtide.storage.model_directory import read_model_kind
lazy from graphtide.labels.predictor import LabelPredictor
lazy from graphtide.labels.report import LabelReport
lazy from graphtide.links.attached import AttachedPredictor
lazy from graphtide.links.predictor import LinkPredictor
lazy from graphtide.links.report import LinkReport
lazy from graphtide.nodes.classification.classifier import NodeClassifier
lazy from graphtide.nodes.classification.report import ClassificationReport
lazy from graphtide.nodes.forecasting.regressor import NodeRegressor
lazy from graphtide.nodes.forecasting.report import ForecastReport

type AnyEstimator = LinkPredictor | LabelPredictor | NodeRegressor | NodeClassifier


class ModelKind(NamedTuple):
    """The classes are behind functions so that only those in use are imported: a report needs no torch."""

    get_estimator_type: Callable[[], type[AnyEstimator]]
    get_report_type: Callable[[], type[TrainingReport]]
    table_parameter: str  # the parameter of the estimator's methods that takes a command's positional tables
    routes_module: str  # the module of `graphtide.server` whose `add_routes` serves this kind
    is_attachable: bool = False  # whether `attach` opens it, so that it can observe events


# Keyed by `Estimator.KIND`, which a model directory stores in its manifest.
MODEL_KINDS = {
    "links": ModelKind(lambda: LinkPredictor, lambda: LinkReport, "events", "links", is_attachable=True),
    "labels": ModelKind(lambda: LabelPredictor, lambda: LabelReport, "events", "labels"),
    "forecasts": ModelKind(lambda: NodeRegressor, lambda: ForecastReport, "readings", "nodes"),
    "classes": ModelKind(lambda: NodeClassifier, lambda: ClassificationReport, "readings", "nodes"),
}


def get_model_kind(path: str | Path) -> ModelKind:
    """Return the registry entry of the model saved in the directory `path`."""
    if (name := read_model_kind(path)) not in MODEL_KINDS:
        raise ModelFolderError(f"{path} contains a model of the unknown kind {name!r}. Upgrade graphtide.")
    return MODEL_KINDS[name]


def load(
    path: str | Path,
    *,
    threads: int | None = None,
    device: str = "auto",
    workers: int | None = None,
    progress: bool = False,
) -> AnyEstimator:
    """Load a model of any kind from its directory. No file in it is executed.

    Args:
        workers: The processes over which a link model splits a large `recommend` or `evaluate`.
    """
    estimator_type = get_model_kind(path).get_estimator_type()
    return estimator_type.load(path, threads=threads, device=device, workers=workers, progress=progress)


def attach(
    path: str | Path, *, threads: int | None = None, device: str = "auto", progress: bool = False
) -> LinkPredictor:
    """Load a link model that stays synchronized with its directory.

    Observed events are on disk when `observe` returns, and queries include the events that other processes append.
    """
    return AttachedPredictor.load(path, threads=threads, device=device, progress=progress)


def call_with_inputs(model: AnyEstimator, method_name: str, inputs: dict[str, Any]) -> Any:
    """Call a method whose signature depends on the model's kind, with the `inputs` that are not None.

    Raises `InputError` if the method does not accept one of them, or requires one that is missing.
    """
    method, arguments = (
        getattr(model, method_name),
        {name: value for name, value in inputs.items() if value is not None},
    )
    parameters = signature(method).parameters
    if unexpected := sorted(arguments.keys() - parameters.keys()):
        raise InputError(f"{format_option(unexpected[0])} does not apply to a {model.KIND!r} model. Omit it.")
    for name, parameter in parameters.items():
        if name in inputs and name not in arguments and parameter.default is parameter.empty:
            raise InputError(f"{format_option(name)} is required for a {model.KIND!r} model.")
    return method(**arguments)
