"""SQL on columns of numbers that are already in memory, such as "price - cost" on rows of candidates."""

import json
import re
from collections.abc import Iterator, Mapping
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from factors.errors import InputError
from factors.tables.formats import query
from factors.tables.names import quote_paths

# Words with no operator among them, such as `unit price` or `order`, can only be meant as a column's name.
_BARE_NAME = re.compile(
    r"(?!(case|not) |.* (and|or|is|between|isnull|notnull)\b)[^\W\d][\w ]*", re.IGNORECASE
)


@cache
def formula_columns(sql: str) -> tuple[str, ...]:
    """The columns that the expression names. Raises InputError unless it gives a number from one row."""
    if _BARE_NAME.fullmatch(sql):
        return (sql,)
    import duckdb

    from factors.tables.own_row import beyond_own_row
    from factors.tables.sql import connect, explained, identifier, seal

    advice = 'Write one expression on columns of numbers, with "odd names" in double quotes'
    with connect() as connection, explained(f'can\'t evaluate "{sql}"', advice):
        seal(connection)
        select = f"SELECT {duckdb.SQLExpression(sql)}"
        ((tree,),) = connection.execute("SELECT json_serialize_sql(?::TEXT)", [select]).fetchall()
        # DuckDB ignores letter case.
        names = tuple({name.lower(): name for name in _column_names(json.loads(tree))}.values())
        if not names:
            raise InputError(f'"{sql}" names no column. {advice}.')
        row = ", ".join(["SELECT 0", *(f"1::DOUBLE AS {identifier(name)}" for name in names)])
        if used := beyond_own_row(connection, quote_paths(sql, names), row):
            raise InputError(f'"{sql}" uses {used}, but may depend only on the cells of its own row.')
        (kind,) = connection.sql(row).select(duckdb.SQLExpression(quote_paths(sql, names))).types
        if not any(word in str(kind) for word in ("INT", "DOUBLE", "FLOAT", "DECIMAL", "BOOLEAN")):
            raise InputError(f'"{sql}" is not a number. {advice}.')
    return names


def formula_values(sql: str, columns: Mapping[str, NDArray[np.float32]]) -> NDArray[np.float32]:
    """The expression's value in each row. In the columns and in the result, −∞ stands for an empty cell."""
    from factors.tables.sql import explained, identifier

    names = formula_columns(sql)
    first = columns[names[0]]
    if names == (sql,) or not len(first):
        return first
    # DuckDB takes one long text much faster than a list, and the text keeps 19.99 from becoming 19.9899998.
    texts = [",".join(columns[name].astype(str).tolist()) for name in names]
    cell = "nullif(unnest(string_split(?, ','))::DOUBLE, '-inf')"
    rows = ", ".join(f"{cell} AS {identifier(name)}" for name in names)
    with explained(f'can\'t evaluate "{sql}"', "Its columns hold numbers"):
        found = query(f"SELECT try(({quote_paths(sql, names)}\n)::FLOAT) FROM (SELECT {rows})", *texts)
    values = np.array(found, np.float32).ravel()
    return np.where(np.isfinite(values), values, np.float32(-np.inf))


def _column_names(tree: Any) -> Iterator[str]:
    """The name in each reference to a column in DuckDB's syntax tree."""
    if isinstance(tree, dict) and tree.get("class") == "COLUMN_REF":
        yield ".".join(tree["column_names"])
    elif isinstance(tree, dict | list):
        for inner in tree.values() if isinstance(tree, dict) else tree:
            yield from _column_names(inner)
