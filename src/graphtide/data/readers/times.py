"""Conversion of time columns to int64 ticks, without rounding through floats."""

import re
from dataclasses import replace
from datetime import date
from decimal import Decimal
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from graphtide.data.schema import DATE_CLOCK, UNITS_PER_SECOND, Clock, EpochUnit
from graphtide.data.time_grid import TimeGrid
from graphtide.data.times import infer_zone, load_zone, to_utc_ticks
from graphtide.errors import InputError, format_option
from graphtide.io.arrays import Ticks, match_regex, normalize_column, to_arrow, to_mask, to_strings, try_cast
from graphtide.io.blocks import concatenate_blocks, is_single_block, map_blocks, map_column_blocks, split_blocks
from graphtide.io.column import Column
from graphtide.io.dates import (
    INT64_MAX,
    NANOSECONDS_PER_DAY,
    NANOSECONDS_PER_SECOND,
    ParsedDates,
    parse_dates,
    read_utc_offsets,
)
from graphtide.io.numbers import COMMA_NUMBER, PLAIN_NUMBER, POINT_NUMBER, normalize_number_strings
from graphtide.io.table import DecimalHint, RowLocator
from graphtide.runtime.mapped_arrays import ArrayBuilder

type TimeValue = str | int | float | date | np.datetime64

_SHORT_DECIMAL = r"-?[0-8]?\d{1,9}(?:\.\d{1,9})?"
_ANY_NUMBER = re.compile(f"{PLAIN_NUMBER}|{POINT_NUMBER}|{COMMA_NUMBER}", re.IGNORECASE | re.ASCII)
_HEADROOM_FACTOR = 4  # Later times may be this multiple of the largest one, and differences cannot overflow.
_EPOCH_SECONDS_RANGE = 10**8, 42 * 10**8  # 1973 to 2103, so that no number is a Unix time in two units.
_GIT_RAW_DATE = r"^(\d{9,10}) [+-]\d{4}$"
_OFFSET_SAMPLE_SIZE = 500
# The digits after the year of integers that are dates.
_COMPACT_FORMATS = {"%Y%q": 1, "%Y%m": 2, "%G%V": 2, "%Y%m%d": 4, "%Y%m%d%H": 6, "%Y%m%d%H%M": 8, "%Y%m%d%H%M%S": 10}
# strptime has no directive for a quarter, and rejects the hour 24.
_COMPACT_SUBSTITUTIONS = {"%Y%q": (".$", r"Q\0"), "%Y%m%d%H": ("..$", r" \0:00")}
_FIELD_RANGES = {"q": (1, 4), "m": (1, 12), "V": (1, 53), "d": (1, 31), "H": (0, 24), "M": (0, 59), "S": (0, 99)}
_TOO_LARGE = "is too large for a time. Check the value and its unit."


class _ExactNumbers(NamedTuple):
    """The values `integer + billionths / 10**9`. Both parts have the sign of the value."""

    integer: Ticks
    billionths: Ticks


def infer_times(column: Column, time_format: str | None, time_zone: str | None = None) -> tuple[Ticks, Clock]:
    """Parse times, and infer a clock that can represent them."""
    column.require_values("time")
    column, clock = _strip_git_offsets(column), DATE_CLOCK
    if time_format not in (None, "serial", "number") or (time_format is None and not _is_numeric(column)):
        clock = clock.model_copy(update={"time_format": time_format})
        dates = parse_dates(column, time_format, suggest_format=True)
    else:
        numbers = _parse_exact_numbers(column)
        if time_format == "serial" or (time_format is None and _are_serial_dates(column, numbers.integer)):
            dates, clock = _parse_serial_dates(column, numbers), clock.model_copy(update={"serial_days": True})
        elif time_format is None and (compact_format := _infer_compact_format(column, numbers)):
            clock = clock.model_copy(update={"compact_format": compact_format})
            dates = _parse_compact_dates(column, numbers, compact_format)
        else:
            clock = _infer_number_clock(column, numbers, time_format, time_zone)
            return _to_fixed_point(column, numbers, clock), clock
    zone, offsets = (time_zone, "optional") if time_zone else _infer_zone(column, dates)
    load_zone(zone)
    clock = clock.model_copy(update={"date_order": dates.order, "zone": zone, "offsets": offsets})
    return _to_instants(column, dates, clock), clock


def read_times(column: Column, clock: Clock) -> Ticks:
    """Parse times for an existing clock. Dates and Unix times are converted to each other."""
    if not len(column.values):
        return np.empty(0, np.int64)
    column.require_values("time")
    column = _strip_git_offsets(column)
    if clock.kind == "number":
        return _to_fixed_point(column, _parse_in_clock_unit(column, clock), clock)
    if clock.time_format is not None or not _is_numeric(column):
        return _to_instants(column, parse_dates(column, clock.time_format, clock.date_order), clock)
    if (ticks := _try_convert_to_dates(column, numbers := _parse_exact_numbers(column), clock)) is not None:
        return ticks
    if clock.serial_days:
        return _to_instants(column, _parse_serial_dates(column, numbers), clock)
    raise column.build_error(0, "is a number, but the earlier times are dates. Use a date such as 2024-04-03.")


def read_step_times(column: Column, grid: TimeGrid) -> Ticks:
    """Like `read_times_floored`, but a midnight in summer time stays in its day on a grid of only winter times."""
    ticks = read_times_floored(column, grid.clock)
    if grid.is_local and grid.clock.kind == "date":
        steps, on_grid = grid.snap_to_steps(ticks)
        if len(rows := np.flatnonzero(on_grid & (steps != grid.to_steps(ticks)))):
            offsets = np.array(read_utc_offsets(column.values.take(rows))) * 60 * NANOSECONDS_PER_SECOND
            rows = rows[(offsets != 0) & ((ticks[rows] + offsets) % NANOSECONDS_PER_DAY == 0)]
            ticks[rows] = grid.to_ticks(steps[rows])
    return ticks


def read_times_floored(column: Column, clock: Clock) -> Ticks:
    """Like `read_times`, but rounds fractions down if `clock` has none. For times that only select a step."""
    if clock.decimals or not len(column.values) or column.values.null_count:
        return read_times(column, clock)
    integer, billionths = _parse_in_clock_unit(_strip_git_offsets(column), clock)
    return integer - (billionths < 0)


def parse_time(value: TimeValue, clock: Clock) -> int:
    """Convert a single time to ticks."""
    values = normalize_column(to_arrow(pd.Series([value]).array if isinstance(value, np.generic | date) else [value]))
    if values.null_count:
        raise InputError(f"{value!r} is not a time. Use the format of the earlier times.")
    return int(read_times(Column("", values, lambda _: ""), clock)[0])


def convert_times(ticks: Ticks, source: Clock, target: Clock, locator: RowLocator) -> Ticks:
    """Convert ticks between two clocks of the same kind."""
    if len(ticks) and source.zone != target.zone and "forbidden" in (source.offsets, target.offsets):
        problem = "of these times and the model's, only one has a time zone"
        raise InputError(f"{locator(0)}: {problem}. Read both with the same {format_option('time_zone')}.")
    if source.decimals == target.decimals and (source.unit == target.unit or None in (source.unit, target.unit)):
        return ticks
    strings = pc.binary_join_element_wise(to_strings(pa.chunked_array([ticks])), f"e-{source.decimals}", "")
    return read_times(Column("", strings, locator), target)


def _strip_git_offsets(column: Column) -> Column:
    if column.values.type != pa.string() or not re.match(_GIT_RAW_DATE, column.values[0].as_py()):
        return column
    return replace(column, values=_replace_regex(column.values, _GIT_RAW_DATE, r"\1"))


def _replace_regex(values: pa.ChunkedArray, pattern: str, replacement: str) -> pa.ChunkedArray:
    return map_column_blocks(lambda block: pc.replace_substring_regex(to_strings(block), pattern, replacement), values)


def _infer_number_clock(column: Column, numbers: _ExactNumbers, time_format: str | None, zone: str | None) -> Clock:
    decimals = 0
    if numbers.billionths.any():
        limit = _HEADROOM_FACTOR * max(-int(numbers.integer.min()), int(numbers.integer.max()), 1)
        decimals = next((digits for digits in range(9, 0, -1) if limit * 10**digits <= INT64_MAX), 0)
    unit = None if time_format == "number" else _infer_epoch_unit(column, numbers.integer)
    if zone and load_zone(zone) and not unit:
        raise column.build_error(0, f"is neither a date nor a Unix time. Remove {format_option('time_zone')}.")
    return Clock(kind="number", decimals=decimals, unit=unit, zone=zone or "UTC")


def _infer_zone(column: Column, dates: ParsedDates) -> tuple[str, str]:
    """Return `Clock.zone` and `Clock.offsets`."""
    if not dates.has_offset.all():
        return "UTC", "optional" if dates.has_offset.any() else "forbidden"
    if (zone := getattr(column.values.type, "tz", None)) is None:
        rows = _sample_rows(len(dates.ticks))
        seconds = dates.ticks[rows] // NANOSECONDS_PER_SECOND
        zone = infer_zone(seconds.tolist(), read_utc_offsets(_take_rows(column, rows)))
    return ("UTC", "optional") if zone in ("UTC", "Etc/UTC", "+00:00") else (zone, "required")


def _sample_rows(row_count: int) -> Ticks:
    return np.linspace(0, row_count - 1, min(row_count, _OFFSET_SAMPLE_SIZE), dtype=np.int64)


def _take_rows(column: Column, rows: Ticks) -> pa.ChunkedArray:
    """Arrow's `take` would first concatenate the chunks of the whole column."""
    return pa.chunked_array([pa.array([column.values[row] for row in rows.tolist()], column.values.type)])


def _to_instants(column: Column, dates: ParsedDates, clock: Clock) -> Ticks:
    """Convert local times to UTC. A date without a time of day is always local."""
    ticks, has_offset, _ = dates
    if clock.offsets == "forbidden" and has_offset.any():
        rows = np.flatnonzero(has_offset)[_sample_rows(int(has_offset.sum()))]
        if any(offsets := read_utc_offsets(_take_rows(column, rows))):
            advice = f"Remove the offset, or train again with their {format_option('time_zone')}."
            row = int(rows[np.flatnonzero(offsets)[0]])
            raise column.build_error(row, f"has a UTC offset, but the earlier times have none. {advice}")
    if clock.zone == "UTC" or has_offset.all():
        return ticks
    if clock.offsets == "required":
        advice = f"Add its offset (Z for UTC), or train again with {format_option('time_zone', clock.zone)}."
        is_ambiguous = map_blocks(lambda time, is_utc: ~is_utc & (time % NANOSECONDS_PER_DAY != 0), ticks, has_offset)
        column.raise_if_any(is_ambiguous, f"has no UTC offset, but the earlier times are in {clock.zone}. {advice}")
    local_clock = DATE_CLOCK.model_copy(update={"zone": clock.zone})
    return map_blocks(lambda time, is_utc: np.where(is_utc, time, to_utc_ticks(time, local_clock)), ticks, has_offset)


def _parse_in_clock_unit(column: Column, clock: Clock) -> _ExactNumbers:
    if _is_numeric(column):
        numbers = _parse_exact_numbers(column)
        has_same_unit = clock.unit is None or _infer_epoch_unit(column, numbers.integer) == clock.unit
        if has_same_unit or (nanoseconds := _try_convert_to_dates(column, numbers, clock)) is None:
            return numbers
    elif clock.unit is None:
        raise column.build_error(0, "is not a number, but the earlier times are. Use a number in their unit.")
    else:
        nanoseconds = _to_instants(column, parse_dates(column), clock)
    units_per_second = UNITS_PER_SECOND[clock.unit or "s"]
    divisor = NANOSECONDS_PER_SECOND // units_per_second
    parts = (np.divmod(nanoseconds[span], divisor) for span in split_blocks(len(nanoseconds)))
    return _ExactNumbers(*concatenate_blocks(((integer, rest * units_per_second) for integer, rest in parts), 2))


def _try_convert_to_dates(column: Column, numbers: _ExactNumbers, clock: Clock) -> Ticks | None:
    """Nanoseconds since 1970, if `numbers` are Unix times or compact dates."""
    for time_format in filter(None, (clock.compact_format, "%Y%m%d", "%Y%m%d%H%M%S")):
        if _has_compact_format(numbers, time_format):
            return _to_instants(column, _parse_compact_dates(column, numbers, time_format), clock)
    if (unit := _infer_epoch_unit(column, numbers.integer)) is None:
        return None
    scale = UNITS_PER_SECOND[unit]
    return map_blocks(
        lambda integer, billionths: integer * (NANOSECONDS_PER_SECOND // scale) + billionths // scale, *numbers
    )


def _infer_epoch_unit(column: Column, integers: Ticks) -> EpochUnit | None:
    low, high = _EPOCH_SECONDS_RANGE
    min_unit, max_unit = (
        next((unit for unit, scale in UNITS_PER_SECOND.items() if low * scale <= value < high * scale), None)
        for value in (int(integers.min()), int(integers.max()))
    )
    if min_unit and max_unit and min_unit != max_unit:
        is_small, is_large = integers < high * UNITS_PER_SECOND[min_unit], integers >= low * UNITS_PER_SECOND[max_unit]
        if (is_small | is_large).all():
            problem = f"is in a column that mixes Unix times in {min_unit} and in {max_unit}. Use one unit."
            column.raise_if_any(min(is_large, is_small, key=np.count_nonzero), problem)
    return min_unit if min_unit == max_unit else None


def _infer_compact_format(column: Column, numbers: _ExactNumbers) -> str | None:
    for time_format, digits in _COMPACT_FORMATS.items():
        if _has_compact_format(numbers, time_format):
            # Within one year, quarters and weeks cannot be told from a counter, except by the column's name.
            if (period := {"%Y%q": "quarter", "%G%V": "week"}.get(time_format)) is None:
                return time_format
            years, periods = np.divmod(pd.unique(numbers.integer), 10**digits)
            if period in column.name.lower() or (np.ptp(years) and periods.max() in (4, 52, 53) and len(years) > 4):
                return time_format
    return None


def _has_compact_format(numbers: _ExactNumbers, time_format: str) -> bool:
    """Whether every number is a year from 1900 to 2099, followed by valid fields of `time_format`."""
    integer, scale = numbers.integer, 10 ** _COMPACT_FORMATS[time_format]
    if not 1900 * scale <= integer[0] < 2100 * scale or numbers.billionths.any():
        return False
    return all(_has_valid_fields(pd.unique(integer[span]), time_format) for span in split_blocks(len(integer)))


def _has_valid_fields(remainder: Ticks, time_format: str) -> bool:
    for field in time_format[:1:-2]:
        remainder, values = np.divmod(remainder, 10 if field == "q" else 100)
        if values.min() < _FIELD_RANGES[field][0] or values.max() > _FIELD_RANGES[field][1]:
            return False
    return bool(remainder.min() >= 1900 and remainder.max() < 2100)


def _parse_compact_dates(column: Column, numbers: _ExactNumbers, time_format: str) -> ParsedDates:
    values = pa.chunked_array([numbers.integer])
    if time_format in _COMPACT_SUBSTITUTIONS:
        values = _replace_regex(values, *_COMPACT_SUBSTITUTIONS[time_format])
        return parse_dates(replace(column, values=values))._replace(order=None)
    return parse_dates(replace(column, values=values), time_format)._replace(order=None)


def _are_serial_dates(column: Column, days: Ticks) -> bool:
    """Raise if they may be. R and Stata also count days, from 1970 and 1960, so they stay below 30,000."""
    is_named_date = "date" in column.name.lower()
    if not (low := 10_000 if is_named_date else 30_000) < days[0] < 55_000 or days.min() <= low or days.max() >= 55_000:
        return False
    if is_named_date and days.max() > 30_000:
        return True
    options = (format_option("time_format", value) for value in ("serial", "number"))
    problem = f"could be the spreadsheet date {np.datetime64('1899-12-30') + np.timedelta64(days[0], 'D')}."
    raise column.build_error(0, "{} Pass {} if it is, and otherwise {}.".format(problem, *options))


def _parse_serial_dates(column: Column, numbers: _ExactNumbers) -> ParsedDates:
    """Days since 30 December 1899, rounded to milliseconds, which is the resolution that spreadsheets display."""
    is_invalid = map_blocks(lambda days: (days < 61) | (days > 130_000), numbers.integer)
    column.raise_if_any(is_invalid, "is not a spreadsheet serial date, such as 45361.375.")
    ticks = map_blocks(
        lambda days, billionths: ((days - 25_569) * 86_400_000 + (billionths * 86_400 + 500_000) // 10**6) * 10**6,
        *numbers,
    )
    return ParsedDates(ticks, np.zeros(len(ticks), bool), None)


def _is_numeric(column: Column) -> bool:
    """Strings are classified by a majority of the first rows, so that an error points to the outlier."""
    dtype = column.values.type
    if pa.types.is_integer(dtype) or pa.types.is_floating(dtype) or pa.types.is_temporal(dtype):
        return not pa.types.is_temporal(dtype) or pa.types.is_duration(dtype)
    sample = to_strings(column.values.slice(0, 101)).to_pylist()
    return 2 * sum(bool(_ANY_NUMBER.fullmatch(value or "")) for value in sample) >= len(sample)


def _parse_exact_numbers(column: Column) -> _ExactNumbers:
    integers, fractions, zero_count = ArrayBuilder(), ArrayBuilder(), 0
    if column.values.type == pa.string() and not is_single_block(len(column.values)) and _may_have_commas(column):
        # The decimal mark depends on all values.
        column = replace(column, values=normalize_number_strings(column), decimal_hint=DecimalHint("."))
    for block in column.iter_blocks():
        integer, billionths = _parse_number_block(block)
        integers.append(integer)
        if billionths is None:
            zero_count += len(integer)
        else:
            fractions.append(np.zeros(zero_count, np.int64))
            fractions.append(billionths)
            zero_count = 0
    zeros = np.zeros(zero_count, np.int64)  # Zero pages that are never written use no memory.
    if zero_count == len(column.values):
        return _ExactNumbers(integers.build(), zeros)
    fractions.append(zeros)
    return _ExactNumbers(integers.build(), fractions.build())


def _may_have_commas(column: Column) -> bool:
    has_commas = (pc.any(pc.match_substring(block.values, ",")).as_py() for block in column.iter_blocks())
    return column.decimal_hint.may_be_comma or any(has_commas)


def _parse_number_block(column: Column) -> tuple[Ticks, Ticks | None]:
    values = column.values
    if pa.types.is_duration(values.type):  # Convert to seconds, because the library chose the unit, not the user.
        return _divide_exactly(pc.cast(values, pa.int64()).to_numpy(), UNITS_PER_SECOND[values.type.unit])
    if pa.types.is_float32(values.type):
        problem = "is too large to be exact in float32. Load the column as int64 or float64."
        column.raise_if_any(to_mask(pc.greater(pc.abs(values), 2.0**24)), problem)
    strings = values if pa.types.is_integer(values.type) else to_strings(values)
    if (integer := try_cast(strings, pa.int64())) is not None:
        return integer.to_numpy(), None
    strings = to_strings(strings)
    if not column.decimal_hint.may_be_comma and match_regex(strings, _SHORT_DECIMAL).all():
        words = pc.cast(strings, pa.decimal128(19, 9)).combine_chunks().buffers()[1]
        return _divide_exactly(np.frombuffer(words, np.int64, 2 * len(strings))[::2], 10**9)  # The low 64 bits suffice.
    if values.type == pa.string():
        strings = normalize_number_strings(column)
    problem = "is not a number, but the other times are. Correct or remove the row."
    column.raise_if_any(~match_regex(strings, PLAIN_NUMBER), problem)
    magnitude = np.abs(np.asarray(pc.cast(strings, pa.float64())))
    column.raise_if_any(magnitude >= float(INT64_MAX), _TOO_LARGE)
    # Parsing the decimal digits gives the same ticks for a float in a frame and for its text in a file.
    exact = pc.cast(pc.if_else(magnitude < 1e-10, "0", strings), pa.decimal256(60, 20), safe=False)
    exact = pc.cast(pc.round(exact, 9), pa.decimal128(28, 9))
    integer = pc.cast(exact, pa.decimal128(19, 0), safe=False)
    billionths = pc.multiply(pc.cast(pc.subtract(exact, integer), pa.decimal128(10, 9)), Decimal(10**9))
    return np.asarray(pc.cast(integer, pa.int64())), np.asarray(pc.cast(billionths, pa.int64()))


def _divide_exactly(values: Ticks, divisor: int) -> _ExactNumbers:
    remainder = np.fmod(values, divisor)
    return _ExactNumbers((values - remainder) // divisor, remainder * (10**9 // divisor))


def _to_fixed_point(column: Column, numbers: _ExactNumbers, clock: Clock) -> Ticks:
    if clock.decimals == 0:
        if numbers.billionths.any():
            column.raise_if_any(
                numbers.billionths != 0, "has a fraction, but the earlier times are integers. Round it."
            )
        return numbers.integer
    scale, resolution = clock.ticks_per_unit, 10 ** (9 - clock.decimals)
    column.raise_if_any(map_blocks(lambda integer: np.abs(integer) >= INT64_MAX // scale, numbers.integer), _TOO_LARGE)
    return map_blocks(
        lambda integer, billionths: integer * scale + (billionths + resolution // 2) // resolution, *numbers
    )
