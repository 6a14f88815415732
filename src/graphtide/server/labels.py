"""The routes of a label model."""

from pathlib import Path
from typing import Annotated, Any, Literal

from fastapi import Header, Response
from prometheus_client import Counter
from pydantic import Field

from graphtide.errors import InputError
from graphtide.labels.attached import AttachedLabelPredictor
from graphtide.labels.results import LabelExplanation, LabelObserveResult
from graphtide.links.results import ModelStatus
from graphtide.runtime.options import RunOptions
from graphtide.server import limits
from graphtide.server.link_schemas import NodeQuery
from graphtide.server.responses import ErrorResponse, Record, to_records
from graphtide.server.row_keys import check_row_keys, get_event_columns
from graphtide.server.schemas import Id, Ids, Rows, StrictBody
from graphtide.server.service import ModelService

_IDEMPOTENCY_KEY = Header(
    min_length=1, max_length=limits.MAX_IDEMPOTENCY_KEY_LENGTH, description="The batch id. A retry adds no events."
)


class LabelPredictRequest(NodeQuery):
    events: Rows | None = None
    """For event labels: the events to predict. Each sees the strictly earlier ones. They are not stored."""
    nodes: Ids | None = None
    """For node labels and activity: the nodes to predict."""
    counts: bool = False
    """For activity: add `expected_events`."""


class LabelPredictResponse(StrictBody):
    predictions: list[dict[str, Any]]
    """For each event or node, in order: `prediction`, with `node` and `p_<class>` where they apply."""


class LabelExplainRequest(NodeQuery):
    events: Rows | None = None
    row: int | None = Field(default=None, ge=1)
    """For event labels: the row of `events` to explain, from 1. Default: the last."""
    node: Id | None = None
    """For node labels and activity: the node to explain."""


class LabelObserveRequest(StrictBody):
    events: Rows | None = None
    """Events of any time, with or without labels. A stored event that is sent again takes the label that it has now."""
    labels: Rows | None = None
    """For node labels: rows of `node`, `time` and the label."""
    event_id: str | None = None
    """A key that identifies each event. A row with a stored id but other values replaces that event."""
    node_table: Rows | None = None
    """New or changed node features, with the columns of the node table used in training."""
    skip_late: bool = False
    """Skip events that are older than the model's last event, instead of inserting them."""


class LabelHealth(ModelStatus, frozen=True):
    kind: Literal["labels"] = "labels"


def add_routes(service: ModelService, path: Path, run: RunOptions) -> None:
    app, model = service.app, AttachedLabelPredictor.load(path, **dict(run))
    observed_events, observed_labels = (
        Counter(f"graphtide_observed_{name}", f"{name.title()} that /observe added.", registry=service.registry)
        for name in ("events", "labels")
    )

    @app.get("/health")
    def get_health() -> LabelHealth:
        """The model's numbers of events and nodes, and the time of its last event."""
        return LabelHealth(**dict(model.status))

    @app.post("/predict", response_model=LabelPredictResponse)
    async def post_predict(body: LabelPredictRequest) -> Response:
        """Predictions for events, or for nodes. The model does not change."""
        return await service.run_query(lambda: _predict_labels(model, body))

    @app.post("/explain", response_model=LabelExplanation)
    async def post_explain(body: LabelExplainRequest) -> Response:
        """One prediction, and how it changes when each group of its inputs takes typical values."""

        def explain_prediction() -> LabelExplanation:
            _check_event_keys(model, body.events)
            return model.explain(**dict(body))

        return await service.run_query(explain_prediction)

    @app.post("/observe", response_model=LabelObserveResult, responses={507: {"model": ErrorResponse}})
    async def post_observe(
        body: LabelObserveRequest, idempotency_key: Annotated[str | None, _IDEMPOTENCY_KEY] = None
    ) -> Response:
        """Add events and labels. They are on disk before the response is sent."""

        def observe_rows() -> LabelObserveResult:
            _check_event_keys(model, body.events, body.event_id)
            check_row_keys("labels", body.labels, {model.encoding.target.column: ()})
            result = model.observe(**dict(body), id=idempotency_key)
            observed_events.inc(result.events)
            observed_labels.inc(result.labels)
            return result

        return await service.run_write(observe_rows)

    service.warm_up(lambda: _run_example_request(service, model))


def _predict_labels(model: AttachedLabelPredictor, body: LabelPredictRequest) -> Record:
    _check_event_keys(model, body.events)
    is_for_events = model.encoding.target.subject == "events"
    if is_for_events and body.events and body.model_fields_set == {"events"}:
        columns = {name: values.tolist() for name, values in model.predict_events(body.events).items()}
        records = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
    elif is_for_events:  # Any other key is null, or is refused.
        frame = model.predict(**dict(body))
        records = to_records(frame.iloc[:, frame.columns.tolist().index("prediction") :])
    elif body.nodes is None:
        raise InputError("This model predicts for nodes. List them in nodes.")
    else:
        records = to_records(model.predict(**dict(body)))
    if len(records) < len(body.nodes or body.events or ()):  # The library skips empty rows.
        raise InputError("Some of the events are empty. Remove them.")
    return {"predictions": records}


def _check_event_keys(model: AttachedLabelPredictor, events: list[Record] | None, event_id: str | None = None) -> None:
    encoding = model.encoding
    label = encoding.target.column if encoding.target.subject == "events" else None
    check_row_keys("events", events, {event_id: (), label: (), **get_event_columns(encoding.events.table.columns)})


def _run_example_request(service: ModelService, model: AttachedLabelPredictor) -> None:
    """Build an example of each request from the last event. The prediction also builds the aggregates."""
    encoding, (src, dst, (src_type, event_type, dst_type)) = model.encoding, model.last_event
    columns, node_types = encoding.events.table.columns, encoding.target.node_types
    names = columns.src, columns.dst, columns.type, columns.src_type_column, columns.dst_type_column, columns.time
    values = src, dst, event_type, src_type, dst_type, model.status.last_time
    event: Record = {name: value for name, value in zip(names, values, strict=True) if name}
    events: Record = {"events": [event | dict.fromkeys(columns.features)]}
    service.request_examples |= dict.fromkeys((LabelPredictRequest, LabelExplainRequest, LabelObserveRequest), events)
    if node_types:
        node_type = src_type if src_type in node_types else node_types[0]
        node = src if node_type == src_type else dst if node_type == dst_type else "a new node"
        options = {"node_type": node_type} if len(node_types) > 1 else {}
        service.request_examples[LabelPredictRequest] = {"nodes": [node], **options}
        service.request_examples[LabelExplainRequest] = {"node": node, **options}
    _predict_labels(model, LabelPredictRequest(**service.request_examples[LabelPredictRequest]))
