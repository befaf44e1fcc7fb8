"""Chooses the column that holds the events' time or order, and the format that reads it."""

import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace

from factors.durations import SECONDS
from factors.errors import InputError
from factors.events.moments import as_date
from factors.tables import times
from factors.tables.names import has_word
from factors.tables.numbers import number_sql
from factors.tables.table import Table
from tuner.proposal import names, values

# With a year of two digits, many numbers are dates. So these are tried only on columns named as times.
SHORT_YEAR_FORMATS = ["%y%m%d", "%d%m%y", "%m%d%y", "%y%m%d%H", "%y%m%d%H%M", "%y%m%d%H%M%S"]
EXCEL_DAYS = (32_874, 55_153)  # the years 1990 to 2050
RECENT_SECONDS = (1e9, 2.1e9)  # the years 2001 to 2036
# The start of a date as digits or an epoch value, of a serial date with a time of day, or of a written date.
TIME_LIKE = r"\d{8}|[345]\d{4}[.,]\d|\d{4}[-./]\d\d?[-./]|\w+[-./ ]+\w+[-./, ]+\d{4}"
SAME_MOMENT = 1.5 * SECONDS["d"]  # a local date may be this far from its event's time in UTC


@dataclass(frozen=True)
class _Candidate:
    """A column that may hold the time."""

    column: int
    name_rank: int  # 0 for the names that are most surely a time's
    seconds: str | None  # SQL for the seconds since 1970; None if the column only gives an order


def date_formats(table: Table, column: int, is_named_as_time: bool) -> list[str]:
    """Lists the values of `time_format` that would read a column of numbers as likely dates."""
    formats = times.CLEAR_DIGIT_FORMATS + times.UNCLEAR_DIGIT_FORMATS
    if found := times.fitting_formats(table, column, formats):
        return list(found)
    if _are_serial_dates(table, column, is_named_as_time):
        return [times.EXCEL]
    if not is_named_as_time:
        return []
    # Taking the day for the year spreads a month of events over thirty years.
    spans = times.fitting_formats(table, column, SHORT_YEAR_FORMATS)
    shortest = min(spans.values(), default=0)
    return [name for name, span in spans.items() if 2 * SECONDS["d"] <= span <= 10 * shortest]


def look_like_times(table: Table, column: int) -> bool:
    """Whether the values alone suggest dates, in any spelling, or epoch values."""
    if times.is_dated(table, column) or date_formats(table, column, is_named_as_time=False):
        return True
    return times.epoch_ticks(_median(table, column)) is not None


def settle_time_format(table: Table, column: int) -> list[str]:
    """Sets the table's `time_format` if the time column holds dates as numbers. Returns the findings."""
    if table.form.time_format:
        return []
    name = table.names[column]
    is_counter = names.is_named(name, names.ORDER_COLUMNS) and not has_word(name, names.TIME_WORDS)
    formats = date_formats(table, column, is_named_as_time=not is_counter)
    if len(formats) > 1:
        raise times.ambiguous_digits(table, column, formats)
    if not formats:
        return []
    table.form = table.form.model_copy(update={"time_format": formats[0]})
    first_rows = f"""SELECT {table.text(column)} AS text, epoch({times.time_sql(table, column)[0]}) AS seconds
                     FROM cells WHERE seconds IS NOT NULL LIMIT 1000"""
    examples = list(dict(table.connection.sql(first_rows).fetchall()).items())[:2]
    readings = ", ".join(f"{text} is {as_date(seconds)}" for text, seconds in examples)
    return [
        f'These numbers seem to be dates, so time_format is "{formats[0]}": {readings}. '
        f'If they are epoch values or an order, set it to "{times.NUMBER}".'
    ]


def find_time(table: Table, free: Sequence[int], ids: Collection[int]) -> list[int]:
    """Returns the free column that best serves as the time, or several if nothing tells them apart.

    `ids` are the columns of the user and the item, as far as they are known.
    """
    sample = values.sample(table)
    possible = [column for column in free if _may_be_time(table.names[column], sample[column])]
    found = [candidate for column in possible if (candidate := _as_candidate(table, column, ids))]
    if len(found) > 1:
        filled = {c.column: table.row(f"count(c{c.column})")[0] for c in found}
        found = _prefer(found, lambda c: filled[c.column] >= 0.9 * max(filled.values()))
        found = _prefer(found, lambda c: not _describes_an_id(table, c.column, ids))
        found = _prefer(found, lambda c: c.seconds is not None)
    if all(c.seconds for c in found):
        found = _prefer(found, lambda c: not has_word(table.names[c.column], names.LATER_TIME_WORDS))
    best = [c for c in found if c.name_rank == min(other.name_rank for other in found)]
    if len(found) < 2 or not all(c.seconds for c in found):
        return [c.column for c in best]

    def holds(condition: str) -> bool:
        return bool(table.row(f"avg(({condition})::INTEGER) >= 0.95")[0])

    # An order comes before its delivery. Of the columns that give that moment, the finest is the best.
    for first in best:
        if all(holds(f"{first.seconds} <= {c.seconds} + {SAME_MOMENT}") for c in best):
            same = [c for c in found if holds(f"abs({c.seconds} - {first.seconds}) <= {SAME_MOMENT}")]
            same.sort(key=lambda c: (c.name_rank, table.row(f"median({c.seconds})")[0]))
            counts = [values.distinct(table, c.column) for c in same]
            return [next(c.column for c, n in zip(same, counts, strict=True) if n >= 0.8 * max(counts))]
    return [c.column for c in best]


def _may_be_time(name: str, cells: set[str]) -> bool:
    """Whether a column's name, or a sample of its cells, is reason enough to look at all of it."""
    if has_word(name, names.TIME_WORDS):
        return True
    if names.is_named(name, "|".join([*names.TIME_NAMES, names.ORDER_COLUMNS])):
        return True
    return any(re.match(TIME_LIKE, cell) for cell in cells)


def _prefer(found: list[_Candidate], is_better: Callable[[_Candidate], bool]) -> list[_Candidate]:
    """Keeps the candidates that pass a test, or all of them if none does."""
    return list(filter(is_better, found)) or found


def _as_candidate(table: Table, column: int, ids: Collection[int]) -> _Candidate | None:
    """Weighs a column's name against its values. The less the name says, the more the values must."""
    name, is_unnamed = table.names[column], values.is_unnamed(table)
    ranks = [n for n, pattern in enumerate(names.TIME_NAMES) if names.is_named(name, pattern)]
    is_named_as_time = bool(ranks) or has_word(name, names.TIME_WORDS)
    is_order = names.is_named(name, names.ORDER_COLUMNS)
    if has_word(name, names.PROFILE_TIME_WORDS) and _describes_an_id(table, column, ids):
        return None
    if seconds := _seconds_sql(table, column, is_named_as_time):
        if is_named_as_time or is_order or times.is_dated(table, column):
            return _Candidate(column, min(ranks, default=len(names.TIME_NAMES)), seconds)
        if is_unnamed or _are_recent_moments(table, column, seconds, ids):
            return _Candidate(column, len(names.TIME_NAMES) + 1, seconds)
    is_formatted = bool(table.form.time_format) and bool(ranks)
    if not (is_formatted or ((ranks or is_order) and values.are_numbers_or_days(table, column))):
        return None
    if ranks[:1] == [0]:
        return _Candidate(column, 0, None)
    if is_order:
        is_full = table.row(f"count(c{column}) >= 0.9 * count(*)")[0]
        if not is_full or values.distinct(table, column) < 2:
            return None
        return _Candidate(column, 1 if names.is_named(name, names.EVENT_ORDER_COLUMNS) else 2, None)
    # A number that is called "trans_time" may be the hour of the day, so a counter is trusted more.
    return None if names.is_named(name, names.AMOUNT_COLUMNS) else _Candidate(column, 3, None)


def _seconds_sql(table: Table, column: int, is_named_as_time: bool) -> str | None:
    """SQL for a column as seconds since 1970, or None if it holds neither dates nor epoch values."""
    form = table.form
    if not (form.time_format and is_named_as_time):
        formats = date_formats(table, column, is_named_as_time)
        if not formats and not times.is_dated(table, column):
            ticks = times.epoch_ticks(_median(table, column))
            return f"(try_cast({table.text(column)} AS DOUBLE) / {ticks})" if ticks else None
        form = form.model_copy(update={"time_format": formats[0] if formats else form.time_format})
    try:
        sql, are_dates = times.time_sql(replace(table, form=form), column)
    except InputError:
        return "NULL::DOUBLE"  # the day and the month are unclear, which matters only if it is chosen
    return f"epoch({sql})" if are_dates and table.row(f"count({sql})")[0] else None


def _are_recent_moments(table: Table, column: int, seconds: str, ids: Collection[int]) -> bool:
    """Whether numbers under a name that says nothing are times, and not IDs that happen to be as long."""
    if has_word(table.names[column], names.ID_WORDS):
        return False
    early, late = table.row(f"quantile_disc({seconds}, [0.01, 0.99])")[0] or (0, 0)
    are_recent = RECENT_SECONDS[0] <= early and early + SECONDS["h"] <= late <= RECENT_SECONDS[1]
    return are_recent and not _describes_an_id(table, column, ids)


def _are_serial_dates(table: Table, column: int, is_named_as_time: bool) -> bool:
    """Whether the numbers are a spreadsheet's days. Without a time's name, they need times of day too."""
    text = table.text(column)
    first_cells = table.connection.sql(f"SELECT {text} AS text FROM cells WHERE text IS NOT NULL LIMIT 100")
    if not any(re.fullmatch(r"[345]\d{4}([.,]\d+)?", cell) for (cell,) in first_cells.fetchall()):
        return False
    days = number_sql(table, column)
    in_range, with_clock = table.row(
        f"count(*) FILTER ({days} BETWEEN {EXCEL_DAYS[0]} AND {EXCEL_DAYS[1]}) / count({text}), "
        f"avg((abs({days} - round({days}, 2)) > 1e-9)::INTEGER)"
    )
    return bool(in_range >= 0.97 and (is_named_as_time or with_clock > 0.5))


def _describes_an_id(table: Table, column: int, ids: Collection[int]) -> bool:
    """Whether each user, or each item, has one value throughout, as with a date of signing up."""
    return any(values.determines(table, id_column, column) for id_column in ids)


def _median(table: Table, column: int) -> float:
    return float(table.row(f"median(try_cast({table.text(column)} AS DOUBLE))")[0] or 0)
