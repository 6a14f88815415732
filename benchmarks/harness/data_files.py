"""Locate the benchmarks' data files, which are not part of the repository."""

import os
import sys
from pathlib import Path


def require_data_file(subdirectory: str, file_name: str) -> Path:
    path = Path(os.environ.get("GRAPHTIDE_DATA", "."), subdirectory, file_name)
    if not path.is_file():
        sys.exit(f"{file_name} is not in $GRAPHTIDE_DATA/{subdirectory}. docs/benchmarks.md lists its source.")
    return path
