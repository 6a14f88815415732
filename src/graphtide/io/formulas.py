"""Escaping of text that a spreadsheet would evaluate as a formula, and its inverse.

Such text gets a leading apostrophe. So does text that already looks escaped, which makes the mapping reversible.
"""

from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc

from graphtide.io.blocks import map_column_blocks
from graphtide.runtime.mapped_columns import iterate_with_eviction

# Spreadsheets skip leading whitespace, and some accept the full-width forms of the four characters.
FORMULA_START = r"[\pZ\pC]*[=+\-@\x{ff1d}\x{ff0b}\x{ff0d}\x{ff20}]"
_SIGNED_NUMBER = r" *[+-](?:[\d.,]*|[\d.,]+[eE][+-]?\d+|inf) *$"


def escape_formulas(strings: pa.Array) -> pa.Array:
    is_formula = _match_formulas(strings, "'*")
    if not pc.any(is_formula).as_py():
        return strings
    return pc.if_else(is_formula, pc.binary_join_element_wise("'", strings, ""), strings)


def unescape_formulas(columns: Sequence[pa.ChunkedArray]) -> list[pa.ChunkedArray]:
    """Invert `escape_formulas` on the string columns of one file.

    Columns with an unescaped formula are not its output. They are left as they are, so `=a` and `'=a` never merge.
    """
    escaped = {index for index, column in enumerate(columns) if _may_be_escaped(column)}
    chunks = (chunk for column in columns for chunk in iterate_with_eviction(column.chunks))
    if not escaped or any(_match_formulas(chunk, "").true_count for chunk in chunks):
        return list(columns)
    return [
        map_column_blocks(_unescape, column) if index in escaped else column for index, column in enumerate(columns)
    ]


def _unescape(strings: pa.ChunkedArray) -> pa.ChunkedArray:
    return pc.if_else(_match_formulas(strings, "'+"), pc.utf8_slice_codeunits(strings, 1), strings)


def _match_formulas(strings: pa.ChunkedArray, prefix: str) -> pa.ChunkedArray:
    is_formula = pc.match_substring_regex(strings, rf"^{prefix}(?:[\t\r\n]|{FORMULA_START})")
    if not pc.any(is_formula).as_py():
        return is_formula
    return pc.and_not(is_formula, pc.match_substring_regex(strings, f"^{prefix}{_SIGNED_NUMBER}"))


def _may_be_escaped(strings: pa.ChunkedArray) -> bool:
    """The search of the data buffer is many times as fast as a comparison of each value."""
    chunks = (chunk for chunk in iterate_with_eviction(strings.chunks) if b"'" in bytes(chunk.buffers()[2] or b""))
    return any(pc.starts_with(chunk, "'").true_count for chunk in chunks)
