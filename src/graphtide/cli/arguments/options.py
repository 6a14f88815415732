"""The parameter types and defaults that several commands share."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter, Token

from graphtide.data.schema import EventColumns
from graphtide.io.sql_query import SqlQuery, is_url
from graphtide.runtime.options import RunOptions, WorkerOptions


def _convert_table_argument(_: object, tokens: Sequence[Token]) -> Path | SqlQuery:
    return SqlQuery(tokens[0].value) if is_url(tokens[0].value) else Path(tokens[0].value)


TableArgument = Annotated[
    Path | SqlQuery, Parameter(converter=_convert_table_argument, accepts_keys=False, n_tokens=1, metavar="TABLE")
]
Flag = Annotated[bool, Parameter(negative=())]
JsonFlag = Annotated[bool, Parameter(negative=(), help="Print one JSON object instead of tables.")]
OutputFile = Annotated[
    Path | None, Parameter(alias="-o", help="A CSV, TSV, Parquet, Arrow or .xlsx file. Default: CSV on stdout.")
]
RunFlags = Annotated[RunOptions, Parameter(name="*")]
WorkerFlags = Annotated[WorkerOptions, Parameter(name="*")]
ColumnFlags = Annotated[EventColumns, Parameter(name="*")]
NodeTable = Annotated[TableArgument | None, Parameter(help="A table of node features, with a node column.")]
ChangedNodeTable = Annotated[
    TableArgument | None,
    Parameter(help="New or changed node features, with the columns of the node table used in training."),
]
EventId = Annotated[
    str | None, Parameter(help="A column that identifies each event. A row with a stored id replaces that event.")
]
SkipLate = Annotated[
    bool, Parameter(negative=(), help="Skip events older than the model's last, instead of inserting them.")
]
NodeFeatures = Annotated[tuple[str, ...], Parameter(help="The columns of the node table to use. Default: all.")]
DEFAULT_RUN, DEFAULT_WORKERS, DEFAULT_COLUMNS = RunOptions(), WorkerOptions(), EventColumns()


def build_collective_options(run: WorkerOptions) -> dict[str, Any]:
    """The arguments of `load` for a link model. Under torchrun, every rank runs the command, so they share its work."""
    return dict(run) | {"workers": run.workers or (run.world_size if run.under_torchrun else None)}
