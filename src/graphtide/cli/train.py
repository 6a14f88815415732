"""`train links` and `train nodes`."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any, ClassVar

from cyclopts import Parameter

import graphtide
from graphtide.cli.arguments.options import (
    DEFAULT_COLUMNS,
    ColumnFlags,
    JsonFlag,
    NodeFeatures,
    NodeTable,
    TableArgument,
)
from graphtide.cli.files import log_message, print_result
from graphtide.data.schema import SnapshotColumns
from graphtide.errors import InputError, format_option
from graphtide.links.settings import LinkSettings
from graphtide.nodes.settings import ClassSettings, ForecastSettings
from graphtide.reporting.tables import quote_unprintable
from graphtide.runtime.options import TrainingOptions
from graphtide.storage.manifest import MANIFEST
from graphtide.storage.model_directory import CHECKPOINT, check_writable
lazy from graphtide.data.readers.snapshots.array_sources import is_array_source
lazy from graphtide.data.readers.snapshots.labels import read_node_labels


class _NodeTaskSettings(ClassSettings, ForecastSettings):
    """The flags of both node tasks. Only those that were given are passed on, so that the task applies its preset."""

    PAPER: ClassVar[dict[str, Any]] = {}


OutputDirectory = Annotated[
    Path, Parameter(alias="-o", help="The model directory: new, empty, or containing a model to replace.")
]
OverwriteFlag = Annotated[
    bool, Parameter(negative=(), help="Replace the model in --output even if its observed events would be lost.")
]
TrainingFlags = Annotated[TrainingOptions, Parameter(name="*", negative=())]
# `apply_config_file` reads this file before the command runs.
ConfigFile = Annotated[
    Path | None, Parameter(allow_config=False, help="A TOML file with flags as keys. The command line overrides it.")
]
_DEFAULT_RUN, _DEFAULT_SNAPSHOT_COLUMNS = TrainingOptions(), SnapshotColumns()
_DEFAULT_LINK_SETTINGS, _DEFAULT_NODE_SETTINGS = LinkSettings(), _NodeTaskSettings()


def train_links(
    events: list[TableArgument],
    /,
    *,
    output: OutputDirectory,
    overwrite: OverwriteFlag = False,
    config: ConfigFile = None,
    json: JsonFlag = False,
    run: TrainingFlags = _DEFAULT_RUN,
    columns: ColumnFlags = DEFAULT_COLUMNS,
    node_table: NodeTable = None,
    node_features: NodeFeatures = (),
    settings: Annotated[LinkSettings, Parameter(name="*")] = _DEFAULT_LINK_SETTINGS,
) -> None:
    """Train a link prediction model on a table of events.

    Args:
        events: Tables that form one event stream: files, Parquet directories, or queries named as `URL#SQL`.
    """
    model = graphtide.LinkPredictor(**_build_run_options(output, run), **dict(settings))

    def read_stream() -> graphtide.Events:
        stream = graphtide.read_events(events, node_table=node_table, node_features=node_features, **dict(columns))
        log_message(f"Read {len(stream):,} events: {stream.schema.describe()}")
        if run.is_rank_zero and not overwrite:
            model.check_safe_to_overwrite(output, stream)
        return stream

    with _suggest_resume_on_interrupt(output, run):
        model.fit(read_stream())  # With the only reference, `fit` can release the table.
    _save_and_report(model, output, overwrite, run, json)


def train_nodes(
    readings: list[TableArgument] | None = None,
    /,
    *,
    output: OutputDirectory,
    overwrite: OverwriteFlag = False,
    edges: list[TableArgument] | None = None,
    target: tuple[str, ...] = (),
    labels: TableArgument | None = None,
    label_node: str | None = None,
    label_column: str | None = None,
    features: tuple[str, ...] = (),
    known_features: tuple[str, ...] = (),
    node_table: NodeTable = None,
    node_features: NodeFeatures = (),
    categorical: tuple[str, ...] = (),
    config: ConfigFile = None,
    json: JsonFlag = False,
    run: TrainingFlags = _DEFAULT_RUN,
    columns: Annotated[SnapshotColumns, Parameter(name="*")] = _DEFAULT_SNAPSHOT_COLUMNS,
    settings: Annotated[_NodeTaskSettings, Parameter(name="*")] = _DEFAULT_NODE_SETTINGS,
) -> None:
    """Train a model that forecasts node readings or classifies nodes.

    Args:
        readings: Tables of node values over time: a row per time and node, or wide with a column per node.
        edges: Tables of edges, static or timestamped.
        target: The columns of the readings to forecast.
        labels: A table of nodes and their classes, to train a classifier.
        label_node: The node id column of the labels. Default: node, node_id or id.
        label_column: The class column of the labels. Default: label or class.
        features: Other columns of the readings to use. Default: none, or all of an .npz file with --labels.
        known_features: Columns that are also known at the forecast times. Give future rows with empty targets.
        categorical: Node features to treat as categorical although their values are numbers.
    """
    if (label_node or label_column) and not labels:
        raise InputError("--label-node and --label-column name columns of the labels. Give that table with --labels.")
    if bool(target) == bool(labels):
        raise InputError("Give either --target, to forecast a column, or --labels, to classify nodes.")
    if known_features and labels:
        raise InputError("--known-features does not apply with --labels. Use --features.")
    if (target or features) and not readings:
        raise InputError("--target and --features name columns of the readings. Give that table first.")
    if readings and not (target or features or is_array_source(readings[0])):
        raise InputError(
            "No column of the readings would be used. Name columns with --features, or omit the readings. "
            "If this table is the graph, give it with --edges."
        )
    overrides = settings.model_dump(exclude_unset=True)
    if unexpected := sorted(overrides.keys() - (ClassSettings if labels else ForecastSettings).model_fields.keys()):
        raise InputError(f"{format_option(unexpected[0])} does not apply with {'--labels' if labels else '--target'}.")
    estimator_type = graphtide.NodeClassifier if labels else graphtide.NodeRegressor
    model = estimator_type(**_build_run_options(output, run), **overrides)
    if run.is_rank_zero and not overwrite:
        model.check_safe_to_overwrite(output)
    used_columns = list(dict.fromkeys((*target, *features, *known_features))) or None
    options: dict[str, Any] = {"node_table": node_table, "node_features": node_features, "categorical": categorical}
    snapshots = graphtide.read_snapshots(readings, edges, columns=used_columns, **options, **dict(columns))
    log_message(f"Read {len(snapshots):,} snapshots: {snapshots.schema.describe()}")
    if snapshots.node_features is not None:
        selection = "the node features" if node_features else "all columns of the node table as features"
        log_message(f"Using {selection}: {snapshots.node_features.describe()}")
    targets: Any = target
    fit_options: dict[str, Any] = {"known_features": known_features} if known_features else {}
    if labels:
        targets = read_node_labels(labels, snapshots.nodes, node=label_node, label=label_column, options=columns)
        targets.name = label_column or "label"
    with _suggest_resume_on_interrupt(output, run):
        model.fit(snapshots, targets, features if used_columns else snapshots.columns, **fit_options)
    _save_and_report(model, output, overwrite, run, json)


def _build_run_options(output: Path, run: TrainingOptions) -> dict[str, Any]:
    """Check that the model can be saved to `output`, and return the estimator's run options."""
    if run.is_rank_zero:
        check_writable(output)
    checkpoint = _get_checkpoint_directory(output, run)
    model_path, checkpoint_path = output.expanduser().resolve(), checkpoint.expanduser().resolve()
    if model_path in checkpoint_path.parents and not checkpoint_path.is_relative_to(model_path / CHECKPOINT):
        raise InputError(f"--checkpoint {checkpoint} is in the model directory. Choose another path, or omit it.")
    return dict(run) | {"progress": True, "checkpoint": checkpoint}


def _get_checkpoint_directory(output: Path, run: TrainingOptions) -> Path:
    return run.checkpoint or output / CHECKPOINT


@contextmanager
def _suggest_resume_on_interrupt(output: Path, run: TrainingOptions) -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt:
        if run.is_rank_zero and (_get_checkpoint_directory(output, run).expanduser() / MANIFEST).exists():
            log_message("To continue from the last checkpoint, run the same command with --resume.")
        raise


def _save_and_report(model: Any, output: Path, overwrite: bool, run: TrainingOptions, as_json: bool) -> None:
    model.save(output, overwrite=overwrite)
    if run.is_rank_zero:
        print_result(model.report, as_json)
        log_message(f"Saved the model to {quote_unprintable(str(output))}")
