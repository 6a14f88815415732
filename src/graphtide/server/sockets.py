"""Binding the listening socket, and creating the uvicorn server."""

import os
import socket
from contextlib import ExitStack
from ipaddress import ip_address

import uvicorn
from starlette.types import ASGIApp

from graphtide.errors import InputError, format_option


def is_loopback(host: str) -> bool:
    """Host names are not resolved, since a name's owner can point it at any address."""
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def bind_socket(host: str, port: int, token: str | None) -> socket.socket:
    """Reserve the address. Connections are refused until `create_server`."""
    if token is None and not is_loopback(host):
        raise InputError(
            f"The address {host!r} is not loopback, so it needs a token. "
            f"Set GRAPHTIDE_TOKEN, give {format_option('token_file')}, or omit {format_option('host')}."
        )
    try:
        name = "127.0.0.1" if host.lower() == "localhost" else host
        family, _, _, _, address = socket.getaddrinfo(name, port, type=socket.SOCK_STREAM)[0]
        with ExitStack() as stack:
            # Without an explicit protocol, asyncio leaves Nagle's algorithm on, and each response waits 40 ms.
            listener = stack.enter_context(socket.socket(family, socket.SOCK_STREAM, socket.IPPROTO_TCP))
            # Lets a restart bind despite old connections. On Windows it would allow binding a port in use.
            listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, os.name != "nt")
            listener.bind(address)
            stack.pop_all()
    except (OSError, UnicodeError) as error:
        raise _build_listen_error(host, port, error) from None
    return listener


def create_server(app: ASGIApp, listener: socket.socket) -> tuple[uvicorn.Server, str]:
    """Start queueing connections, and return a server to `run` on the socket, with its URL."""
    host, port = listener.getsockname()[:2]
    try:
        listener.listen()
    except OSError as error:  # Another server bound the same port, and started listening first.
        raise _build_listen_error(host, port, error) from None
    config = uvicorn.Config(app, log_level="warning", access_log=False, ws="none", proxy_headers=False)
    return uvicorn.Server(config), f"http://{f'[{host}]' if ':' in host else host}:{port}"


def _build_listen_error(host: str, port: int, error: Exception) -> InputError:
    advice = f"Give another {format_option('host')} or {format_option('port')}."
    return InputError(f"Cannot listen on {host}, port {port}: {error}. {advice}")
