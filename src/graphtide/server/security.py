"""The checks on a request's headers, which run before its body is read."""

import re
from hmac import compare_digest

from starlette.datastructures import Headers
from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Scope, Send

from graphtide.server.limits import BODY_TOO_LARGE_MESSAGE, MAX_BODY_BYTES
from graphtide.server.responses import build_error_response
from graphtide.server.sockets import is_loopback


class SecurityMiddleware:
    """Requires the bearer token, if there is one. Without one, it blocks requests from web pages.

    A page can reach loopback by DNS rebinding, which the Host header reveals, or by a cross-site POST, which browsers
    send without a preflight only for forms and plain text, never for JSON.
    """

    def __init__(self, app: ASGIApp, token: str | None) -> None:
        self._app, self._token = app, token

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        rejection = self._check_headers(scope["method"], Headers(scope=scope)) if scope["type"] == "http" else None
        await (rejection or self._app)(scope, receive, send)

    def _check_headers(self, method: str, headers: Headers) -> Response | None:
        if self._token is not None:
            scheme, _, token = headers.get("authorization", "").partition(" ")
            if not (compare_digest(token.strip().encode(), self._token.encode()) and scheme.lower() == "bearer"):
                message = "The token is missing or invalid. Send the header 'Authorization: Bearer TOKEN'."
                return build_error_response(401, message, {"WWW-Authenticate": "Bearer"})
        elif not is_loopback(re.sub(r":\d+$", "", headers.get("host", "")).strip("[]")):
            return build_error_response(403, "The Host header is not loopback. Call 127.0.0.1, or set a server token.")
        if method == "POST" and headers.get("content-type", "").partition(";")[0].strip().lower() != "application/json":
            return build_error_response(415, "The body must be JSON. Send the header 'Content-Type: application/json'.")
        # Starlette's body limit would reject this too, but in plain text, which no exception handler can replace.
        if int(headers.get("content-length", 0)) > MAX_BODY_BYTES:
            return build_error_response(413, BODY_TOO_LARGE_MESSAGE)
        return None
