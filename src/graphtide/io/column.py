"""Loaded columns that report the source row of an invalid value."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from graphtide.errors import InputError
from graphtide.io.arrays import Codes, Mask, factorize_array, get_null_mask, to_strings
from graphtide.io.blocks import is_single_block, map_blocks, split_blocks, take_blocks
from graphtide.io.table import DecimalHint, RowLocator, Table


@dataclass(frozen=True)
class RowProvenance:
    """Maps indices after filtering and sorting back to the rows of one or more concatenated tables."""

    locators: tuple[RowLocator, ...]
    table_offsets: tuple[int, ...]
    rows: NDArray[np.integer[Any]] | range

    def locate_row(self, index: int) -> str:
        row = int(self.rows[index])
        table_index = int(np.searchsorted(self.table_offsets, row, side="right")) - 1
        return self.locators[table_index](row - self.table_offsets[table_index])

    def select_rows(self, indices: slice | NDArray[np.integer[Any]]) -> RowProvenance:
        rows = self.rows
        if isinstance(indices, slice):
            return replace(self, rows=rows[indices])
        if isinstance(rows, range):
            return replace(self, rows=map_blocks(lambda block: block + rows.start, indices) if rows.start else indices)
        return replace(self, rows=take_blocks(rows, indices))


@dataclass(frozen=True)
class Column:
    name: str
    values: pa.ChunkedArray
    """The result of `normalize_column`."""
    locate_row: RowLocator
    decimal_hint: DecimalHint = Table.decimal_hint
    table_boundaries: Sequence[int] = ()
    """The index of the first row of each table except the first."""

    @property
    def is_null(self) -> Mask:
        return get_null_mask(self.values)

    def iter_blocks(self) -> Iterator[Column]:
        """Split the column for operations whose temporary memory is many times its size."""
        if is_single_block(len(self.values)):
            yield self
            return
        for span in split_blocks(len(self.values)):
            provenance = RowProvenance((self.locate_row,), (0,), range(span.start, span.stop))
            yield replace(self, values=self.values[span], locate_row=provenance.locate_row)

    def factorize_values(self) -> tuple[Codes, Column]:
        """Return codes (-1 for null) and the unique values, each located at its first occurrence."""
        is_extension = isinstance(self.values.type, pa.BaseExtensionType)  # Such as UUID, which Arrow cannot hash.
        codes, uniques = factorize_array(to_strings(self.values) if is_extension else self.values)
        locator = self.locate_row  # Not `self`, whose values the caller may want to free.
        return codes, replace(
            self, values=pa.chunked_array([uniques]), locate_row=lambda code: locator(int((codes == code).argmax()))
        )

    def build_error(self, row: int, problem: str) -> InputError:
        """`problem` completes a sentence whose subject is the value in `row`."""
        cell = self.values.slice(row, 1)
        value = "an empty cell" if cell.null_count else repr(to_strings(cell)[0].as_py()[:80])
        location = ", ".join(filter(None, [self.locate_row(row), self.name and f"column {self.name!r}"]))
        return InputError(f"{location}: {value} {problem}" if location else f"{value} {problem}")

    def raise_if_any(self, is_invalid: Mask, problem: str) -> None:
        if is_invalid.any():
            raise self.build_error(int(is_invalid.argmax()), problem)

    def raise_if_any_code(self, is_invalid: Mask, codes: Codes, problem: str) -> None:
        """`is_invalid` has an entry for each unique value, and `codes` index it. The code -1, for null, is valid."""
        if is_invalid.any():
            self.raise_if_any(take_blocks(np.append(is_invalid, False), codes), problem)

    def require_values(self, description: str) -> None:
        if self.values.null_count:
            self.raise_if_any(self.is_null, f"gives no {description}. Fill in the cell or remove the row.")
