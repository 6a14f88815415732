"""graphtide's exceptions, and the spelling of options in their messages. A message names the cause and the fix."""

import json
import shlex
from collections.abc import Iterator, Mapping
from contextlib import contextmanager


class GraphtideError(Exception):
    """The base class of every error that the user can correct."""


class InputError(GraphtideError, ValueError):
    """An input table, one of its values, or a setting is invalid."""


class NoNewDataError(InputError):
    """`partial_fit` was given nothing that the model has not been trained on."""


class ModelFolderError(GraphtideError):
    """A model directory cannot be read, or cannot be written without losing data."""


class ConvergenceError(GraphtideError):
    """IDGNN's fixed-point iteration, forward or adjoint, did not converge."""


class DeviceError(GraphtideError):
    """A GPU is out of memory, unavailable or faulty."""


class WorkerError(GraphtideError):
    """A worker process of a distributed fit exited or failed to start."""


FLAG_NAME_STACK: list[dict[str, str]] = []  # Not empty while a command runs.


def format_option(name: str, value: object = None) -> str:
    """Spell a parameter for a message: `node_type="user"` in Python and HTTP, `--node-type user` in a command."""
    if not FLAG_NAME_STACK:
        return name if value is None else f"{name}={json.dumps(value) if isinstance(value, str | list) else value}"
    flag = FLAG_NAME_STACK[-1].get(name, f"--{'no-' * (value is False)}{name.replace('_', '-')}")
    if isinstance(value, list):
        return " ".join(
            f"{flag}={shlex.quote(item)}" if item.startswith("-") else format_option(name, item) for item in value
        )
    return flag if value is None or isinstance(value, bool) else f"{flag} {shlex.quote(str(value))}"


@contextmanager
def use_flag_names(irregular_flags: Mapping[str, str]) -> Iterator[None]:
    """Make `format_option` spell command-line flags. `irregular_flags` maps parameters whose flag has another name."""
    FLAG_NAME_STACK.append(dict(irregular_flags))
    try:
        yield
    finally:
        FLAG_NAME_STACK.pop()
