"""Detection of the delimiter and the header row from the first lines of a file or a worksheet."""

import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from graphtide.io.names import is_position, normalize_name

WHITESPACE = " "
"""As a delimiter, any run of spaces and tabs."""
TOTAL_LABEL = re.compile(r"(?i)\s*(grand |sub-?)?(totals?|sum)\s*:?\s*")
_NUMBER_OR_DATE = re.compile(r"^\s*[-+.]?\d|\d:\d\d|[A-Za-z]{3} \d\d?, \d{4}")
_COMMENT = re.compile(r"[#%]+(\s|$)")  # Requires a space, because `#python` is a valid id.

type SplitLines = Sequence[Sequence[str]]


class HeaderHint(NamedTuple):
    expected_names: Collection[str]
    """Column names that distinguish the header from a title. A 1-based position indicates that there may be none."""
    has_header: bool = False
    """If True, there is a header even if it looks like a data row."""


class HeaderMatch(NamedTuple):
    delimiter: str
    data_start: int
    """The 0-based index of the first line after the header."""
    header: list[str]
    has_header: bool
    matched_name_count: int = 0


def find_header(lines_by_delimiter: Mapping[str, SplitLines], hint: HeaderHint) -> HeaderMatch | None:
    """Select a delimiter and a header, given the same lines split by each delimiter. None if all lines are blank.

    The header is the first line with the most expected names, and preferably not a data row. If no line has one, the
    table starts at the first line with the most common field count, which is a header if it has no number or date.
    """
    widths = {delimiter: _find_modal_width(lines) for delimiter, lines in lines_by_delimiter.items()}
    # The first delimiter wins a tie, so callers list comma and space last: they also occur within values.
    delimiter = max(widths, key=lambda candidate: (widths[candidate][0] > 1, widths[candidate][1]))
    width = widths[delimiter][0]
    # pandas exports unnamed columns with the header 0,1,2. Otherwise numbers are positions.
    positions = set() if "0" in hint.expected_names else set(filter(is_position, hint.expected_names))
    names = set(map(normalize_name, hint.expected_names)) - positions
    matches = [
        HeaderMatch(candidate, index + 1, list(cells), True, count)
        for candidate, lines in lines_by_delimiter.items()
        for index, line in enumerate(lines)
        for cells in [_strip_comment_prefix(line, candidate)]
        if candidate != WHITESPACE or (delimiter == WHITESPACE and len(cells) == width)
        if not (positions and _contains_data(cells)) or positions <= set(cells)
        if (count := len(names & set(map(normalize_name, cells))))
        if count > 1 or _is_full_row(cells, width)  # A single name in a line of another width is part of a title.
    ]
    rows = [(index, cells) for index, cells in enumerate(lines_by_delimiter[delimiter]) if _is_row(cells)]
    data_rows = _find_data_rows(rows) if any(match.data_start > 1 for match in matches) else set()
    best = max(
        matches,
        key=lambda m: (m.data_start - 1 not in data_rows, m.matched_name_count, -m.data_start, len(m.header)),
        default=None,
    )
    if not rows or (best and (best.data_start - 1 not in data_rows or best.matched_name_count == 1)):
        return best
    start = next((i for i, (_, cells) in enumerate(rows) if _is_full_row(cells, width) or _contains_data(cells[:1])), 0)
    index, cells = rows[start]
    if best and (_contains_data(cells) or not all(map(str.strip, cells[1:]))):  # No other line is a better header.
        return best
    is_followed_by_data = any(_contains_data(next_cells) for _, next_cells in rows[start + 1 : start + 2])
    if not hint.has_header and (_contains_data(cells) or (positions and not is_followed_by_data)):
        return HeaderMatch(delimiter, index, [str(position) for position in range(1, width + 1)], False)
    return HeaderMatch(delimiter, index + 1, list(cells), True)


def starts_with_total(cells: Sequence[str]) -> bool:
    return bool(TOTAL_LABEL.fullmatch(next(filter(str.strip, cells), "")))


def _contains_data(cells: Sequence[str]) -> bool:
    return any(map(_NUMBER_OR_DATE.search, cells))


def _find_data_rows(rows: Sequence[tuple[int, Sequence[str]]]) -> set[int]:
    """The indices of the lines that have numbers or dates, in the same columns as another line."""
    patterns = {index: tuple(bool(_NUMBER_OR_DATE.search(cell)) for cell in cells) for index, cells in rows}
    counts = Counter(patterns.values())
    return {index for index, pattern in patterns.items() if any(pattern) and counts[pattern] > 1}


def _is_row(cells: Sequence[str]) -> bool:
    return any(map(str.strip, cells)) and not _COMMENT.match(cells[0])


def _find_modal_width(lines: SplitLines) -> tuple[int, int]:
    """Return the most common field count, and the number of lines that have it."""
    widths = Counter(len(cells) for cells in reversed(lines) if _is_row(cells))
    return widths.most_common(1)[0] if widths else (0, 0)


def _is_full_row(cells: Sequence[str], width: int) -> bool:
    """Excludes a title that a spreadsheet has padded with empty cells."""
    filled_count = sum(bool(cell.strip()) for cell in cells)
    return len(cells) == width and (filled_count >= 2 or (width <= 2 and bool(cells[-1].strip())))


def _strip_comment_prefix(cells: Sequence[str], delimiter: str) -> Sequence[str]:
    """NumPy's savetxt, among others, writes the header as a comment."""
    if cells and delimiter == WHITESPACE and cells[0] in ("#", "%"):
        return cells[1:]
    return [cells[0].removeprefix("# "), *cells[1:]] if cells else cells
