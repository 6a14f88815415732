"""The commands' output streams, and checks on their file arguments."""

import sys
from collections.abc import Iterable
from pathlib import Path

from pydantic import BaseModel

from graphtide.errors import InputError
from graphtide.io.sql_query import SqlQuery, redact_passwords
from graphtide.reporting.tables import escape_unprintable
lazy from graphtide.io.compression import get_uncompressed_name

# Any other unknown suffix gets CSV. Under one of these, a CSV file would be mistaken for another format.
_UNSUPPORTED = ".xls", ".xlsm", ".ods", ".json", ".jsonl", ".ndjson", ".npy", ".npz", ".pkl", ".pt", ".zip"


def log_message(message: str) -> None:
    print(escape_unprintable(redact_passwords(message)), file=sys.stderr)


def print_result(result: BaseModel, as_json: bool) -> None:
    print(result.model_dump_json() if as_json else result)


def check_output_path(output: Path | None, model: Path, inputs: Iterable[Path | SqlQuery | None]) -> None:
    """Raise before any work if `output` would overwrite an input or the model, or has an unsupported suffix."""
    if output is None:
        return
    target, model_directory = output.expanduser().resolve(), model.expanduser().resolve()
    for source in filter(None, inputs):
        if isinstance(source, SqlQuery) and not source.is_sqlite:
            continue
        path = (Path(source.database) if isinstance(source, SqlQuery) else source).expanduser().resolve()
        if target.is_file() and target == path:
            raise InputError(f"{output} is also an input, and would be overwritten. Choose another --output.")
        if path in target.parents:
            raise InputError(f"{output} would become part of the input directory {source}. Choose another --output.")
    if target.is_relative_to(model_directory) and (
        target == model_directory or target.relative_to(model_directory).parts[0].startswith("graphtide")
    ):
        raise InputError(f"{output} is part of the model. Choose another --output.")
    name = get_uncompressed_name(output)
    if name.endswith(_UNSUPPORTED) or (name.endswith(".xlsx") and name != output.name.lower()):
        raise InputError(f"{output}: only CSV, TSV, Parquet, Arrow and .xlsx can be written. Choose another suffix.")
