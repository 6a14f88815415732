"""Shell commands for the user to paste, with every name and path quoted."""

import os
import shlex
from collections.abc import Mapping, Sequence

from graphtide.cli.arguments.options import TableArgument


def format_command(command: str, paths: Sequence[TableArgument], options: Mapping[str, object]) -> str:
    """Options whose value is None or empty are omitted."""
    arguments = [f"./{path}" if str(path).startswith("-") else str(path) for path in paths]
    for name, option in options.items():
        flag = "-o" if name == "output" else f"--{name.replace('_', '-')}"
        values = [] if option is None else list(map(str, option)) if isinstance(option, tuple) else [str(option)]
        if isinstance(option, bool):
            arguments.append(flag if option else f"--no-{flag[2:]}")
        elif any(value.startswith("-") for value in values):  # As a separate argument, it would be parsed as a flag.
            arguments += [f"{flag}={value}" for value in values]
        elif values:
            arguments += [flag, *values]
    return " ".join(["graphtide", command, *map(_quote_argument, arguments)])


def _quote_argument(argument: str) -> str:
    if argument.isprintable():
        return shlex.quote(argument)
    # The shell expands escapes inside $'...', so no control character is printed to the terminal.
    characters = (chr(b) if 32 <= b < 127 and b not in b"'\\!" else f"\\x{b:02x}" for b in os.fsencode(argument))
    return f"$'{''.join(characters)}'"
