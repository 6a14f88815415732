"""`train labels`."""

from typing import Annotated, Any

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
from graphtide.cli.train import ConfigFile, OutputDirectory, OverwriteFlag
from graphtide.labels.settings import LabelSettings
from graphtide.reporting.tables import quote_unprintable
from graphtide.storage.model_directory import check_writable

_DEFAULT_SETTINGS = LabelSettings()


def train_labels(
    events: list[TableArgument],
    /,
    *,
    output: OutputDirectory,
    overwrite: OverwriteFlag = False,
    labels: TableArgument | None = None,
    config: ConfigFile = None,
    json: JsonFlag = False,
    threads: int | None = None,
    columns: ColumnFlags = DEFAULT_COLUMNS,
    node_table: NodeTable = None,
    node_features: NodeFeatures = (),
    settings: Annotated[LabelSettings, Parameter(name="*")] = _DEFAULT_SETTINGS,
) -> None:
    """Train a model that predicts labels of events or nodes, or future activity.

    Give one of `--label`, `--labels` and `--activity`. Without `--features`, every other column is a feature.

    Args:
        events: Tables that form one event stream: files, Parquet directories, or queries named as `URL#SQL`.
        labels: A table with the columns node, time and label, to predict a node's label at a time.
        threads: CPU threads. By default the number of cores, at most 4.
    """
    check_writable(output)
    model = graphtide.LabelPredictor(threads=threads, progress=True, **dict(settings))
    options: dict[str, Any] = dict(columns)
    model.fit(events, labels, node_table=node_table, node_features=node_features, **options)
    model.save(output, overwrite=overwrite)
    print_result(model.report, json)
    log_message(f"Saved the model to {quote_unprintable(str(output))}")
