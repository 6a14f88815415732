"""The routes of a node model."""

from contextlib import suppress
from pathlib import Path
from typing import Any

from fastapi import Response
from prometheus_client import Gauge

from graphtide.data.readers.roles import DEFAULT_NAMES
from graphtide.data.readers.snapshots.readings import open_readings
from graphtide.data.readers.times import read_times_floored
from graphtide.data.snapshot_files import load_snapshots
from graphtide.data.snapshots import Snapshots
from graphtide.errors import InputError
from graphtide.nodes.classification.explanation import ClassExplanation
from graphtide.registry import AnyEstimator, call_with_inputs, load
from graphtide.runtime.options import RunOptions
from graphtide.server import limits
from graphtide.server.responses import Record, to_records
from graphtide.server.row_keys import ColumnAliases, check_row_keys, get_event_columns
from graphtide.server.schemas import Id, Rows, StrictBody, Time
from graphtide.server.service import ModelService
from graphtide.storage import model_directory


class PredictRequest(StrictBody):
    readings: Rows | None = None
    """Readings that follow or overlap the model's. They apply to this request only."""
    edges: Rows | None = None
    """The graph, if it has changed."""
    node_table: Rows | None = None
    """For classes: new or changed node features, with the columns used in training."""
    start: Time | None = None
    """For forecasts: forecast every snapshot from this time to the last reading, each from earlier ones only."""


class PredictResponse(StrictBody):
    predictions: list[dict[str, Any]]
    """`time`, `node`, `step` and the targets, or `node`, `label` and a probability `p_<class>` for each class."""


class ExplainClassRequest(StrictBody):
    node: Id
    node_type: str | None = None
    """The type of `node`, if its id is ambiguous."""
    label: Id | None = None
    """The class to explain. By default the predicted one."""
    readings: Rows | None = None
    """As for /predict, like `edges` and `node_table`."""
    edges: Rows | None = None
    node_table: Rows | None = None


class NodeHealth(StrictBody):
    kind: str
    nodes: int
    last_time: str


def add_routes(service: ModelService, path: Path, run: RunOptions) -> None:
    with model_directory.open_for_reading(path, model_directory.read_model_kind(path)) as data_directory:
        model, snapshots = load(path, **dict(run)), load_snapshots(data_directory)
    last_time = snapshots.grid.format_step(snapshots.first_step + len(snapshots) - 1)
    Gauge("graphtide_nodes", "The model's nodes.", registry=service.registry).set(len(snapshots.nodes))

    @service.app.get("/health")
    async def get_health() -> NodeHealth:
        """The model's kind, its number of nodes, and the time of its last snapshot."""
        return NodeHealth(kind=model.KIND, nodes=len(snapshots.nodes), last_time=last_time)

    @service.app.post("/predict", response_model=PredictResponse)
    async def post_predict(body: PredictRequest) -> Response:
        """Forecasts, or a class for every node. With `{}`, from the model's stored snapshots."""
        return await service.run_query(lambda: _predict_nodes(model, snapshots, body))

    if model.KIND == "classes":

        @service.app.post("/explain", response_model=ClassExplanation)
        async def post_explain_class(body: ExplainClassRequest) -> Response:
            """The inputs and the neighbors behind the class of one node."""
            return await service.run_query(lambda: _call_with_tables(model, "explain", snapshots, body))

        service.request_examples[ExplainClassRequest] = {"node": snapshots.nodes[0][1]}

    service.request_examples[PredictRequest] = _build_example_request(snapshots)
    with suppress(InputError):  # If the model's last readings are missing, a request can still supply later ones.
        service.warm_up(lambda: _predict_nodes(model, snapshots, PredictRequest()))


def _predict_nodes(model: AnyEstimator, snapshots: Snapshots, body: PredictRequest) -> Record:
    return {"predictions": to_records(_call_with_tables(model, "predict", snapshots, body))}


def _call_with_tables(
    model: AnyEstimator, method_name: str, snapshots: Snapshots, body: PredictRequest | ExplainClassRequest
) -> Any:
    if body.readings and snapshots.schema.columns.node is not None:
        check_row_keys("readings", body.readings, _get_reading_columns(snapshots, body.readings))
        _check_time_span(snapshots, body.readings)
    check_row_keys("edges", body.edges, _get_edge_columns(snapshots))
    if body.node_table and snapshots.node_features is not None:
        columns: ColumnAliases = {"node": DEFAULT_NAMES["node"], **dict.fromkeys(snapshots.node_features.columns, ())}
        check_row_keys("node_table", body.node_table, columns)
    return call_with_inputs(model, method_name, dict(body))


def _get_reading_columns(snapshots: Snapshots, readings: list[Record]) -> ColumnAliases:
    columns = snapshots.schema.columns
    if columns.format == "wide" and not any(columns.node in row for row in readings):  # The other keys are node ids.
        return {columns.time: DEFAULT_NAMES["time"]}
    return {
        columns.node: DEFAULT_NAMES["node"],
        columns.time: DEFAULT_NAMES["time"],
        **dict.fromkeys(snapshots.columns, ()),
    }


def _get_edge_columns(snapshots: Snapshots) -> ColumnAliases:
    columns, events = snapshots.schema.columns, snapshots.schema.events
    if events is not None:
        return get_event_columns(events.columns)
    return {
        columns.src: DEFAULT_NAMES["src"],
        columns.dst: DEFAULT_NAMES["dst"],
        columns.weight: ["weight"],
        columns.edge_time: DEFAULT_NAMES["time"],
    }


def _check_time_span(snapshots: Snapshots, readings: list[Record]) -> None:
    """Without this limit, one reading with a wrong time would allocate every snapshot up to that time."""
    schema = snapshots.schema
    table = open_readings(readings, schema.columns, snapshots.columns, decimal_ids=schema.decimal_ids, from_schema=True)
    steps = snapshots.grid.to_steps(read_times_floored(table.times, snapshots.grid.clock)).tolist()
    span = [snapshots.first_step, snapshots.first_step + len(snapshots) - 1, *steps]
    node_count = len(snapshots.nodes) + int((snapshots.nodes.get_indexer(table.nodes) < 0).sum())
    node_steps = (max(span) + 1 - min(span) - len(snapshots)) * node_count
    limits.check_limit(node_steps, limits.MAX_NODE_STEPS, "nodes x new snapshots", "Check the times in readings.")


def _build_example_request(snapshots: Snapshots) -> Record:
    columns, (src, dst) = snapshots.schema.columns, snapshots.nodes.get_level_values("id")[[0, -1]]
    next_time = snapshots.grid.format_step(snapshots.first_step + len(snapshots))
    edge: dict[str | None, Any] = {columns.src: src, columns.dst: dst, columns.weight: 1, columns.edge_time: next_time}
    if events := snapshots.schema.events:
        type_columns = events.columns.src_type_column, events.columns.dst_type_column
        edge |= dict(zip(type_columns, snapshots.nodes.get_level_values("type")[[0, -1]], strict=True))
        edge |= {events.columns.type: "event"} | dict.fromkeys(events.columns.features)
    tables = {
        "readings": columns.node
        and {columns.node: src, columns.time: next_time} | dict.fromkeys(snapshots.columns, 1.5),
        "edges": columns.src and {name: value for name, value in edge.items() if name},
    }
    return {name: [row] for name, row in tables.items() if row}
