"""CSV, TSV and whitespace-delimited files, read as string columns.

The file is decoded once, in blocks of whole records, which `pyarrow.csv` parses in parallel. Python's `csv` module
only splits individual lines, such as the candidates for the header.
"""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from itertools import batched, islice, pairwise
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
lazy from pyarrow import csv as arrow_csv

from graphtide.errors import InputError, format_option
from graphtide.io.compression import estimate_data_bytes
from graphtide.io.formats.header import WHITESPACE, HeaderHint, HeaderMatch, find_header, starts_with_total
from graphtide.io.formats.text import build_encoding_error, open_text
from graphtide.io.options import TextOptions
from graphtide.io.table import MAX_STACKED_CELLS, SAMPLE_ROWS, DecimalHint, Table, stack_columns
from graphtide.runtime.mapped_columns import concatenate_rows

# Decoding is fastest in blocks that fit the CPU cache, and parsing in larger batches.
BLOCK_CHARACTERS, BLOCKS_PER_BATCH = 1 << 17, 32
_OFFSET_BYTES = 4
_QUOTED_FIELD = '"(?:[^"]|"")*"'
_SINGLE_LINE_FIELD = r'"(?:[^"\r\n]|"")*"'
_DELIMITERS = "\t", ";", "|", ",", "::", WHITESPACE
_PLACEHOLDER = "\x01"  # Replaces a delimiter that is not one ASCII character, which Arrow requires.


class _QuoteError(InputError):
    """A double quote may be an ordinary character."""


class CsvTable(Table):
    def __init__(self, path: Path, hint: HeaderHint, options: TextOptions) -> None:
        self.name, self.path, self._options = str(path), path.absolute(), options
        self._quoting, skip_rows = options.quoting is not False, options.skip_rows or 0
        match, lines = self._find_header(hint, skip_rows)
        if skip_rows:  # The options apply to all files of a model, so skip nothing in a file that has no preamble.
            unskipped, first_lines = self._find_header(hint, 0)
            if unskipped and unskipped.matched_name_count > (match.matched_name_count if match else 0):
                match, lines, skip_rows = unskipped, first_lines, 0
        if match is None:
            raise InputError(f"{self.name} is empty{f' after line {skip_rows}' * bool(skip_rows)}. It needs a header.")
        self.delimiter, start, self.header, self.has_header, _ = match
        self.sample_lines, self._separator = lines, _get_separator(self.delimiter)
        # Tab-delimited files are often written without quoting. A quote in the first row indicates otherwise.
        may_be_unquoted = self.delimiter in ("\t", "::") and '"' not in lines[start - self.has_header]
        self._may_disable_quoting = options.quoting is None and may_be_unquoted
        self._width_origin = "the header has" if self.has_header else "the other rows have"
        rows = (self._split_line(line, self.delimiter) for line in lines[start:])
        self.sample_rows = [cells for cells in rows if any(map(str.strip, cells))]
        if self.delimiter == ";":
            cells = (cell for row in self.sample_rows for cell in row)
            self.decimal_hint = DecimalHint(None, any(re.fullmatch(r"\s*-?[\d.]+,\d+\s*", cell) for cell in cells))
        if self.has_header and self._quoting and lines[start - 1].count('"') % 2:  # A name contains a line break.
            reader = csv.reader(map(self._replace_delimiter, lines), delimiter=self._separator)
            self.header = next(cells for cells in reader if reader.line_num >= start)
            if reader.line_num == len(lines) > start:
                raise self._build_quote_error(skip_rows + start)
            start = reader.line_num
        self._sample_start, self._data_start = start, skip_rows + start

    def set_header(self, header: Sequence[str]) -> None:
        self.header, self.has_header, self._width_origin = list(header), True, "the other rows have"

    def read_columns(self, indices: Sequence[int]) -> list[pa.ChunkedArray]:
        if sample := [cells for cells in self.sample_rows if len(cells) == len(self.header)]:
            row_count = estimate_data_bytes(self.path) / np.mean([sum(map(len, row)) + len(row) for row in sample])
            row_bytes = np.mean([sum(len(row[index]) + _OFFSET_BYTES for index in indices) for row in sample])
            self.check_memory(float(row_count), float(row_count * row_bytes), len(indices))
        names, thread_count = [str(index) for index in indices], pa.cpu_count()
        try:
            with ThreadPoolExecutor(thread_count) as pool:
                batches = batched(self._iter_blocks(), BLOCKS_PER_BATCH, strict=False)
                tables = pool.map(partial(self._parse_batch, names), batches, buffersize=thread_count)
                columns = concatenate_rows(map(self._restore_delimiters, tables), len(names))
        except _QuoteError:
            if not self._may_disable_quoting:
                raise
            self._quoting = False
            return CsvTable.read_columns(self, indices)
        return [parts[0] if parts else pa.chunked_array([], pa.string()) for parts in columns]

    def read_stacked(self, indices: Sequence[int]) -> pa.ChunkedArray | None:
        rows, lines = self.sample_rows, self.sample_lines
        is_whole = len(lines) < SAMPLE_ROWS and len(rows) == len(lines) - self._sample_start
        is_plain = self.delimiter != WHITESPACE and not any('"' in line for line in lines)
        if is_whole and is_plain and {len(row) for row in rows} == {len(self.header)}:  # Arrow is slow per column.
            return pa.chunked_array([[row[index] or None for index in indices for row in rows]], pa.string())
        return stack_columns(self.read_columns(indices)) if self.path.stat().st_size < MAX_STACKED_CELLS else None

    def locate_row(self, row: int) -> str:
        """Rows are identified by their line number. This reads the file again, so use it only for error messages."""
        line_number = self._data_start + 1 + row
        with suppress(InputError):  # The file may have changed since it was read.
            for first_line, text in self._iter_blocks():
                if row < len(offsets := self._find_record_offsets(text)):
                    return f"{self.name}, row {first_line + _count_lines(text[: offsets[row]])}"
                row -= len(offsets)
        return f"{self.name}, row {line_number}"

    def _find_header(self, hint: HeaderHint, skip_rows: int) -> tuple[HeaderMatch | None, list[str]]:
        with open_text(self.path, self._options.encoding) as stream:
            lines = list(islice(stream, skip_rows, skip_rows + SAMPLE_ROWS))
        if "\0" in (text := "".join(lines)):  # UTF-16 or binary data.
            raise build_encoding_error(self.path, self._options.encoding, "has NUL characters, so it is not")
        explicit = (self._options.delimiter or "\0").replace("\\t", "\t")
        candidates = [explicit] if explicit in text else [item for item in _DELIMITERS if item in text + "\t "]
        return find_header({item: [self._split_line(line, item) for line in lines] for item in candidates}, hint), lines

    def _replace_delimiter(self, text: str) -> str:
        return text.replace(self.delimiter, self._separator)

    def _restore_delimiters(self, table: pa.Table) -> list[pa.ChunkedArray]:
        """Invert `_replace_delimiter` within quoted fields."""
        if self._separator == self.delimiter:
            return list(table.columns)
        return [pc.replace_substring(column, self._separator, self.delimiter) for column in table.columns]

    def _iter_blocks(self) -> Iterator[tuple[int, str]]:
        """Yield the first line number and the normalized text of each block."""
        with open_text(self.path, self._options.encoding) as stream:
            first_line, pending = 1 + len(list(islice(stream, self._data_start))), ""
            following = stream.read(BLOCK_CHARACTERS) + stream.readline()
            while following:
                text = self._normalize_whitespace(self._replace_delimiter(pending + following))
                following = stream.read(max(BLOCK_CHARACTERS, len(pending))) + stream.readline()
                if self._quoting and '"' in text and not self._is_well_quoted(text, _SINGLE_LINE_FIELD):
                    text, open_quote = self._normalize_quotes(text)
                    if open_quote is not None:
                        if not following or re.match(r' *"(?:[^"]|"")*+"', text[open_quote:]):
                            raise self._build_quote_error(first_line + _count_lines(text[:open_quote]))
                        pending = text  # The block ends within a quoted field.
                        continue
                    if self._options.quoting is None and (offset := self._find_merged_rows(text)) is not None:
                        raise self._build_quote_error(first_line + _count_lines(text[:offset]), merges_rows=True)
                has_more_rows = following.lstrip(f"{self.delimiter}\r\n ")
                yield first_line, text if has_more_rows else self._pad_total_row(text)
                first_line, pending = first_line + _count_lines(text), ""

    def _normalize_whitespace(self, text: str) -> str:
        """Collapse whitespace delimiters and blank out comments. `#python` starts a row if the field count fits."""
        if self.delimiter != WHITESPACE:
            return text
        field = r'(?:"[^"\r\n]*"|[^ \r\n]+)' if self._quoting else r"[^ \r\n]+"
        if text.startswith(" ") or text.endswith(" ") or any(map(text.__contains__, ("\t", "  ", "\n ", " \n", " \r"))):
            text = re.sub(rf"(?<![^\r\n]) +| +(?![^ \r\n])|((?>{field}))", r"\1", text.replace("\t", " "))
        if "#" in text or "%" in text:
            row = rf"[#%][^ \r\n]+(?: (?>{field})){{{len(self.header) - 1}}}(?![^\r\n])"
            text = re.sub(rf"(?<![^\r\n])(?!{row})[#%][^\r\n]*", "", text)
        return text

    def _get_field_patterns(self) -> tuple[str, str]:
        """The characters that end a field, and the pattern of the spaces that may surround one."""
        return rf"\x{ord(self._separator):02x}\r\n", "" if self.delimiter == WHITESPACE else " *"

    def _is_well_quoted(self, text: str, quoted_field: str) -> bool:
        """A fast check that the text conforms to RFC 4180."""
        separators, padding = self._get_field_patterns()
        field = rf'(?:{quoted_field}|{padding}(?:[^ "{separators}][^{separators}]*)?)'
        return bool(pc.match_substring_regex(pa.scalar(text), f"^{field}(?:[{separators}]{field})*$").as_py())

    def _normalize_quotes(self, text: str) -> tuple[str, int | None]:
        """Remove spaces around quoted fields. Also return the offset of the first quote that is not closed properly.

        Arrow accepts such a quote, and silently merges the following rows into its field.
        """
        if self._is_well_quoted(text, _QUOTED_FIELD):
            return text, None
        separators, padding = self._get_field_patterns()
        pattern = re.compile(rf'(?<![^{separators}]){padding}(?:((?>{_QUOTED_FIELD})){padding}(?![^{separators}])|")')
        open_quote = next((match.start() for match in pattern.finditer(text) if not match[1]), None)
        return pattern.sub(r"\1", text) if open_quote is None else text, open_quote

    def _find_merged_rows(self, text: str) -> int | None:
        """The offset of a record that spans lines, most of which would be complete rows without quoting."""
        width = len(self.header)
        for start, stop in pairwise([*self._find_record_offsets(text), len(text)]):
            lines = list(filter(None, text[start:stop].splitlines()))
            if len(lines) > 1 and 2 * sum(line.count(self._separator) == width - 1 > 0 for line in lines) > len(lines):
                return start
        return None

    def _pad_total_row(self, text: str) -> str:
        """A total in the last row may have too few fields."""
        stripped = text.rstrip(f"{self._separator}\r\n ")
        if not stripped:
            return text
        cells = self._split_line(stripped[max(map(stripped.rfind, "\r\n")) + 1 :], self._separator)
        self.ends_in_total = starts_with_total(cells)
        return stripped + self._separator * (len(self.header) - len(cells)) + "\n" if self.ends_in_total else text

    def _parse_batch(self, names: list[str], blocks: Sequence[tuple[int, str]]) -> pa.Table:
        first_line, text = blocks[0][0], "".join(block for _, block in blocks)
        data, width = text.encode() or b"\n", len(self.header)
        ragged_rows: list[Any] = []

        def parse_csv(column_count: int, **options: Any) -> pa.Table:
            column_names = [str(index) for index in range(column_count)]
            return arrow_csv.read_csv(
                pa.BufferReader(data),
                arrow_csv.ReadOptions(use_threads=False, block_size=len(data), column_names=column_names),
                arrow_csv.ParseOptions(delimiter=self._separator, quote_char=self._quoting and '"', **options),
                arrow_csv.ConvertOptions(
                    check_utf8=False,
                    column_types=dict.fromkeys(names, pa.string()),
                    include_columns=names,
                    strings_can_be_null=True,
                    null_values=[""],
                ),
            )

        def record_ragged_row(row: Any) -> str:
            ragged_rows.append(row)
            return "skip"

        table = parse_csv(width, invalid_row_handler=record_ragged_row)
        for row in ragged_rows:  # Only blank rows and trailing empty fields are allowed.
            cells = self._split_line(row.text, self._separator)
            if any(map(str.strip, cells[width:] if len(cells) > width else cells)):
                line_number = first_line + _count_lines(text[: self._find_record_offsets(text)[row.number - 1]])
                # A pair of stray quotes in one line hides the delimiters between them.
                is_quoted = self._quoting and '"' in row.text and row.text.count(self._separator) == width - 1
                advice = _describe_no_quoting() if is_quoted else f"Quote values that contain {self.delimiter!r}."
                raise (_QuoteError if is_quoted else InputError)(
                    f"{self.name}, row {line_number}: {self._width_origin} {width} fields but this row has "
                    f"{row.actual_columns}. Correct or remove the row. {advice}"
                )
        if ragged_rows:
            return parse_csv(max(width, *(row.actual_columns for row in ragged_rows)), pad_short_rows=True)
        return table

    def _find_record_offsets(self, text: str) -> list[int]:
        quoted = rf"(?<![^\x{ord(self._separator):02x}\r\n]){_QUOTED_FIELD}|" * self._quoting
        return [match.start() for match in re.finditer(rf'(?:{quoted}[^\r\n][^"\r\n]*+)++', text)]

    def _split_line(self, line: str, delimiter: str) -> list[str]:
        line = line.replace("\t", " ").strip(" \r\n") if delimiter == WHITESPACE else line.rstrip("\r\n")
        separator, quoting = _get_separator(delimiter), csv.QUOTE_MINIMAL if self._quoting else csv.QUOTE_NONE
        stream = io.StringIO(line.replace(delimiter, separator) + "\n", newline="")
        try:
            cells = next(csv.reader(stream, delimiter=separator, quoting=quoting, skipinitialspace=True))  # type: ignore[arg-type]
        except csv.Error:  # With the wrong delimiter, a long line exceeds the field size limit.
            return [line]
        # An unclosed quote must not make a row look like a title.
        return cells[:-1] + cells[-1][:-1].split(separator) if cells and cells[-1].endswith("\n") else cells

    def _build_quote_error(self, line_number: int, *, merges_rows: bool = False) -> InputError:
        problem = "does not end with one. Close the quote, and double any quotes inside the field."
        if merges_rows:
            problem = (
                f"spans lines that look like rows. If it is one field, train with {format_option('quoting', True)}."
            )
        location = f"{self.name}, row {line_number}"
        return _QuoteError(f"{location}: a field starts with a double quote but {problem} {_describe_no_quoting()}")


def _describe_no_quoting() -> str:
    return f"If quotes are ordinary characters in this file, train with {format_option('quoting', False)}."


def _get_separator(delimiter: str) -> str:
    return delimiter if len(delimiter.encode()) == 1 else _PLACEHOLDER


def _count_lines(text: str) -> int:
    return text.count("\n") or text.count("\r")
