"""The command's function. The readers are imported lazily, so that its `--help` is fast."""

import sys
from json import dumps

from graphtide.cli.arguments.options import (
    DEFAULT_COLUMNS,
    ColumnFlags,
    JsonFlag,
    NodeFeatures,
    NodeTable,
    TableArgument,
)
from graphtide.errors import InputError
lazy from graphtide.cli.inspection.analysis import summarize_tables


def inspect_tables(
    events: list[TableArgument],
    /,
    *,
    json: JsonFlag = False,
    columns: ColumnFlags = DEFAULT_COLUMNS,
    node_table: NodeTable = None,
    node_features: NodeFeatures = (),
) -> None:
    """Summarize a table, and suggest the command that trains on it.

    Args:
        events: Tables that form one event stream.
    """
    summary = summarize_tables(events, columns, node_table, node_features, in_utc=json)
    # Unlike pydantic, `dumps` escapes every control character. The encoding of stdout may lack the sparkline's bars.
    text, encoding = dumps(summary.model_dump()) if json else str(summary), sys.stdout.encoding or "utf-8"
    print(text.encode(encoding, "replace").decode(encoding))
    if not summary.next:
        raise InputError(summary.problem)
