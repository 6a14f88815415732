"""The ASGI application for a model directory."""

from importlib import import_module
from importlib.metadata import version
from pathlib import Path

from fastapi import FastAPI
from fastapi.exceptions import RequestValidationError
from fastapi.responses import PlainTextResponse
from starlette.middleware.body_limit import RequestBodyLimitMiddleware
from starlette.routing import Route

from graphtide.errors import GraphtideError, InputError, format_option
from graphtide.registry import get_model_kind
from graphtide.runtime.options import RunOptions
from graphtide.server import limits
from graphtide.server.direct_routes import DirectRouteMiddleware
from graphtide.server.metrics import MetricsMiddleware
from graphtide.server.responses import ErrorResponse, handle_error
from graphtide.server.security import SecurityMiddleware
from graphtide.server.service import ModelService

_DESCRIPTION = f"""Tables are lists of records, with the model's column names as keys. Ids are returned as strings.

A request is limited to {limits.MAX_BODY_BYTES >> 20} MiB, and a list to {limits.MAX_ROWS:,} rows or ids."""


def create_app(path: Path, token: str | None = None, run: RunOptions | None = None, reader_count: int = 0) -> FastAPI:
    """Load the model, add its routes, and warm up its kernels."""
    app = FastAPI(
        title="graphtide",
        version=version("graphtide"),
        description=_DESCRIPTION,
        redoc_url=None,
        responses={status: {"model": ErrorResponse} for status in (413, 422)},
        exception_handlers={GraphtideError: handle_error, RequestValidationError: handle_error, 413: handle_error},
        generate_unique_id_function=lambda route: route.path.removeprefix("/"),
    )
    if (routes_module := get_model_kind(path).routes_module) != "links" and reader_count:
        raise InputError(f"{format_option('readers')} applies only to link models. Omit it.")
    service, routes = ModelService(app, reader_count), import_module(f"graphtide.server.{routes_module}")
    routes.add_routes(service, path, run or RunOptions())
    app.get("/metrics", response_class=PlainTextResponse)(service.get_metrics)
    # The middleware that is added last runs first.
    app.add_middleware(DirectRouteMiddleware, routes=service.direct_routes)
    app.add_middleware(RequestBodyLimitMiddleware, max_body_size=limits.MAX_BODY_BYTES)
    app.add_middleware(SecurityMiddleware, token=token)
    paths = {route.path for route in app.routes if isinstance(route, Route)}
    app.add_middleware(MetricsMiddleware, registry=service.registry, routes=paths)

    openapi = app.openapi()  # FastAPI caches this object, so the changes below persist.
    service.add_examples_to_schemas(openapi["components"]["schemas"])
    if token is not None:
        openapi["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
        openapi["security"] = [{"token": []}]
    return app
