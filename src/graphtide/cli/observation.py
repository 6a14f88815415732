"""Observing tables, for `observe` and `update`."""

import hashlib
import json
from pathlib import Path

from graphtide.cli.arguments.options import TableArgument
from graphtide.io.sql_query import SqlQuery
from graphtide.links.results import ObserveResult
from graphtide.reporting.tables import quote_unprintable
lazy from graphtide.io.digests import compute_digest
lazy from graphtide.io.formats.database import QueryTable
lazy from graphtide.links.predictor import LinkPredictor


class ObservedFiles(ObserveResult, frozen=True):
    batches: list[str]
    """The batch id of each table, or the one that was given for all."""

    def __str__(self) -> str:
        lines = [f"Batch id, for forget --batch: {quote_unprintable(batch_id)}" for batch_id in self.batches]
        return "\n".join([super().__str__(), *lines])


def observe_files(
    model: LinkPredictor,
    sources: list[TableArgument],
    batch_id: str | None,
    event_id: str | None,
    node_table: TableArgument | None,
    skip_late: bool,
) -> ObservedFiles:
    """Without `batch_id`, each table is a batch of its own."""
    tables, nodes = list(map(_run_if_query, sources)), _run_if_query(node_table) if node_table else None
    ids = [_compute_batch_id(table, event_id, nodes) for table in tables] if batch_id is None else batch_id
    result = model.observe(tables, id=ids, event_id=event_id, node_table=nodes, skip_late=skip_late)
    return ObservedFiles(**dict(result), batches=[ids] if isinstance(ids, str) else ids)


def _run_if_query(source: TableArgument) -> Path | QueryTable:
    """A query runs once, so that the rows that are hashed are those that are observed."""
    return QueryTable(source) if isinstance(source, SqlQuery) else source


def _compute_batch_id(table: Path | QueryTable, event_id: str | None, node_table: Path | QueryTable | None) -> str:
    """Hash the content, so that a table is observed once even if it is renamed. Other options make another batch."""
    digest = compute_digest(table)
    if event_id is not None or node_table is not None:
        parts = [digest, event_id, node_table and compute_digest(node_table)]
        digest = hashlib.sha256(json.dumps(parts).encode()).hexdigest()
    return f"sha256:{digest}"
