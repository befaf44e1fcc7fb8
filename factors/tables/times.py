"""Times: dates in the usual spellings, epoch values, or any ordering number."""

from dataclasses import dataclass
from typing import Any

import duckdb
import numpy as np
from numpy.typing import NDArray

from factors.data import Mask
from factors.errors import InputError
from factors.tables.numbers import number_sql, whole_number_sql
from factors.tables.sql import literal, reason
from factors.tables.table import Table

YEAR_FIRST = r"^(\d{4})[-./](\d\d?)[-./](\d\d?)"
YEAR_LAST = r"^(\d\d?)[-./] ?(\d\d?)[-./] ?(\d{4}),?"
CLOCKS = [" %I:%M %p", " %I:%M:%S %p", "", " %H:%M", " %H:%M:%S", " %H:%M%z", " %H:%M %z", " %H:%M:%S %z"]
DAYS = ["%Y-%m-%d", "%d %b %Y", "%d %B %Y", "%d-%b-%Y", "%b %d, %Y", "%B %d, %Y"]
FORMATS = [day + clock for day in DAYS for clock in CLOCKS] + ["%Y-%m-%dT%H:%M%z", "%Y-%m-%d %H:%M:%S.%f %z"]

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

    def as_dates(self) -> "Times | None":
        if (ticks := self.ticks) is None:
            return None
        if ticks > 10**6:
            return Times((self.values // (ticks // 10**6)).astype(np.int64), True)
        return Times(np.round(self.values * (10**6 // ticks)).astype(np.int64), True)

    def in_one_unit(self, other: "Times") -> "tuple[Times, Times] | None":
        """Both as dates, if their units differ; None if only one of them can be."""
        differ = (self.are_dates, self.ticks) != (other.are_dates, other.ticks)
        if differ and (ours := self.as_dates()) and (theirs := other.as_dates()):
            return ours, theirs
        return (self, other) if self.are_dates == other.are_dates else None

    def labels(self) -> list[str]:
        """Numbers, or ISO dates in UTC."""
        if not self.are_dates:
            return [str(value) for value in self.values.tolist()]
        dates = self.values.astype("datetime64[us]")
        return list(np.datetime_as_string(dates, "us" if np.any(self.values % 10**6) else "s").tolist())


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
    if not are_dates and needed.any():
        _refuse_mixed_units(table, column, times.values, np.flatnonzero(needed))
    return times


def unreadable_time(table: Table, cell: str) -> InputError:
    if table.form.time_format:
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
    pattern = rf"{YEAR_FIRST}|{YEAR_LAST}|^\d\d?[ -]\pL{{3,}}[ -]\d{{4}}|^\pL{{3,}} \d\d?, \d{{4}}"
    return bool(table.row(f"avg(regexp_matches({table.text(column)}, '{pattern}')::INTEGER) > 0.5")[0])


def date_sql(table: Table, column: int) -> str:
    text = table.text(column)
    if table.row(f"bool_and(regexp_matches({text}, '^[0-9]{{4}}-') AND {_iso(text)} IS NOT NULL)")[0]:
        return _iso(text)
    iso = rf"regexp_replace({text}, '{YEAR_FIRST}', '\1-\2-\3')"
    order = r"\3-\2-\1" if _day_comes_first(table, column) else r"\3-\1-\2"
    iso = f"regexp_replace({iso}, '{YEAR_LAST}', '{order}')"
    # DuckDB would take 01/02/24 for a day in the year 1, and is slow to give up on AM and PM.
    strict = f"CASE WHEN regexp_matches(iso, '^[0-9]{{4}}-.*[^M]$') THEN {_iso('iso')} END"
    # One call a format: given a list with time zones, DuckDB turns 30 February into 1 March.
    spelled = ", ".join(f"try_strptime(iso, '{time_format}')::TIMESTAMP" for time_format in FORMATS)
    spelled = f"CASE WHEN regexp_matches(iso, '[0-9]{{4}}') THEN coalesce({spelled}) END"
    return f"list_transform([{iso}], lambda iso: coalesce({strict}, {spelled}))[1]"


def _day_comes_first(table: Table, column: int) -> bool:
    """One order holds for the column. A number above 12 settles it, and so do dots, as in 01.02.2024."""
    text = table.text(column)
    first, second = (f"try_cast(regexp_extract({text}, '{YEAR_LAST}', {n}) AS INTEGER)" for n in (1, 2))
    days_first, days_second = table.row(f"count_if({first} > 12), count_if({second} > 12)")
    if days_first or days_second:
        return bool(days_first >= days_second)
    doubtful = rf"{first} <> {second} AND NOT regexp_matches({text}, '^\d+\.')"
    if cell := table.first(doubtful, column):
        (example,) = table.row(f"arg_min({text}, rowid) FILTER ({doubtful})")
        mark = "/" if "/" in example else "-"
        clock = ["", " %H:%M", " %H:%M:%S"][min(example.count(":"), 2)]
        clock = clock.replace("%H", "%I") + " %p" if example.upper().endswith("M") else clock
        raise InputError(
            f"{cell} may have the day or the month first. Set {table.section}.time_format to "
            f'"%d{mark}%m{mark}%Y{clock}" or "%m{mark}%d{mark}%Y{clock}".'
        )
    return True


def _formatted(table: Table, text: str, time_format: str) -> str:
    sql = _finite(f"try_strptime({text}, {literal(time_format)})::TIMESTAMP")
    try:
        table.connection.sql(f"SELECT {sql} FROM cells LIMIT 1").fetchall()
    except duckdb.Error as error:
        raise InputError(
            f'{table.section}.time_format: {reason(error)}. Use strptime codes, such as "%d/%m/%Y %H:%M".'
        ) from None
    return sql


def _iso(text: str) -> str:
    return f"try_cast({text} AS TIMESTAMPTZ)::TIMESTAMP"


def _finite(sql: str) -> str:
    return f"CASE WHEN isfinite({sql}) THEN {sql} END"


def _refuse_mixed_units(table: Table, column: int, values: NDArray[Any], rows: NDArray[np.intp]) -> None:
    low, high = EPOCH_SECONDS
    seconds, milliseconds = ((low * ticks <= values) & (values < high * ticks) for ticks in (1, 1000))
    if seconds.any() and milliseconds.any() and (seconds | milliseconds).all():
        odd = min(seconds, milliseconds, key=np.count_nonzero)
        cell = table.cell(int(rows[odd.argmax()]), column)
        raise InputError(f"{cell}: the column mixes epoch seconds and milliseconds. Use one unit.")
