"""Reads a column of times: dates in the usual spellings, epoch values, or numbers that give an order."""

import re
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from factors.data import Indices, Mask
from factors.errors import InputError
from factors.runs import run_starts
from factors.tables.formats import ColumnFormat
from factors.tables.numbers import decimal_mark, number_sql, whole_number_sql
from factors.tables.sql import explained, literal
from factors.tables.table import Table

YEAR_LAST = r"^(\d\d?)[-./] ?(\d\d?)[-./] ?\d{4}"
DATED = rf"^\d{{4}}[-./]\d\d?[-./]\d|{YEAR_LAST}|^\d\d?[ -]\pL{{3,}}[ -]\d{{4}}|^\pL{{3,}} \d\d?, \d{{4}}"
PIECES = r"(?i)^(.*?)(?:,?[ T](\d\d?:[\d:]+)(\.\d+)? ?([AP]M)? ?(.*))?$"
DAYS = ["%Y %m %d", "%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y"]
CLOCKS = ["%H:%M", "%H:%M:%S", "%I:%M%p", "%I:%M:%S%p"]
ABBREVIATION = r"(?i):\d\d(?:\.\d+)?(?: ?[AP]M)? ?([A-Z]{3,5})\b(?:[^/]|$)"
CLEAR_ZONES = ["", "UTC", "GMT", "CET", "EET", "WET", "EST", "HST", "JST"]  # DuckDB takes BST for Bangladesh

EPOCH_SECONDS = (3e8, 3e9)  # 1979 to 2065
TICKS_A_SECOND = (1, 10, 10**3, 10**6, 10**9)  # the Nameling site writes tenths

# Two values of `time_format` are not strptime codes.
NUMBER = "number"  # epoch values or an order, even if the digits could spell dates
EXCEL = "excel"  # a spreadsheet's serial dates, which count days from 1899-12-30
EXCEL_DAY_OF_1970 = 25_569
EXCEL_LAST_DAY = 2_958_465  # 9999-12-31

# Dates that are written as digits. The clear ones can't be epoch values, and need no `time_format`.
CLEAR_DIGIT_FORMATS = ["%Y%m%d", "%Y%m%d%H%M", "%Y%m%d%H%M%S", "%Y%m%d%H%M%S%g"]
CLEAR_DIGIT_FORMATS += ["%Y%m%d %H%M%S", "%Y%m%dT%H%M%S", "%Y%m%dT%H%M%SZ", "%Y%m%d %H:%M", "%Y%m%d %H:%M:%S"]
UNCLEAR_DIGIT_FORMATS = ["%Y%m%d%H", "%d%m%Y", "%m%d%Y", "%d%m%Y%H%M", "%m%d%Y%H%M"]
UNCLEAR_DIGIT_FORMATS += ["%d%m%Y%H%M%S", "%m%d%Y%H%M%S"]
MOST_ROWS = 0.9  # of a column must fit a format; the others are then reported as unreadable


@dataclass(frozen=True)
class Times:
    """Times are held as the numbers that were written, or as microseconds since 1970 (UTC) for dates."""

    values: NDArray[Any]  # shape (times,), int64 or float64
    are_dates: bool

    @cached_property
    def ticks(self) -> int | None:
        """How many units make a second. It is None for numbers that only give an order."""
        return 10**6 if self.are_dates else epoch_ticks(float(np.median(self.values)))

    @cached_property
    def ranked(self) -> "tuple[Times, Indices]":
        """The distinct times, ascending, and the rank of each of the values among them."""
        if (self.values[1:] >= self.values[:-1]).all():  # Most logs are written in the order of time.
            is_new = run_starts(self.values)
            distinct, ranks = self.values[is_new], is_new.cumsum(dtype=np.int32) - np.int32(1)
        else:
            distinct, ranks = np.unique(self.values, return_inverse=True)
        return Times(distinct, self.are_dates), ranks.astype(np.int32, copy=False)

    def in_one_unit(self, other: "Times") -> "tuple[Times, Times] | None":
        """Converts both to dates if their units differ. Returns None if only one of them can be dates."""
        ours, theirs = self.ticks, other.ticks
        if ours and theirs and (self.are_dates, ours) != (other.are_dates, theirs):
            return _as_dates(self.values, ours), _as_dates(other.values, theirs)
        return (self, other) if self.are_dates == other.are_dates else None

    def labels(self) -> list[str]:
        """Writes each time as a number, or as an ISO date in UTC."""
        if not self.are_dates:
            return [str(value) for value in self.values.tolist()]
        dates = self.values.astype("datetime64[us]")
        return list(np.datetime_as_string(dates, "us" if np.any(self.values % 10**6) else "s").tolist())


def _as_dates(values: NDArray[Any], ticks: int) -> Times:
    microseconds = values // (ticks // 10**6) if ticks > 10**6 else np.round(values * (10**6 // ticks))
    return Times(microseconds.astype(np.int64), are_dates=True)


def epoch_ticks(value: float) -> int | None:
    """How many units of an epoch value make a second. It is None if the value is no likely epoch value."""
    low, high = EPOCH_SECONDS
    return next((ticks for ticks in TICKS_A_SECOND if low <= value / ticks < high), None)


def read_times(table: Table, column: int, needed: Mask) -> Times:
    """Reads the times of the rows that `needed`, of shape (rows,), marks. Each must be readable."""
    sql, are_dates = time_sql(table, column)
    number = f"epoch_us({sql})" if are_dates else sql
    found = table.connection.sql(f"SELECT {number} AS time FROM cells").fetchnumpy()["time"]
    if (unreadable := np.ma.getmaskarray(found) & needed).any():
        raise unreadable_time(table, table.cell(int(unreadable.argmax()), column))
    times = Times(np.asarray(found)[needed], are_dates)
    if are_dates:
        table.formats[column] = date_format(table, column, sql)
    elif times.values.dtype.kind == "f":
        table.formats[column] = ColumnFormat("number", decimal_mark(table, column))
    else:
        table.formats[column] = ColumnFormat("integer", table.form.decimal)
    if are_dates and (nanoseconds := _nanoseconds(table, column, number)):
        return Times(table.array(f"coalesce(try({nanoseconds}), 0)")[needed], are_dates=False)
    if not are_dates and (odd := _in_other_unit(times.values)).any():
        cell = table.cell(int(np.flatnonzero(needed)[odd.argmax()]), column)
        raise InputError(f"{cell}: the column mixes epoch seconds and milliseconds. Use one unit.")
    return times


def date_format(table: Table, column: int, sql: str) -> ColumnFormat:
    """The format of a column that this SQL reads as dates."""
    if (stored := ColumnFormat.of_sql_type(table.types[column])).type == "date":
        return stored
    first = table.connection.sql(f"SELECT {table.text(column)} FROM cells WHERE {sql} IS NOT NULL LIMIT 1")
    example = next((text for (text,) in first.fetchall()), "")
    return ColumnFormat("date", None, table.form.time_format, sql, column, example)


def unreadable_time(table: Table, cell: str) -> InputError:
    if (zone := re.search(ABBREVIATION, cell)) and zone[1].upper() not in CLEAR_ZONES:
        advice = (
            f"write {zone[1]}, which may mean several zones, as an offset (+01:00) or a name (Europe/London)"
        )
    elif table.form.time_format:
        advice = f'correct {table.section}.time_format, which is "{table.form.time_format}"'
    else:
        advice = f'set {table.section}.time_format, such as "%d/%m/%y %H:%M"'
    return InputError(f"{cell} is not a readable time. Fix the row, or {advice}.")


def time_sql(table: Table, column: int) -> tuple[str, bool]:
    """Returns SQL that reads a column of times, and whether it gives dates. Unreadable cells are NULL."""
    text = table.text(column)
    if table.types[column].startswith(("DATE", "TIMESTAMP")) and not table.types[column].endswith("]"):
        return _finite(f"c{column}::TIMESTAMP"), True
    time_format = table.form.time_format or _clear_digit_format(table, column)
    if time_format == EXCEL and not is_dated(table, column):
        return _from_excel(number_sql(table, column)), True
    if time_format and time_format not in (NUMBER, EXCEL):
        return _formatted(table, text, time_format), True
    if table.types[column] in ("INTEGER", "UINTEGER", "BIGINT"):
        return f"c{column}::BIGINT", False
    filled, wholes = table.row(f"count({text}), count({whole_number_sql(text)})")
    if wholes == filled:
        return f"try_cast({text} AS BIGINT)", False  # nanoseconds don't fit a DOUBLE
    if is_dated(table, column):
        return date_sql(table, column), True
    return _finite(number_sql(table, column)), False


def fitting_formats(table: Table, column: int, formats: list[str]) -> dict[str, float]:
    """Finds the formats of fixed width that read nearly all of a column as dates from 1900 to 2099.

    Each comes with the seconds that the dates then span. The first rows rule out most columns cheaply.
    """
    cells = f"SELECT {table.text(column)} AS text FROM cells WHERE text IS NOT NULL"
    first_cells = table.connection.sql(f"{cells} LIMIT 1000").fetchall()
    widths = {len(text.removesuffix(".0")) for (text,) in first_cells if text[:6].isdecimal()}

    def span(time_format: str, rows: str, least_share: float) -> float | None:
        date = _from_fixed_width("text", time_format)
        ((of_rows, of_values, seconds),) = table.connection.sql(
            f"""SELECT sum(n) FILTER (fits) / sum(n), avg(fits::INTEGER),
                       max(epoch(date)) FILTER (fits) - min(epoch(date)) FILTER (fits)
                FROM (SELECT n, {date} AS date, coalesce(year(date) BETWEEN 1900 AND 2099, false) AS fits
                      FROM (SELECT text, count(*) AS n FROM ({rows}) GROUP BY text))"""
        ).fetchall()
        return float(seconds) if (of_rows or 0) >= least_share and of_values >= least_share / 2 else None

    found = {}
    for time_format in formats:
        width = _width(time_format)
        if widths.isdisjoint({width, width - 1}) or span(time_format, f"{cells} LIMIT 1000", 0.1) is None:
            continue
        if (seconds := span(time_format, cells, MOST_ROWS)) is not None:
            found[time_format] = seconds
    return found


def ambiguous_digits(table: Table, column: int, formats: list[str]) -> InputError:
    """The error for digits that may be dates in each of these formats, or may be plain numbers."""
    cell = table.first(f"{table.text(column)} IS NOT NULL", column)
    choices = " or ".join(f'"{time_format}"' for time_format in formats)
    return InputError(
        f"{cell} can be read in several ways. Set {table.section}.time_format to {choices} for dates, "
        f'or to "{NUMBER}" for epoch values or an order.'
    )


def _clear_digit_format(table: Table, column: int) -> str | None:
    """Finds the format of dates such as 20240131, and refuses digits that have several meanings."""
    formats = list(fitting_formats(table, column, CLEAR_DIGIT_FORMATS + UNCLEAR_DIGIT_FORMATS))
    if formats and formats[0] not in CLEAR_DIGIT_FORMATS:
        raise ambiguous_digits(table, column, formats)
    return formats[0] if formats else None


def _width(time_format: str) -> int:
    """How many characters a time has in a format of fixed width. DuckDB's %g is milliseconds."""
    return len(datetime(2000, 1, 1).strftime(time_format.replace("%g", "000")))


def _from_fixed_width(text: str, time_format: str) -> str:
    """SQL for digits as dates. Digits that were once a number may have lost a first 0, or gained ".0"."""
    width, digits = _width(time_format), rf"regexp_replace({text}, '\.0$', '')"
    date = f"try_strptime(lpad({digits}, {width}, '0'), {literal(time_format)})::TIMESTAMP"
    shortest = width if time_format.startswith("%Y") else width - 1
    return f"CASE WHEN length({digits}) BETWEEN {shortest} AND {width} THEN {date} END"


def _from_excel(days: str) -> str:
    """SQL for serial dates. They are rounded to milliseconds, which is all that a spreadsheet keeps."""
    date = f"epoch_ms(round(({days} - {EXCEL_DAY_OF_1970}) * 86400000)::BIGINT)"
    return f"CASE WHEN {days} BETWEEN 0 AND {EXCEL_LAST_DAY} THEN {date} END"


def is_dated(table: Table, column: int) -> bool:
    """Whether most of a column's cells start like a date."""
    return bool(table.row(f"avg(regexp_matches({table.text(column)}, '{DATED}')::INTEGER) > 0.5")[0])


def date_sql(table: Table, column: int) -> str:
    """SQL for a column of written dates. Those that are not ISO 8601 are first rewritten as that."""
    text = table.text(column)
    for marks, kind in (("", "TIMESTAMP"), ("-+Z", "TIMESTAMPTZ")):  # zones are slow
        cast = f"try_cast({text} AS {kind})::TIMESTAMP"
        is_iso = rf"regexp_full_match({text}, '\d{{4}}-\d+-\d+[{marks}:. \dT]*')"
        if table.row(f"bool_and({text} IS NULL OR CASE WHEN {is_iso} THEN {cast} END IS NOT NULL)")[0]:
            return cast
    days = [*DAYS, "%d %m %Y" if _day_comes_first(table, column) else "%m %d %Y"]
    day = f"try_strptime(regexp_replace(t.day, '[-./, ]+', ' ', 'g'), {days})::DATE"
    clock = f"try_strptime(if(t.clock = '', '0:00', t.clock) || t.half, {CLOCKS})::TIME || t.fraction"
    zone = "if(regexp_matches(t.zone, '^[A-Za-z]..'), ' ', '') || t.zone"  # a name needs a space
    iso = f"try_cast({day} || ' ' || {clock} || {zone} AS TIMESTAMPTZ)::TIMESTAMP"
    time = f"CASE WHEN regexp_matches(t.day, '\\d{{4}}') THEN {iso} END"  # or 01/02/24 is in the year 24
    pieces = f"regexp_extract({_if_clear(text)}, '{PIECES}', ['day', 'clock', 'fraction', 'half', 'zone'])"
    return f"list_transform([{pieces}], lambda t: {time})[1]"


def _day_comes_first(table: Table, column: int) -> bool:
    """Whether the day precedes the month. The first number above 12 settles it, and so do dots."""
    text = table.text(column)
    first, second = (f"try_cast(regexp_extract({text}, '{YEAR_LAST}', {n}) AS INTEGER)" for n in (1, 2))
    (is_first,) = table.row(f"arg_min({first} > 12, rowid) FILTER (({first} > 12) <> ({second} > 12))")
    if is_first is None and (cell := table.first(rf"{first} <> {second} AND {text} !~ '\d+\..*'", column)):
        advice = f'Set {table.section}.time_format, such as "%d/%m/%Y %H:%M" or "%m/%d/%Y %I:%M %p"'
        raise InputError(f"{cell} may have the day or the month first. {advice}.")
    return is_first is not False


def _formatted(table: Table, text: str, time_format: str) -> str:
    """SQL for text as dates in the given strptime format."""
    text = _if_clear(text) if "%Z" in time_format else text
    text = rf"regexp_replace({text}, '(\d ?)Z\b', '\1+00')" if "%z" in time_format else text
    sql = _finite(f"try_strptime({text}, {literal(time_format)})::TIMESTAMP")
    if re.fullmatch(r"(%[YymdHMSg]){2,}", time_format):
        sql = _from_fixed_width(text, time_format)
    with explained(f"{table.section}.time_format", 'Use strptime codes, such as "%d/%m/%Y %H:%M"'):
        table.connection.sql(f"SELECT {sql} FROM cells LIMIT 1").fetchall()
    return sql


def _if_clear(text: str) -> str:
    """SQL for the text, or NULL if it names a zone by an abbreviation that has several meanings."""
    return f"CASE WHEN upper(regexp_extract({text}, '{ABBREVIATION}', 1)) IN {CLEAR_ZONES} THEN {text} END"


def _nanoseconds(table: Table, column: int, microseconds: str) -> str | None:
    """SQL for dates as epoch nanoseconds, if microseconds would make ties of them."""
    cell, kind = f"c{column}", table.types[column]
    rest = rf"rpad(regexp_extract({cell}, ':\d\d\.\d{{6}}(\d+)', 1), 3, '0')::INTEGER"
    if kind == "VARCHAR" and table.row(f"bool_or(strlen({cell}) > 26 AND {rest} > 0)")[0]:
        return f"{microseconds} * 1000 + {rest}"
    is_finer = kind.endswith("_NS") and table.row(f"bool_or(epoch_ns({cell}) % 1000 <> 0)")[0]
    return f"epoch_ns({cell})" if is_finer else None


def _finite(sql: str) -> str:
    return f"CASE WHEN isfinite({sql}) THEN {sql} END"


def _in_other_unit(values: NDArray[Any]) -> Mask:
    """Marks the epoch seconds in a column of milliseconds, or the reverse."""
    low, high = EPOCH_SECONDS
    seconds, milliseconds = ((low * ticks <= values) & (values < high * ticks) for ticks in (1, 1000))
    return min(seconds, milliseconds, key=np.count_nonzero) & (seconds | milliseconds).all()
