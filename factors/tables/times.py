"""Times: dates in the usual spellings, epoch values, or any ordering number."""

import re
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from factors.data import Mask
from factors.errors import InputError
from factors.tables.numbers import number_sql, whole_number_sql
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


@dataclass(frozen=True)
class Times:
    """Numbers as written, or dates as microseconds since 1970, UTC."""

    values: NDArray[Any]  # int64 or float64
    are_dates: bool

    @property
    def ticks(self) -> int | None:
        """How many make a second; None for numbers that are not epoch values, such as positions."""
        return 10**6 if self.are_dates else epoch_ticks(float(np.median(self.values)))

    def in_one_unit(self, other: "Times") -> "tuple[Times, Times] | None":
        """Both as dates, if their units differ; None if only one of them can be."""
        ours, theirs = self.ticks, other.ticks
        if ours and theirs and (self.are_dates, ours) != (other.are_dates, theirs):
            return _as_dates(self.values, ours), _as_dates(other.values, theirs)
        return (self, other) if self.are_dates == other.are_dates else None

    def labels(self) -> list[str]:
        """Numbers, or ISO dates in UTC."""
        if not self.are_dates:
            return [str(value) for value in self.values.tolist()]
        dates = self.values.astype("datetime64[us]")
        return list(np.datetime_as_string(dates, "us" if np.any(self.values % 10**6) else "s").tolist())


def _as_dates(values: NDArray[Any], ticks: int) -> Times:
    microseconds = values // (ticks // 10**6) if ticks > 10**6 else np.round(values * (10**6 // ticks))
    return Times(microseconds.astype(np.int64), are_dates=True)


def epoch_ticks(value: float) -> int | None:
    low, high = EPOCH_SECONDS
    return next((ticks for ticks in TICKS_A_SECOND if low <= value / ticks < high), None)


def read_times(table: Table, column: int, needed: Mask) -> Times:
    """The times of the needed rows. An empty or unreadable one is an error."""
    sql, are_dates = time_sql(table, column)
    number = f"epoch_us({sql})" if are_dates else sql
    found = table.connection.sql(f"SELECT {number} AS time FROM cells").fetchnumpy()["time"]
    if (unreadable := np.ma.getmaskarray(found) & needed).any():
        raise unreadable_time(table, table.cell(int(unreadable.argmax()), column))
    times = Times(np.asarray(found)[needed], are_dates)
    if are_dates and (nanoseconds := _nanoseconds(table, column, number)):
        return Times(table.array(f"coalesce(try({nanoseconds}), 0)")[needed], are_dates=False)
    if not are_dates and (odd := _in_other_unit(times.values)).any():
        cell = table.cell(int(np.flatnonzero(needed)[odd.argmax()]), column)
        raise InputError(f"{cell}: the column mixes epoch seconds and milliseconds. Use one unit.")
    return times


def unreadable_time(table: Table, cell: str) -> InputError:
    if (zone := re.search(ABBREVIATION, cell)) and zone[1].upper() not in CLEAR_ZONES:
        mend = (
            f"write {zone[1]}, which may mean several zones, as an offset (+01:00) or a name (Europe/London)"
        )
    elif table.form.time_format:
        mend = f'correct {table.section}.time_format, which is "{table.form.time_format}"'
    else:
        mend = f'set {table.section}.time_format, such as "%d/%m/%y %H:%M"'
    return InputError(f"{cell} is not a readable time. Mend the row, or {mend}.")


def time_sql(table: Table, column: int) -> tuple[str, bool]:
    """SQL for a column as dates or as numbers, NULL where it is unreadable; and whether they are dates."""
    text = table.text(column)
    if table.types[column].startswith(("DATE", "TIMESTAMP")) and not table.types[column].endswith("]"):
        return _finite(f"c{column}::TIMESTAMP"), True
    if table.form.time_format:
        return _formatted(table, text, table.form.time_format), True
    filled, wholes = table.row(f"count({text}), count({whole_number_sql(text)})")
    if wholes == filled:
        return f"try_cast({text} AS BIGINT)", False  # nanoseconds don't fit a DOUBLE
    if is_dated(table, column):
        return date_sql(table, column), True
    return _finite(number_sql(table, column)), False


def is_dated(table: Table, column: int) -> bool:
    """Whether most of a column's cells start like a date."""
    return bool(table.row(f"avg(regexp_matches({table.text(column)}, '{DATED}')::INTEGER) > 0.5")[0])


def date_sql(table: Table, column: int) -> str:
    """Anything but ISO 8601 is taken apart, and put together as that."""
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
    """One order holds for the column. The first number above 12 settles it, and so do dots: 01.02.2024."""
    text = table.text(column)
    first, second = (f"try_cast(regexp_extract({text}, '{YEAR_LAST}', {n}) AS INTEGER)" for n in (1, 2))
    (is_first,) = table.row(f"arg_min({first} > 12, rowid) FILTER (({first} > 12) <> ({second} > 12))")
    if is_first is None and (cell := table.first(rf"{first} <> {second} AND {text} !~ '\d+\..*'", column)):
        mend = f'Set {table.section}.time_format, such as "%d/%m/%Y %H:%M" or "%m/%d/%Y %I:%M %p"'
        raise InputError(f"{cell} may have the day or the month first. {mend}.")
    return is_first is not False


def _formatted(table: Table, text: str, time_format: str) -> str:
    text = _if_clear(text) if "%Z" in time_format else text
    text = rf"regexp_replace({text}, '(\d ?)Z\b', '\1+00')" if "%z" in time_format else text
    sql = _finite(f"try_strptime({text}, {literal(time_format)})::TIMESTAMP")
    with explained(f"{table.section}.time_format", 'Use strptime codes, such as "%d/%m/%Y %H:%M"'):
        table.connection.sql(f"SELECT {sql} FROM cells LIMIT 1").fetchall()
    return sql


def _if_clear(text: str) -> str:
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
    """Epoch seconds among milliseconds, or the reverse."""
    low, high = EPOCH_SECONDS
    seconds, milliseconds = ((low * ticks <= values) & (values < high * ticks) for ticks in (1, 1000))
    return min(seconds, milliseconds, key=np.count_nonzero) & (seconds | milliseconds).all()
