"""Numbers with a decimal point or a decimal comma."""

from typing import TYPE_CHECKING

from factors.errors import InputError

if TYPE_CHECKING:
    from factors.tables.table import Table


def number_sql(table: "Table", column: int) -> str:
    """SQL for a column as DOUBLE, NULL where it is not a number. One decimal mark holds for the column."""
    cell = f"c{column}"
    if table.types[column] != "VARCHAR":
        return f"try_cast({cell} AS DOUBLE)"
    cell = f"replace({cell}, '−', '-')"
    if table.form.decimal:
        return _reading(cell, table.form.decimal)
    # Where semicolons part the cells, a point may well group thousands.
    doubtful = f"contains({cell}, ',')" if table.delimiter != ";" else f"regexp_matches({cell}, '[.,]')"
    point, comma = _reading(cell, "."), _reading(cell, ",")
    if not table.row(f"bool_or({doubtful})")[0]:
        return point
    # The first cell that only one mark can read settles it.
    (has_comma,) = table.row(
        f"arg_min({point} IS NULL, rowid) FILTER (({point} IS NULL) <> ({comma} IS NULL))"
    )
    if has_comma is None and (differing := table.first(f"{point} <> {comma}", column)):
        raise InputError(
            f'{differing} may have decimals or thousands. Set {table.section}.decimal to "." or ",".'
        )
    return comma if has_comma else point


def whole_number_sql(text: str) -> str:
    """SQL for text as BIGINT, NULL where it is not a whole number. A bare cast would round 1.5."""
    return f"CASE WHEN regexp_full_match({text}, '-?[0-9]+') THEN try_cast({text} AS BIGINT) END"


def _reading(cell: str, decimal: str) -> str:
    thousands = "," if decimal == "." else "."
    grouped = rf"[+-]?[1-9]\d{{0,2}}([{thousands} \xa0\x{{202f}}'']\d{{3}})+([{decimal}]\d*)?"
    ungrouped = f"""CASE WHEN regexp_full_match({cell}, '{grouped}')
                    THEN regexp_replace({cell}, '[^0-9{decimal}-]', '', 'g') END"""
    if decimal == ".":
        return f"coalesce(try_cast({cell} AS DOUBLE), try_cast({ungrouped} AS DOUBLE))"
    digits = f"coalesce({ungrouped}, CASE WHEN NOT contains({cell}, '.') THEN {cell} END)"
    return f"try_cast(replace({digits}, ',', '.') AS DOUBLE)"
