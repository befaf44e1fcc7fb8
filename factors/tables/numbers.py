"""Numbers with a decimal point or a decimal comma."""

import numpy as np
from numpy.typing import NDArray

from factors.errors import InputError
from factors.tables.formats import DecimalMark, text_number_sql
from factors.tables.table import Table


def read_numbers(table: Table, column: int) -> NDArray[np.float64]:
    """Returns shape (rows,), with NaN for an empty cell. Any other cell that is no number is an error."""
    number = number_sql(table, column)
    if unreadable := table.first(f"{number} IS NULL AND c{column} IS NOT NULL", column):
        raise InputError(f"{unreadable} is not a number. Correct it, or set {table.section}.decimal.")
    return table.array(f"coalesce({number}, 'NaN'::DOUBLE)")


def number_sql(table: Table, column: int) -> str:
    """SQL for a column as DOUBLE, NULL where it is not a number. One decimal mark holds for the column."""
    if table.types[column] != "VARCHAR":
        return f"try_cast(c{column} AS DOUBLE)"
    return text_number_sql(f"c{column}", decimal_mark(table, column))


def decimal_mark(table: Table, column: int) -> DecimalMark | None:
    """The mark that the study sets, or else the one that the column's text shows, if it shows any."""
    if table.form.decimal or table.types[column] != "VARCHAR":
        return table.form.decimal
    marks = "[.,]" if table.delimiter == ";" else ","  # beside semicolons, a point may well group thousands
    if not table.row(f"bool_or(regexp_matches(c{column}, '{marks}'))")[0]:
        return None
    point, comma = text_number_sql(f"c{column}", "."), text_number_sql(f"c{column}", ",")
    is_telling = f"({point} IS NULL) <> ({comma} IS NULL)"  # the first such cell settles it
    (has_comma,) = table.row(f"arg_min({point} IS NULL, rowid) FILTER ({is_telling})")
    if has_comma is not None:
        return "," if has_comma else "."
    if cell := table.first(f"{point} <> {comma}", column):
        raise InputError(f'{cell} may have decimals or thousands. Set {table.section}.decimal to "." or ",".')
    return None


def whole_number_sql(text: str) -> str:
    """SQL for text as BIGINT, NULL where it is not a whole number. A bare cast would round 1.5."""
    return f"CASE WHEN regexp_full_match({text}, '-?[0-9]+') THEN try_cast({text} AS BIGINT) END"
