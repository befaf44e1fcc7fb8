"""How a column's cells are read: settled on a whole table, and applied again to the cells of a request.

A request's text goes through the same SQL as the table's did. DuckDB is imported only when that is needed.
"""

import os
import re
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, date, datetime
from decimal import Decimal
from functools import lru_cache
from numbers import Real
from typing import Any, Literal

import numpy as np

from factors.errors import InputError

DecimalMark = Literal[".", ","]
ColumnType = Literal["text", "integer", "number", "boolean", "date", "other"]
Place = Callable[[int], str]  # starts a message about the n-th cell

SQL_TYPES: dict[ColumnType, str] = {
    "integer": r"\w*INT(EGER)?",
    "number": r"FLOAT|DOUBLE|DECIMAL\([\d, ]+\)",
    "boolean": "BOOLEAN",
    "date": r"DATE|TIMESTAMP[\w ]*",
}
ISO_DAY = re.compile(r"\d{4}-\d\d-\d\d|\d{8}T")
WHOLE_NUMBER = re.compile(r"-?[0-9]{1,19}")
MOST_CACHED_TEXTS = 8  # kinds of event and ratings recur in request after request, but long lists don't


@dataclass(frozen=True)
class ColumnFormat:
    """What a table's column turned out to hold, and how it was written."""

    type: ColumnType
    decimal: DecimalMark | None = None  # None if no cell showed which mark it has
    # For dates that were written as text or digits:
    time_format: str | None = None  # as the study set it
    date_sql: str | None = None  # reads the cell `c{column}`, and gives NULL where it is unreadable
    column: int = 0
    example: str = ""

    @classmethod
    def of_sql_type(cls, sql_type: str) -> "ColumnFormat":
        """The format of a column that came with a type, as those of frames and Parquet do."""
        return cls(
            next((name for name, types in SQL_TYPES.items() if re.fullmatch(types, sql_type)), "other")
        )

    def read(self, cells: Sequence[Any], place: Place) -> list[Any]:
        """Each cell as the table would have had it. An empty cell is None, and an unreadable one an error."""
        cells = [cleaned(cell) for cell in cells]
        if self.type == "date":
            return _required(self.dates(cells), cells, place, "a date")
        if self.type in ("integer", "number"):
            numbers = read_numbers(cells, self.decimal, place)
            return [None if is_empty(number) else self._as_number(number) for number in numbers]
        if self.type == "boolean":
            flags = {"true": True, "false": False}
            found = [flags.get(cell.lower()) if isinstance(cell, str) else cell for cell in cells]
            return _required(found, cells, place, "true or false")
        return (
            [None if cell is None else cell_as_text(cell) for cell in cells] if self.type == "text" else cells
        )

    def dates(self, cells: Sequence[Any]) -> list[datetime | None]:
        """Each cleaned cell as a time in UTC, or None. Datetimes and ISO 8601 are read in any format."""
        found = [_iso_date(cell) for cell in cells]
        if self.date_sql is None:
            return found
        texts, are_digits = {}, re.fullmatch(r"\d+([.,]\d+)?", self.example)
        for n, cell in enumerate(cells):
            if isinstance(cell, str) and (found[n] is None or self.time_format):
                texts[n] = cell
            elif isinstance(cell, Real) and are_digits:  # pandas reads 20240301 as a number
                texts[n] = cell_as_text(cell)
        rows = _read_texts(f"try({self.date_sql})", f"c{self.column}", list(texts.values()))
        for n, (moment,) in zip(texts, rows, strict=True):
            found[n] = moment or found[n]
        return found

    def _as_number(self, number: Any) -> float:
        """SQL such as `quantity // 2` depends on whether the column has integers."""
        return int(number) if self.type == "integer" and float(number).is_integer() else float(number)


def is_empty(cell: object) -> bool:
    """Whether it is None, NaN, NaT or pandas' NA."""
    if cell is None or type(cell).__name__ in ("NAType", "NaTType"):
        return True
    return isinstance(cell, float | Decimal | np.generic) and bool(cell != cell)


def cleaned(cell: Any) -> Any:
    """The cell as a plain Python value: text without the spaces around it, and None if it is empty."""
    if isinstance(cell, str):
        return cell.strip() or None
    if is_empty(cell):
        return None
    if isinstance(cell, np.datetime64):
        return cell.astype("datetime64[us]").item()
    return cell.tolist() if isinstance(cell, np.generic | np.ndarray) else cell


def read_numbers(cells: Sequence[Any], decimal: DecimalMark | None, place: Place) -> list[Any]:
    """Turns the text among cleaned cells into numbers.

    One decimal mark holds for all the cells. It is `decimal`, unless only the other mark can read them.
    """
    found = [int(cell) if isinstance(cell, str) and WHOLE_NUMBER.fullmatch(cell) else cell for cell in cells]
    rows = [n for n, cell in enumerate(found) if not isinstance(cell, int | float | Decimal | None)]
    if not rows:
        return found
    both = f"{text_number_sql('cell', '.')}, {text_number_sql('cell', ',')}"
    with_point, with_comma = zip(*_read_texts(both, "cell", [str(cells[n]) for n in rows]), strict=True)
    usual, other = (with_comma, with_point) if decimal == "," else (with_point, with_comma)
    numbers = other if other.count(None) < usual.count(None) else usual
    if None in numbers:
        raise InputError(f"{place(rows[numbers.index(None)])} is not a number. Fix it, or leave it empty.")
    is_ambiguous = decimal is None and None not in usual + other
    for n, number in zip(rows, numbers, strict=True):
        if is_ambiguous and "," in cells[n]:
            raise InputError(f"{place(n)} may have decimals or thousands. Give it as a number.")
        found[n] = number
    return found


def cell_as_text(cell: Any) -> str:
    """The cell as a text file would have it."""
    if isinstance(cell, bool):
        return str(cell).lower()
    return str(int(cell) if isinstance(cell, float) and cell.is_integer() else cell)


def _iso_date(cell: Any) -> datetime | None:
    """A datetime, a date or ISO 8601 as a time in UTC, without a zone. Anything else gives None."""
    if isinstance(cell, str) and ISO_DAY.match(cell):
        with suppress(ValueError):
            cell = datetime.fromisoformat(cell)
    if not isinstance(cell, datetime):
        return datetime(cell.year, cell.month, cell.day) if isinstance(cell, date) else None
    if hasattr(cell, "to_pydatetime"):  # pandas' own arithmetic is slow
        cell = cell.to_pydatetime(warn=False)
    moment: datetime = cell.astimezone(UTC).replace(tzinfo=None) if cell.tzinfo else cell
    return moment


def _required(found: list[Any], cells: Sequence[Any], place: Place, what: str) -> list[Any]:
    for n, (value, cell) in enumerate(zip(found, cells, strict=True)):
        if value is None and cell is not None:
            raise InputError(f"{place(n)} is not {what}. Write it as the log does.")
    return found


def _read_texts(expressions: str, name: str, texts: Sequence[str]) -> list[tuple[Any, ...]]:
    """A row of the expressions' values for each text, which they refer to by `name`."""
    if not (distinct := tuple(sorted(set(texts)))):
        return []
    sql = f"SELECT {name}, {expressions} FROM (SELECT unnest(?::VARCHAR[]) AS {name})"
    run = cached_query if len(distinct) <= MOST_CACHED_TEXTS else query
    rows = {row[0]: row[1:] for row in run(sql, distinct)}
    return [rows[text] for text in texts]


class _SharedConnection:
    """The one sealed connection on which a process answers the SQL of its requests.

    It is closed before a fork, because a child that inherits a DuckDB connection crashes when it exits.
    Parent and child each open a new one when they need it.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._connection: Any = None
        if hasattr(os, "register_at_fork"):
            release = self._lock.release
            os.register_at_fork(before=self._lock_and_close, after_in_parent=release, after_in_child=release)

    def query(self, sql: str, *parameters: Any) -> list[tuple[Any, ...]]:
        from factors.tables.sql import connect, seal

        with self._lock:
            if self._connection is None:
                connection = connect()
                connection.execute("SET threads = 1")
                seal(connection)
                self._connection = connection
            rows: list[tuple[Any, ...]] = self._connection.execute(sql, parameters).fetchall()
            return rows

    def _lock_and_close(self) -> None:
        self._lock.acquire()
        connection, self._connection = self._connection, None
        if connection is not None:
            connection.close()


query = _SharedConnection().query
cached_query = lru_cache(maxsize=1 << 12, typed=True)(query)


def text_number_sql(text: str, decimal: DecimalMark | None) -> str:
    """SQL for text as DOUBLE, NULL where it is not a number. The mark is a point by default."""
    cell, decimal = f"replace({text}, '−', '-')", decimal or "."
    thousands = "," if decimal == "." else "."
    grouped = rf"[+-]?[1-9]\d{{0,2}}([{thousands} \xa0\x{{202f}}'']\d{{3}})+([{decimal}]\d*)?"
    digits = f"regexp_replace({cell}, '[^0-9{decimal}-]', '', 'g')"
    ungrouped = f"if(regexp_full_match({cell}, '{grouped}'), {digits}, {cell})"
    if decimal == ".":
        return f"coalesce(try_cast({cell} AS DOUBLE), try_cast({ungrouped} AS DOUBLE))"
    return f"try_cast(translate({ungrouped}, ',.', '.,') AS DOUBLE)"
