"""Parsing of numbers with decimal commas and thousands separators. Ambiguous values such as 1,234 are rejected."""

import re
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from graphtide.errors import format_option
from graphtide.io.arrays import STRING_TYPE_IDS, match_regex, to_mask, to_strings, try_cast
from graphtide.io.blocks import is_single_block, map_blocks, split_blocks, take_blocks
from graphtide.io.column import Column
from graphtide.io.table import DecimalHint
from graphtide.runtime.mapped_arrays import ArrayBuilder

PLAIN_NUMBER = r"[+-]?(?:\d+\.?\d*|\.\d+)(?:e[+-]?\d+)?"
_GROUP_SEPARATORS = " '\u2019\u00a0\u202f"
POINT_NUMBER, COMMA_NUMBER = (
    rf"[+\-{chr(0x2212)}]?(?:\d+|[1-9]\d{{0,2}}(?:[{group}{_GROUP_SEPARATORS}]\d{{3}})+)(?:[{mark}]\d+)?(?:e[+-]?\d+)?"
    for mark, group in (".,", ",.")
)
_MARKERS = "NA", "N/A", "#N/A", "<NA>", "NaN", "NULL", "None", "\\N", "-", "?"
_MISSING_VALUE = "|".join(map(re.escape, _MARKERS))
NULL_MARKERS = pa.array({case(marker) for marker in _MARKERS for case in (str, str.lower, str.upper, str.title)})
"""How exports write a missing value. A set lookup is much faster than a case-insensitive pattern."""
# For example $3 or 40%. These are quantities, so they must not be read as categories.
_NUMBER_WITH_SYMBOL = r"[-+(\x{2212}]?\p{Sc}?[\s\p{Z}]?-?\d[\d.,'\x{2019}\p{Z}]*[%\p{Sc}]?[-)]?"


def parse_numbers(column: Column, advice: str = " or leave it empty") -> NDArray[np.float64]:
    """Parse numbers, with NaN for missing values. `advice` ends the error message for an invalid value."""
    numbers = try_parse_numbers(column, advice, allow_categorical=False)
    assert numbers is not None
    return numbers


def try_parse_numbers(column: Column, advice: str, *, allow_categorical: bool = True) -> NDArray[np.float64] | None:
    """Like `parse_numbers`, but returns None if most values are not numbers."""
    if (numbers := try_cast_numbers(column.values, column.decimal_hint)) is None:
        problem = "is not a finite number. Replace it or leave it empty."
        if pa.types.is_floating(column.values.type):
            column.raise_if_any(map_blocks(lambda block: np.isinf(np.asarray(block)), column.values), problem)
        codes, uniques = column.factorize_values()
        strings = to_strings(uniques.values)
        is_missing, is_true = match_regex(strings, _MISSING_VALUE), match_regex(strings, "true")
        is_boolean = is_true | match_regex(strings, "false")
        if allow_categorical and not (is_boolean | is_missing | match_regex(strings, PLAIN_NUMBER)).all():
            counts = np.zeros(len(strings) + 1, np.int64)  # The last entry counts the code -1.
            for span in split_blocks(len(codes)):
                np.add.at(counts, codes[span], 1)
            counts = counts[:-1]
            is_numeric = match_regex(strings, f"{PLAIN_NUMBER}|{COMMA_NUMBER}|{_NUMBER_WITH_SYMBOL}")
            if 2 * counts[is_numeric].sum() < counts[~is_missing].sum():
                return None
        strings = normalize_number_strings(replace(uniques, values=strings))
        is_number = match_regex(strings, PLAIN_NUMBER)
        is_valid = is_number | is_boolean | is_missing
        uniques.raise_if_any(~is_valid, f"is not a plain number. Write it like 1234.5{advice}.")
        parsed = np.asarray(pc.cast(pc.if_else(is_number, strings, None), pa.float64()))
        column.raise_if_any_code(np.isinf(parsed), codes, problem)
        numbers = take_blocks(np.append(np.where(is_boolean, is_true, parsed), np.nan), codes)
    return numbers


def try_cast_numbers(values: pa.ChunkedArray, hint: DecimalHint) -> NDArray[np.float64] | None:
    """Fast path for values that are all finite numbers in plain notation, or missing. Otherwise None."""
    if is_single_block(len(values)):
        return _try_cast_block(values, hint)
    builder = ArrayBuilder()
    for span in split_blocks(len(values)):
        if (numbers := _try_cast_block(values[span], hint)) is None:
            return None
        builder.append(numbers)
    return builder.build()


def _try_cast_block(values: pa.ChunkedArray, hint: DecimalHint) -> NDArray[np.float64] | None:
    dtype = values.type
    if dtype.id in STRING_TYPE_IDS and not hint.may_be_comma:
        values = to_strings(values)
        if (floats := try_cast(values, pa.float64())) is None:
            floats = try_cast(pc.if_else(pc.is_in(values, NULL_MARKERS), None, values), pa.float64())
    elif pa.types.is_integer(dtype) or pa.types.is_floating(dtype) or pa.types.is_boolean(dtype):
        floats = pc.cast(values, pa.float64(), safe=False)
    else:
        return None
    return None if floats is None or np.isinf(numbers := np.asarray(floats)).any() else numbers


def normalize_number_strings(column: Column) -> pa.ChunkedArray:
    """Rewrite 1.234,5 and 1,234.5 as 1234.5. All values of a column must use the same decimal mark."""
    strings, (explicit_mark, has_decimal_commas) = column.values, column.decimal_hint
    fits_point, fits_comma = match_regex(strings, POINT_NUMBER), match_regex(strings, COMMA_NUMBER)
    only_point, only_comma = fits_point & ~fits_comma, fits_comma & ~fits_point
    if only_point.any() and only_comma.any():
        minority = min(only_comma, only_point, key=np.count_nonzero)
        column.raise_if_any(minority, "has another decimal mark than the rest of its column. Use one decimal mark.")
    mark = "," if only_comma.any() else "." if only_point.any() else explicit_mark
    if mark is None:
        mark = "," if has_decimal_commas else "."
        options = " or ".join(format_option("decimal", candidate) for candidate in ".,")
        column.raise_if_any(
            fits_point & fits_comma & to_mask(pc.match_substring(strings, "." if has_decimal_commas else ",")),
            f"could have a decimal mark or a thousands separator. Train with {options} to set the decimal mark.",
        )
    ungrouped = pc.replace_substring_regex(strings, f"[{'.' if mark == ',' else ','}{_GROUP_SEPARATORS}]", "")
    normalized = pc.replace_substring(pc.replace_substring(ungrouped, ",", "."), "\u2212", "-")
    return pc.if_else(fits_comma if mark == "," else fits_point, normalized, strings)
