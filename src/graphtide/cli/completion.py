"""`completion`."""

from typing import Literal

from graphtide.cli import app


def print_completion_script(shell: Literal["bash", "zsh", "fish"], /) -> None:
    """Print a shell completion script.

    Args:
        shell: The shell that will load the script.
    """
    print(app.generate_completion(shell=shell))
