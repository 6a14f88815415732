"""`evaluate`."""

from pathlib import Path

from graphtide.cli.arguments.options import (
    DEFAULT_WORKERS,
    ChangedNodeTable,
    Flag,
    JsonFlag,
    TableArgument,
    WorkerFlags,
    build_collective_options,
)
from graphtide.cli.files import print_result
from graphtide.registry import call_with_inputs, get_model_kind, load
from graphtide.storage.model_directory import read_model_kind


def evaluate_model(
    model: Path,
    later: list[TableArgument] | None = None,
    /,
    *,
    edges: list[TableArgument] | None = None,
    labels: TableArgument | None = None,
    node_table: ChangedNodeTable = None,
    horizon: str | None = None,
    type: str | None = None,
    new_only: Flag = False,
    candidates: TableArgument | None = None,
    json: JsonFlag = False,
    run: WorkerFlags = DEFAULT_WORKERS,
) -> None:
    """Evaluate a model and the baselines on unseen data.

    Args:
        model: The model directory. It is not modified.
        later: Later events for a link or label model, or later readings for a node model.
        edges: Later edges, for a node model.
        labels: Labels of nodes that a classifier or a label model was not trained on.
        horizon: The period on which a link model's lists are evaluated, such as 7d. Default: the model's.
        type: The event type of the lists.
        new_only: Evaluate only the lists of new destinations.
        candidates: A table with a node column. The lists have only these destinations.
    """
    inputs: dict[str, object] = {get_model_kind(model).table_parameter: later, "edges": edges, "labels": labels}
    inputs |= {"horizon": horizon, "type": type, "new_only": new_only or None, "candidates": candidates}
    inputs["node_table"] = node_table
    options = build_collective_options(run) if read_model_kind(model) == "links" else dict(run)
    evaluation = call_with_inputs(load(model, progress=True, **options), "evaluate", inputs)
    if run.is_rank_zero:
        print_result(evaluation, json)
