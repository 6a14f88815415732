"""The result of a SQL query, fetched through ADBC."""

import importlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.compute as pc

from graphtide.errors import InputError
from graphtide.io.sql_query import SqlQuery
from graphtide.io.table import Table

# The driver infers the column types from the first batch, and a SQLite column can have values of any type.
_SQLITE_OPTIONS = {"adbc.sqlite.query.batch_rows": "10000000"}
# By default the driver wraps the query in COPY (...), which a trailing comment or semicolon breaks.
_POSTGRESQL_OPTIONS = {"adbc.postgresql.use_copy": "false"}
_ROUNDED_FLOAT = r"^-?\d\.\d{6}e[+-]\d\d+$"


class QueryTable(Table):
    """The query runs once, in a read-only transaction."""

    def __init__(self, query: SqlQuery) -> None:
        self.name, self._is_sqlite = f"the query {str(query)!r}", query.is_sqlite
        self.result = _fetch_result(query, self.name)
        self.header = self.result.column_names

    def read_columns(self, indices: Sequence[int]) -> list[pa.ChunkedArray]:
        return [self._convert_column(self.result.field(index), self.result[index]) for index in indices]

    def _read_first_batch(self) -> list[pa.ChunkedArray]:
        return list(self.result.columns)

    def _convert_column(self, field: pa.Field, values: pa.ChunkedArray) -> pa.ChunkedArray:
        """Reject the values that the driver has altered."""
        location, type_name = f"{self.name}, column {field.name!r}", (field.metadata or {}).get(b"POSTGRESQL:type", b"")
        if (
            self._is_sqlite
            and field.type == pa.string()
            and pc.any(pc.match_substring_regex(values, _ROUNDED_FLOAT)).as_py()
        ):
            raise InputError(
                f"{location} mixes REAL and TEXT values, which the driver rounds to 7 digits. "
                "Select CAST(column AS TEXT) for ids, or CAST(NULLIF(column, '') AS REAL) for numbers."
            )
        if type_name == b"money":  # An integer in the smallest unit of the server's currency.
            raise InputError(f"{location} has the type money. Select it as column::numeric.")
        if isinstance(field.type, pa.OpaqueType):
            if field.type.storage_type != pa.string():  # PostgreSQL's binary encoding.
                raise InputError(f"{location} has the type {field.type.type_name}. Select it as column::text.")
            return pa.chunked_array([chunk.storage for chunk in values.chunks], pa.string())
        return values


def _fetch_result(query: SqlQuery, table_name: str) -> pa.Table:
    uri = _build_sqlite_uri(query.database) if query.is_sqlite else query.url
    driver = _import_driver("sqlite" if query.is_sqlite else "postgresql")
    try:
        with driver.connect(uri) as connection, connection.cursor() as cursor:
            cursor.adbc_statement.set_options(**_SQLITE_OPTIONS if query.is_sqlite else _POSTGRESQL_OPTIONS)
            if not query.is_sqlite:
                cursor.execute("SET TRANSACTION READ ONLY")
            cursor.execute(query.sql)
            return cursor.fetch_arrow_table()
    except (driver.Error, OSError, UnicodeError, pa.ArrowException) as error:
        reason = str(error)
    # Raising outside the handler keeps the driver's exception, which may quote the URL, out of `__context__`.
    for password in query.passwords:
        reason = reason.replace(password, "***").replace(unquote(password), "***")
    raise InputError(f"Cannot run {table_name}: {' '.join(reason.split())}")


def _build_sqlite_uri(database: str) -> str:
    if not (path := Path(database).expanduser()).is_file():
        raise InputError(
            f"The SQLite database {database} does not exist, or is not a regular file. "
            "Use sqlite:///relative/path or sqlite:////absolute/path."
        )
    return f"{path.absolute().as_uri()}?mode=ro"


def _import_driver(name: str) -> Any:
    try:
        return importlib.import_module(f"adbc_driver_{name}.dbapi")
    except ImportError:
        raise InputError(f"A {name} query needs adbc-driver-{name}. Run: pip install 'graphtide[sql]'") from None
