"""Call a function of the `peers` package in a subprocess, under the peers' interpreter.

PyTorch Geometric needs an older Python and torch than graphtide does, so the two cannot share a process. Arguments and
results are exchanged as pickle files. They hold only built-in types and NumPy arrays, which both environments can read.
"""

import os
import pickle
import pkgutil
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

BENCHMARKS_DIRECTORY = Path(__file__).parents[1]
DEFAULT_PEER_PYTHON = BENCHMARKS_DIRECTORY.parent / ".venv-peers" / "bin" / "python"


def call_peer(function_name: str, arguments: dict[str, Any], warm_up_arguments: dict[str, Any] | None = None) -> Any:
    """Return the result of `function_name` ("module:function"), after a discarded call with `warm_up_arguments`.

    The function times itself, so process start-up, imports, file exchange and the warm-up are never measured.
    """
    interpreter = os.environ.get("GRAPHTIDE_PEER_PYTHON", str(DEFAULT_PEER_PYTHON))
    if not (executable := shutil.which(interpreter)):
        sys.exit(f"Peer interpreter not found: {interpreter}. Run `make setup-peers`, or set GRAPHTIDE_PEER_PYTHON.")
    with tempfile.TemporaryDirectory() as directory:
        request_path, response_path = Path(directory, "request.pickle"), Path(directory, "response.pickle")
        request_path.write_bytes(pickle.dumps((function_name, arguments, warm_up_arguments)))
        command = [Path(executable).absolute(), "-m", __name__, request_path, response_path]
        subprocess.run(command, cwd=BENCHMARKS_DIRECTORY, check=True)
        return pickle.loads(response_path.read_bytes())


def to_column_arrays(frame: pd.DataFrame) -> dict[str, np.ndarray]:
    """Convert `frame` to an argument for `call_peer`. A pickled DataFrame is not portable between pandas versions."""
    return {name: column.to_numpy() for name, column in frame.items()}


def _execute_request(request_path: Path, response_path: Path) -> None:
    function_name, arguments, warm_up_arguments = pickle.loads(request_path.read_bytes())
    function = pkgutil.resolve_name(f"peers.{function_name}")
    if warm_up_arguments is not None:
        function(**warm_up_arguments)
    response_path.write_bytes(pickle.dumps(function(**arguments)))


if __name__ == "__main__":
    _execute_request(*map(Path, sys.argv[1:]))
