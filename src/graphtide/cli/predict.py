"""`predict`."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from graphtide.cli.arguments.options import DEFAULT_RUN, ChangedNodeTable, Flag, OutputFile, RunFlags, TableArgument
from graphtide.cli.files import check_output_path
from graphtide.errors import InputError
from graphtide.registry import call_with_inputs, get_model_kind, load
lazy from graphtide.io.writers import write_table


def predict_nodes(
    model: Path,
    readings: list[TableArgument] | None = None,
    /,
    *,
    edges: list[TableArgument] | None = None,
    node_table: ChangedNodeTable = None,
    start: Annotated[str | None, Parameter(name="--from")] = None,
    nodes_from: TableArgument | None = None,
    node_type: str | None = None,
    at: str | None = None,
    counts: Flag = False,
    output: OutputFile = None,
    run: RunFlags = DEFAULT_RUN,
) -> None:
    """Write a node model's forecasts or classes, or a label model's predictions.

    Args:
        model: The model directory. It is not modified.
        readings: Readings that follow or overlap the model's. For a label model, later events.
        edges: Edges that follow the model's, or a static graph that replaces the model's.
        start: Backtest: forecast every snapshot from this time to the last reading, each from earlier ones only.
        nodes_from: For node labels and activity, a table with a node column. Default: every node.
        node_type: The node type of those ids, if they are ambiguous.
        at: For node labels and activity, the time of the prediction. Default: just after the last event.
        counts: For activity, add the expected number of events.
    """
    check_output_path(output, model, [*(readings or ()), *(edges or ()), node_table, nodes_from])
    kind = get_model_kind(model)
    if not hasattr(kind.get_estimator_type(), "predict"):
        raise InputError(f"{model} is a link model. Use graphtide score.")
    inputs = {kind.table_parameter: readings, "edges": edges, "node_table": node_table, "start": start}
    inputs_for_labels = {"nodes": nodes_from, "node_type": node_type, "at": at, "counts": counts or None}
    write_table(call_with_inputs(load(model, **dict(run)), "predict", inputs | inputs_for_labels), output)
