"""The model's threads, the metrics and the OpenAPI examples, which the routes of all model kinds share."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any

from fastapi import FastAPI, Response
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, CollectorRegistry, generate_latest

from graphtide.errors import ModelFolderError
from graphtide.server.direct_routes import DirectRoute
from graphtide.server.responses import Record, build_json_response


class ModelService:
    """`run_query` and `run_write` have one thread each, so a write that waits for a lock blocks no query."""

    def __init__(self, app: FastAPI, reader_count: int) -> None:
        self.app, self.registry, self.reader_count = app, CollectorRegistry(), reader_count
        self._query_executor = ThreadPoolExecutor(1, "graphtide-query")
        self._write_executor = ThreadPoolExecutor(1, "graphtide-write")
        self.request_examples: dict[type, Record] = {}
        self.direct_routes: dict[str, DirectRoute] = {}
        self.refresh_gauges: Callable[[], Awaitable[object]] | None = None

    async def run_query(self, call: Callable[[], object]) -> Response:
        return await asyncio.wrap_future(self._query_executor.submit(lambda: build_json_response(call())))

    async def run_write(self, call: Callable[[], object]) -> Response:
        return build_json_response(await asyncio.wrap_future(self._write_executor.submit(call)))

    def warm_up(self, call: Callable[[], object]) -> None:
        """Run `call` to load or compile the kernels, and start the query thread and torch's, before any request."""
        self._query_executor.submit(call).result()

    async def get_metrics(self) -> Response:
        """Metrics in the Prometheus text format."""
        if self.refresh_gauges is not None:
            with suppress(ModelFolderError):  # The request counts must be available to show this failure.
                await self.refresh_gauges()
        return Response(generate_latest(self.registry), media_type=CONTENT_TYPE_PLAIN_0_0_4)

    def add_examples_to_schemas(self, schemas: Mapping[str, Any]) -> None:
        """Add the request examples, and the column names of their tables, to the OpenAPI schemas."""
        for request_type, example in self.request_examples.items():
            schema = schemas[request_type.__name__]
            schema["examples"] = [example]
            for field, value in example.items():
                if isinstance(value, list) and isinstance(value[0], dict):
                    table_schema = schema["properties"][field]
                    columns = {column: {"type": ["string", "number", "null"]} for column in value[0]}
                    table_schema.get("anyOf", [table_schema])[0]["items"] = {"type": "object", "properties": columns}
