"""The text renderer."""

from graphtide.reporting.document import Document
from graphtide.reporting.tables import format_table


def render_text(document: Document) -> str:
    """Render the summary, tables and caveats. Sections without a table, and `html_only` ones, are omitted."""
    sections = [
        ["\n\n".join(format_table(table.header, table.rows) for table in section.tables), *section.description]
        for section in document.sections
        if section.tables and not section.html_only
    ]
    return "\n\n".join("\n".join(lines) for lines in (document.summary, *sections, document.caveats) if lines)
