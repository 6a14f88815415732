"""A node index is a `pd.MultiIndex` of (type, id) strings. A node's code is its position in the index."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from graphtide.errors import InputError, format_option
from graphtide.io.arrays import factorize_array, to_arrow
from graphtide.io.names import format_names
from graphtide.io.options import TextOptions

FLOAT_FORMATTED_INTEGER = r"-?(?:0|[1-9]\d*)\.0"
# R writes a round integer as 1e+05 or 1.2e+07. A longer mantissa, or Excel's 1.2E+07, may have been rounded.
_EXACT_EXPONENT_FORM = r"-?(?:\d[eE]|\d\.\d{1,4}e)\+(?:0[5-9]|1[0-4])"


def build_node_index(frame: pd.DataFrame) -> pd.MultiIndex:
    return pd.MultiIndex.from_frame(frame[["type", "id"]].astype("str"))


def union_node_indexes(indexes: Sequence[pd.MultiIndex]) -> pd.MultiIndex:
    """The union, sorted by type and then by id as a string."""
    frame = pd.concat([index.to_frame(index=False) for index in indexes])
    return build_node_index(frame.drop_duplicates().sort_values(["type", "id"]))


def has_decimal_ids(nodes: pd.MultiIndex) -> bool:
    """Whether some id has the form `2.0`."""
    ids = nodes.levels[1]
    return bool(ids[ids.str.endswith(".0")].str.fullmatch(FLOAT_FORMATTED_INTEGER).any())


def canonicalize_ids(ids: pa.Array) -> pa.Array:
    """Rewrite integers such as 007, 7.0 and 1e+05 in their plain form. Returns `ids` itself if there are none."""
    pattern = rf"^(?:-?0\d+|-?\d+\.0|{_EXACT_EXPONENT_FORM})$"
    # These tests are several times as fast as the pattern, which then sees few ids.
    tests = pc.starts_with(ids, "0"), pc.starts_with(ids, "-0"), pc.ends_with(ids, ".0"), pc.match_substring(ids, "+")
    if not any(test.true_count and pc.match_substring_regex(ids.filter(test), pattern).true_count for test in tests):
        return ids
    has_exponent = pc.match_substring_regex(ids, f"^{_EXACT_EXPONENT_FORM}$")
    expanded = ids.filter(has_exponent).cast(pa.float64()).cast(pa.int64()).cast(ids.type)
    plain = pc.replace_substring_regex(ids, r"^(-?)0*(\d+)(?:\.0)?$", r"\1\2")
    return pc.replace_with_mask(plain, pc.fill_null(has_exponent, False), expanded)


def check_id_spellings(nodes: pd.MultiIndex, options: TextOptions, table_name: str) -> None:
    """Raise if two ids of one node type are the same integer, unless `options.id_format` settles that."""
    ids = to_arrow(nodes.levels[1].array).combine_chunks()
    if options.id_format or (canonical := canonicalize_ids(ids)) is ids:
        return
    keys = pd.Index(np.int64(len(ids)) * nodes.codes[0] + factorize_array(canonical)[0][nodes.codes[1]])
    if keys.has_duplicates:
        spellings = nodes[keys == keys[keys.duplicated()][0]].get_level_values("id")
        raise InputError(f"{table_name}: {format_spelling_problem(spellings.tolist())}")


def format_spelling_problem(spellings: Sequence[str]) -> str:
    return (
        f"the ids {format_names(spellings)} could be one node or several. Write them alike, or train with "
        f"{format_option('id_format', 'number')} to merge them, or {format_option('id_format', 'text')} to keep them "
        "distinct."
    )
