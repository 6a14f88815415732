"""The field types of requests. A table must be a list of records, since the library would read a string as a path."""

from itertools import chain
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, Field, PlainValidator

from graphtide.server.limits import MAX_CELLS, MAX_ROWS, check_limit


class StrictBody(BaseModel, extra="forbid", strict=True, use_attribute_docstrings=True):
    pass


def _validate_cells(rows: list[dict[str, Any]]) -> list[dict[str, Any]]:
    columns = set(chain.from_iterable(rows))
    check_limit(len(rows) * len(columns), MAX_CELLS, "cells", "Omit unused columns.")
    if {list, dict} & set(map(type, chain.from_iterable(map(dict.values, rows)))):
        raise ValueError("A row contains a list or an object. Values must be strings, numbers or null")
    return rows


def _validate_id(value: object) -> str | int:
    if isinstance(value, bool) or not isinstance(value, str | int):
        raise ValueError("An id must be a string or an integer")
    return value


def _validate_time(value: object) -> str | int | float:
    if isinstance(value, bool) or not isinstance(value, str | int | float):
        raise ValueError("A time must be a string or a number")
    return value


Rows = Annotated[list[dict[str, Any]], Field(min_length=1, max_length=MAX_ROWS), AfterValidator(_validate_cells)]
Id = Annotated[str | int, PlainValidator(_validate_id, json_schema_input_type=str | int)]
Ids = Annotated[list[Id], Field(min_length=1, max_length=MAX_ROWS)]
Time = Annotated[str | int | float, PlainValidator(_validate_time, json_schema_input_type=str | float)]
