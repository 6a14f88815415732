"""Parsing of dates and periods to nanoseconds since 1970. Ambiguous dates are rejected.

ISO 8601 takes Arrow's cast. Other strings are split into a date and a time of day, each of which has few unique
values, and pandas parses those with the formats below. Its `format="mixed"` is not used: it guesses the order of
day and month for each value, fills in missing fields, and inverts the sign of GMT+1.
"""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple, get_args

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from graphtide.errors import InputError, format_option
from graphtide.io.arrays import Codes, Mask, Ticks, factorize_array, filter_column, to_mask, to_strings, try_cast
from graphtide.io.blocks import concatenate_blocks, map_blocks, split_blocks, take_blocks
from graphtide.io.column import Column
from graphtide.io.options import DateOrder
from graphtide.runtime.mapped_columns import concatenate_rows

NANOSECONDS_PER_SECOND = 10**9
NANOSECONDS_PER_DAY = 86400 * NANOSECONDS_PER_SECOND
INT64_MAX = int(np.iinfo(np.int64).max)
_NAT = np.iinfo(np.int64).min
_OUT_OF_RANGE = "is outside the years 1678 to 2261. Correct or remove the row."
_DATE_AND_TIME = r"(?is)^(?P<date>.*?)(?:(?:,?[\s\pZ]+(?:at +)?|[T_:])(?P<time>\d{1,2}:\d\d.*))?$"
# As in C's ctime and git, the year follows the time of day, and perhaps the zone: Mon Jan 1 10:35:19 2024 -0800.
_YEAR_AFTER_TIME = r"^(\D+ \d\d?) (\d\d?:\d\d[:.\d]*(?: [-+A-Z]\S*)?) (\d{4})\b"
_MAIL_DATE = r"(\w{3}, +)?\d\d? [A-Za-z]{3} \d{4} "
_MAIL_ZONES = {"EDT": 4, "EST": 5, "CDT": 5, "CST": 6, "MDT": 6, "MST": 7, "PDT": 7, "PST": 8}  # RFC 5322.

# The formats apply after the substitutions, which remove weekdays, ordinal suffixes and variation in punctuation.
_DATE_SUBSTITUTIONS = (
    (r"^\[?(MON|TUE|WED|THU|FRI|SAT|SUN)[A-Z]*|^\[|\.$", ""),
    (r"^(\d{4})(\d\d)(\d\d)$", r"\1 \2 \3"),
    (r"(\d)(?:ST|ND|RD|TH)\b|(SEP)T\b", r"\1\2"),
    (r"[-/.,\s\pZ]+", " "),
)
_NUMERIC_DATE_FORMATS: dict[DateOrder, tuple[str, ...]] = {
    "dmy": ("%d %m %Y", "%d %m %y", "%Y %m %d"),
    "mdy": ("%m %d %Y", "%m %d %y", "%Y %m %d"),
    "ymd": ("%Y %m %d", "%y %m %d"),
    "ydm": ("%Y %d %m", "%y %d %m"),
}
_NAMED_MONTH_FORMATS: tuple[str, ...] = ("%d %b %Y", "%d %b %y", "%b %d %Y", "%b %d %y", "%Y %b %d")
_NAMED_MONTH_FORMATS += tuple(pattern.replace("%b", "%B") for pattern in _NAMED_MONTH_FORMATS)
# Quarters and half-years become their first month, and ISO weeks their Monday.
_PERIOD_SUBSTITUTIONS = (
    (r"^([QHSW]\d\d?) ?(\d{4})$", r"\2\1"),
    (r"^(\d{4}) ?([QHSW]|M(\d))", r"\1 \2"),
    *((f" {period}$", f" {month}") for period, month in {"[QHS]1": 1, "Q2": 4, "(Q3|[HS]2)": 7, "Q4": 10}.items()),
    (r"W\d\d?$", r"\0 1"),
)
_PERIOD_FORMATS = ("%Y %m", "%Y M%m", "%m %Y", "%G W%V %u", "%b %Y", "%B %Y", "%Y %b", "%Y %B")
# Outside mail dates, other time zone abbreviations are rejected, because CST and IST each denote several zones.
_TIME_SUBSTITUTIONS = (
    (r"([+-][\d:]+|UTC|GMT|Z) *(\(.*\)|\[.*\])$|\]$", r"\1"),
    (r"[\s\pZ]|UTC|GMT|Z$|([AP])\.?(M)\.?", r"\1\2"),
    (",", "."),
    (r"([+-])(\d(:?\d\d)?)$", r"\10\2"),
    (r"[+-]\d\d$", r"\000"),
    ("^$", "0:00"),
)
_END_OF_DAY = r"^24:00(:00)?([-+].*)?$"
_TIME_FORMATS = ("%H:%M:%S", "%H:%M", "%H:%M:%S.%f", "%I:%M%p", "%I:%M:%S%p", "%I:%M:%S.%f%p")


class ParsedDates(NamedTuple):
    ticks: Ticks
    """Nanoseconds since 1970: in UTC where `has_offset`, and in local time elsewhere."""
    has_offset: Mask
    order: DateOrder | None
    """The order of day, month and year, if it is known."""


def parse_dates(
    column: Column, time_format: str | None = None, order: DateOrder | None = None, *, suggest_format: bool = False
) -> ParsedDates:
    """Parse dates, or periods as the dates on which they begin.

    Values that do not match `time_format` are parsed as if it were None. Error messages recommend that option only
    with `suggest_format`, because it cannot be set for a trained model.
    """
    is_temporal = pa.types.is_timestamp(column.values.type) or pa.types.is_date(column.values.type)
    if time_format is not None and not is_temporal:
        fields = "".join(re.findall(r"%([dmyY])", time_format)).lower()
        order = next((known for known in get_args(DateOrder) if known == fields), order)

    def parse_block(block: Column) -> tuple[Ticks, Mask]:
        if is_temporal:
            ticks, has_offset = _convert_timestamps(block), bool(getattr(block.values.type, "tz", None))
        elif time_format is None:
            ticks, has_offset = _parse_iso_8601(to_strings(block.values))
        else:
            ticks = _parse_with_format(to_strings(block.values), time_format)
            has_offset = "%z" in time_format.lower() or time_format.endswith("Z")
        return ticks, np.full(len(ticks), has_offset)

    ticks, has_offset = concatenate_blocks(map(parse_block, column.iter_blocks()), 2)
    if not (is_unparsed := map_blocks(lambda block: block == _NAT, ticks)).any():
        return ParsedDates(ticks, has_offset, order)
    if is_unparsed.all():
        del ticks, has_offset
        return _parse_common_formats(
            Column(column.name, to_strings(column.values), column.locate_row), order, suggest_format
        )
    strings = to_strings(filter_column(column.values, is_unparsed))
    remaining = Column(column.name, strings, lambda row: column.locate_row(int(np.flatnonzero(is_unparsed)[row])))
    return _fill_unparsed(ticks, has_offset, _parse_common_formats(remaining, order, suggest_format))


def _fill_unparsed(ticks: Ticks, has_offset: Mask, remaining: ParsedDates) -> ParsedDates:
    """`remaining` has one row for each `_NAT` in `ticks`."""

    def iterate_blocks() -> Iterator[tuple[Ticks, Mask]]:
        stop = 0
        for span in split_blocks(len(ticks)):
            block_ticks, block_has_offset, is_unparsed = (
                ticks[span].copy(),
                has_offset[span].copy(),
                ticks[span] == _NAT,
            )
            start, stop = stop, stop + int(np.count_nonzero(is_unparsed))
            block_ticks[is_unparsed] = remaining.ticks[start:stop]
            block_has_offset[is_unparsed] = remaining.has_offset[start:stop]
            yield block_ticks, block_has_offset

    filled_ticks, filled_has_offset = concatenate_blocks(iterate_blocks(), 2)
    return ParsedDates(filled_ticks, filled_has_offset, remaining.order)


def read_utc_offsets(values: pa.ChunkedArray) -> list[int]:
    """The UTC offset in minutes of each of a few valid dates, or 0 if it has none."""
    strings = _normalize_times_of_day(_move_year(to_strings(values)), values).to_pylist()
    matches = (re.search(r":.*([+-])(\d\d):?(\d\d)$", text) for text in strings)
    return [int(match[1] + "1") * (60 * int(match[2]) + int(match[3])) if match else 0 for match in matches]


def _parse_periods(strings: pa.Array) -> Ticks:
    """The first day of each month, quarter, half-year or ISO week, in days since 1970, or `_NAT`."""
    strings = _apply_substitutions(_apply_substitutions(strings, _DATE_SUBSTITUTIONS), _PERIOD_SUBSTITUTIONS)
    return _try_formats(strings, _PERIOD_FORMATS, "D")


def _move_year(strings: pa.ChunkedArray) -> pa.ChunkedArray:
    if not re.match(_YEAR_AFTER_TIME, strings[0].as_py()):
        return strings
    return pc.replace_substring_regex(strings, _YEAR_AFTER_TIME, r"\1 \3 \2")


def _normalize_times_of_day(strings: pa.Array, dates: pa.ChunkedArray) -> pa.Array:
    zones = _MAIL_ZONES if re.match(_MAIL_DATE, str(dates[0])) else {}
    substitutions = [(f" {name}$", f" -0{hours}00") for name, hours in zones.items()]
    return _apply_substitutions(strings, [*substitutions, *_TIME_SUBSTITUTIONS])


def _convert_timestamps(column: Column) -> Ticks:
    values = pc.cast(column.values, pa.timestamp("ms")) if pa.types.is_date(column.values.type) else column.values
    scale = {"s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}[values.type.unit]
    counts = np.asarray(pc.cast(values, pa.int64()))
    column.raise_if_any(np.abs(counts) > INT64_MAX // scale, _OUT_OF_RANGE)
    return np.asarray(counts * scale)


def _parse_iso_8601(strings: pa.ChunkedArray) -> tuple[Ticks, bool]:
    """Arrow's cast is strict: either all values have a UTC offset, or none has."""
    for zone in (None, "UTC"):
        if (timestamps := try_cast(strings, pa.timestamp("ns", zone))) is not None:
            return np.asarray(timestamps.to_numpy().view(np.int64)), zone is not None
    return np.full(len(strings), _NAT), False


def _parse_with_format(strings: pa.ChunkedArray, time_format: str) -> Ticks:
    codes, uniques = factorize_array(strings)
    try:
        if "%" not in time_format:
            raise ValueError("it has no % directive")
        if re.search("%[VWU]", time_format) and not re.search("%[uwaA]", time_format):  # strptime needs a weekday.
            weekday = " 7" if "%U" in time_format else " 1"
            uniques, time_format = pc.binary_join_element_wise(uniques, weekday, ""), f"{time_format} %u"
        return _try_formats(uniques, [time_format], "ns")[codes]
    except (ValueError, re.error) as error:
        option = format_option("time_format", time_format)
        raise InputError(f"{option} is not a strptime format such as '%d/%m/%Y': {error}.") from None


def _try_formats(strings: pa.Array, formats: Sequence[str], unit: str) -> Ticks:
    """Parse each string with the first format that matches, to `unit`s since 1970, or to `_NAT`."""
    values, result = strings.to_numpy(zero_copy_only=False), np.full(len(strings), _NAT)
    pending = np.flatnonzero(~np.isin(values, ["now", "today"]))  # pandas accepts these with any format.
    for pattern in formats:
        if len(pending):
            parsed = pd.DatetimeIndex(pd.to_datetime(values[pending], format=pattern, utc=True, errors="coerce"))
            if unit == "ns":
                parsed = pd.DatetimeIndex(parsed.where((parsed.year >= 1678) & (parsed.year <= 2261)))
            result[pending] = np.asarray(parsed.tz_localize(None)).astype(f"datetime64[{unit}]").view(np.int64)
            pending = pending[parsed.isna()]
    return result


def _apply_substitutions(strings: pa.Array, substitutions: Sequence[tuple[str, str]]) -> pa.Array:
    strings = pc.utf8_upper(strings)
    for pattern, replacement in substitutions:
        strings = pc.replace_substring_regex(strings, pattern, replacement)
    return pc.utf8_trim_whitespace(strings)


def _parse_common_formats(column: Column, order: DateOrder | None, suggest_format: bool) -> ParsedDates:
    advice = "Write it like 2024-04-03 15:30:00" + f", or pass {format_option('time_format')}" * suggest_format + "."
    matches = (pc.extract_regex(_move_year(block.values), _DATE_AND_TIME).flatten() for block in column.iter_blocks())
    (date_codes, dates), (codes, uniques) = (factorize_array(strings) for (strings,) in concatenate_rows(matches, 2))
    days, order = _parse_days(column, date_codes, dates, order, advice, suggest_format)
    column.raise_if_any_code(np.abs(days) >= INT64_MAX // NANOSECONDS_PER_DAY - 1, date_codes, _OUT_OF_RANGE)
    formats = [pattern + offset for pattern in _TIME_FORMATS for offset in ("", "%z")]
    strings = _normalize_times_of_day(uniques, column.values)
    times = _try_formats(pc.replace_substring_regex(strings, _END_OF_DAY, r"0:00\2"), formats, "ns")
    times += NANOSECONDS_PER_DAY * ((times != _NAT) & to_mask(pc.match_substring_regex(strings, _END_OF_DAY)))
    problem = f"has an invalid time of day or time zone. A zone is UTC or an offset such as +02:00. {advice}"
    column.raise_if_any_code(times == _NAT, codes, problem)
    times -= pd.Timestamp("1900-01-01").value  # strptime's default date.
    ticks = map_blocks(lambda date, time: days[date] * NANOSECONDS_PER_DAY + times[time], date_codes, codes)
    has_offset = to_mask(pc.match_substring_regex(uniques, "(?i)[-+TZ]"))
    return ParsedDates(ticks, take_blocks(has_offset, codes), order)


def _parse_days(
    column: Column, codes: Codes, uniques: pa.Array, known_order: DateOrder | None, advice: str, suggest_format: bool
) -> tuple[Ticks, DateOrder | None]:
    """Return `uniques` in days since 1970, using the only order of day, month and year that is valid for all."""

    def parse_uniques(order: DateOrder, span: slice = slice(None)) -> Ticks:
        strings = _apply_substitutions(uniques[span], _DATE_SUBSTITUTIONS)
        return _try_formats(strings, _NUMERIC_DATE_FORMATS[order] + _NAMED_MONTH_FORMATS, "D")

    orders: list[DateOrder] = [known_order] if known_order else ["dmy", "mdy", "ymd"]
    orders_of_first = [order for order in orders if parse_uniques(order, slice(1))[0] != _NAT]
    if orders_of_first in ([], ["ymd"]):
        orders = orders_of_first or orders[:1]
    if not orders_of_first and _parse_periods(uniques[:1])[0] != _NAT:
        days = _parse_periods(uniques)
        problem = f"is not a period, but {uniques[0].as_py()!r} is. Correct or remove the row."
        column.raise_if_any_code(days == _NAT, codes, problem)
        return days, known_order
    # If the first value is not a date, fail without parsing the other values.
    parsed = {order: parse_uniques(order) if orders_of_first else np.full(len(uniques), _NAT) for order in orders}
    valid_orders = [order for order in orders if (parsed[order] != _NAT).all()]
    if not valid_orders:
        best_order = min(orders, key=lambda order: (parsed[order] == _NAT)[codes].sum())
        row = int((parsed[best_order] == _NAT)[codes].argmax())
        swapped = parse_uniques("mdy" if best_order == "dmy" else "dmy", slice(codes[row], codes[row] + 1))[0]
        problem = "is not a date" if swapped == _NAT else "has day and month in another order than the other dates"
        raise column.build_error(row, f"{problem}. {advice}")
    order, *other_orders = valid_orders
    for other_order in other_orders:
        if (differs := parsed[order] != parsed[other_order]).any():
            code = int(differs.argmax())
            candidates = " or ".join(str(np.datetime64(int(parsed[key][code]), "D")) for key in (order, other_order))
            options = " or ".join(_format_order_option(uniques[code].as_py(), key) for key in (order, other_order))
            fix = f"Pass {options}." if suggest_format else "Write dates with the year first."
            raise column.build_error(int((codes == code).argmax()), f"could be {candidates}. {fix}")
    return parsed[order], None if other_orders else order


def _format_order_option(date: str, order: DateOrder) -> str:
    directives = {"d": "%d", "m": "%m", "y": "%Y" if re.search(r"\d{4}", date) else "%y"}
    separator = ["", *re.findall(r"[-/.,\s]", date)][-1]
    return format_option("time_format", separator.join(directives[field] for field in order))
