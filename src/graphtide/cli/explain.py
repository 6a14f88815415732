"""`explain`."""

from pathlib import Path

from graphtide.cli.arguments.options import DEFAULT_RUN, ChangedNodeTable, JsonFlag, RunFlags, TableArgument
from graphtide.cli.files import print_result
from graphtide.cli.links import NodeType, QueryTime
from graphtide.errors import InputError
from graphtide.registry import call_with_inputs, load


def explain_prediction(
    model: Path,
    src: str | None = None,
    dst: str | None = None,
    /,
    *,
    events: list[TableArgument] | None = None,
    row: int | None = None,
    type: str | None = None,
    node_type: NodeType = None,
    at: QueryTime = None,
    readings: list[TableArgument] | None = None,
    edges: list[TableArgument] | None = None,
    node_table: ChangedNodeTable = None,
    step: int | None = None,
    target: str | None = None,
    label: str | None = None,
    json: JsonFlag = False,
    run: RunFlags = DEFAULT_RUN,
) -> None:
    """Explain the score of one pair, or one prediction.

    Args:
        model: The model directory. It is not modified.
        src: The source id, or the node for a node model or a model of node labels or activity.
        dst: The destination id, for a link model.
        events: Later events, for a label model.
        row: The row of `--events` to explain, from 1, for a model of event labels. Default: the last.
        type: The event type.
        readings: Readings that follow or overlap those of a node model.
        edges: The graph of a node model, if it has changed.
        step: The horizon step of a forecast. Default: 1.
        target: The target of a forecast. Default: the first.
        label: The class to explain, for a classifier. Default: the predicted one.
    """
    estimator = load(model, **dict(run))
    if not hasattr(estimator, "explain"):
        raise InputError(f"A {estimator.KIND!r} model has no explanations.")
    inputs = {"src" if estimator.KIND == "links" else "node": src, "dst": dst, "type": type, "at": at}
    selectors = {"events": events, "row": row, "step": step, "target": target}
    options = {"node_type": node_type, "readings": readings, "edges": edges, "node_table": node_table, "label": label}
    print_result(call_with_inputs(estimator, "explain", inputs | selectors | options), json)
