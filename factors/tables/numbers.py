"""Numbers with a decimal point or a decimal comma."""

from typing import TYPE_CHECKING, Literal

from factors.errors import InputError

if TYPE_CHECKING:
    from factors.tables.table import Table


DecimalMark = Literal[".", ","]


def number_sql(table: "Table", column: int) -> str:
    """SQL for a column as DOUBLE, NULL where it is not a number. One decimal mark holds for the column."""
    if table.types[column] != "VARCHAR":
        return f"try_cast(c{column} AS DOUBLE)"
    return text_number_sql(f"c{column}", decimal_mark(table, column))


def decimal_mark(table: "Table", column: int) -> DecimalMark | None:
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
