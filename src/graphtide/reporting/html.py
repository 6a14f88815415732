"""The HTML renderer."""

from base64 import b64encode
from importlib.metadata import version

from jinja2 import Environment, PackageLoader, StrictUndefined

from graphtide.reporting.charts import render_svg
from graphtide.reporting.comparison import TIE_TOLERANCE, summarize_comparisons
from graphtide.reporting.document import Document, LineChart
from graphtide.reporting.tables import format_cell, quote_unprintable


def render_html(document: Document, title: str | None) -> str:
    environment = Environment(
        loader=PackageLoader("graphtide.reporting"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"format_cell": format_cell, "to_data_url": _to_data_url}
    outcome, headline = summarize_comparisons(document.comparisons)
    return environment.get_template("page.html").render(
        document=document,
        title=title and quote_unprintable(title),
        outcome=outcome,
        headline=headline,
        tie_tolerance=f"{TIE_TOLERANCE:.0%}",
        version=version("graphtide"),
    )


def _to_data_url(chart: LineChart) -> str:
    # In an <img>, an SVG cannot run scripts, and its ids and styles are isolated from the page.
    return f"data:image/svg+xml;base64,{b64encode(render_svg(chart)).decode()}"
