"""Prometheus metrics. Each application has a registry of its own."""

from collections.abc import Collection
from time import perf_counter

from prometheus_client import CollectorRegistry, Counter, Histogram
from starlette.types import ASGIApp, Message, Receive, Scope, Send

_LATENCY_BUCKETS = 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60


class MetricsMiddleware:
    """Counts and times requests. A path that is not in `routes` is labeled `other`, so clients cannot add labels."""

    def __init__(self, app: ASGIApp, registry: CollectorRegistry, routes: Collection[str]) -> None:
        self._app, self._routes = app, routes
        self._requests = Counter("graphtide_requests", "HTTP requests.", ["route", "status"], registry=registry)
        self._latency = Histogram(
            "graphtide_request_duration_seconds",
            "The latency of HTTP requests, including the time in the queue.",
            ["route"],
            registry=registry,
            buckets=_LATENCY_BUCKETS,
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        route, status, start_time = scope["path"] if scope["path"] in self._routes else "other", 500, perf_counter()

        async def record_status(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        try:
            await self._app(scope, receive, record_status)
        finally:
            self._requests.labels(route, status).inc()
            self._latency.labels(route).observe(perf_counter() - start_time)
