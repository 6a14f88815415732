"""The routes of a link model."""

import sys
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Annotated

from fastapi import Header, Response

from graphtide.data.readers.roles import DEFAULT_NAMES
from graphtide.errors import InputError
from graphtide.links.attached import AttachedPredictor
from graphtide.links.inference.id_resolution import resolve_relations
from graphtide.links.inference.next_event_lists import MAX_RELATIONS
from graphtide.links.ranking.retrieval import get_candidate_limit
from graphtide.links.results import Explanation, ForgetResult, ObserveResult
from graphtide.runtime.options import RunOptions
from graphtide.server import limits
from graphtide.server.direct_routes import DirectRoute
from graphtide.server.link_monitor import LinkMonitor
from graphtide.server.link_schemas import (
    EmbedRequest,
    EmbedResponse,
    ExplainRequest,
    ForgetRequest,
    LinkHealth,
    ObserveRequest,
    RecommendRequest,
    RecommendResponse,
    ScoreRequest,
    ScoreResponse,
    SimilarRequest,
    SimilarResponse,
)
from graphtide.server.recommendation.recommender import BatchRecommender
from graphtide.server.responses import ErrorResponse, Record, to_records
from graphtide.server.row_keys import check_row_keys, get_event_columns
from graphtide.server.service import ModelService

_IDEMPOTENCY_KEY = Header(
    min_length=1,
    max_length=limits.MAX_IDEMPOTENCY_KEY_LENGTH,
    description="The batch id. A retry with the same key is ignored, and other events with that key are refused.",
)
_SCORE_COLUMNS = "score", "type_mismatch"


def add_routes(service: ModelService, path: Path, run: RunOptions) -> None:
    app, model = service.app, AttachedPredictor.load(path, **dict(run))
    monitor = LinkMonitor(model, service.registry)
    service.refresh_gauges = monitor.fetch_status

    @app.get("/health")
    async def get_health() -> LinkHealth:
        """The model's numbers of events and nodes, and the time of its last event."""
        return LinkHealth(**dict(await monitor.fetch_status()))

    @app.post("/score", response_model=ScoreResponse)
    async def post_score(body: ScoreRequest) -> Response:
        """Score pairs of nodes. A higher score means a more likely link."""
        return await service.run_query(lambda: _score_pairs(model, body))

    @app.post("/recommend", response_model=RecommendResponse)
    async def post_recommend(body: RecommendRequest) -> Response:
        """The top-k destinations of each node. A node without events gets cold-start recommendations."""
        # The fraction of the limit that the request could take with any model. A batch as a whole stays within it.
        cost = len(body.nodes) * _get_max_pairs_per_node(body.k) / limits.MAX_SCORED_PAIRS
        if body.candidates or body.exclude or body.exclude_pairs or body.exhaustive or cost > 1:
            return await service.run_query(lambda: _recommend_destinations(model, body))
        return await recommender.recommend(body, cost)

    @app.post("/similar", response_model=SimilarResponse)
    async def post_similar(body: SimilarRequest) -> Response:
        """The most similar nodes of each node."""
        return await service.run_query(lambda: _find_similar_nodes(model, body))

    @app.post("/observe", response_model=ObserveResult, responses={507: {"model": ErrorResponse}})
    async def post_observe(
        body: ObserveRequest, idempotency_key: Annotated[str | None, _IDEMPOTENCY_KEY] = None
    ) -> Response:
        """Add events, of any time. They are on disk before the response is sent."""
        return await service.run_write(lambda: _observe_events(model, monitor, body, idempotency_key))

    @app.post("/forget", response_model=ForgetResult, responses={507: {"model": ErrorResponse}})
    async def post_forget(body: ForgetRequest) -> Response:
        """Remove events or nodes from the model and its directory. The weights do not change."""
        return await service.run_write(lambda: _forget_events(model, monitor, body))

    @app.post("/embed", response_model=EmbedResponse)
    async def post_embed(body: EmbedRequest) -> Response:
        """The embedding of each node."""
        return await service.run_query(lambda: _embed_nodes(model, body))

    @app.post("/explain", response_model=Explanation)
    async def post_explain(body: ExplainRequest) -> Response:
        """The pair's score, history and shared neighbors, and the change in the score without each."""
        return await service.run_query(lambda: model.explain(**dict(body)))

    service.direct_routes["/recommend"] = DirectRoute(RecommendRequest, post_recommend)
    service.warm_up(lambda: _run_example_requests(service, model))
    # The readers start after the warm-up, so that they find the kernels compiled.
    recommender = BatchRecommender(model, path, run, service.reader_count)


def _score_pairs(model: AttachedPredictor, body: ScoreRequest) -> Record:
    columns = model.encoding.table.columns
    overridden = {role: None for role, value in (("time", body.at), ("type", body.type)) if value is not None}
    check_row_keys("pairs", body.pairs, get_event_columns(columns.model_copy(update={**overridden, "features": ()})))
    pairs = [{key: value for key, value in row.items() if key not in _SCORE_COLUMNS} for row in body.pairs]
    frame = model.score(pairs, at=body.at, type=body.type)
    if len(frame) < len(pairs):  # The library skips empty rows, which would misalign the scores.
        raise InputError("Some of the pairs are empty. Remove them.")
    flags = {"type_mismatch": frame["type_mismatch"].tolist()} if "type_mismatch" in frame else {}
    return {"scores": frame["score"].tolist(), **flags}


def _observe_events(
    model: AttachedPredictor, monitor: LinkMonitor, body: ObserveRequest, batch_id: str | None
) -> ObserveResult:
    schema = model.encoding.table
    check_row_keys("events", body.events, {body.event_id: (), **get_event_columns(schema.columns)})
    features = schema.numeric_node_features + schema.categorical_node_features
    node_type = "type" if len(schema.node_types) > 1 else None
    check_row_keys(
        "node_table", body.node_table, {"node": DEFAULT_NAMES["node"], **dict.fromkeys((node_type, *features), ())}
    )
    result = model.observe(**dict(body), id=batch_id)
    monitor.record_observe(result, len(body.events))
    return result


def _forget_events(model: AttachedPredictor, monitor: LinkMonitor, body: ForgetRequest) -> ForgetResult:
    check_row_keys("events", body.events, {body.event_id: (), **get_event_columns(model.encoding.table.columns)})
    result = model.forget(**dict(body))
    monitor.record_forget(result)
    return result


@cache
def _get_max_pairs_per_node(k: int) -> int:
    return get_candidate_limit(sys.maxsize, k) * MAX_RELATIONS


def _recommend_destinations(model: AttachedPredictor, body: RecommendRequest) -> Record:
    node_count = model.status.nodes  # This also loads the event types that other processes have added.
    candidate_count = len(body.candidates) if body.candidates else node_count
    if not (body.candidates or body.exhaustive):
        candidate_count = get_candidate_limit(candidate_count, body.k)
    relation_count = min(MAX_RELATIONS, len(resolve_relations(model.encoding, body.type)))
    pair_count, advice = (
        len(body.nodes) * candidate_count * relation_count,
        "Send fewer nodes or candidates, or set type.",
    )
    limits.check_limit(pair_count, limits.MAX_SCORED_PAIRS, "pairs to score", advice)
    return {"recommendations": to_records(model.recommend(**dict(body)))}


def _find_similar_nodes(model: AttachedPredictor, body: SimilarRequest) -> Record:
    limits.check_limit(len(body.nodes) * body.k, limits.MAX_SCORED_PAIRS, "pairs to list", "Send fewer nodes.")
    return {"similar": to_records(model.similar(**dict(body)))}


def _embed_nodes(model: AttachedPredictor, body: EmbedRequest) -> Record:
    frame = model.embed(**dict(body))
    vector_start = frame.columns.tolist().index("z0")
    rows = zip(to_records(frame.iloc[:, :vector_start]), frame.iloc[:, vector_start:].to_numpy().tolist(), strict=True)
    return {"embeddings": [row | {"vector": vector} for row, vector in rows]}


def _run_example_requests(service: ModelService, model: AttachedPredictor) -> None:
    """Build an example of each request from the last event, and run it without modifying the model."""
    columns, (src, dst, (src_type, event_type, dst_type)) = model.encoding.table.columns, model.last_event
    names = columns.src, columns.dst, columns.type, columns.src_type_column, columns.dst_type_column
    pair: Record = {
        name: value for name, value in zip(names, (src, dst, event_type, src_type, dst_type), strict=True) if name
    }
    event = pair | {str(columns.time): model.status.last_time} | dict.fromkeys(columns.features)
    node_type: Record = {"node_type": src_type} if len(model.encoding.node_types) > 1 else {}
    options: Record = node_type | ({"type": event_type} if columns.type else {})
    examples: dict[type, Record] = {
        ScoreRequest: {"pairs": [pair]},
        ObserveRequest: {"events": [event]},
        ForgetRequest: {"events": [event]},
        RecommendRequest: {"nodes": [src], "k": 10, **options},
        SimilarRequest: {"nodes": [src], "k": 10, **node_type},
        EmbedRequest: {"nodes": [src], **node_type},
        ExplainRequest: {"src": src, "dst": dst, **options},
    }
    service.request_examples |= examples
    model.score([pair])  # This commits the last events speculatively, so that the next call runs a rollback.
    # A backtest runs the kernels of `observe` on a copy. One block of events triggers a memory update, and the prefix
    # of their destinations keeps them from being duplicates.
    block = [event | {str(columns.dst): f"warm-up {dst}"}] * (model.network.settings.block_size or 1)
    model.score([pair], events=[event, *block])
    model.recommend(**examples[RecommendRequest])
    model.recommend(**examples[RecommendRequest], horizon=0)
    model.embed(**examples[EmbedRequest])
    with suppress(InputError):  # The destination's id may name nodes of several types.
        model.explain(**examples[ExplainRequest])
