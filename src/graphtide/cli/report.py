"""`report`. It reads only the saved report, so it does not import torch."""

import sys
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter
from pydantic import ValidationError

from graphtide.cli.files import check_output_path, log_message
from graphtide.errors import InputError
from graphtide.registry import get_model_kind
from graphtide.storage import model_directory


def write_report(model: Path, /, *, output: Annotated[Path | None, Parameter(alias="-o")] = None) -> None:
    """Write a model's report as one HTML page.

    The page needs no other file and no network.

    Args:
        model: The model directory. It is not modified.
        output: An .html file. Default: the page on stdout, or the text report if stdout is a terminal.
    """
    if output is not None and output.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"{output}: the report is an HTML page. Choose a name that ends in .html.")
    check_output_path(output, model, [])
    report_type, title = get_model_kind(model).get_report_type(), model.expanduser().resolve().name
    with model_directory.open_for_reading(model, model_directory.read_model_kind(model)) as data_directory:
        try:
            report = report_type.model_validate_json((data_directory / "report.json").read_bytes())
        except ValidationError:
            raise model_directory.build_corruption_error(model, "report.json is not a valid report") from None
    if output is not None:
        report.save(output, title=title)
        log_message(f"Wrote the report to {output}")
    elif sys.stdout.isatty():
        print(report)
        log_message("\nFor the HTML page with charts, add -o report.html")
    else:
        sys.stdout.buffer.write(report.to_html(title=title).encode())
