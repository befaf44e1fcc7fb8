"""Evaluates users' SQL expressions, such as `where` and `event_weight`, on a table whose cells are text."""

from collections.abc import Collection
from typing import Any

import duckdb
import numpy as np
from numpy.typing import NDArray

from factors.data import Mask
from factors.errors import InputError
from factors.tables.formats import ColumnFormat, text_number_sql
from factors.tables.names import columns_in, quote_paths
from factors.tables.numbers import decimal_mark, number_sql, whole_number_sql
from factors.tables.own_row import beyond_own_row
from factors.tables.sql import identifier, reason
from factors.tables.table import Table
from factors.tables.times import date_format, date_sql, is_dated, time_sql, unreadable_time

ROW = '"row of the table"'
# A number with a currency or a percent sign, such as €5, 1,299.00 USD or 20%.
WITH_UNIT = r"-?([A-Z]{0,2}\p{Sc}|[A-Z]{3} ) ?-?[0-9][0-9., ]*|-?[0-9][0-9., ]*\p{Zs}?(\p{Sc}|%|[A-Z]{3})"
# These define the log and what is predicted, as preparing the file would. Their values reach no factor.
MAY_SEE_OTHER_ROWS = ("events.where", "candidates.where", "split.targets", "split.gain")


def condition(table: Table, sql: str, key: str, ids: Collection[int], time: int | None = None) -> Mask:
    """Where the condition is true. NULL, as from an empty cell, is not true."""
    result = evaluate(table, sql, key, ids, time)
    if result.dtype != bool:
        raise InputError(f'{key}: "{sql}" is not true or false. Write a condition, such as "Quantity > 0".')
    return np.asarray(np.ma.filled(result, False))


def evaluate(
    table: Table, sql: str, key: str, ids: Collection[int], time: int | None = None, as_text: bool = False
) -> NDArray[Any]:
    """An expression's value in each row, masked where NULL. The columns in `ids` stay text.

    `key` is the expression's place in the study. Unless it `MAY_SEE_OTHER_ROWS`, only its own row is allowed.
    """
    named = {name: table.column(name, "columns") for name in columns_in(sql, table.names)}
    cells = {n: table.text(n) if n in ids else _typed(table, n, n == time) for n in named.values()}
    typed = [f"{cells[column]} AS {identifier(name)}" for name, column in named.items()]
    query = f"SELECT {', '.join([f'rowid AS {ROW}', *typed])} FROM cells"
    try:
        value = duckdb.SQLExpression(quoted := quote_paths(sql, table.names))
        if key not in MAY_SEE_OTHER_ROWS and (used := beyond_own_row(table.connection, quoted, query)):
            raise InputError(
                f'{key}: "{sql}" uses {used}, but may depend only on the cells of its own row. Other rows '
                "can give away held-out events, and a served model sees one event at a time. Put the value "
                "in a column of the table, worked out only from what was known at the row's time, and name "
                "that column here."
            )
        value = value.cast(duckdb.sqltype("VARCHAR")) if as_text else value
        rows = table.connection.sql(query)
        found = rows.select(duckdb.SQLExpression(ROW).alias("row"), value.alias("value")).fetchnumpy()
    except duckdb.OutOfMemoryException:
        raise
    except duckdb.Error as error:
        raise InputError(f'{key}: can\'t evaluate "{sql}": {_explain(table, error, sql, ids)}') from None
    if len(found) != 2 or len(found["row"]) != len(table):
        raise InputError(f'{key}: "{sql}" must give one value for each row.')
    return np.ma.asarray(found["value"])[np.argsort(found["row"], kind="stable")]


def _typed(table: Table, column: int, is_time: bool) -> str:
    """SQL for a column with the type that its cells share. The table remembers the column's format."""
    if is_time:
        return _all_readable(table, column, time_sql(table, column)[0])
    if table.types[column] == "VARCHAR":
        sql, table.formats[column] = _typed_text(table, column)
        return sql
    table.formats[column] = ColumnFormat.of_sql_type(table.types[column])
    return f"c{column}"


def _typed_text(table: Table, column: int) -> tuple[str, ColumnFormat]:
    """A column is numbers, dates or booleans only if all of its cells are. Codes like 007 stay text."""
    cell = f"c{column}"

    def all_are(sql: str) -> bool:
        return bool(table.row(f"count({sql}) = count({cell}) AND count({cell}) > 0")[0])

    if table.row(f"bool_or(regexp_matches({cell}, '^0[0-9]+$'))")[0]:
        return cell, ColumnFormat("text")
    if all_are(whole_number_sql(cell)):
        return f"{cell}::BIGINT", ColumnFormat("integer", table.form.decimal)
    if all_are(number := text_number_sql(cell, decimal := decimal_mark(table, column))):
        # DuckDB holds NaN to be above every number.
        return f"nullif({number}, 'NaN'::DOUBLE)", ColumnFormat("number", decimal)
    if all_are(f"nullif(lower({cell}) IN ('true', 'false'), false)"):
        return f"{cell}::BOOLEAN", ColumnFormat("boolean")
    if is_dated(table, column):
        dates = time_sql(table, column)[0] if table.form.time_format else date_sql(table, column)
        if table.row(f"count({dates})")[0]:  # as text they would compare in the wrong order
            return _all_readable(table, column, dates), date_format(table, column, dates)
    return cell, ColumnFormat("text")


def _all_readable(table: Table, column: int, times: str) -> str:
    """Returns the SQL `times` after checking that it reads every cell of the column that isn't empty."""
    if unreadable := table.first(f"{times} IS NULL AND {table.text(column)} IS NOT NULL", column):
        raise unreadable_time(table, unreadable)
    return times


def _explain(table: Table, error: duckdb.Error, sql: str, ids: Collection[int]) -> str:
    """DuckDB's complaint, followed by what to do about it."""
    if isinstance(error, duckdb.PermissionException | duckdb.CatalogException):
        advice = "Use DuckDB's built-in functions, on this table's columns only"
    elif isinstance(error, duckdb.ParserException):
        advice = "Write one SQL expression, with 'text' in single quotes and \"odd names\" in double quotes"
    elif "Referenced column" in str(error):
        advice = f"The columns are {', '.join(table.names)}. Text goes in 'single quotes'"
    elif stray := stray_text(table, sql, ids):
        return stray
    else:
        advice = "IDs and codes like 007 are text. Convert a column with ::INTEGER, ::DOUBLE or ::TEXT"
    return f"{reason(error)}. {advice}."


def stray_text(table: Table, sql: str, ids: Collection[int]) -> str | None:
    """A message about the first cell that is not a number, in a column of the expression that has numbers."""
    for column in (table.column(name, "columns") for name in columns_in(sql, table.names)):
        number = "NULL" if column in ids else number_sql(table, column)
        cell = table.first(f"{number} IS NULL AND c{column} IS NOT NULL", column)
        has_unit = f"regexp_full_match({table.text(column)}, '{WITH_UNIT}')"
        if cell and column not in ids and (amount := table.first(has_unit, column)):
            return (
                f"{amount} is not a number, because of its unit. Remove the units, or in place of the column "
                f"write regexp_replace({identifier(table.names[column])}, '[^0-9.-]', '', 'g')::DOUBLE, "
                "if its decimal mark is a point."
            )
        if cell and table.row(f"count({number})")[0]:
            return (
                f"{cell} is not a number, so the column is text. Correct it, or use try_cast(... AS DOUBLE)."
            )
    return None
