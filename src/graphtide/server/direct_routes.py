"""A fast path around FastAPI's routing and dependency injection, which cost as much as ranking a list."""

from collections.abc import Awaitable, Callable, Mapping
from typing import Any, NamedTuple

from fastapi import Request, Response
from pydantic import BaseModel, ValidationError
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from graphtide.errors import GraphtideError
from graphtide.server.responses import handle_error


class DirectRoute(NamedTuple):
    body_type: type[BaseModel]
    endpoint: Callable[[Any], Awaitable[Response]]


class DirectRouteMiddleware:
    """Calls the endpoint of a POST whose body is valid and arrives in one message. FastAPI gets any other request."""

    def __init__(self, app: ASGIApp, routes: Mapping[str, DirectRoute]) -> None:
        self._app, self._routes = app, routes

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope.get("method") != "POST" or (route := self._routes.get(scope["path"])) is None:
            await self._app(scope, receive, send)
            return
        unread_messages = [await receive()]

        async def receive_again() -> Message:
            return unread_messages.pop() if unread_messages else await receive()

        await (await _call_endpoint(route, scope, unread_messages[0]) or self._app)(scope, receive_again, send)


async def _call_endpoint(route: DirectRoute, scope: Scope, message: Message) -> Response | None:
    if message.get("more_body"):
        return None
    try:
        body = route.body_type.model_validate_json(message.get("body", b""))
    except ValidationError, GraphtideError:
        return None
    try:
        return await route.endpoint(body)
    except GraphtideError as error:
        return await handle_error(Request(scope), error)
