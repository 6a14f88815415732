"""The commands that use a trained link model: `score`, `recommend`, `similar`, `observe` and the others."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

import graphtide
from graphtide.cli.arguments.options import (
    DEFAULT_RUN,
    DEFAULT_WORKERS,
    ChangedNodeTable,
    EventId,
    Flag,
    JsonFlag,
    OutputFile,
    RunFlags,
    SkipLate,
    TableArgument,
    WorkerFlags,
    build_collective_options,
)
from graphtide.cli.files import check_output_path, print_result
from graphtide.cli.observation import observe_files
from graphtide.errors import InputError
from graphtide.storage.model_directory import read_model_kind
lazy from graphtide.io.writers import write_table
lazy from graphtide.labels.attached import AttachedLabelPredictor

QueryTime = Annotated[str | None, Parameter(help="The query time. Default: just after the last event.")]
NodeType = Annotated[str | None, Parameter(help="The node type of the given ids, if they are ambiguous.")]
NodesFrom = Annotated[TableArgument | None, Parameter(help="A table with a node column, instead of listing the ids.")]


def score_pairs(
    model: Path,
    queries: TableArgument,
    /,
    *,
    events: list[TableArgument] | None = None,
    at: QueryTime = None,
    type: str | None = None,
    anomaly: Flag = False,
    output: OutputFile = None,
    run: RunFlags = DEFAULT_RUN,
) -> None:
    """Score pairs of nodes. A higher score means a more likely link.

    Args:
        model: The model directory. It is not modified.
        queries: A table of sources and destinations. Its rows are written in order, with a score column.
        events: Further events. A pair's score uses those strictly before its time.
        type: The event type of every pair.
        anomaly: Score later events by how surprising their destination, timing and features are. Higher is more so.
    """
    if anomaly and (events or at or type):
        raise InputError("With --anomaly, QUERIES are whole events. Omit --events, --at and --type.")
    check_output_path(output, model, [queries, *(events or ())])
    predictor = graphtide.LinkPredictor.load(model, progress=True, **dict(run))
    if anomaly:
        write_table(graphtide.score_anomalies(predictor, queries), output)
    else:
        write_table(predictor.score(queries, events=events, at=at, type=type), output)


def recommend_destinations(
    model: Path,
    nodes: list[str] | None = None,
    /,
    *,
    k: Annotated[int, Parameter(name="-k")] = 10,
    type: str | None = None,
    new_only: Flag = False,
    candidates: TableArgument | None = None,
    exclude: TableArgument | None = None,
    exclude_pairs: TableArgument | None = None,
    horizon: str | None = None,
    reverse: Flag = False,
    exhaustive: Flag = False,
    nodes_from: NodesFrom = None,
    node_type: NodeType = None,
    at: QueryTime = None,
    output: OutputFile = None,
    run: WorkerFlags = DEFAULT_WORKERS,
) -> None:
    """Write the top-k destinations of source nodes.

    Args:
        model: The model directory. It is not modified.
        nodes: The ids of the sources. Default: every source.
        k: The number of destinations per source.
        type: The event type. Default: any, with the likeliest in a type column.
        new_only: Exclude the destinations that the source has already interacted with.
        candidates: A table with a node column. Only these destinations are ranked.
        exclude: A table with a node column. No list has these nodes.
        exclude_pairs: A table of sources and destinations that must not be listed together.
        horizon: Add the probability of an event within this duration, such as 7d. 0 ranks for the next event instead.
        reverse: The ids are destinations, and each gets its likeliest sources.
        exhaustive: Score every candidate, instead of retrieving a subset.
    """
    check_output_path(output, model, [candidates, exclude, exclude_pairs, nodes_from])
    ids = _select_nodes(nodes, nodes_from)
    predictor = graphtide.LinkPredictor.load(model, progress=True, **build_collective_options(run))
    table = predictor.recommend(
        ids,
        k,
        type=type,
        at=at,
        new_only=new_only,
        candidates=candidates,
        node_type=node_type,
        exhaustive=exhaustive,
        horizon=horizon,
        reverse=reverse,
        exclude=exclude,
        exclude_pairs=exclude_pairs,
    )
    if run.is_rank_zero:
        write_table(table, output)


def find_similar_nodes(
    model: Path,
    nodes: list[str] | None = None,
    /,
    *,
    k: Annotated[int, Parameter(name="-k")] = 10,
    nodes_from: NodesFrom = None,
    node_type: NodeType = None,
    output: OutputFile = None,
    run: RunFlags = DEFAULT_RUN,
) -> None:
    """Write the most similar nodes of each node.

    Args:
        model: The model directory. It is not modified.
        nodes: The node ids. Default: every node.
        k: The number of similar nodes for each.
    """
    check_output_path(output, model, [nodes_from])
    ids, predictor = _select_nodes(nodes, nodes_from), graphtide.LinkPredictor.load(model, **dict(run))
    write_table(predictor.similar(ids, k, node_type=node_type), output)


def observe_events(
    model: Path,
    events: list[TableArgument] | None = None,
    /,
    *,
    labels: TableArgument | None = None,
    id: str | None = None,
    event_id: EventId = None,
    node_table: ChangedNodeTable = None,
    skip_late: SkipLate = False,
    json: JsonFlag = False,
    run: RunFlags = DEFAULT_RUN,
) -> None:
    """Add events to a link or label model, without training.

    Late events are inserted in time order. Rows that the model already has are ignored.

    Args:
        model: The model directory. The events are written to it before the command exits.
        events: Tables of events. For a model of event labels, they may have the label column.
        labels: New or corrected labels, for a model of node labels.
        id: The batch id, for `forget --batch`. A batch is observed only once. Default: the hash of each table.
    """
    if read_model_kind(model) == "labels":
        predictor = AttachedLabelPredictor.load(model, **dict(run))
        result = predictor.observe(
            events, labels=labels, id=id, event_id=event_id, node_table=node_table, skip_late=skip_late
        )
        print_result(result, json)
        return
    if labels or not events:
        raise InputError(f"{model} takes only events. Give them after the model, and omit --labels.")
    print_result(observe_files(graphtide.attach(model, **dict(run)), events, id, event_id, node_table, skip_late), json)


def forget_events(
    model: Path,
    /,
    *,
    node: list[str] | None = None,
    events: list[TableArgument] | None = None,
    batch: str | None = None,
    event_id: str | None = None,
    node_type: NodeType = None,
    json: JsonFlag = False,
    run: RunFlags = DEFAULT_RUN,
) -> None:
    """Remove events or nodes from a link model.

    Give one of `--node`, `--events` and `--batch`. Weights that were trained on the events do not change.

    Args:
        model: The model directory. It is rewritten without the events before the command exits.
        node: The ids of nodes to remove, with their events and features.
        events: Tables of the events to remove, with the columns that `observe` takes.
        batch: A batch id that `observe` printed. The events that the batch added are removed.
        event_id: The column of `--events` that identifies each event. Default: rows are matched by content.
    """
    predictor = graphtide.attach(model, **dict(run))
    print_result(predictor.forget(events, node=node, batch=batch, event_id=event_id, node_type=node_type), json)


def embed_nodes(
    model: Path,
    nodes: list[str] | None = None,
    /,
    *,
    nodes_from: NodesFrom = None,
    node_type: NodeType = None,
    at: QueryTime = None,
    output: OutputFile = None,
    run: RunFlags = DEFAULT_RUN,
) -> None:
    """Write node embeddings.

    Args:
        model: The model directory. It is not modified.
        nodes: The node ids. Default: every node.
    """
    check_output_path(output, model, [nodes_from])
    ids, predictor = _select_nodes(nodes, nodes_from), graphtide.LinkPredictor.load(model, **dict(run))
    write_table(predictor.embed(ids, at=at, node_type=node_type), output)


def _select_nodes(ids: list[str] | None, nodes_from: TableArgument | None) -> list[str] | str | TableArgument | None:
    if ids and nodes_from:
        raise InputError("Both node ids and --nodes-from are given. Omit one of them.")
    return ids[0] if ids and len(ids) == 1 else ids or nodes_from
