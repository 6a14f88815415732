"""Conversion of the library's results and errors to JSON responses."""

import json
from collections.abc import Mapping
from typing import Any

import pandas as pd
from fastapi import Request, Response
from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel
from pydantic_core import to_json
from starlette.exceptions import HTTPException

from graphtide.errors import ModelFolderError
from graphtide.server.limits import BODY_TOO_LARGE_MESSAGE, RequestTooLargeError
from graphtide.storage.model_directory import is_out_of_space

type Record = dict[str, Any]


class ErrorResponse(BaseModel):
    detail: str
    """The cause and the fix."""


def encode_json(content: object) -> bytes:
    """NaN and infinity become null, since JSON cannot represent them."""
    return to_json(content, inf_nan_mode="null")


def build_json_response(content: object) -> Response:
    return Response(encode_json(content), media_type="application/json")


def to_records(frame: pd.DataFrame) -> list[Record]:
    names = frame.columns.tolist()
    columns = [
        [time.isoformat() for time in column] if column.dtype.kind == "M" else column.tolist()
        for _, column in frame.items()
    ]
    return [dict(zip(names, row, strict=True)) for row in zip(*columns, strict=True)]


def build_error_response(status: int, message: str, headers: Mapping[str, str] | None = None) -> Response:
    # `dumps` escapes to ASCII, which matters because a message may quote text that is not valid Unicode.
    return Response(json.dumps({"detail": message}), status, headers, "application/json")


async def handle_error(_: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):  # Raised by Starlette's body limit.
        return build_error_response(413, BODY_TOO_LARGE_MESSAGE)
    if isinstance(error, ModelFolderError):
        return build_error_response(507 if is_out_of_space(error) else 503, str(error))
    if isinstance(error, RequestValidationError):  # FastAPI's own response echoes the input, which may be huge or NaN.
        first_error = error.errors()[0]
        location, message = ".".join(map(str, first_error["loc"])), first_error["msg"].removeprefix("Value error, ")
        return build_error_response(422, f"{location}: {message}. See /docs for the fields.")
    return build_error_response(413 if isinstance(error, RequestTooLargeError) else 422, str(error))
