"""`serve`."""

import gc
import os
from contextlib import ExitStack
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter, validators

from graphtide.cli.arguments.options import DEFAULT_RUN, RunFlags
from graphtide.cli.files import log_message
from graphtide.errors import GraphtideError, InputError, use_flag_names
lazy from graphtide.server.app import create_app
lazy from graphtide.server.sockets import bind_socket, create_server


def serve_model(
    model: Path,
    /,
    *,
    host: str = "127.0.0.1",
    port: Annotated[int, Parameter(validator=validators.Number(gte=0, lte=65535))] = 8000,
    token_file: Path | None = None,
    readers: Annotated[int, Parameter(validator=validators.Number(gte=0))] = 0,
    run: RunFlags = DEFAULT_RUN,
) -> None:
    """Serve a model over HTTP.

    Args:
        model: The model directory. Observed events are written to it.
        host: The address to listen on. A non-loopback address requires a token.
        port: The port to listen on, or 0 for any free port.
        token_file: A file with the bearer token that every request must send. Default: the variable GRAPHTIDE_TOKEN.
        readers: Processes that answer /recommend, instead of threads. Each loads the link model.
    """
    if not all(map(find_spec, ("fastapi", "uvicorn", "prometheus_client"))):
        raise GraphtideError(
            "The server needs more packages. Install them: pip install fastapi uvicorn prometheus-client"
        )
    token = _read_token(token_file)
    with ExitStack() as stack:
        with use_flag_names({}):  # Startup errors name flags. Errors in requests, below, name JSON keys.
            socket = stack.enter_context(bind_socket(host, port, token))  # Fail before the slow model load.
            server, url = create_server(create_app(model, token, run, readers), socket)
        gc.freeze()  # Otherwise each full collection traverses torch and pandas while requests wait.
        log_message(f"Serving {model} at {url}, with API documentation at {url}/docs")
        server.run([socket])


def _read_token(file: Path | None) -> str | None:
    try:
        token = file.expanduser().read_text("utf-8-sig", "replace") if file else os.environ.get("GRAPHTIDE_TOKEN")
    except OSError as error:
        raise InputError(f"Cannot read the token in {file}: {error.strerror}. Check --token-file.") from None
    if token is None:
        return None
    token = token.strip()
    if not (token and token.isascii() and token.isprintable()):
        raise InputError(
            f"The token in {file or 'GRAPHTIDE_TOKEN'} is empty, or is not one line of ASCII. "
            "Generate one with: openssl rand -hex 32"
        )
    return token
